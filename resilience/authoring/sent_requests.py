"""Track the requests that one call of a side effect sends.

A refused request proves that the side effect did not happen only if no other request of the same
call can have taken effect.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from resilience.diagnosis.causes import Symptoms
from resilience.errors import NotDone, OutcomeUnknown
from resilience.hashing import digest

# How long work that a call left running may take to finish before it counts as a write.
_UNFINISHED_SECONDS = 1.0
_READS = ("GET", "HEAD", "OPTIONS")
# Errors that can only arise before a request leaves, by class name.
_NEVER_SENT = frozenset(
    {"ConnectionRefusedError", "gaierror", "SSLCertVerificationError"}
    | {"ConnectError", "ConnectTimeout", "PoolTimeout", "NewConnectionError"}
    | {"ClientConnectorError", "UnsupportedProtocol", "InvalidURL"}
)
# With these, the request may have been read, or may still be in progress.
_AMBIGUOUS_STATUSES = (408, 409, 499)


class Writes:
    """The writes of one call of a side effect that may have taken effect.

    A write counts from the moment that it begins, until the service refuses it.
    """

    def __init__(self) -> None:
        # Each write that may have taken effect, with its address if that is known.
        self._possible: dict[object, str] = {}
        self.has_failed_write = False
        self.allows_resends = True
        self._unfinished: list[Callable[[], bool]] = []
        self._is_open = True

    @property
    def has_possible_writes(self) -> bool:
        return bool(self._possible)

    def begin(self, address: str = "") -> Callable[[], object]:
        """Record that a write has begun. Return a function to call if it did not take effect."""
        write = object()
        if self._is_open:
            self._possible[write] = address
        return lambda: self._possible.pop(write, None)

    def check_may_send(self, address: str) -> None:
        """Raise `OutcomeUnknown` if resends are forbidden and this request could be one."""
        if not self.allows_resends and (
            self.has_failed_write or address in list(self._possible.values())
        ):
            raise OutcomeUnknown("The request may have been carried out, so it was not sent again.")

    def follow(self, is_finished: Callable[[], bool]) -> None:
        """Track a thread or asyncio task of the call, which may write after the call ends."""
        if self._is_open:
            self._unfinished.append(is_finished)

    def close(self) -> None:
        """Stop recording, because a client's background thread may keep this object forever."""
        self._is_open, self._unfinished = False, []

    def may_have_landed(self) -> bool:
        """Whether any write took effect, or still could. Call this after the call has ended."""
        give_up_at = time.monotonic() + _UNFINISHED_SECONDS
        while not all(is_finished() for is_finished in self._unfinished):
            if time.monotonic() > give_up_at:
                return True
            time.sleep(0.005)
        return self.has_possible_writes


class WriteKeys:
    """Makes a separate idempotency key for each write of one call.

    A service accepts only one request for each key.
    """

    def __init__(self, key: str, job: str = "") -> None:
        self._key = key
        self._job = job
        self._numbers = itertools.count(1)
        self._jobs: dict[str, Iterator[int]] = {}

    def next(self) -> str:
        """Return the key for the next write."""
        number = next(self._numbers)
        return "-".join(filter(None, (self._key, self._job, str(number) if number > 1 else "")))

    def for_job(self, name: str) -> "WriteKeys":
        """Return a separate sequence of keys for one concurrent job of the call.

        Threads send in no fixed order, but a resend must give each write the same key as before.
        """
        number = next(self._jobs.setdefault(name, itertools.count(1)))
        return WriteKeys(self._key, digest(f"{self._job} {name} {number}")[:12])


# Set in a side effect's own body.
write_keys: ContextVar[WriteKeys | None] = ContextVar("resilience_write_keys", default=None)
# Set in a side effect's own body, and in the threads and asyncio tasks that it starts.
watched_writes: ContextVar[Writes | None] = ContextVar("resilience_writes", default=None)


def note_write() -> None:
    """Record a write whose outcome cannot be observed, if a side effect is running."""
    if (writes := watched_writes.get()) is not None:
        writes.begin()


def forbid_resends() -> None:
    """Stop clients, for the rest of this call, from retrying a write that may have happened."""
    if (writes := watched_writes.get()) is not None:
        writes.allows_resends = False


def refusal_kind() -> type[NotDone | OutcomeUnknown]:
    """Return the exception class to raise if the next request is refused.

    The class is `NotDone`, or `OutcomeUnknown` if the call may already have written something.
    """
    writes = watched_writes.get()
    return OutcomeUnknown if writes is not None and writes.has_possible_writes else NotDone


@contextmanager
def only_reading() -> Iterator[None]:
    """Return a context manager inside which no request counts as a write."""
    token = watched_writes.set(None)
    try:
        yield
    finally:
        watched_writes.reset(token)


def is_write(method: str) -> bool:
    """Whether an HTTP request with this method can change something."""
    return method.upper() not in _READS


def is_refusal(status: int | None) -> bool:
    """Whether this HTTP status says that the target did not act. A redirect does not say so."""
    return status is not None and 400 <= status < 500 and status not in _AMBIGUOUS_STATUSES


def was_never_sent(symptoms: Symptoms) -> bool:
    """Whether a request failed before it was sent."""
    return bool(symptoms.classes & _NEVER_SENT)
