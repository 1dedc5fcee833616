"""The waits of one pass. A call waits where it is, and the pass parks once all its code waits.

The engine's code for a call raises `Suspend`. `WaitingScope.run_call` catches it before it reaches
users' code, blocks until there is a reason to look again, and then runs that code again from its
start. So a call that waits holds no permit or reservation, and decides everything afresh.

Where the pass may not park, the waits raise `Suspend` after all, and a replay goes on later.
"""

from __future__ import annotations

import asyncio
import math
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial, reduce
from typing import Self, TypeVar

from resilience.db.database import now
from resilience.engine.signals import Suspend, Unwind, strongest
from resilience.engine.state.cancellation import CancellationScope
from resilience.engine.state.claimed_task import ClaimedTask
from resilience.engine.state.open_children import OpenChildren
from resilience.tasks import transitions

T = TypeVar("T")


class WaitingScope(CancellationScope):
    """A scope whose calls can wait, and which can tell whether all the code in it is waiting."""

    # How many waits it has, with those of the scopes inside it.
    waits_inside = 0
    # Whether its call has a new effect, which has had to wait for the calls beside it.
    is_blocked = False
    # For a scope beside which other code may run unseen: how long nothing must have happened before
    # that code is taken to be waiting too.
    quiet_seconds = 0.0
    # A scope that holds something which other tasks need, for as long as this scope is open.
    holder: WaitingScope | None = None
    # What the waits inside it raise, once they have been told to unwind.
    unwinds_for: Suspend | None = None
    # By the monotonic clock: when its attempt times out. And the seconds that it was given.
    times_out_at: float | None = None
    time_limit = 0.0

    def __init__(self, task: ClaimedTask, parent: Self | None) -> None:
        super().__init__(task, parent)
        self.waits: Waits = parent.waits if parent else Waits(self)

    def run_call(self, work: Callable[[], T]) -> T:
        """Run the engine's code for one call, and run it again after each of its waits."""
        while True:
            wakeups = self.task.wakeups
            try:
                return work()
            except Suspend as signal:
                # A wait must not block an event loop.
                if asyncio._get_running_loop():
                    raise
                wait = signal.with_traceback(None)
            self.waits.wait(self, wait, wakeups)

    def idle_after(self) -> float:
        """Return after how many quiet seconds all its code counts as waiting. It may be never."""
        inner = list(self._inner)
        if not inner and not self.waits_inside:
            return math.inf
        seconds = self.quiet_seconds
        for scope in inner:
            if (seconds := max(seconds, scope.idle_after())) == math.inf:
                break
        return seconds

    @property
    def is_idle(self) -> bool:
        """Whether it has a wait, and nothing else that is known to be running."""
        return self.waits_inside > 0 and self.idle_after() < math.inf

    def restart_clock(self) -> None:
        """Give its attempt the whole timeout again after a wait, as a replay would."""
        if self.times_out_at is not None:
            self.times_out_at = time.monotonic() + self.time_limit

    @property
    def ends(self) -> float | None:
        """By the monotonic clock: when the first of the enclosing attempts times out."""
        limited = (scope for scope in self.lineage() if scope.times_out_at is not None)
        return min(((one.times_out_at or 0) + one.excused_seconds for one in limited), default=None)

    def await_inner_steps(self) -> None:
        """Wait for the steps that run beside a failed one, so that their work is kept."""
        # A step that waits has no work to lose, and the code that wanted it has ended.
        self.waits.unwind_when_idle(self)
        while not self.revoked and time.monotonic() < (self.ends or math.inf):
            if not any(inner.takes_steps for inner in list(self._inner)):
                return
            time.sleep(0.005)

    def holders(self) -> Iterator[WaitingScope]:
        """Yield the scopes around a wait here that hold something which other tasks need."""
        return (scope.holder for scope in self.lineage() if scope.holder)

    def on_wait(self) -> None:
        """Take note that a wait inside this scope has begun."""

    def before_parking(self) -> None:
        """Store whatever a replay would need, in case this pass never goes on."""

    def after_parking(self) -> None:
        """Take note that the pass goes on."""

    def own_timer(self) -> datetime | None:
        """Return when a timer of this scope's own code runs out, if it has one."""
        return None

    def remember(self, signal: Unwind) -> None:
        super().remember(signal)
        if self.waits_inside:
            self.waits.look_again(everyone=True)

    def revoke(self) -> None:
        super().revoke()
        if self.waits_inside or self.waits.is_parked:
            self.waits.look_again(everyone=True)

    def close(self) -> None:
        if self.waits.are_any:
            with self.waits.claimed(self):
                super().close()
            return
        super().close()
        # A wait that has just begun may still have seen this scope running.
        if self.waits.are_any:
            self.waits.look_again()


@dataclass(eq=False)
class _Wait:
    scope: WaitingScope
    signal: Suspend
    # How often the task had been woken when the call last looked.
    wakeups: int
    # By the monotonic clock: until when it would rather keep the slot than unwind.
    stays_until: float


class Waits:
    """The open waits of one pass. Whichever of them looks last parks the pass, or unwinds it."""

    def __init__(self, root: WaitingScope) -> None:
        # Weak, so that a pass and its values are freed at its end, with no garbage collection.
        self._weak_root = weakref.ref(root)
        self._task = root.task
        self._changed = threading.Condition()
        self._open: dict[_Wait, None] = {}
        # The scopes whose code must not stay in memory. Each unwinds once all of it waits.
        self._must_unwind: set[WaitingScope] = set()
        self._active_at = 0.0
        self.open_children = OpenChildren()
        # From the decision to park until the next claim. Nothing may be written meanwhile.
        self.is_parked = False
        # Takes the shortest wait and the count of wake-ups, and returns whether the pass is parked.
        self.park: Callable[[Suspend, int], bool] = lambda *_: False

    @property
    def _root(self) -> WaitingScope:
        root = self._weak_root()
        assert root is not None
        return root

    @property
    def are_any(self) -> bool:
        return self.is_parked or bool(self._open)

    def scopes(self) -> set[WaitingScope]:
        """Return the scopes that have a wait inside them."""
        return {scope for wait in list(self._open) for scope in wait.scope.lineage()}

    @property
    def would_repeat_calls(self) -> bool:
        """Whether unwinding would restart an agent between two calls to limited dependencies."""
        return any(wait.signal.patience for wait in list(self._open))

    def wait(self, scope: WaitingScope, signal: Suspend, wakeups: int) -> None:
        """Block until the task is woken or the wait's time has come. Raise to unwind instead."""
        wait = _Wait(scope, signal, wakeups, time.monotonic() + signal.patience)
        holders = list(scope.holders())
        with self._changed:
            self._must_unwind.update(holders)
            self._begin(wait)
        try:
            while shortest := self._block(wait):
                self._try_to_park(*shortest)
        finally:
            with self._changed:
                self._end(wait)

    def unwind_when_idle(self, scope: WaitingScope) -> None:
        """Keep the pass from parking with a wait inside `scope`, whose code needs a replay."""
        with self._changed:
            self._must_unwind.add(scope)
            self._changed.notify()

    def look_again(self, *, everyone: bool = False) -> None:
        """Make a wait look whether the pass is idle now, or each wait whether it is over."""
        with self._changed:
            if everyone:
                self._changed.notify_all()
            else:
                self._changed.notify()

    def note_wakeups(self, wakeups: int) -> None:
        """End the waits that began before the task had been woken this often."""
        with self._changed:
            if wakeups > self._task.wakeups:
                self._task.wakeups = wakeups
                self._changed.notify_all()
            else:
                # The worker may have paused the task.
                self._changed.notify()

    def go_on(self) -> None:
        """Let a parked pass go on. Its task has the new claim."""
        with self._changed:
            self._task.wakeups = self._task.claim.wakeups
            scopes = self.scopes()
            for scope in scopes:
                scope.restart_clock()
            # Here and not on their own threads, or the pass would still look idle.
            for wait in list(filter(self._is_over, self._open)):
                self._end(wait)
            self.is_parked, self._active_at = False, time.monotonic()
            for scope in scopes:
                scope.after_parking()
            self._changed.notify_all()

    @contextmanager
    def claimed(self, scope: WaitingScope) -> Iterator[None]:
        """Keep the pass from parking during the block. If it is parked, have it woken first.

        A thread or a coroutine that was taken to be waiting may turn out to have been working.
        """
        task = self._task
        with self._changed:
            while self.is_parked and not scope.revoked:
                self._changed.release()
                try:
                    task.persist(partial(transitions.wake, task.claim.id, task.notify_workers))
                finally:
                    self._changed.acquire()
                if self.is_parked and not scope.revoked:
                    self._changed.wait()
            yield
            self._active_at = time.monotonic()
            self._changed.notify()

    def _begin(self, wait: _Wait) -> None:
        self._open[wait] = None
        transitions.waiting_here[self._task.claim.id] = self.note_wakeups
        self._active_at = time.monotonic()
        for scope in wait.scope.lineage():
            scope.waits_inside += 1
            scope.on_wait()

    def _end(self, wait: _Wait) -> None:
        if wait not in self._open:
            return
        for scope in wait.scope.lineage():
            if scope.is_idle:
                scope.restart_clock()
        for scope in wait.scope.lineage():
            scope.waits_inside -= 1
        del self._open[wait]
        self._task.last_step_at = time.monotonic()
        # Parking may be possible by the next wait.
        self._must_unwind.discard(self._root)
        if (
            not self._open
            and transitions.waiting_here.get(self._task.claim.id) == self.note_wakeups
        ):
            transitions.waiting_here.pop(self._task.claim.id, None)
        self._changed.notify()

    def _is_over(self, wait: _Wait) -> bool:
        until = wait.signal.until
        return wait.wakeups != self._task.wakeups or (until is not None and until <= now())

    def _block(self, wait: _Wait) -> tuple[Suspend, int] | None:
        """Return None once the wait is over, or the arguments of `park` once all code waits."""
        with self._changed:
            while True:
                wait.scope.check_not_revoked()
                if wait not in self._open:
                    return None
                if self.is_parked:
                    self._changed.wait()
                    continue
                for scope in wait.scope.lineage():
                    if scope.signal or scope.unwinds_for:
                        raise (scope.unwinds_for or wait.signal).copy()
                if self._is_over(wait):
                    return None
                if (seconds := self._unwind_idle_scopes()) is None:
                    seconds = self._seconds_until_idle(self._root)
                    if seconds <= 0:
                        self.is_parked, seen = True, min(one.wakeups for one in self._open)
                        return self._shortest_in(self._root), seen
                if until := wait.signal.until:
                    seconds = min(seconds, (until - now()).total_seconds())
                if seconds > 0:
                    self._changed.wait(min(seconds, threading.TIMEOUT_MAX))

    def _unwind_idle_scopes(self) -> float | None:
        """Tell the idle ones of the scopes that must unwind to do so.

        Returns the seconds after which to look again, or None if no such scope has a wait.
        """
        self._must_unwind = {scope for scope in self._must_unwind if not scope.revoked}
        pending = []
        for scope in self._must_unwind:
            if scope.waits_inside and not scope.unwinds_for:
                if (seconds := self._seconds_until_idle(scope)) <= 0 and not self._task.paused:
                    seconds = max(one.stays_until for one in self._inside(scope)) - time.monotonic()
                if seconds <= 0:
                    scope.unwinds_for = self._shortest_in(scope)
                    self._changed.notify_all()
                pending.append(seconds)
            elif scope.waits_inside:
                pending.append(math.inf)
        return min(pending, default=None)

    def _seconds_until_idle(self, scope: WaitingScope) -> float:
        return scope.idle_after() - (time.monotonic() - self._active_at)

    def _inside(self, scope: WaitingScope) -> list[_Wait]:
        return [wait for wait in self._open if scope in wait.scope.lineage()]

    def _shortest_in(self, scope: WaitingScope) -> Suspend:
        shortest = reduce(strongest, (wait.signal for wait in self._inside(scope)), None)
        assert isinstance(shortest, Suspend)
        timers = (one.own_timer() for one in self.scopes() if scope in one.lineage())
        until = min(filter(None, (shortest.until, *timers)), default=None)
        return Suspend(until, shortest.reason, shortest.path)

    def _try_to_park(self, shortest: Suspend, wakeups: int) -> None:
        is_parked = False
        try:
            is_parked = self.park(shortest, wakeups)
        finally:
            if not is_parked:
                with self._changed:
                    self.is_parked = False
                    self._must_unwind.add(self._root)
                    self._changed.notify_all()
