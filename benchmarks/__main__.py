"""Runs the three systems in turn on one private PostgreSQL, then the measurements of scale."""

import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from importlib.metadata import version

import click

from resilience.testing.servers import PostgresServer, RedisServer

SYSTEMS = {"resilience": "resilience-console", "dbos": "dbos", "langgraph": "langgraph"}
# Each with its title, and whether more is better.
COMPARISONS = {
    "chain": ("ms a step, in a chain of 200", False),
    "queued": ("ms for 5 steps through the queue", False),
    "direct": ("ms for 5 steps called directly, as LangGraph has no queue", False),
    "burst": ("steps/s, over 300 tasks of 10 steps", True),
}

Samples = dict[tuple[str, str], list[float]]


def run(module: str, postgres: PostgresServer, redis: RedisServer, **options: int) -> bytes:
    url = postgres.new_database()
    with tempfile.TemporaryDirectory() as home:
        settings = {
            "BENCH_DATABASE_URL": url,
            "RESILIENCE_DATABASE_URL": url,
            "RESILIENCE_REDIS_URL": redis.url,
            "RESILIENCE_HOME": home,
        }
        return subprocess.run(  # type: ignore[call-overload, no-any-return]
            [sys.executable, "-m", f"benchmarks.{module}"],
            env={**os.environ, **settings},
            check=True,
            **options,
        ).stdout


def report(title: str, more_is_better: bool, samples: Samples) -> None:
    print(f"\n{title}")
    medians = {entry: statistics.median(values) for entry, values in samples.items()}
    ours = medians["resilience", "defaults"]
    for (system, tuning), values in samples.items():
        median = medians[system, tuning]
        lead = ours / median if more_is_better else median / ours
        spread = f"({min(values):.4g} to {max(values):.4g})"
        verdict = "" if system == "resilience" else f"we are {lead:.2f}x"
        print(f"  {system:<11}{tuning:<27}{median:>8.4g} {spread:<20}{verdict}")


@click.command()
@click.option("--rounds", default=5, show_default=True)
@click.option("--only", type=click.Choice(["peers", "scale"]))
def main(rounds: int, only: str | None) -> None:
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(", ".join(f"{name} {version(name)}" for name in SYSTEMS.values()), flush=True)
    with PostgresServer() as postgres, RedisServer() as redis:
        samples: dict[str, Samples] = defaultdict(lambda: defaultdict(list))
        for _ in range(0 if only == "scale" else rounds):
            for system in SYSTEMS:
                output = run(f"with_{system}", postgres, redis, stdout=subprocess.PIPE)
                for comparison, tunings in json.loads(output).items():
                    for tuning, figure in tunings.items():
                        samples[comparison][system, tuning].append(figure)
        for comparison in samples and COMPARISONS:
            report(*COMPARISONS[comparison], samples[comparison])
        if only != "peers":
            print(flush=True)
            run("scale", postgres, redis)


if __name__ == "__main__":
    main()
