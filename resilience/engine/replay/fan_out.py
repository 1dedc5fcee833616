"""Run the branches of `map` and `parallel` side by side, a limited number at a time."""

from __future__ import annotations

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from resilience.diagnosis.diagnose import failed_steps
from resilience.engine.recovery.decision import rules_out_fallback
from resilience.engine.signals import Blocked, StartOver, Suspend, Unwind, strongest
from resilience.engine.state.step_scope import StepScope
from resilience.engine.threads import threads
from resilience.errors import StepFailed

# The path under which a branch's steps are named, and the branch's work.
Branch = tuple[str, Callable[[StepScope], Any]]


class FanOut:
    """A set of branches, and the threads (lanes) that each run one branch after another.

    A waiting branch keeps its lane, so the limit also bounds open child tasks and calls in backoff.
    """

    def __init__(self, scope: StepScope, branches: Sequence[Branch], limit: int) -> None:
        # Around the lanes, so that their waits can be unwound together.
        self._scope = scope.branch(scope.path)
        self._branches = branches
        self._lanes = min(limit, len(branches))
        self._changed = threading.Condition()
        self._untaken = iter(range(len(branches)))
        self._results: list[Any] = [None] * len(branches)
        self._errors: dict[int, BaseException] = {}
        self._signal: Unwind | None = None
        self._start_over: StartOver | None = None
        self._open_lanes = 0
        # Branches with a new effect, which waits until the others have claimed the earlier ones.
        self._blocked: deque[tuple[int, Blocked]] = deque()

    def run(self, *, collect: bool) -> list[Any]:
        """Run every branch, and return their results. With `collect`, failures are results too."""
        # Every branch runs whatever the others do, so a replay meets the same first error.
        with closing(self._scope) as scope:
            self._run_lanes()
            while self._blocked and self._lanes and self._may_go_on and scope.ledger.is_clear:
                self._run_lanes()
        for error in self._errors.values():
            self._defer(error, deferred=False)
        if self._start_over:
            raise strongest(self._signal, self._start_over)
        if self._signal:
            raise self._signal
        errors = []
        for index, error in sorted(self._errors.items()):
            if collect and isinstance(error, StepFailed):
                self._results[index] = error
            else:
                errors.append(error)
        if errors:
            raise _first_of(errors)
        if self._blocked:
            raise self._blocked[0][1]
        return self._results

    def _run_lanes(self) -> None:
        self._open_lanes, self._scope.unwinds_for = self._lanes, None
        # All at once, or the first to wait would find no other running.
        for lane in [self._scope.branch(self._scope.path) for _ in range(self._lanes)]:
            threads().spawn(partial(contextvars.copy_context().run, self._lane, lane))
        with self._changed:
            self._changed.wait_for(lambda: not self._open_lanes)

    @property
    def _may_go_on(self) -> bool:
        return self._signal is None or isinstance(self._signal, Suspend)

    def _lane(self, lane: StepScope) -> None:
        signal: Unwind | None = None
        try:
            with closing(lane):
                while (index := self._take()) is not None:
                    self._finish(lane, index)
        except Unwind as raised:
            signal = raised
        finally:
            with self._changed:
                if signal:
                    self._signal = strongest(self._signal, signal)
                    self._lanes -= 1
                self._open_lanes -= 1
                if not self._open_lanes:
                    self._changed.notify_all()

    def _take(self) -> int | None:
        with self._changed:
            if not self._may_go_on:
                return None
            if self._blocked and self._scope.ledger.is_clear:
                return self._blocked.popleft()[0]
            return next(self._untaken, None)

    def _finish(self, lane: StepScope, index: int) -> None:
        try:
            lane.run_call(partial(self._run_branch, lane, index))
        except Unwind as signal:
            # Only a new run of the branches takes this one further.
            lane.waits.unwind_when_idle(self._scope)
            if isinstance(signal, Blocked):
                self._blocked.append((index, signal))
            elif isinstance(signal, StartOver):
                self._start_over = signal
            else:
                raise

    def _run_branch(self, lane: StepScope, index: int) -> None:
        path, work = self._branches[index]
        branch = lane.branch(path)
        branch.activate()
        try:
            self._results[index] = work(branch)
        except Unwind as signal:
            branch.signal = strongest(branch.signal, signal)
        except BaseException as error:
            self._errors[index] = error
        finally:
            branch.close()
        if branch.signal:
            self._errors.pop(index, None)
            raise branch.signal
        if index in self._errors:
            self._defer(self._errors[index], deferred=True)

    def _defer(self, error: BaseException, *, deferred: bool) -> None:
        for path in failed_steps(error):
            self._scope.ledger.defer(path, deferred=deferred)


def _first_of(errors: list[BaseException]) -> BaseException:
    """Return the first error, with the others' failed steps so that one resume retries them all."""
    first = errors[0]
    others = [path for error in errors[1:] for path in failed_steps(error)]
    if isinstance(first, StepFailed):
        first.behind += others
        first.final |= any(
            not isinstance(e, StepFailed) or rules_out_fallback(e) for e in errors[1:]
        )
    return first
