"""One round of the comparisons for DBOS, with several settings. Its best one counts in each."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from dbos import DBOS, DBOSClient

from benchmarks import measures, workloads
from benchmarks.measures import Figures
from benchmarks.processes import running
from benchmarks.workloads import FIRST_TEXT, Stamp, Ticket

URL = os.environ["BENCH_DATABASE_URL"]
RESULT_POLL_SECONDS = 0.001
# The default of DBOS is to poll the queue once a second.
QUEUE_POLL_MS = (20, 5, 1)

workflow: Callable[[Callable[..., Any]], Any] = DBOS.workflow()
advance = DBOS.step()(workloads.next_text)
advance_ticket = DBOS.step()(workloads.next_ticket)
advance_slowly = DBOS.step()(workloads.next_text_slowly)
reply_with_dict = DBOS.step()(workloads.next_dict)
reply_with_model = DBOS.step()(workloads.next_message)
stamp = DBOS.step()(workloads.stamp)
_asked = threading.Semaphore(0)


@DBOS.step()  # type: ignore[untyped-decorator]
async def advance_async(text: str) -> str:
    return workloads.next_text(text)


@workflow
def chain(steps: int) -> Any:
    return workloads.repeat(advance, FIRST_TEXT, steps)


@workflow
def model_chain(steps: int) -> Any:
    return workloads.repeat(advance_ticket, Ticket(), steps)


@workflow
async def async_chain(steps: int) -> str:
    text = FIRST_TEXT
    for _ in range(steps):
        text = await advance_slowly(text)
    return text


@workflow
def conversation(models: bool, turns: int) -> str:
    return workloads.converse(reply_with_model if models else reply_with_dict, turns)


@workflow
def child(text: str) -> Any:
    return advance(text)


@workflow
async def async_child(text: str) -> Any:
    return await advance_async(text)


@workflow
def family(items: int) -> str:
    handles = [DBOS.start_workflow(child, text) for text in workloads.texts(items)]
    return workloads.digest(handle.get_result() for handle in handles)


@workflow
async def gather(children: bool, items: int) -> str:
    each = async_child if children else advance_async
    return workloads.digest(await asyncio.gather(*map(each, workloads.texts(items))))


@workflow
def interview(questions: int) -> list[Stamp]:
    stamps = []
    for _ in range(questions):
        _asked.release()
        stamps.append(stamp(DBOS.recv()))
    return stamps


def answer_all(questions: int) -> Any:
    handle = DBOS.start_workflow(interview, questions)
    for number in range(questions):
        _asked.acquire()
        DBOS.send(handle.workflow_id, number)
    return handle.get_result()


def launch() -> None:
    connections = 64 if measures.is_delayed() else 20
    settings = {"system_database_url": URL, "sys_db_pool_size": connections}
    DBOS(config={"name": "bench", "log_level": "ERROR", **settings})
    DBOS.launch()


def serve(poll_ms: int) -> None:
    launch()
    DBOS.register_queue("work", polling_interval_sec=poll_ms / 1000, on_conflict="always_update")
    print("ready", flush=True)
    threading.Event().wait()


@contextmanager
def queue(poll_ms: int) -> Iterator[Callable[[int], Any]]:
    """Run a worker in another process, and yield the function that sends it a chain."""
    with running("-m", "benchmarks.with_dbos", "serve", str(poll_ms), sys.argv[-1]):
        client = DBOSClient(system_database_url=URL)
        yield partial(client.enqueue, {"queue_name": "work", "workflow_name": "chain"})
        client.destroy()


def start_all(start: Callable[[int], Any], tasks: int, steps: int) -> list[str]:
    handles = [start(steps) for _ in range(tasks)]
    return [handle.get_result(polling_interval_sec=0.02) for handle in handles]


def queued(poll_ms: int, tasks: int) -> Figures:
    with queue(poll_ms) as start:
        return measures.short_task(
            lambda steps: start(steps).get_result(polling_interval_sec=RESULT_POLL_SECONDS), tasks
        )


def queued_burst(poll_ms: int, tasks: int) -> Figures:
    with queue(poll_ms) as start:
        return measures.burst(partial(start_all, start), tasks)


_loop = asyncio.new_event_loop()
_launched = threading.Event()


def here(measure: Callable[..., Figures], run: Any) -> Callable[[int], Figures]:
    """Return a trial that runs its workflows in this process."""

    def trial(size: int) -> Figures:
        if not _launched.is_set():
            launch()
            DBOS.delete_queue("work")
            _launched.set()
        return measure(run, size)

    return trial


def gathered(children: bool) -> Callable[[int], Figures]:
    return here(measures.fan_out, lambda items: _loop.run_until_complete(gather(children, items)))


def await_all(tasks: int, steps: int) -> Any:
    async def run_all() -> Any:
        return await asyncio.gather(*(async_chain(steps) for _ in range(tasks)))

    return _loop.run_until_complete(run_all())


# The queues come first, or this process would take their tasks too.
TRIALS: measures.Trials = {
    "queued": {f"polled every {ms} ms": partial(queued, ms) for ms in QUEUE_POLL_MS},
    "burst": {
        **{f"polled every {ms} ms": partial(queued_burst, ms) for ms in QUEUE_POLL_MS[:2]},
        "no queue": here(measures.burst, partial(start_all, partial(DBOS.start_workflow, chain))),
    },
    "chain": {"defaults": here(measures.chain, chain)},
    "model_chain": {"defaults": here(measures.model_chain, model_chain)},
    "direct": {"defaults": here(measures.short_task, chain)},
    "dicts": {"defaults": here(measures.conversation, partial(conversation, False))},
    "models": {"defaults": here(measures.conversation, partial(conversation, True))},
    "long": {"defaults": here(measures.conversation, partial(conversation, False))},
    "wakes": {"defaults": here(measures.wakes, answer_all)},
    "children": {"threads": here(measures.fan_out, family), "async": gathered(True)},
    "map": {"async": gathered(False)},
    "in_flight": {"no queue": here(measures.in_flight, await_all)},
}

if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(int(sys.argv[2]))
    measures.run_trials(TRIALS)
    DBOS.destroy()
