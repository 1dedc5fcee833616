"""One round of the comparisons for Resilience Console."""

import json

from benchmarks import shapes
from benchmarks.processes import worker
from benchmarks.workflows import chain


def burst(tasks: int, steps: int) -> list[str]:
    return [task.result() for task in [chain.start(steps) for _ in range(tasks)]]


def main() -> None:
    with worker():
        figures = {
            "queued": {"defaults": shapes.short_task_ms(lambda steps: chain.start(steps).result())},
            "burst": {"defaults": shapes.burst_steps_per_second(burst)},
        }
    figures["chain"] = {"defaults": shapes.chain_ms_per_step(chain.run)}
    figures["direct"] = {"defaults": shapes.short_task_ms(chain.run)}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
