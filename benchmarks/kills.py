"""Kill real workers at random while they send side effects, then check the target's log."""

import contextlib
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter

import click

from benchmarks.kill_workflows import PATHS, drilled
from benchmarks.processes import private_store, running
from resilience import TaskHandle
from resilience.db.setup import open_store
from resilience.testing.shop import Fault, Shop

_WORKER = ("-m", "console", "worker", "--app", "benchmarks.kill_workflows")
_TIMEOUT_SECONDS = 150


class Drill:
    """One run of the kill test against a simulated shop."""

    def __init__(self, shop: Shop, seed: int) -> None:
        self._shop = shop
        self._random = random.Random(seed)
        self._kinds = itertools.cycle(PATHS)
        self._tasks: dict[str, tuple[str, TaskHandle[str]]] = {}
        self._needed_a_person: set[str] = set()
        shop.fault = lambda _: Fault(acts=True, delay=self._random.uniform(0, 0.08))

    def storm(self, tasks: int, kills: int) -> None:
        """Start tasks in batches on two workers, and kill the busier one soon after each batch."""
        from resilience.db.models import Task, Worker

        with contextlib.ExitStack() as stack:
            workers = [stack.enter_context(running(*_WORKER, stderr=subprocess.DEVNULL))]
            for kill in range(kills):
                workers.append(stack.enter_context(running(*_WORKER, stderr=subprocess.DEVNULL)))
                while len(self._tasks) < tasks * (kill + 1) // kills:
                    kind, order = next(self._kinds), f"kettle-{len(self._tasks)}"
                    self._tasks[order] = kind, drilled.start(kind, order)
                time.sleep(self._random.uniform(0, 0.1))
                pids = dict(Worker.objects.values_list("id", "pid"))
                owners = Task.objects.exclude(worker_id=None).values_list("worker_id", flat=True)
                load = Counter(pids.get(str(owner)) for owner in owners)
                victim = max(workers, key=lambda worker: load[worker.pid])
                victim.kill()
                victim.wait()
                workers.remove(victim)

    def recover(self) -> None:
        """Finish the tasks, and answer the inbox truthfully from the target's log."""
        from resilience.access.actors import Actor
        from resilience.monitoring.task_list import count_by_status
        from resilience.repair.inbox import answer_item, list_inbox

        person, give_up_at = Actor.local(), time.monotonic() + _TIMEOUT_SECONDS
        with running(*_WORKER, stderr=subprocess.DEVNULL):
            while count_by_status(person)["succeeded"] < len(self._tasks):
                if time.monotonic() > give_up_at:
                    return
                time.sleep(0.3)
                landed = {request.body["reference"] for request in self._shop.log}
                for item in list_inbox(person, limit=500).results:
                    assert item.effect is not None
                    self._needed_a_person.add(item.effect.arguments["order"])
                    if item.effect.key in landed:
                        answer_item(person, item.id, "happened", "found by hand")
                    else:
                        answer_item(person, item.id, "did-not-happen")

    def report(self) -> bool:
        """Print the counts of duplicate and lost effects, and return whether the test passed."""
        from resilience.db.models import Failure, Task

        applied = Counter(request.body["order"] for request in self._shop.log)
        lost_worker = set(
            Failure.objects.filter(error_type="WorkerLost").values_list("task_id", flat=True)
        )
        print("tool        tasks  interrupted  duplicate  lost  unfinished  needed a person")
        passed = True
        for kind in PATHS:
            orders = {order: task for order, (its, task) in self._tasks.items() if its == kind}
            hit = sum(int(task.id) in lost_worker for task in orders.values())
            duplicate = sum(max(applied[order] - 1, 0) for order in orders)
            lost = sum(not applied[order] for order in orders)
            unfinished = sum(task.status() != "succeeded" for task in orders.values())
            asked = len(self._needed_a_person.intersection(orders))
            print(
                f"{kind:<11}{len(orders):>6}{hit:>13}{duplicate:>11}{lost:>6}{unfinished:>12}{asked:>17}"
            )
            passed &= not (duplicate or lost or unfinished or (asked and kind != "plain"))
        for stuck in Task.objects.exclude(status="succeeded"):
            print(f"Task {stuck.pk} is {stuck.status}: {stuck.reason}")
        return passed and bool(lost_worker)


@click.command()
@click.option("--tasks", default=2_000, show_default=True)
@click.option("--kills", default=200, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--embedded", is_flag=True, help="On SQLite, in place of PostgreSQL and Redis.")
def main(tasks: int, kills: int, seed: int, embedded: bool) -> None:
    shop = Shop().start()
    for name in ("RESILIENCE_DATABASE_URL", "RESILIENCE_REDIS_URL", "RESILIENCE_ARCHIVE"):
        os.environ.pop(name, None)
    with (
        tempfile.TemporaryDirectory() as home,
        contextlib.nullcontext() if embedded else private_store(),
    ):
        os.environ.update(RESILIENCE_HOME=home, SHOP_URL=shop.url)
        open_store()
        drill = Drill(shop, seed)
        drill.storm(tasks, kills)
        drill.recover()
        print(f"{kills} workers killed with kill -9")
        passed = drill.report()
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
