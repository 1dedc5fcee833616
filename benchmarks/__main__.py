"""Compare Resilience Console with DBOS and LangGraph, then run its own benchmarks."""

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
import psutil

from resilience.testing.servers import PostgresServer, RedisServer

SYSTEMS = {"resilience": "resilience-console", "dbos": "dbos", "langgraph": "langgraph"}
# Each comparison's title, and whether a higher figure is better.
COMPARISONS = {
    "chain": ("ms a step, in a chain of 200", False),
    "queued": ("ms for 5 steps through the queue", False),
    "direct": ("ms for 5 steps called directly, as LangGraph has no queue", False),
    "burst": ("steps/s, over 300 tasks of 10 steps", True),
}

Samples = dict[tuple[str, str], list[float]]

_OWN_PARTS = ["scale", "load", "diagnosis", "outage", "degrading", "peeking", "console"]
_OWN_PARTS += ["objectives", "storage", "limits"]
_ON_BOTH_STORES = ["wide", "interfaces", "deploys"]


def run(module: str, database_url: str, redis_url: str, *, capture: bool = False) -> bytes:
    """Run one benchmark module in a new process, with its own home folder."""
    with tempfile.TemporaryDirectory() as home:
        settings = {
            "BENCH_DATABASE_URL": database_url,
            "RESILIENCE_DATABASE_URL": database_url,
            "RESILIENCE_REDIS_URL": redis_url,
            "RESILIENCE_HOME": home,
            "RESILIENCE_ARCHIVE": f"{home}/archive",
        }
        return subprocess.run(
            [sys.executable, "-m", f"benchmarks.{module}"],
            env={**os.environ, **settings},
            stdout=subprocess.PIPE if capture else None,
            check=True,
        ).stdout


def report(title: str, more_is_better: bool, samples: Samples) -> None:
    """Print each system's median and range in one comparison, and our lead over it."""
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
@click.option("--only", type=click.Choice(["peers", "pages", *_OWN_PARTS, *_ON_BOTH_STORES]))
def main(rounds: int, only: str | None) -> None:
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(", ".join(f"{name} {version(name)}" for name in SYSTEMS.values()), flush=True)
    with PostgresServer() as postgres, RedisServer() as redis:
        samples: dict[str, Samples] = defaultdict(lambda: defaultdict(list))
        for _ in range(rounds if only in (None, "peers") else 0):
            psutil.cpu_times_percent()
            for system in SYSTEMS:
                output = run(f"with_{system}", postgres.new_database(), redis.url, capture=True)
                for comparison, tunings in json.loads(output).items():
                    for tuning, figure in tunings.items():
                        samples[comparison][system, tuning].append(figure)
            # On a busy virtual machine every system's figures swing by two or three times.
            stolen = getattr(psutil.cpu_times_percent(), "steal", 0)
            print(f"A round is done. The host took {stolen:.1f}% of the CPU time.", flush=True)
        for comparison in samples and COMPARISONS:
            report(*COMPARISONS[comparison], samples[comparison])
        print(flush=True)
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
