"""Measure the work that one step, one task and one idle worker cause in PostgreSQL."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import psutil
import psycopg

from benchmarks.processes import worker
from benchmarks.workflows import chain, chain_of_effects
from resilience.db.setup import open_store

_observer = psycopg.connect(os.environ["RESILIENCE_DATABASE_URL"], autocommit=True)
_server = psutil.Process(_observer.info.backend_pid).parent()
_COUNTS = """SELECT xact_commit, pg_current_wal_lsn() - '0/0'
    FROM pg_stat_database WHERE datname = current_database()"""
# Long enough for the rollups to catch up, and for every connection to report its counts.
_WINDOW_SECONDS = 20
Figures = tuple[float, ...]


def totals() -> Figures:
    """Return PostgreSQL's totals so far: milliseconds of CPU, transactions, and bytes of WAL."""
    assert _server is not None
    seconds = sum(_server.cpu_times()[:4])
    for backend in _server.children():
        with suppress(psutil.NoSuchProcess):
            seconds += sum(backend.cpu_times()[:2])
    return 1000 * seconds, *map(float, _observer.execute(_COUNTS).fetchone() or ())


def during(work: Callable[[], object]) -> Figures:
    """Return how much the totals rise in a fixed window that starts with `work`."""
    before, ends = totals(), time.monotonic() + _WINDOW_SECONDS
    work()
    time.sleep(ends - time.monotonic())
    return tuple(after - earlier for earlier, after in zip(before, totals(), strict=True))


def show(what: str, figures: Figures, baseline: Figures, count: float) -> None:
    """Print the figures for one unit of work, after subtracting the baseline."""
    cpu, commits, log = ((one - base) / count for one, base in zip(figures, baseline, strict=True))
    print(f"{what:<44}{cpu:>8.3f} ms of CPU{commits:>8.2f} transactions{log:>8,.0f} bytes of log")


def main() -> None:
    def one_by_one(flow: Callable[[int], object], tasks: int, steps: int) -> Figures:
        return during(lambda: [(flow(steps), time.sleep(10 / tasks)) for _ in range(tasks)])  # type: ignore[func-returns-value]

    open_store()
    with ExitStack() as stack:
        stack.enter_context(worker())
        idle = during(lambda: None)
        show("A step, in tasks that do not overlap", one_by_one(chain.start, 20, 500), idle, 10_000)
        show("A side effect, likewise", one_by_one(chain_of_effects.start, 20, 250), idle, 5_000)
        show("A task of no steps", one_by_one(chain.start, 1_000, 0), idle, 1_000)
        one = during(lambda: None)
        for _ in range(4):
            stack.enter_context(worker())
        show(
            "A second of each idle worker after the first",
            during(lambda: None),
            one,
            4 * _WINDOW_SECONDS,
        )


if __name__ == "__main__":
    main()
