"""One round of the comparisons for Resilience Console."""

import json

from benchmarks import workloads
from benchmarks.processes import worker
from benchmarks.workflows import chain


def burst(tasks: int, steps: int) -> list[str]:
    return [task.result() for task in [chain.start(steps) for _ in range(tasks)]]


def main() -> None:
    with worker():
        figures = {
            "queued": {
                "defaults": workloads.short_task_ms(lambda steps: chain.start(steps).result())
            },
            "burst": {"defaults": workloads.burst_steps_per_second(burst)},
        }
    figures["chain"] = {"defaults": workloads.chain_ms_per_step(chain.run)}
    figures["direct"] = {"defaults": workloads.short_task_ms(chain.run)}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
