"""One round of the comparisons for LangGraph. It has no queue, so bursts run on threads."""

import asyncio
import os
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Annotated, Any, TypedDict

import psycopg
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from benchmarks import measures, workloads
from benchmarks.measures import Figures
from benchmarks.workloads import FIRST_TEXT, Stamp, Ticket

URL = os.environ["BENCH_DATABASE_URL"]
CONNECTION: dict[str, Any] = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
THREADS = (16, 64) if measures.is_delayed() else (1, 4, 16)
# How many turns pass between two whole copies of a `DeltaChannel`. The first is its default.
SNAPSHOT_TURNS = (100, 5_000)

_own = threading.local()


class Chain(TypedDict):
    value: Any
    left: int


def extend(items: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    return items + [item for write in writes for item in write]


def growing(snapshot_turns: int) -> Any:
    """Return the type of a state whose list is stored as its changes."""
    channel: Any = DeltaChannel(extend, snapshot_frequency=snapshot_turns)
    fields = {"items": Annotated[list, channel], "left": int}
    return TypedDict("Growing", fields)  # type: ignore[operator]


def saver() -> Any:
    """Return this thread's own saver, because a saver lets only one thread write at a time."""
    if not hasattr(_own, "saver"):
        _own.saver = PostgresSaver(psycopg.connect(URL, **CONNECTION))
    return _own.saver


def loop(state: Any, node: Any, checkpointer: Any) -> Any:
    """Return a graph that repeats one node. Every further node would add to each write."""
    builder = StateGraph(state).add_node("step", node).add_edge(START, "step")
    builder.add_conditional_edges("step", lambda state: "step" if state["left"] else END)
    return builder.compile(checkpointer=checkpointer)


def new_thread(**settings: int) -> dict[str, Any]:
    config = {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": 10_000}
    return {"config": config | settings, "durability": "sync"}


@cache
def chain_graph(step: Callable[[Any], Any], checkpointer: Any) -> Any:
    return loop(Chain, lambda s: {"value": step(s["value"]), "left": s["left"] - 1}, checkpointer)


def chain_of(step: Callable[[Any], Any], value: Any, steps: int) -> Any:
    graph = chain_graph(step, saver())
    return graph.invoke({"value": value, "left": steps}, **new_thread())["value"]


chain = partial(chain_of, workloads.next_text, FIRST_TEXT)
model_chain = partial(chain_of, workloads.next_ticket, Ticket())


def burst(threads: int, tasks: int) -> Figures:
    with ThreadPoolExecutor(threads) as pool:
        return measures.burst(lambda count, steps: list(pool.map(chain, [steps] * count)), tasks)


def conversation(reply: Callable[[Any], Any], snapshot_turns: int, turns: int) -> Figures:
    def turn(state: Any) -> Any:
        return {"items": [reply(state["items"])], "left": state["left"] - 1}

    def run(count: int) -> str:
        return workloads.digest_of_messages(graph.invoke({"left": count}, **new_thread())["items"])

    graph = loop(growing(snapshot_turns), turn, saver())
    return measures.conversation(run, turns)


def answer_all(questions: int) -> list[Stamp]:
    def ask(state: Any) -> Any:
        return {"value": workloads.stamp(interrupt("Which number?")), "left": state["left"] - 1}

    graph, thread = loop(Chain, ask, saver()), new_thread()
    graph.invoke({"left": questions}, **thread)
    return [graph.invoke(Command(resume=number), **thread)["value"] for number in range(questions)]


def fan_out(children: bool, width: int, items: int) -> Figures:
    # A subgraph with no saver of its own writes its checkpoints with its parent's.
    child = chain_graph(workloads.next_text, None)

    def one(state: Any) -> Any:
        if children:
            return {"items": [child.invoke({"value": state, "left": 1})["value"]]}
        return {"items": [workloads.next_text(state)]}

    def run(count: int) -> str:
        state = graph.invoke({"left": count}, **new_thread(max_concurrency=width))
        return workloads.digest(state["items"])

    builder = StateGraph(growing(SNAPSHOT_TURNS[-1])).add_node("one", one)
    builder.add_conditional_edges(
        START, lambda state: [Send("one", text) for text in workloads.texts(state["left"])]
    )
    with ConnectionPool(URL, min_size=THREADS[-1], kwargs=CONNECTION) as pool:
        pool.wait()
        graph = builder.compile(checkpointer=PostgresSaver(pool))
        return measures.fan_out(run, items)


def in_flight(tasks: int) -> Figures:
    async def step(state: Any) -> Any:
        text = await workloads.next_text_slowly(state["value"])
        return {"value": text, "left": state["left"] - 1}

    async def connect() -> tuple[Any, Any]:
        pool: Any = AsyncConnectionPool(URL, min_size=THREADS[-1], kwargs=CONNECTION, open=False)
        await pool.open(wait=True)
        return pool, loop(Chain, step, AsyncPostgresSaver(pool))

    async def run_all(count: int, steps: int) -> list[str]:
        first = {"value": FIRST_TEXT, "left": steps}
        runs = (graph.ainvoke(first, **new_thread()) for _ in range(count))
        return [state["value"] for state in await asyncio.gather(*runs)]

    with asyncio.Runner() as runner:
        pool, graph = runner.run(connect())
        figures = measures.in_flight(lambda *sizes: runner.run(run_all(*sizes)), tasks)
        runner.run(pool.close())
    return figures


def conversations(reply: Callable[[Any], Any], snapshots: Sequence[int]) -> dict[str, Any]:
    return {f"snapshot every {n} turns": partial(conversation, reply, n) for n in snapshots}


TRIALS: measures.Trials = {
    "chain": {"defaults": partial(measures.chain, chain)},
    "model_chain": {"defaults": partial(measures.model_chain, model_chain)},
    "direct": {"defaults": partial(measures.short_task, chain)},
    "burst": {f"{threads} threads": partial(burst, threads) for threads in THREADS},
    "dicts": conversations(workloads.next_dict, SNAPSHOT_TURNS),
    "models": conversations(workloads.next_message, SNAPSHOT_TURNS),
    "long": conversations(workloads.next_dict, SNAPSHOT_TURNS[1:]),
    "wakes": {"defaults": partial(measures.wakes, answer_all)},
    "children": {f"{n} at once": partial(fan_out, True, n) for n in measures.WIDTHS},
    "map": {f"{n} at once": partial(fan_out, False, n) for n in measures.WIDTHS},
    "in_flight": {"async": in_flight},
}

if __name__ == "__main__":
    saver().setup()
    measures.run_trials(TRIALS)
