"""Run Resilience Console in the storm, and read its figures from its own records."""

import json
import subprocess
from contextlib import ExitStack
from typing import Any

from benchmarks.processes import running
from benchmarks.storm import tasks
from benchmarks.storm.runner import Recovery, System, TaskResult
from benchmarks.storm.tasks import FallbackCoverage
from resilience.authoring.definitions import registry
from resilience.db.connections import off_thread
from resilience.db.setup import open_store
from resilience.diagnosis.causes import WORKER_LOST
from resilience.slos.task_history import find_recoveries

WORKER = ("-m", "console", "worker", "--app", "benchmarks.storm.app")
_STOPPED = ("succeeded", "failed", "held", "cancelled")


class Ours(System):
    """Resilience Console with two workers."""

    def __init__(self, stack: ExitStack, *, has_fallbacks: bool = True) -> None:
        open_store()
        from benchmarks.storm.app import shipped
        from resilience.access.actors import Actor
        from resilience.fallback_rules.rule_editing import set_level

        self._stack, self._shipped = stack, shipped
        self._coverage = {
            one.name: tasks.coverage_of(one)
            for one in registry.all()
            if getattr(one, "fallbacks", None)
        }
        self.workers = [self._worker(), self._worker()]
        for name in () if has_fallbacks else self._coverage:
            off_thread(lambda: set_level(Actor.local(), name, "off"))  # noqa: B023

    def start_worker(self, index: int) -> None:
        self.workers[index] = self._worker()

    def submit(self, number: int) -> None:
        workflow, arguments = tasks.task(number)
        self._shipped(workflow).options(key=str(number)).start(**arguments)

    def count_ended(self) -> int:
        return off_thread(self._tasks().filter(status__in=_STOPPED).count)  # type: ignore[no-any-return]

    def results(self) -> dict[int, TaskResult]:
        found = off_thread(lambda: list(self._tasks().filter(status__in=_STOPPED)))
        return {
            int(one.key): TaskResult(
                json.loads(one.output or "null"),
                ((one.ended_at or one.created_at) - one.created_at).total_seconds(),
                bool(one.degraded),
            )
            for one in found
        }

    def reasons(self) -> list[str]:
        """Return the status and the reason of each task that has not succeeded."""
        rows = self._tasks().exclude(status="succeeded").values_list("status", "reason")
        return [f"{status}: {reason}" for status, reason in off_thread(lambda: list(rows))]

    def recoveries(self) -> list[Recovery]:
        from resilience.slos.measuring import read_task_histories

        ids, found = self._tasks().values_list("id", flat=True), []
        for history in off_thread(lambda: list(read_task_histories(list(ids)))):
            losses = {one.started_at for one in history.failures if one.error_type == WORKER_LOST}
            for one in find_recoveries(history):
                took = (
                    (one.ended_at - one.began_at).total_seconds() if one.ended_at else float("inf")
                )
                coverages = [self._coverage.get(name, FallbackCoverage.NONE) for name in one.agents]
                coverage = (
                    FallbackCoverage.FULL
                    if one.began_at in losses
                    else max(coverages, default=FallbackCoverage.NONE)
                )
                found.append(Recovery(took, one.retries, coverage))
        return found

    def _tasks(self) -> Any:
        from resilience.db.models import Task

        return Task.objects.filter(workflow__in=tasks.WORKFLOWS)

    def _worker(self) -> "subprocess.Popen[str]":
        return self._stack.enter_context(running(*WORKER, stderr=subprocess.DEVNULL))
