"""Cancellation scopes, which say whether a piece of a task's code may go on."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Self

from resilience import limits
from resilience.db.database import now
from resilience.engine.signals import HandOver, Revoked, Suspend, Unwind, strongest
from resilience.engine.state.claimed_task import ClaimedTask

_SIGNALS = threading.Lock()


class CancellationScope:
    """A node in the tree of a pass's running code.

    A timeout or a fence revokes it together with all the scopes inside it. A signal stops it from
    starting more steps.
    """

    # How long its code has waited for an event loop that other code blocked. No timeout counts it.
    excused_seconds = 0.0
    # The file and line at which its own code last blocked that loop.
    blocked_at = ""

    def __init__(self, task: ClaimedTask, parent: Self | None) -> None:
        self.task = task
        self.revoked = False
        self.on_revoke: Callable[[], object] | None = None
        # Once set, no further step runs here: the function is unwinding.
        self.signal: Unwind | None = None
        self._parent: Self | None = parent
        self._inner: set[Self] = set()
        self._in_step: bool = parent._in_step if parent else False
        if parent:
            parent._inner.add(self)
            self.revoked |= parent.revoked

    @property
    def takes_steps(self) -> bool:
        """Whether the code in this scope calls steps, so that it is worth waiting for."""
        return True

    @property
    def is_in_step(self) -> bool:
        """Whether the scope's code belongs to a step, and not to the workflow function."""
        return self._in_step

    def lineage(self) -> Iterator[Self]:
        """Yield this scope, and then each one around it."""
        scope: Self | None = self
        while scope is not None:
            yield scope
            scope = scope._parent

    def close(self) -> None:
        """End the scope. Code that it left running can write nothing more."""
        self.revoke()
        if self._parent:
            self._parent._inner.discard(self)

    def revoke(self) -> None:
        """Take the right to write from this scope and from all those inside it."""
        self.revoked = True
        if notify := self.on_revoke:
            notify()
        for inner in list(self._inner):
            inner.revoke()

    def revoke_pass(self) -> None:
        """Revoke every scope of the pass."""
        if self._parent:
            self._parent.revoke_pass()
        else:
            self.revoke()

    def check_not_revoked(self) -> None:
        if self.revoked:
            raise Revoked

    def check(self) -> None:
        """Raise if the scope is revoked, or is unwinding for a signal."""
        self.check_not_revoked()
        if self.signal:
            raise self.signal

    def check_may_start(self) -> None:
        """Raise if new work may not start. Replaying finished work needs only `check`."""
        self.check_not_revoked()
        self.task.seconds_left()
        # A leaving worker lets an agent finish: the work between its inner steps is not saved.
        if self.task.paused or (self.task.leaving and not self._in_step):
            raise HandOver

    def wait_until(self, moment: datetime, reason: str, path: str) -> None:
        """Sleep until a moment that is near, or suspend the task until one that is not."""
        seconds = (moment - now()).total_seconds()
        if seconds > 0 and self.task.skips_wait(path):
            return
        if seconds > limits.INLINE_WAIT_SECONDS:
            raise Suspend(moment, reason, path)
        if seconds > 0:
            time.sleep(seconds)
            self.check_may_start()

    def remember(self, signal: Unwind) -> None:
        """Keep a signal, so that the task obeys it even if users' code swallows it."""
        with _SIGNALS:
            self.signal = strongest(self.signal, signal)
