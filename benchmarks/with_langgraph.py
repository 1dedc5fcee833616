"""One round of the comparisons for LangGraph. It has no queue, so bursts run on threads."""

import json
import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypedDict

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import END, START, StateGraph
from psycopg.rows import dict_row

from benchmarks import workloads

THREADS = (1, 4, 16)

_own = threading.local()


class State(TypedDict):
    text: str
    left: int


def advance(state: State) -> State:
    return {"text": workloads.next_text(state["text"]), "left": state["left"] - 1}


def graph() -> Any:
    """Return this thread's own graph, because a saver lets only one thread write at a time."""
    if not hasattr(_own, "graph"):
        connection = psycopg.connect(
            os.environ["BENCH_DATABASE_URL"],
            autocommit=True,
            prepare_threshold=0,
            row_factory=dict_row,
        )
        # A looping node is its cheapest chain: every further node adds a channel to each write.
        builder = StateGraph(State).add_node(advance).add_edge(START, "advance")
        builder.add_conditional_edges("advance", lambda state: "advance" if state["left"] else END)
        _own.graph = builder.compile(checkpointer=PostgresSaver(connection))
    return _own.graph


def chain(steps: int) -> str:
    settings = {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": steps + 10}
    state = graph().invoke(
        {"text": workloads.FIRST_TEXT, "left": steps}, settings, durability="sync"
    )
    return str(state["text"])


def burst_on(threads: int) -> float:
    with ThreadPoolExecutor(threads) as pool:
        return workloads.burst_steps_per_second(lambda n, steps: list(pool.map(chain, [steps] * n)))


def main() -> None:
    graph().checkpointer.setup()
    figures = {
        "chain": {"defaults": workloads.chain_ms_per_step(chain)},
        "direct": {"defaults": workloads.short_task_ms(chain)},
        "burst": {f"{threads} threads": burst_on(threads) for threads in THREADS},
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
