"""The workloads that every compared system runs, and the functions that time them."""

import base64
import hashlib
import random
import statistics
import time
from collections.abc import Callable

CHAIN_STEPS = 200
SHORT_STEPS = 5
BURST_TASKS = 300
BURST_STEPS = 10

# 1 kB that does not compress, and differs at every step.
FIRST_TEXT = base64.b64encode(random.Random(1).randbytes(768)).decode()


def next_text(text: str) -> str:
    """Return a step's output, which depends on its input."""
    return text[32:] + hashlib.md5(text.encode()).hexdigest()


def check_text(text: str, steps: int) -> None:
    """Raise an error unless `text` is the correct output of a chain of this many steps."""
    expected = FIRST_TEXT
    for _ in range(steps):
        expected = next_text(expected)
    if text != expected:
        raise AssertionError(f"A run of {steps} steps gave the wrong output.")


def seconds(work: Callable[[], object]) -> float:
    """Return how long `work` takes."""
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def chain_ms_per_step(run: Callable[[int], str]) -> float:
    """Return the median time of a step in a long chain."""
    check_text(run(CHAIN_STEPS), CHAIN_STEPS)
    took = statistics.median(seconds(lambda: run(CHAIN_STEPS)) for _ in range(7))
    return 1000 * took / CHAIN_STEPS


def short_task_ms(run: Callable[[int], str]) -> float:
    """Return the median time of a short task, from its start to its result."""
    check_text(run(SHORT_STEPS), SHORT_STEPS)
    pauses, samples = random.Random(2), []
    for _ in range(40):
        # Tasks arrive at random times, so that no system's polling lines up with them.
        time.sleep(pauses.uniform(0.005, 0.03))
        samples.append(seconds(lambda: run(SHORT_STEPS)))
    return 1000 * statistics.median(samples)


def burst_steps_per_second(run_all: Callable[[int, int], list[str]]) -> float:
    """Return the throughput when many tasks start at once."""
    run_all(BURST_TASKS // 10, BURST_STEPS)
    began = time.perf_counter()
    outputs = run_all(BURST_TASKS, BURST_STEPS)
    took = time.perf_counter() - began
    for output in outputs:
        check_text(output, BURST_STEPS)
    return len(outputs) * BURST_STEPS / took
