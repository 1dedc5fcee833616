"""How each of the other systems runs a task and retries a step."""

import os
import random
import time
from collections.abc import Callable
from typing import Any

# Waits of 1, 2, 4, 8 and 16 s outlast the storm's outage.
_ATTEMPTS = 6


class Engine:
    """The baseline `retry(3)`: three attempts at each step, with backoff, and nothing saved."""

    def __init__(self, run_workflow: Callable[[int], str]) -> None:
        self._run_workflow = run_workflow

    def launch(self, index: str) -> None:
        """Connect to the system's store. The baseline has none."""

    def run(self, number: int) -> str:
        return self._run_workflow(number)

    def step(self, work: Callable[[], str]) -> str:
        for pause in (1, 2):
            try:
                return work()
            except Exception:
                time.sleep(pause * random.uniform(1, 1.25))
        return work()


class Dbos(Engine):
    def launch(self, index: str) -> None:
        from dbos import DBOS

        def step(work: Callable[[], str]) -> str:
            return work()

        def run_workflow(number: int) -> str:
            return self._run_workflow(number)

        url = os.environ["RESILIENCE_DATABASE_URL"]
        DBOS(config={"name": "storm", "system_database_url": url, "executor_id": index})
        self._step = DBOS.step(retries_allowed=True, max_attempts=_ATTEMPTS)(step)
        self._workflow = DBOS.workflow()(run_workflow)
        DBOS.launch()

    def run(self, number: int) -> str:
        from dbos import DBOS, SetWorkflowID

        with SetWorkflowID(str(number)):
            handle = DBOS.start_workflow(self._workflow, number)
        return str(handle.get_result(polling_interval_sec=0.2))

    def step(self, work: Callable[[], str]) -> str:
        return str(self._step(work))


class LangGraph(Engine):
    def launch(self, index: str) -> None:
        from langgraph.checkpoint.postgres import PostgresSaver
        from langgraph.func import entrypoint, task
        from langgraph.types import RetryPolicy
        from psycopg.rows import dict_row
        from psycopg_pool import ConnectionPool

        def step(work: Callable[[], str]) -> str:
            return work()

        def run_workflow(given: dict[str, int]) -> str:
            return self._run_workflow(given["number"])

        options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        url, check = os.environ["RESILIENCE_DATABASE_URL"], ConnectionPool.check_connection
        self._saver = PostgresSaver(ConnectionPool(url, kwargs=options, check=check, open=True))
        self._saver.setup()
        retries = RetryPolicy(initial_interval=1, max_attempts=_ATTEMPTS, retry_on=Exception)
        as_task: Any = task(retry_policy=retries)
        self._step = as_task(step)
        self._graph: Any = entrypoint(checkpointer=self._saver)(run_workflow)

    def run(self, number: int) -> str:
        import psycopg

        config = {"configurable": {"thread_id": str(number)}}
        while True:
            try:
                given = None if self._saver.get_tuple(config) else {"number": number}
                return str(self._graph.invoke(given, config, durability="sync"))
            except psycopg.OperationalError:
                time.sleep(1)

    def step(self, work: Callable[[], str]) -> str:
        return str(self._step(work).result())


ENGINES = {"retry(3)": Engine, "DBOS": Dbos, "LangGraph": LangGraph}
