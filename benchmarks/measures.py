"""Time one system's runs of the compared work, and check each run against plain Python."""

import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import psutil
import psycopg

from benchmarks import workloads
from benchmarks.workloads import FIRST_TEXT, Stamp, Ticket, next_text, repeat

Figures = dict[str, float]
# For each kind of work, and each of the system's settings, what measures it at a given size.
Trials = Mapping[str, Mapping[str, Callable[[int], Figures]]]

SHORT_STEPS = 5
BURST_STEPS = 10
SLOW_STEPS = 3
# How many children, or items of a map, may run at once.
WIDTHS = (16, 1_000)


def _check(output: object, expected: object) -> None:
    if output != expected:
        raise AssertionError(f"A run gave {output!r:.80}, and not {expected!r:.80}.")


def _seconds(run: Callable[[int], object], size: int, expected: object) -> float:
    began = time.perf_counter()
    output = run(size)
    took = time.perf_counter() - began
    _check(output, expected)
    return took


def _median_seconds(run: Callable[[int], object], plain: Callable[[int], Any], size: int) -> float:
    """Warm up, and return the median of as many runs as begin within a second."""
    _seconds(run, SHORT_STEPS, plain(SHORT_STEPS))
    expected = plain(size)
    samples: list[float] = []
    while sum(samples) < 1:
        samples.append(_seconds(run, size, expected))
    return statistics.median(samples)


def _stored_megabytes() -> float:
    query = "SELECT sum(pg_total_relation_size(relid)) / 1e6 FROM pg_stat_user_tables"
    with psycopg.connect(os.environ["BENCH_DATABASE_URL"]) as connection:
        return float(connection.execute(query).fetchall()[0][0])


def _cpu_seconds() -> float:
    """Return the CPU time of this process and its workers."""
    workers = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(one.cpu_times()[:2]) for one in workers)


_text_after = partial(repeat, next_text, FIRST_TEXT)
_digest_after = partial(workloads.converse, workloads.next_dict)


def chain(run: Callable[[int], str], steps: int) -> Figures:
    return {"ms": 1000 * _median_seconds(run, _text_after, steps) / steps}


def model_chain(run: Callable[[int], Ticket], steps: int) -> Figures:
    plain = partial(repeat, workloads.next_ticket, Ticket())
    return {"ms": 1000 * _median_seconds(run, plain, steps) / steps}


def short_task(run: Callable[[int], str], tasks: int) -> Figures:
    """Measure a short task, from its start to its result."""
    pauses, samples = random.Random(2), []
    for _ in range(1 + tasks):
        # Tasks arrive at random times, so that no system's polling lines up with them.
        time.sleep(pauses.uniform(0.005, 0.03))
        samples.append(_seconds(run, SHORT_STEPS, _text_after(SHORT_STEPS)))
    return {"ms": 1000 * statistics.median(samples[1:])}


def _many_tasks(run_all: Callable[[int, int], list[str]], tasks: int, steps: int) -> float:
    return _seconds(partial(run_all, tasks), steps, [_text_after(steps)] * tasks)


def burst(run_all: Callable[[int, int], list[str]], tasks: int) -> Figures:
    _many_tasks(run_all, tasks // 10, BURST_STEPS)
    return {"steps/s": tasks * BURST_STEPS / _many_tasks(run_all, tasks, BURST_STEPS)}


def in_flight(run_all: Callable[[int, int], list[str]], tasks: int) -> Figures:
    """Measure many tasks whose steps wait, as they would for a model."""
    _many_tasks(run_all, 10, 1)
    before = _cpu_seconds()
    took = _many_tasks(run_all, tasks, SLOW_STEPS)
    return {"CPU s": _cpu_seconds() - before, "s": took}


def conversation(run: Callable[[int], str], turns: int) -> Figures:
    _seconds(run, SHORT_STEPS, _digest_after(SHORT_STEPS))
    before = _stored_megabytes()
    took = _seconds(run, turns, _digest_after(turns))
    return {"s": took, "MB": _stored_megabytes() - before}


def fan_out(run: Callable[[int], str], items: int) -> Figures:
    def plain(count: int) -> str:
        return workloads.digest(map(next_text, workloads.texts(count)))

    return {"s": _median_seconds(run, plain, items)}


def wakes(run: Callable[[int], list[Stamp]], count: int) -> Figures:
    """Measure the ten wakes around the tenth, and the ten around number `count`."""
    answers, walls, cpus = zip(*run(count + 5), strict=True)
    _check(list(answers), list(range(count + 5)))

    def ms(clock: tuple[float, ...], wake: int) -> float:
        return 1000 * statistics.median(clock[n] - clock[n - 1] for n in range(wake - 5, wake + 5))

    return {"ms": ms(walls, count), "times": ms(cpus, count) / ms(cpus, 10)}


def is_delayed() -> bool:
    """Say whether the database is behind the delaying proxy, where more connections help."""
    return sys.argv[-1] == "delayed"


def run_trials(trials: Trials) -> None:
    """Run the trials that the command line asks for, and print their figures as JSON."""
    sizes, beaten = json.loads(sys.argv[1])
    figures = [
        (work, setting, measure(sizes[work]))
        for work, settings in trials.items()
        for setting, measure in settings.items()
        if work in sizes and [work, setting] not in beaten
    ]
    print(json.dumps(figures))
