"""Celery's pool of threads, but one that shrinks again after a burst."""

from collections.abc import Callable
from functools import partial
from typing import Any

from celery.concurrency.base import BasePool

from resilience.engine.threads import Threads


class Pool(BasePool):  # type: ignore[misc]
    """Celery's own keeps every thread that it has ever needed, with that thread's memory."""

    signal_safe = False

    def on_start(self) -> None:
        # Apart from those for users' code, so that what is left on one never reaches a pass.
        self._threads = Threads()

    def on_apply(self, target: Callable[..., object], args: Any, kwargs: Any, **_: object) -> None:
        self._threads.spawn(partial(target, *args, **kwargs))
