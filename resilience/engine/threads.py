"""The threads on which users' code runs, and the interruption of code that does not stop."""

import ctypes
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from types import FrameType
from typing import TypeVar

from resilience.db import is_database_module
from resilience.db.per_process import per_process
from resilience.engine.signals import Revoked

T = TypeVar("T")

logger = logging.getLogger(__name__)

# Abandoned code gets this long to finish by itself.
INTERRUPT_AFTER_SECONDS = 2.0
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

    __slots__ = ("_abandoned_at", "_frame", "_lock", "_thread")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._frame: FrameType | None = None
        self._thread = 0
        self._abandoned_at = 0.0

    def run(self, work: Callable[[], T]) -> T:
        self._thread, self._frame = threading.get_ident(), sys._getframe()
        try:
            return work()
        finally:
            with self._lock:
                self._frame = None

    def abandon(self, extra_seconds: float = 0) -> None:
        """Stop waiting for the code. It is interrupted if it has not finished soon."""
        self._abandoned_at = time.monotonic() + extra_seconds
        threads().abandoned.add(self)

    @property
    def is_in_store(self) -> bool:
        """Whether the job's thread is inside a database call."""
        return _is_in_store(self._thread)

    def interrupt_if_overdue(self) -> bool:
        """Interrupt the code if its time is up. Returns whether it is still running."""
        with self._lock:
            if not any(frame is self._frame for frame in _stack(self._thread)):
                return False
            if time.monotonic() - self._abandoned_at > INTERRUPT_AFTER_SECONDS:
                interrupt(self._thread)
            return True


def interrupt(thread: int) -> None:
    """Raise `Revoked` in a thread at its next line of Python, unless it is in a database call.

    This ends a busy loop, which would otherwise compete with every other task for the GIL. It
    cannot break into a blocking call.
    """
    if not _is_in_store(thread):
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread), ctypes.py_object(Revoked)
        )


def _is_in_store(thread: int) -> bool:
    # A thread in a database call may be writing for other tasks too.
    modules = (str(frame.f_globals.get("__name__")) for frame in _stack(thread))
    return any(map(is_database_module, modules))


def _stack(thread: int) -> Iterator[FrameType]:
    frame = sys._current_frames().get(thread)
    while frame is not None:
        yield frame
        frame = frame.f_back
