"""The threads on which users' code runs."""

import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from queue import Empty, SimpleQueue
from types import FrameType
from typing import NoReturn, TypeVar

from resilience.authoring.runtime import active_scope, step_refusal
from resilience.db.per_process import per_process
from resilience.engine.interruption import Interrupter, is_in_store, stack
from resilience.engine.signals import Revoked
from resilience.errors import UsageError

T = TypeVar("T")

logger = logging.getLogger(__name__)

_IDLE_SECONDS = 30.0


class Threads:
    """A pool of reusable daemon threads.

    Unlike an executor, it has no cap on which nested steps could deadlock, and it never delays
    exit.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A stack, so that the warmest thread is reused and the surplus expires.
        self._idle: dict[SimpleQueue[Callable[[], object]], None] = {}
        self.abandoned: set[Job] = set()

    def spawn(self, work: Callable[[], object]) -> None:
        """Run `work` on an idle thread, or on a new one."""
        with self._lock:
            inbox = self._idle.popitem()[0] if self._idle else None
        if inbox is None:
            inbox = SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), daemon=True).start()
        inbox.put(work)

    def interrupt_abandoned(self) -> None:
        """Interrupt each abandoned job that has had its time to finish."""
        for job in list(self.abandoned):
            if not job.interrupt_if_overdue():
                self.abandoned.discard(job)

    def _serve(self, inbox: SimpleQueue[Callable[[], object]]) -> None:
        while True:
            try:
                inbox.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with self._lock:
                    if inbox in self._idle:
                        del self._idle[inbox]
                        return
                continue
            except Revoked:
                pass
            except Exception:
                logger.exception("An engine thread failed.")
            with self._lock:
                self._idle[inbox] = None


@per_process
def threads() -> Threads:
    return Threads()


class Job:
    """One call of users' code on one thread, which can be abandoned and then interrupted."""

    __slots__ = ("_abandoned_at", "_frame", "_interrupter", "_lock", "_thread")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._frame: FrameType | None = None
        self._thread = 0
        self._abandoned_at = 0.0
        self._interrupter: Interrupter | None = None

    def run(self, work: Callable[[], T]) -> T:
        self._thread, self._frame = threading.get_ident(), sys._getframe()
        process = os.getpid()
        try:
            return work()
        finally:
            if os.getpid() != process:
                _exit_child(sys.exception())
            with self._lock:
                self._frame = None
                if self._interrupter:
                    self._interrupter.close()

    def abandon(self, extra_seconds: float = 0) -> None:
        """Stop waiting for the code. It is interrupted if it has not finished soon."""
        self._abandoned_at = time.monotonic() + extra_seconds
        threads().abandoned.add(self)

    @property
    def is_in_store(self) -> bool:
        """Whether the job's thread is inside a database call."""
        return is_in_store(self._thread)

    def interrupt_if_overdue(self) -> bool:
        """Interrupt the code if its time is up. Returns whether it is still running."""
        with self._lock:
            if self._frame is None or self._frame not in stack(self._thread):
                return False
            if self._interrupter is None:
                self._interrupter = Interrupter(self._thread, self._frame, self._abandoned_at)
            self._interrupter.interrupt_if_overdue()
            return True


def _exit_child(error: BaseException | None) -> NoReturn:
    """End a child of `os.fork` that has left the user's function. It must not run the engine."""
    status = error.code if isinstance(error, SystemExit) else error
    try:
        if not isinstance(status, int | None):
            traceback.print_exception(error)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status if isinstance(status, int) else int(status is not None))


def _leave_the_task() -> None:
    """Refuse steps in a forked child, which would otherwise write as if it were its parent."""
    if (scope := active_scope.get()) and scope.idempotency_key is None:
        active_scope.set(None)
        step_refusal.set(_refuse_step)


def _refuse_step() -> NoReturn:
    raise UsageError("A step was called in a forked process, which is no part of the task.")


os.register_at_fork(after_in_child=_leave_the_task)
