"""Compare Resilience Console with DBOS and LangGraph, then run its own benchmarks."""

import os
import platform
from importlib.metadata import version

import click

from benchmarks.comparisons import TABLES, compare
from benchmarks.processes import run
from resilience.testing.servers import PostgresServer, RedisServer

_OWN_PARTS = ["scale", "load", "diagnosis", "outage", "degrading", "peeking", "console"]
_OWN_PARTS += ["objectives", "storage", "limits"]
_ON_BOTH_STORES = ["wide", "interfaces", "deploys"]


@click.command()
@click.option("--rounds", default=3, show_default=True, help="How often to repeat a comparison.")
@click.option("--only", type=click.Choice([*TABLES, "pages", *_OWN_PARTS, *_ON_BOTH_STORES]))
@click.option("--work", multiple=True, help="Compare only this kind of work, such as `chain`.")
def main(rounds: int, only: str | None, work: tuple[str, ...]) -> None:
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    packages = ("resilience-console", "dbos", "langgraph")
    print(", ".join(f"{name} {version(name)}" for name in packages), flush=True)
    with PostgresServer() as postgres, RedisServer() as redis:
        for name, table in TABLES.items():
            if only in (None, name):
                compare(table, work, rounds, postgres, redis)
        for part in _OWN_PARTS:
            if only in (None, part):
                run(part, postgres.new_database(), redis.url)
        # The `console` benchmark includes this one, so it runs only when it is asked for.
        if only == "pages":
            run(only, postgres.new_database(), redis.url)
        for part in _ON_BOTH_STORES:
            if only in (None, part):
                run(part, postgres.new_database(), redis.url)
                run(part, "", "")


if __name__ == "__main__":
    main()
