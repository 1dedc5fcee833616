"""Notices when code blocks the shared event loop, names its line, and excuses its neighbours.

A coroutine cannot move to another thread, so the neighbours have to wait. That time counts against
none of their timeouts: neither the engine's, nor those of their own clients.
"""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from types import FrameType
from typing import Any

from resilience import step_paths
from resilience.authoring.functions.instances import is_library_file
from resilience.authoring.runtime import active_scope
from resilience.db.database import now
from resilience.engine.interruption import Interrupter, module_of, stack
from resilience.engine.state.step_scope import StepScope
from resilience.liveness import LoopBlocker

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.05
# A loop that takes this long to answer is blocked.
_LATE_SECONDS = 0.1
# A longer gap between ticks means that the whole process stood still, which excuses nobody.
_LONGEST_TICK_SECONDS = 1.0
# One call that blocks for this long is reported.
REPORT_AFTER_SECONDS = 0.25
# Abandoned code that blocks for this long may never return, so its loop is given up.
GIVE_UP_AFTER_SECONDS = 60.0
_PLACES_KEPT = 10
_LOOP_MODULES = ("greenback.", "outcome.", "asyncio.events")
_END_OF_SLEEP = vars(asyncio.futures)["_set_result_unless_cancelled"]


class _Block:
    """One stretch in which the same coroutine, or a callback, keeps the loop."""

    def __init__(self, task: asyncio.Task[Any] | None, owner: StepScope | None) -> None:
        self.task = task
        self.owner = owner
        self.seconds = 0.0
        self.seconds_abandoned = 0.0
        self.place = ""
        self.interrupter: Interrupter | None = None


class Watchdog:
    """Watches one event loop from a thread of its own.

    `owner_of` returns the scope of a coroutine. `replace_loop` is called if the loop is given up.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        thread: int,
        owner_of: Callable[[asyncio.Task[Any]], StepScope | None],
        replace_loop: Callable[[], None],
    ) -> None:
        self.loop = loop
        self._thread = thread
        self._owner_of = owner_of
        self._replace_loop = replace_loop
        # The scopes whose code is on the loop, each with what to call if the loop is given up.
        self.waiting: dict[StepScope, Callable[[], object]] = {}
        self._asked_at: float | None = None
        self._excused_until = 0.0
        self._has_moved_timers = False
        self.has_given_up = False
        self._block: _Block | None = None
        threading.Thread(target=self._watch, name="resilience watchdog", daemon=True).start()

    @property
    def is_late(self) -> bool:
        """Whether the loop has left a question unanswered, so that more may yet be excused."""
        asked_at = self._asked_at
        return asked_at is not None and time.monotonic() - asked_at >= _LATE_SECONDS

    def _watch(self) -> None:
        while not (self._block and self._block.seconds_abandoned > GIVE_UP_AFTER_SECONDS):
            time.sleep(_TICK_SECONDS)
            try:
                self._look()
            except Exception:
                logger.exception("The event loop's watchdog failed.")
        logger.error(
            "%s still blocks the event loop. Async code moves to a new one.", self._block.place
        )
        self.has_given_up = True
        self._replace_loop()
        for give_up in list(self.waiting.values()):
            give_up()

    def _look(self) -> None:
        moment, asked_at, task = time.monotonic(), self._asked_at, asyncio.current_task(self.loop)
        if self._block and (asked_at is None or task is not self._block.task):
            if self._block.interrupter:
                self._block.interrupter.close()
            self._block = None
        if asked_at is None:
            if self.waiting or task:
                self._asked_at = self._excused_until = moment
                self.loop.call_soon_threadsafe(self._answer)
            return
        is_new = self._block is None
        self._block = block = self._block or _Block(task, self._owner_of(task) if task else None)
        if moment - asked_at >= _LATE_SECONDS:
            seconds = min(moment - self._excused_until, _LONGEST_TICK_SECONDS)
            self._excused_until = moment
            self._excuse_neighbours(block.owner, seconds)
            if not is_new:
                self._blame(block, seconds)

    def _answer(self) -> None:
        self._asked_at = None
        if self._has_moved_timers:
            self._has_moved_timers = False
            heapq.heapify(self._timers())

    def _timers(self) -> list[Any]:
        # Another implementation of the loop, such as uvloop, does not show its timers.
        return getattr(self.loop, "_scheduled", [])

    def _excuse_neighbours(self, culprit: StepScope | None, seconds: float) -> None:
        charged = set(culprit.lineage()) if culprit else set()
        for scope in {one for waiter in list(self.waiting) for one in waiter.lineage()} - charged:
            scope.excused_seconds += seconds
        for task in {waiter.task for waiter in list(self.waiting)} - {one.task for one in charged}:
            task.last_step_at += seconds
        for timer in list(self._timers()):
            if not _keeps_time(timer) and timer._context.get(active_scope) not in charged:
                timer._when += seconds
                self._has_moved_timers = True

    def _blame(self, block: _Block, seconds: float) -> None:
        frames, owner = list(stack(self._thread)), block.owner
        base = next((one for one in frames if module_of(one).startswith(_LOOP_MODULES)), None)
        frames = frames[: frames.index(base)] if base else frames
        if not frames or module_of(frames[-1]).startswith(("threading", "asyncio.base_events")):
            # The loop runs nothing, and is only short of the CPU.
            return
        was_reported = block.seconds >= REPORT_AFTER_SECONDS
        block.seconds += seconds
        block.place = block.place if was_reported else _place_of(frames)
        for scope in owner.lineage() if owner else ():
            scope.blocked_at = block.place
        if block.seconds >= REPORT_AFTER_SECONDS:
            _report(block, is_new=not was_reported)
        if owner is None or owner.revoked:
            block.seconds_abandoned += seconds
        if owner and owner.revoked:
            block.interrupter = block.interrupter or Interrupter(
                self._thread, base, time.monotonic()
            )
            block.interrupter.interrupt_if_overdue()


def _keeps_time(timer: Any) -> bool:
    """Whether a timer must not be postponed. A sleep never fails, and would only get longer."""
    # A timer whose order a task records holds its real callback in its argument.
    recorded = getattr(next(iter(timer._args or ()), None), "fire", None)
    callback = getattr(recorded, "func", timer._callback)
    return callback is _END_OF_SLEEP or isinstance(callback, _Deadline)


def _place_of(frames: list[FrameType]) -> str:
    """Return the file and line of the innermost frame that the user wrote."""
    theirs = [one for one in frames if not module_of(one).startswith("resilience.")] or frames
    frame = next((one for one in theirs if not is_library_file(one.f_code.co_filename)), theirs[-1])
    file = frame.f_code.co_filename.removeprefix(f"{Path.cwd()}{os.sep}")
    return f"{file}:{frame.f_lineno}"


# By place, the latest last. Only a watchdog writes here.
_blockers: dict[str, LoopBlocker] = {}


def recent_blockers() -> list[LoopBlocker]:
    """Return the lines that have blocked this process's loop, the latest first."""
    return list(_blockers.values())[::-1]


def _report(block: _Block, *, is_new: bool) -> None:
    owner, earlier = block.owner, _blockers.get(block.place)
    step = step_paths.name_of(owner.path) or owner.task.claim.workflow if owner else ""
    if earlier is None:
        logger.warning(
            "%s blocks the event loop at %s, so all async code on this worker waits. Await an "
            "async call there, or use asyncio.to_thread.",
            f"`{step}`" if step else "A callback",
            block.place,
            extra=owner.task.claim.for_logs if owner else None,
        )
    times, longest = (earlier.times, earlier.longest_seconds) if earlier else (0, 0.0)
    longest = round(max(longest, block.seconds), 1)
    if is_new:
        _blockers.pop(block.place, None)
    task = owner.task_id if owner else ""
    _blockers[block.place] = LoopBlocker(block.place, step, task, times + is_new, longest, now())
    if len(_blockers) > _PLACES_KEPT:
        del _blockers[next(iter(_blockers))]


class _Deadline:
    """A timer's callback that ends a timeout at a moment which may move. No block postpones it."""

    def __init__(self, timeout: asyncio.Timeout, moment: Callable[[], float]) -> None:
        self._timeout = timeout
        self._moment = moment
        self.timer = self._set_timer()

    def __call__(self) -> None:
        if self._moment() > time.monotonic():
            self.timer = self._set_timer()
        else:
            self._timeout.reschedule(0)

    def _set_timer(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(self._moment() - time.monotonic(), self)


@contextlib.asynccontextmanager
async def strict_timeout(moment: Callable[[], float]) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, until `moment()` by the monotonic clock, whatever blocks the loop."""
    async with asyncio.timeout(None) as timeout:
        deadline = _Deadline(timeout, moment)
        try:
            yield
        finally:
            deadline.timer.cancel()
