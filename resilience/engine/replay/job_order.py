"""Record which jobs of a pool a scope's code saw finish first, and which it cancelled."""

from __future__ import annotations

import json
from collections.abc import Collection

from resilience.engine.instrumentation.completion import Finished
from resilience.engine.instrumentation.coroutines import Caller
from resilience.engine.replay.order_log import Event, Kind, OrderLog
from resilience.engine.state.step_scope import StepScope


class JobOrder:
    """The log of one thread's waits for jobs: a scope's own thread, or a coroutine's `job`."""

    def __init__(self, scope: StepScope, job: Caller | None = None) -> None:
        self._log = OrderLog(scope, "@jobs", job)
        self._cancelled = {one.subject for one in self._log.remaining() if one.kind == Kind.CANCEL}
        self._has_given_up = False

    def replay(self, jobs: Collection[str] | None) -> Finished | None:
        """Return what this wait for these jobs saw in an earlier pass, if it ended in one."""
        while event := self._log.expected:
            if event.kind in (Kind.START, Kind.CANCEL):
                self._log.advance()
                continue
            seen = Finished(json.loads(event.subject), timed_out=event.kind == Kind.TIMER)
            if jobs is None or all(job in jobs for job in seen.jobs):
                self._log.advance()
                return seen
            # The code has changed.
            self._log.skip()
        return None

    def record(self, seen: Finished) -> None:
        self._log.add(Event(Kind.TIMER if seen.timed_out else Kind.END, json.dumps(seen.jobs)))
        self._has_given_up |= seen.timed_out

    def was_cancelled(self, job: str) -> bool:
        return job in self._cancelled

    def record_cancelled(self, job: str) -> None:
        self._log.add(Event(Kind.CANCEL, job))
        self._has_given_up = True

    def flush(self, *, goes_on: bool = True) -> None:
        """Store the log. `goes_on` says that the code is about to start a step or a job."""
        if goes_on and self._has_given_up:
            self._log.add(Event(Kind.START, ""))
            self._has_given_up = False
        self._log.flush()
