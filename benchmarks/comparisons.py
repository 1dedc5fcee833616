"""Run the same work on Resilience Console, DBOS and LangGraph, and print Markdown tables."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import nullcontext
from typing import NamedTuple

import psutil
import psycopg

from benchmarks.delay import delayed
from benchmarks.processes import run
from benchmarks.workloads import seconds
from resilience.testing.servers import PostgresServer, RedisServer

SYSTEMS = {"resilience": "Resilience Console", "dbos": "DBOS", "langgraph": "LangGraph"}
# A setting that is this many times worse than the best in every figure is not tried again.
_BEATEN = 1.2


class Table(NamedTuple):
    """The size of each kind of work, and the seconds added to a round trip to the database."""

    sizes: dict[str, int]
    delay: float = 0


TABLES = {
    "peers": Table({"chain": 200, "model_chain": 200, "queued": 40, "direct": 40, "burst": 300}),
    "agents": Table(
        {"dicts": 400, "models": 400, "long": 4_000, "wakes": 1_000}
        | {"in_flight": 1_000, "children": 1_000, "map": 1_000}
    ),
    "delayed": Table(
        {"chain": 40, "model_chain": 40, "queued": 8, "direct": 8, "burst": 100}
        | {"dicts": 100, "models": 100, "wakes": 50, "in_flight": 300, "children": 100, "map": 300},
        delay=0.005,
    ),
}

# The title of each row, by its work and its unit.
_ROWS = {
    ("chain", "ms"): "Time per step, in a chain of {} steps",
    ("model_chain", "ms"): "The same, with a small Pydantic model as the value",
    ("queued", "ms"): "Time for a 5-step task, sent through the queue",
    ("direct", "ms"): "Time for a 5-step task, called directly",
    ("burst", "steps/s"): "A burst of {} tasks of 10 steps",
    ("dicts", "s"): "Time for a conversation of {} turns, as dicts",
    ("dicts", "MB"): "Stored for {} turns, as dicts",
    ("models", "s"): "Time for a conversation of {} turns, as Pydantic models",
    ("models", "MB"): "Stored for {} turns, as Pydantic models",
    ("long", "s"): "Time for a conversation of {} turns, as dicts",
    ("long", "MB"): "Stored for {} turns, as dicts",
    ("wakes", "ms"): "Time from one answer to the next, at wake {}",
    ("wakes", "times"): "CPU time of wake {}, compared with wake 10",
    ("in_flight", "CPU s"): "CPU time for {} tasks at once, each with three async steps of 1 s",
    ("in_flight", "s"): "Time until those {} tasks have ended",
    ("children", "s"): "Time for {} child tasks of one step",
    ("map", "s"): "Time for a `map` of {} steps",
}

# For each system, work and unit, the figures of each setting.
Samples = dict[tuple[str, str, str], dict[str, list[float]]]


def _cost(unit: str, figures: list[float]) -> float:
    """Return the median as a number that is better when it is lower."""
    return statistics.median(figures) ** (-1 if unit == "steps/s" else 1)


def _beaten(samples: Samples, system: str) -> list[tuple[str, str]]:
    tried, close = set(), set()
    for (owner, work, unit), settings in samples.items():
        costs = {(work, name): _cost(unit, figures) for name, figures in settings.items()}
        if owner == system:
            tried |= set(costs)
            close |= {one for one, cost in costs.items() if cost <= _BEATEN * min(costs.values())}
    return list(tried - close)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _print_table(samples: Samples, sizes: dict[str, int]) -> None:
    print(f"\n| Measure | {' | '.join(SYSTEMS.values())} | Lead over the better of the two |")
    print("|---|---|---|---|---|")
    details = []
    for (work, unit), title in _ROWS.items():
        cells, costs = [], []
        for system in SYSTEMS:
            if not (settings := samples.get((system, work, unit))):
                cells.append("has no queue")
                continue
            cost, best = min((_cost(unit, figures), name) for name, figures in settings.items())
            costs.append(cost)
            cells.append(f"{_number(statistics.median(settings[best]))} {unit.split('CPU ')[-1]}")
            for name, figures in settings.items():
                details.append(
                    f"{work}, {unit}, {system}, {name}: {' '.join(map(_number, figures))}"
                )
        if costs:
            lead = "" if unit == "times" else f"{min(costs[1:]) / costs[0]:.2f}x"
            print(f"| {title.format(f'{sizes[work]:,}')} | {' | '.join(cells)} | {lead} |")
    print("\nEvery round's figure, for each setting:", *details, sep="\n  ", end="\n\n", flush=True)


def _round_trip_ms(url: str) -> float:
    with psycopg.connect(url, autocommit=True) as connection:
        samples = [seconds(lambda: connection.execute("SELECT 1")) for _ in range(21)]
    return 1000 * statistics.median(samples)


def compare(
    table: Table, only: Collection[str], rounds: int, postgres: PostgresServer, redis: RedisServer
) -> None:
    """Run a table's work, or only the kinds that are named, and print the table."""
    sizes = {work: size for work, size in table.sizes.items() if work in only or not only}
    samples: Samples = defaultdict(lambda: defaultdict(list))
    with delayed(postgres.port, table.delay) if table.delay else nullcontext(postgres.port) as port:

        def new_database() -> str:
            return postgres.new_database().replace(f":{postgres.port}/", f":{port}/")

        print(f"A round trip to PostgreSQL takes {_round_trip_ms(new_database()):.2f} ms.")
        for _ in range(rounds):
            psutil.cpu_times_percent()
            began = time.perf_counter()
            for system in SYSTEMS:
                plan = json.dumps([sizes, _beaten(samples, system)])
                arguments = (plan, "delayed" if table.delay else "local")
                output = run(f"with_{system}", new_database(), redis.url, *arguments, capture=True)
                for work, setting, figures in json.loads(output):
                    for unit, figure in figures.items():
                        samples[system, work, unit][setting].append(figure)
            # On a busy virtual machine every system's figures swing by two or three times.
            stolen = getattr(psutil.cpu_times_percent(), "steal", 0)
            took = time.perf_counter() - began
            print(f"A round took {took:.0f} s. The host took {stolen:.1f}% of the CPU.", flush=True)
    _print_table(samples, sizes)
