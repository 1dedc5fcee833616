"""Start and stop the processes under measurement."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from tempfile import TemporaryDirectory

from resilience.testing.servers import PostgresServer, RedisServer


@contextmanager
def running(*arguments: str, stderr: int | None = None) -> Iterator["subprocess.Popen[str]"]:
    """Start a Python process, wait for its first line of output, and kill it after the block."""
    with subprocess.Popen(
        [sys.executable, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    ) as process:
        try:
            if not (process.stdout and process.stdout.readline()):
                raise RuntimeError(f"{' '.join(arguments)} did not start.")
            yield process
        finally:
            process.kill()


def run(
    module: str, database_url: str, redis_url: str, *arguments: str, capture: bool = False
) -> bytes:
    """Run one benchmark module in a new process, with its own home folder."""
    with TemporaryDirectory() as home:
        settings = {
            "BENCH_DATABASE_URL": database_url,
            "RESILIENCE_DATABASE_URL": database_url,
            "RESILIENCE_REDIS_URL": redis_url,
            "RESILIENCE_HOME": home,
            "RESILIENCE_ARCHIVE": f"{home}/archive",
        }
        return subprocess.run(
            [sys.executable, "-m", f"benchmarks.{module}", *arguments],
            env={**os.environ, **settings},
            stdout=subprocess.PIPE if capture else None,
            check=True,
        ).stdout


def worker(*options: str) -> AbstractContextManager["subprocess.Popen[str]"]:
    """Run a worker that serves the benchmarks' workflows."""
    return running("-m", "console", "worker", "--app", "benchmarks.workflows", *options)


@contextmanager
def private_store() -> Iterator[tuple[PostgresServer, RedisServer]]:
    """Start a new PostgreSQL and Redis, and point this process and its children at them."""
    with PostgresServer() as postgres, RedisServer() as redis, TemporaryDirectory() as home:
        os.environ.update(
            RESILIENCE_DATABASE_URL=postgres.new_database(),
            RESILIENCE_REDIS_URL=redis.url,
            RESILIENCE_HOME=home,
            RESILIENCE_ARCHIVE=f"{home}/archive",
        )
        yield postgres, redis
