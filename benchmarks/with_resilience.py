"""One round of the comparisons for Resilience Console."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import measures
from benchmarks.measures import Figures
from benchmarks.processes import worker
from benchmarks.workflows import async_chain, chain, conversation, interview, model_chain, spread
from benchmarks.workloads import Stamp
from resilience import Workflow


def start_all(workflow: Workflow[[int], str], tasks: int, steps: int) -> list[str]:
    return [task.result() for task in [workflow.start(steps) for _ in range(tasks)]]


def answer_all(questions: int) -> list[Stamp]:
    task = interview.start(questions)
    from resilience.access.actors import Actor
    from resilience.repair.inbox import answer_item, list_inbox

    person = Actor.local()
    for number in range(questions):
        while not (items := list_inbox(person, task=task.id).results):
            time.sleep(0.001)
        answer_item(person, items[0].id, "answer", number)
    return task.result()


def on_worker(measure: Callable[..., Figures], run: Any, size: int, *options: str) -> Figures:
    with worker(*options):
        return measure(run, size)


def in_flight(tasks: int) -> Figures:
    run = partial(start_all, async_chain)
    return on_worker(measures.in_flight, run, tasks, "--slots", str(tasks))


def fan_outs(children: bool) -> dict[str, Callable[[int], Figures]]:
    return {
        f"{width} at once": partial(measures.fan_out, partial(spread.run, children, width))
        for width in measures.WIDTHS
    }


DEFAULTS: dict[str, Callable[[int], Figures]] = {
    "chain": partial(measures.chain, chain.run),
    "model_chain": partial(measures.model_chain, model_chain.run),
    "direct": partial(measures.short_task, chain.run),
    "queued": partial(on_worker, measures.short_task, lambda steps: chain.start(steps).result()),
    "burst": partial(on_worker, measures.burst, partial(start_all, chain)),
    "dicts": partial(measures.conversation, partial(conversation.run, False)),
    "models": partial(measures.conversation, partial(conversation.run, True)),
    "long": partial(measures.conversation, partial(conversation.run, False)),
    "wakes": partial(on_worker, measures.wakes, answer_all),
    "in_flight": in_flight,
}

if __name__ == "__main__":
    trials = {work: {"defaults": measure} for work, measure in DEFAULTS.items()}
    measures.run_trials(trials | {"children": fan_outs(True), "map": fan_outs(False)})
