"""The order logs of one scope: those of its own code, and those of its coroutines' jobs."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from resilience.engine.instrumentation.coroutines import Caller
from resilience.engine.replay.job_order import JobOrder
from resilience.engine.replay.scheduler import Scheduler
from resilience.engine.replay.step_names import StepNames
from resilience.engine.signals import Unwind
from resilience.engine.state.step_scope import StepScope


class ScopeLogs:
    """Each thread that runs a scope's code has a log for its coroutines, and one for its pools.

    The key is the job that the thread runs for a coroutine, or None for the scope's own code.
    """

    def __init__(self, scope: StepScope, names: StepNames, flush_all: Callable[[], None]) -> None:
        self._scope = scope
        self._names = names
        self._flush_all = flush_all
        self.schedulers: dict[Caller | None, Scheduler] = {}
        self.job_orders: dict[Caller | None, JobOrder] = {}

    def scheduler(self, job: Caller | None = None) -> Scheduler:
        if job not in self.schedulers:
            self.schedulers[job] = Scheduler(self._scope, self._names, self._flush_all, job)
            self._end_with(job)
        return self.schedulers[job]

    def job_order(self, job: Caller | None) -> JobOrder:
        if job not in self.job_orders:
            self.job_orders[job] = JobOrder(self._scope, job)
            self._end_with(job)
        return self.job_orders[job]

    @property
    def is_busy(self) -> bool:
        return any(scheduler.is_busy for scheduler in list(self.schedulers.values()))

    @property
    def first_timer(self) -> datetime | None:
        timers = (scheduler.first_timer for scheduler in list(self.schedulers.values()))
        return min(filter(None, timers), default=None)

    def look_again(self, *, was_parked: bool = False) -> None:
        for scheduler in list(self.schedulers.values()):
            scheduler.look_again(was_parked=was_parked)

    def flush(self) -> None:
        """Store all that is new. The scope's own scheduler is first, since it has the paths."""
        for scheduler in list(self.schedulers.values()):
            scheduler.flush()
        for job_order in list(self.job_orders.values()):
            job_order.flush(goes_on=False)

    def _end_with(self, job: Caller | None) -> None:
        def end() -> None:
            # A pass that can no longer write has been revoked, which its caller will notice.
            with suppress(Unwind):
                self._scope.check_not_revoked()
                self.flush()
            self.job_orders.pop(job, None)
            if scheduler := self.schedulers.pop(job, None):
                scheduler.look_again()

        if job:
            job.on_end = end
