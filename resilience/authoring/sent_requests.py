"""What one call of a side effect has sent, which decides whether its refusal proves anything."""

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


class Writes:
    """A write counts from the moment it begins, until its own refusal rules it out."""

    def __init__(self) -> None:
        # The address of each write that may have landed, where it has one.
        self._standing: dict[object, str] = {}
        self.has_failed_write = False
        self.allows_resends = True
        self._unfinished: list[Callable[[], bool]] = []
        self._is_open = True

    @property
    def are_standing(self) -> bool:
        return bool(self._standing)

    def begin(self, address: str = "") -> Callable[[], object]:
        """Count a write. Returns the function that rules it out."""
        write = object()
        if self._is_open:
            self._standing[write] = address
        return lambda: self._standing.pop(write, None)

    def check_may_send(self, address: str) -> None:
        if not self.allows_resends and (
            self.has_failed_write or address in list(self._standing.values())
        ):
            raise OutcomeUnknown("The request may have been carried out, so it was not sent again.")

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


class WriteKeys:
    """An idempotency key for each write of a call, since a target takes one request for a key."""

    def __init__(self, key: str, job: str = "") -> None:
        self._key = key
        self._job = job
        self._numbers = itertools.count(1)
        self._jobs: dict[str, Iterator[int]] = {}

    def next(self) -> str:
        number = next(self._numbers)
        return "-".join(filter(None, (self._key, self._job, str(number) if number > 1 else "")))

    def for_job(self, name: str) -> "WriteKeys":
        """Threads send in no fixed order, and a resend must give each write the same key again."""
        number = next(self._jobs.setdefault(name, itertools.count(1)))
        return WriteKeys(self._key, digest(f"{self._job} {name} {number}")[:12])


# Set in a side effect's own body.
write_keys: ContextVar[WriteKeys | None] = ContextVar("resilience_write_keys", default=None)
# Set in a side effect's own body, and in the threads and asyncio tasks that it starts.
watched_writes: ContextVar[Writes | None] = ContextVar("resilience_writes", default=None)


def note_write() -> None:
    """Count a write whose outcome cannot be seen."""
    if (writes := watched_writes.get()) is not None:
        writes.begin()


def forbid_resends() -> None:
    """For the rest of this call, stop a client that retries a write which may have landed."""
    if (writes := watched_writes.get()) is not None:
        writes.allows_resends = False


def refusal_kind() -> type[NotDone | OutcomeUnknown]:
    """What to raise if the next request is refused. The caller may have written before it."""
    writes = watched_writes.get()
    return OutcomeUnknown if writes is not None and writes.are_standing else NotDone


@contextmanager
def only_reading() -> Iterator[None]:
    """Nothing that is sent in this block counts as a write."""
    token = watched_writes.set(None)
    try:
        yield
    finally:
        watched_writes.reset(token)


_READS = ("GET", "HEAD", "OPTIONS")


def is_write(method: str) -> bool:
    """Whether an HTTP request with this method can change something."""
    return method.upper() not in _READS


# Errors that can only arise before a request leaves, by class name.
_NEVER_LEFT = frozenset(
    {"ConnectionRefusedError", "gaierror", "SSLCertVerificationError"}
    | {"ConnectError", "ConnectTimeout", "PoolTimeout", "NewConnectionError"}
    | {"ClientConnectorError", "UnsupportedProtocol", "InvalidURL"}
)
# With these, the request may have been read, or may still be in progress.
_AMBIGUOUS_STATUSES = (408, 409, 499)


def is_refusal(status: int | None) -> bool:
    """Whether this HTTP status says that the target did not act. A redirect does not say so."""
    return status is not None and 400 <= status < 500 and status not in _AMBIGUOUS_STATUSES


def never_left(symptoms: Symptoms) -> bool:
    """Whether a request failed before it was sent."""
    return bool(symptoms.classes & _NEVER_LEFT)
