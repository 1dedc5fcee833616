"""Measure many tasks at once, long tasks, and the takeover from a killed worker."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import psutil
import psycopg

from benchmarks import measures
from benchmarks.processes import worker
from benchmarks.workflows import chain, chain_of_effects, nap, slow_chain
from benchmarks.workloads import seconds
from resilience.db.setup import open_store

_OWN_NAME = "resilience-bench"
_URL = os.environ["RESILIENCE_DATABASE_URL"]
_observer = psycopg.connect(_URL, autocommit=True, application_name="observer")


def ask(query: Any, *values: object) -> Any:
    """Run a query, and return the first value of its first row."""
    return (_observer.execute(query, values).fetchone() or [None])[0]


def count(status: str) -> int:
    return int(ask("SELECT count(*) FROM resilience_task WHERE status = %s", status))


def until(condition: Callable[[], object]) -> None:
    give_up_at = time.monotonic() + 300
    while not condition():
        if time.monotonic() > give_up_at:
            raise TimeoutError
        time.sleep(0.02)


def in_flight() -> None:
    """Measure one worker's memory and connections while it runs 1,000 tasks at once."""
    tasks = [slow_chain.start(8, 1.0) for _ in range(1_000)]
    most_running = most_bytes = most_connections = 0
    with worker("--slots", "1000") as process:
        began = time.perf_counter()
        while count("succeeded") < len(tasks):
            most_running = max(most_running, count("running"))
            most_bytes = max(most_bytes, psutil.Process(process.pid).memory_info().rss)
            connections = ask(
                "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'resilience'"
            )
            most_connections = max(most_connections, connections)
            time.sleep(0.1)
        took = time.perf_counter() - began
    print(
        f"1,000 tasks of eight 1 s agents on one worker: {most_running:,} in flight, "
        f"{most_bytes / 1e6:.0f} MB, {most_connections} connections, {took:.1f} s"
    )


def sleepers() -> None:
    """Measure what 10,000 sleeping tasks cost a worker."""
    with worker() as process:
        for _ in range(10_000):
            nap.start(3_600)
        until(lambda: count("waiting") == 10_000)
        held = ask("SELECT count(*) FROM resilience_task WHERE worker_id IS NOT NULL")
        took = statistics.median(seconds(lambda: chain.start(5).result()) for _ in range(20))
        megabytes = psutil.Process(process.pid).memory_info().rss / 1e6
    print(
        f"10,000 sleeping tasks: {held} slots held, {megabytes:.0f} MB; "
        f"a 5-step task beside them takes {1000 * took:.1f} ms"
    )


def long_tasks() -> None:
    size = "SELECT pg_total_relation_size('resilience_checkpoint')"
    chain.run(100)
    for steps in (100, 1_000, 10_000):
        repeats, before = 20_000 // steps, ask(size)
        took = sum(seconds(lambda: chain.run(steps)) for _ in range(repeats))  # noqa: B023
        print(
            f"A task of {steps:,} steps: {1000 * took / 20_000:.3f} ms and "
            f"{(ask(size) - before) / 20_000:,.0f} stored bytes a step"
        )


def effects() -> None:
    pairs = [
        [measures.chain(one.run, 200)["ms"] for one in (chain, chain_of_effects)] for _ in range(5)
    ]
    plain, effect = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"A side effect: {effect:.3f} ms, {effect / plain:.2f}x a plain step's {plain:.3f} ms")


def takeover() -> None:
    """Time how long another worker takes to continue the task of a killed worker."""
    saved = "SELECT count(*) FROM resilience_checkpoint WHERE task_id = %s"
    times = []
    for _ in range(5):
        with worker() as victim:
            task = slow_chain.start(300, 0.01)
            until(lambda: task.status() == "running")  # noqa: B023
            with worker():
                victim.kill()
                began = time.perf_counter()
                victim.wait()
                time.sleep(0.05)
                before = ask(saved, task.id)
                until(lambda: ask(saved, task.id) > before)  # noqa: B023
                times.append(time.perf_counter() - began)
                task.cancel()
    print(
        f"From kill -9 to the next checkpoint on another worker: median "
        f"{statistics.median(times):.2f} s, worst {max(times):.2f} s of {len(times)}"
    )


def main() -> None:
    # This process uses another application name, so that only the worker's connections are counted.
    os.environ["RESILIENCE_DATABASE_URL"] = f"{_URL}?application_name={_OWN_NAME}"
    open_store()
    os.environ["RESILIENCE_DATABASE_URL"] = _URL
    for measure in (in_flight, takeover, long_tasks, effects, sleepers):
        measure()


if __name__ == "__main__":
    main()
