"""Repeat the storm's tasks and faults on the same processes, to find leaks."""

import os
import statistics
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack

import click
import psutil

from benchmarks.processes import private_store, running
from benchmarks.storm import tasks
from benchmarks.storm.faults import LENGTH, FaultyServices
from benchmarks.storm.ours import Ours
from resilience import Client
from resilience.db.connections import off_thread
from resilience.testing.servers import free_port

_RATE = 12
# Each column covers whole rounds of the storm.
_COLUMN_SECONDS = 2 * LENGTH


def sample(process: psutil.Process, postgres_port: int) -> dict[str, float]:
    """Return a process's memory, threads, database connections and open files."""
    sockets = process.net_connections()
    return {
        "MB": process.memory_info().rss / 1e6,
        "threads": process.num_threads(),
        "database connections": sum(one.raddr[1:] == (postgres_port,) for one in sockets),
        "open files": process.num_fds(),
    }


@click.command()
@click.option("--minutes", default=20.0, show_default=True)
def main(minutes: float) -> None:
    with ExitStack() as stack:
        postgres, _ = stack.enter_context(private_store())
        services, port = FaultyServices(1), free_port()
        os.environ.update(services.settings)
        ours = Ours(stack)
        from resilience.access.actors import Actor
        from resilience.access.tokens import create_token

        command = ("-m", "console", "web", "--port", str(port))
        web = stack.enter_context(running(*command, stderr=subprocess.DEVNULL))
        token = off_thread(lambda: create_token(Actor.local(), "operator", "soak"))
        client = stack.enter_context(Client(f"http://127.0.0.1:{port}", token))
        named = zip(("worker 1", "worker 2", "web"), (*ours.workers, web), strict=True)
        processes = {name: psutil.Process(one.pid) for name, one in named}
        samples: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        services.began, count = time.monotonic(), int(minutes * 60 * _RATE)
        for number in range(count):
            time.sleep(max(services.began + number / _RATE - time.monotonic(), 0))
            task = client.start(*tasks.task(number), key=str(number))
            if number % _RATE:
                continue
            client.task(task)
            for name, process in processes.items():
                for what, value in sample(process, postgres.port).items():
                    samples[f"{name}: {what}"][number // _RATE // _COLUMN_SECONDS].append(value)
        services.is_over = True
        time.sleep(30)
        print(*ours.reasons(), sep="\n")
        done = sum(one.output is not None for one in ours.results().values())
        print(f"{done:,} of {count:,} tasks succeeded. Median/most, for each {_COLUMN_SECONDS} s:")
        for name, columns in samples.items():
            cells = (f"{statistics.median(one):.0f}/{max(one):.0f}" for one in columns.values())
            print(f"{name:<32}" + "".join(f"{cell:>10}" for cell in cells))


if __name__ == "__main__":
    main()
