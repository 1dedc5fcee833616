"""Time archiving a million checkpoints, and then searching, opening and erasing them."""

import contextlib
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from urllib.parse import urlencode

import httpx

from benchmarks.console import console_client
from benchmarks.interfaces import command
from benchmarks.workloads import seconds
from resilience import TaskError, agent, workflow
from resilience.db.setup import open_store

TASKS = int(os.environ.get("BENCH_TASKS", 100_000))
READS = 9


def report(title: str, work: Callable[[], object], times: int = READS) -> None:
    """Run `work` several times, and print the median and the worst time in milliseconds."""
    samples = [1000 * seconds(work) for _ in range(times)]
    print(f"  {title:<70}{statistics.median(samples):>9.1f}{max(samples):>9.1f}", flush=True)


def scalar(statement: str) -> int:
    """Return the one number that an SQL statement selects."""
    from django.db import connection

    with connection.cursor() as cursor:
        cursor.execute(statement)
        return int(cursor.fetchone()[0])


def time_searches(client: httpx.Client, input_hash: str, trace_id: str, times: int) -> None:
    for title, query in {
        "credit_score < 600, the first 50": {"where": "credit_score < 600"},
        "credit_score < 300, with no match": {"where": "credit_score < 300"},
        "a text in the largest outputs, with no match": {"where": "text ~ xyzzy"},
        "an input hash": {"input_hash": input_hash},
        "a trace id": {"trace_id": trace_id},
        "an agent's version": {"agent": "credit", "version": "1"},
    }.items():
        url = f"/api/v1/checkpoints/?{urlencode(query)}"
        report(f"REST: {title}", lambda: client.get(url).raise_for_status(), times)  # noqa: B023


def time_archiving(rows: int, *options: str) -> None:
    """Run `resilience archive` in a new process, and print its speed and its peak memory."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "console", "archive", *options])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError("The archiving failed.")
    took = time.perf_counter() - began
    print(f"  {took:.0f} s: {rows / took:,.0f} a second, in {usage.ru_maxrss / 1024:.0f} MB.")


def time_hot_reads() -> None:
    """Compare reading a task's checkpoints from Redis with reading them from the database."""
    from resilience.db.models import Task
    from resilience.db.records import hot_tier
    from resilience.db.records.hot_tier import cache

    @agent
    def work(number: int) -> str:
        return os.urandom(500).hex()

    @workflow
    def stops(count: int) -> None:
        work.map(range(count))
        raise ValueError

    for count in (10, 100, 1_000):
        with contextlib.suppress(TaskError):
            stops.run(count)
        task_id = Task.objects.latest("id").pk
        hot_tier.copier().flush(5)
        if not cache().get(task_id):
            raise RuntimeError("The task was not cached.")
        report(
            f"A task's {count:,} checkpoints of 1 kB, from Redis",
            partial(hot_tier.history, task_id),
            101,
        )
        cache().forget([task_id])
        report("  the same, from the database", partial(hot_tier.history, task_id), 101)


def main() -> None:
    open_store()
    from benchmarks import loans
    from resilience.db.models import Checkpoint

    chance, rows = random.Random(2), TASKS * loans.STEPS
    megabytes = loans.fill(TASKS)
    text = scalar("SELECT avg(size + octet_length(input)) FROM resilience_checkpoint")
    print(
        f"\n{rows:,} checkpoints of {text} bytes of JSON each, from {megabytes:.1f} MB of sentences"
    )
    stored = scalar("SELECT pg_total_relation_size('resilience_checkpoint')")
    wanted = Checkpoint.objects.filter(task_id=TASKS // 2).values_list("input_hash", "trace_id")[0]
    with console_client() as client:
        print("In the database (median and worst, in ms)")
        time_searches(client, *wanted, times=3)
    time_archiving(rows)
    warm = scalar("SELECT sum(size) FROM resilience_bundlefile")
    sizes = f"{stored / 1e6:,.0f} MB in PostgreSQL, and {warm / 1e6:,.0f} MB warm"
    print(f"  {sizes}: {1 - warm / stored:.1%} fewer.")
    with console_client() as client:

        def read(path: str) -> Callable[[], object]:
            return lambda: client.get(path.format(chance.randint(1, TASKS))).raise_for_status()

        print("Archived")
        report("Page: the first task that this process opens", read("/tasks/{}/"), 1)
        report("Page: open a task", read("/tasks/{}/"), 40)
        report("REST: open a task", read("/api/v1/tasks/{}/"), 40)
        report("Command: show", lambda: command("show", str(chance.randint(1, TASKS))), 3)
        time_searches(client, *wanted, times=READS)
        report("Page: credit_score < 600", read("/checkpoints/?where=credit_score<600"))
        report(
            "Command: search 'credit_score < 600'",
            partial(command, "search", "credit_score<600"),
            3,
        )
        for path in ("/storage/", "/tasks/", "/tasks/?agent=credit&version=2", "/checkpoints/"):
            report(f"Page: {path}", read(path))
    report(
        "Command: erase a task", lambda: command("erase", "--yes", str(chance.randint(1, TASKS))), 3
    )
    time_archiving(rows, "--cold-older-than", "0s")
    time_hot_reads()


if __name__ == "__main__":
    main()
