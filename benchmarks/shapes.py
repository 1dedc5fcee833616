"""The work that every system does, and how it is timed."""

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
    return text[32:] + hashlib.md5(text.encode()).hexdigest()


def check_text(text: str, steps: int) -> None:
    expected = FIRST_TEXT
    for _ in range(steps):
        expected = next_text(expected)
    if text != expected:
        raise AssertionError(f"A run of {steps} steps gave the wrong output.")


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def chain_ms_per_step(run: Callable[[int], str]) -> float:
    check_text(run(CHAIN_STEPS), CHAIN_STEPS)
    took = statistics.median(seconds(lambda: run(CHAIN_STEPS)) for _ in range(7))
    return 1000 * took / CHAIN_STEPS


def short_task_ms(run: Callable[[int], str]) -> float:
    check_text(run(SHORT_STEPS), SHORT_STEPS)
    pauses, samples = random.Random(2), []
    for _ in range(40):
        # Arrivals at random, so that no system's polling falls into step with them.
        time.sleep(pauses.uniform(0.005, 0.03))
        samples.append(seconds(lambda: run(SHORT_STEPS)))
    return 1000 * statistics.median(samples)


def burst_steps_per_second(run_all: Callable[[int, int], list[str]]) -> float:
    run_all(BURST_TASKS // 10, BURST_STEPS)
    began = time.perf_counter()
    outputs = run_all(BURST_TASKS, BURST_STEPS)
    took = time.perf_counter() - began
    for output in outputs:
        check_text(output, BURST_STEPS)
    return len(outputs) * BURST_STEPS / took
