"""What one call of a side effect has sent, which decides whether its refusal proves anything."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# How long work that a call left running may take to finish before it counts as a write.
_UNFINISHED_SECONDS = 1.0


class Writes:
    """A write counts from the moment it begins, until its own refusal rules it out."""

    def __init__(self) -> None:
        self._standing: set[object] = set()
        self._unfinished: list[Callable[[], bool]] = []
        self._is_open = True

    @property
    def are_standing(self) -> bool:
        return bool(self._standing)

    def begin(self) -> Callable[[], None]:
        """Count a write. Returns the function that rules it out."""
        write = object()
        if self._is_open:
            self._standing.add(write)
        return lambda: self._standing.discard(write)

    def follow(self, is_finished: Callable[[], bool]) -> None:
        """Note a thread or an asyncio task of the call. It may write after the call has ended."""
        if self._is_open:
            self._unfinished.append(is_finished)

    def close(self) -> None:
        """Stop counting. A client's background thread keeps this object for as long as it lives."""
        self._is_open, self._unfinished = False, []

    def may_have_landed(self) -> bool:
        """Whether anything took effect, or still could. Ask once the call has ended."""
        give_up_at = time.monotonic() + _UNFINISHED_SECONDS
        while not all(is_finished() for is_finished in self._unfinished):
            if time.monotonic() > give_up_at:
                return True
            time.sleep(0.005)
        return self.are_standing


# Set in a side effect's own body, and in the threads and asyncio tasks that it starts.
watched_writes: ContextVar[Writes | None] = ContextVar("resilience_writes", default=None)


def note_write() -> None:
    """Count a write whose outcome cannot be seen."""
    if (writes := watched_writes.get()) is not None:
        writes.begin()


@contextmanager
def only_reading() -> Iterator[None]:
    """Nothing that is sent in this block counts as a write."""
    token = watched_writes.set(None)
    try:
        yield
    finally:
        watched_writes.reset(token)
