"""Graceful shutdown: keeps a long-running command alive until a signal, then stops it in time."""

from __future__ import annotations

import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from console.server import WebServer
    from resilience.worker.maintenance import Scheduler
    from resilience.worker.queue_worker import QueueWorker


logger = logging.getLogger("resilience")

_INTERRUPT_GRACE_SECONDS = 1.0
# The longest that handing tasks back may take, even if the database is frozen.
_HAND_BACK_SECONDS = 1.3


class Lifetime:
    """Handles SIGTERM and Ctrl-C for a long-running command.

    Create it before starting anything, so that an early signal is not lost.
    """

    def __init__(self, grace: float) -> None:
        self._stop_by: float | None = None
        _handle_in_this_process(
            {
                signal.SIGTERM: lambda *_: self._stop_within(grace),
                signal.SIGINT: lambda *_: self._stop_within(_INTERRUPT_GRACE_SECONDS),
            }
        )

    def serve(
        self, worker: QueueWorker | None, server: WebServer | None, scheduler: Scheduler
    ) -> NoReturn:
        """Wait for a signal, let running steps finish within the grace period, and exit."""
        # What is loaded by now is never freed, and scanning it would stall pages and tasks.
        gc.freeze()
        while self._stop_by is None:
            time.sleep(0.05)
        logger.info("Stopping.%s", " Tasks are handed over between steps." if worker else "")
        if worker:
            worker.stop_claiming()
        if server:
            server.stop()
        while time.monotonic() < self._stop_by and (
            (worker and not worker.is_idle) or (server and server.thread.is_alive())
        ):
            time.sleep(0.02)
        scheduler.stop()
        if worker:
            leaving = threading.Thread(target=worker.leave, daemon=True)
            leaving.start()
            leaving.join(_HAND_BACK_SECONDS)
        sys.stdout.flush()
        # A normal exit would wait for the threads that are still inside agents.
        os._exit(0)

    def _stop_within(self, seconds: float) -> None:
        self._stop_by = min(self._stop_by or float("inf"), time.monotonic() + seconds)


def _handle_in_this_process(handlers: Mapping[int, Callable[..., None]]) -> None:
    """Install signal handlers that a forked child does not keep, so that it can be terminated."""
    earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    forking = threading.local()

    def block() -> None:
        # Python would drop a signal that reached the child before its handlers were restored.
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, handlers)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def restore() -> None:
        for number, handler in handlers.items():
            if signal.getsignal(number) is handler:
                signal.signal(number, earlier[number] or signal.SIG_DFL)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore)
