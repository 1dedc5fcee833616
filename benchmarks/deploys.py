"""Measure how long `resilience check` takes to replay the open tasks."""

import time

from benchmarks.workloads import seconds
from resilience import agent, sleep, tool, workflow
from resilience.db.setup import configure_django, open_store

_TASKS = 1_000
_TARGET_SECONDS = 5


@agent
def think(notes: dict[str, str], number: int) -> dict[str, str]:
    return {**notes, f"step {number}": "A short answer from a model."}


@tool
def act(notes: dict[str, str]) -> None:
    pass


@workflow
def ten_steps(number: int) -> None:
    notes = {"task": str(number)}
    for step in range(8):
        notes = think(notes, step)
    act(notes)
    sleep(86_400)


def main() -> None:
    configure_django()
    open_store()
    from resilience.db.config import config
    from resilience.monitoring.deploy_check import check_open_tasks
    from resilience.tasks import transitions
    from resilience.worker.in_process import local_runner

    runner = local_runner()
    for number in range(_TASKS):
        ten_steps.start(number)
        [running] = runner._claim(transitions.CLAIM, [ten_steps.name], 1)
        runner._begin(running)
        running.over.wait()
    runner.leave()

    def check() -> None:
        report = check_open_tasks()
        assert (report.tasks, report.disturbances) == (_TASKS, [])

    began = time.process_time()
    taken = seconds(check)
    print(
        f"A dry replay of {_TASKS:,} waiting tasks of ten steps, on {config().describe()}: "
        f"{taken:.2f} s, with {time.process_time() - began:.2f} s of CPU in this process "
        f"(target: {_TARGET_SECONDS} s)"
    )


if __name__ == "__main__":
    main()
