"""The pure rules of a dependency's circuit breaker, its limits and the repair of its credential.

Each function takes the condition and the time, in seconds since 1970, and returns the next
condition.
"""

import math
from collections.abc import Collection, Mapping
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from resilience.limits import INLINE_WAIT_SECONDS

FIRST_PROBE_SECONDS = 1.0
REPAIR_COOLDOWN_SECONDS = 60.0
# Each first attempt earns this much of a retry, on top of `retry_rate`.
RETRY_SHARE = 0.2
_RETRY_BURST_SECONDS = 10.0
_RELEASE_SECONDS = 0.45
_FIRST_RELEASE, _LARGEST_RELEASE = 2, 1_024


class BreakerState(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half_open"


class Limits(NamedTuple):
    """A dependency's limits, as the code declares them."""

    rate: float | None = None
    concurrency: int | None = None
    retry_rate: float = 10.0
    opens_after: int = 5
    probe_every: float = 30.0
    patience: float = 24 * 3600.0


class Condition(NamedTuple):
    """The state of a dependency that all workers share."""

    declared: Limits = Limits()
    # An operator's settings, which win over the code's.
    forced: str = ""
    set_rate: float | None = None
    set_concurrency: int | None = None

    # Failures in a row, over all workers.
    failures: int = 0
    last_cause: str = ""
    last_failure: str = ""
    opened_at: float | None = None
    closed_at: float = 0.0
    failed_probes: int = 0
    probe_at: float = 0.0
    prober: str = ""
    probe_ends_at: float = 0.0

    # Calls in flight, by worker. Counted only under a limit of concurrency.
    running: Mapping[str, int] = {}
    next_call_at: float = 0.0
    next_retry_at: float = 0.0
    release_at: float = 0.0
    release_size: int = _LARGEST_RELEASE

    repairs: int = 0
    repair_ends_at: float = 0.0
    repair_tried_at: float = 0.0

    @property
    def rate(self) -> float | None:
        return self.set_rate or self.declared.rate

    @property
    def concurrency(self) -> int | None:
        return self.set_concurrency or self.declared.concurrency

    @property
    def is_open(self) -> bool:
        return self.forced == BreakerState.OPEN or self.opened_at is not None

    @property
    def free_permits(self) -> float:
        """How many more calls the limit on concurrency allows."""
        return (self.concurrency or math.inf) - sum(self.running.values())

    def state(self, now: float) -> BreakerState:
        if not self.is_open:
            return BreakerState.CLOSED
        return BreakerState.HALF_OPEN if now < self.probe_ends_at else BreakerState.OPEN

    def wants_probe(self, now: float) -> bool:
        """Whether one call may now test the dependency behind an open breaker."""
        return self.is_open and not self.forced and now >= max(self.probe_at, self.probe_ends_at)

    def is_given_up(self, now: float) -> bool:
        """Whether the breaker has been open for so long that tasks no longer wait for it."""
        down_since = math.inf if self.opened_at is None or self.forced else self.opened_at
        return now - down_since > self.declared.patience

    def with_calls(self, worker: str, calls: int) -> "Condition":
        """Set a worker's count of calls in flight. Unlike an increment, this can be repeated."""
        running = {**self.running, worker: calls}
        return self._replace(running={name: count for name, count in running.items() if count})


class Admission(NamedTuple):
    """The answer to a call that asks to go: when it may, or why it must wait."""

    # Why the call must wait; empty if it may go.
    obstacle: str = ""
    call_at: float = 0.0
    is_probe: bool = False
    takes_permit: bool = False


DOWN = "its breaker is open"


class Caller(NamedTuple):
    """The facts about a call that its admission depends on."""

    worker: str
    # How many calls its worker has in flight.
    in_flight: int
    probe_seconds: float
    # A step around it holds the permit, and perhaps the probe, and would wait for itself.
    is_nested: bool = False


def admit(old: Condition, now: float, caller: Caller) -> tuple[Condition, Admission]:
    """Decide whether a call may go, and reserve its permit and its place in the rate."""
    worker, in_flight = caller.worker, caller.in_flight
    shares_probe = caller.is_nested and now < old.probe_ends_at and old.prober == worker
    if old.is_open and not (shares_probe or old.wants_probe(now)):
        return old, Admission(DOWN)
    takes_permit = bool(old.concurrency) and not caller.is_nested
    if takes_permit and old.with_calls(worker, in_flight).free_permits <= 0:
        return old, Admission(f"it takes {old.concurrency:,} at a time")
    new, call_at = old, now
    if old.rate:
        call_at = max(old.next_call_at, now)
        if call_at - now > INLINE_WAIT_SECONDS:
            return old, Admission(f"it takes {old.rate:g} calls a second")
        new = new._replace(next_call_at=call_at + 1 / old.rate)
    if takes_permit:
        new = new.with_calls(worker, in_flight + 1)
    if old.is_open and not shares_probe:
        new = new._replace(prober=worker, probe_ends_at=call_at + caller.probe_seconds)
    return new, Admission("", call_at, old.is_open, takes_permit)


def after_success(old: Condition, now: float, *, is_probe: bool) -> Condition:
    """Apply a successful call. Only a probe closes an open breaker.

    A call that was already in flight when the breaker opened says nothing about the present.
    """
    if old.is_open:
        return close(old, now) if is_probe and not old.forced else old
    return old._replace(failures=0)


def after_outage(
    old: Condition, now: float, began: float, asked: float, *, is_probe: bool
) -> Condition:
    """Apply a call that failed in an outage. `asked` is the wait that the dependency asked for."""
    if began < old.closed_at or (old.is_open and not is_probe):
        return old
    new = old._replace(failures=old.failures + 1)
    if old.forced or not (old.is_open or new.failures >= old.declared.opens_after):
        return new
    failed_probes = old.failed_probes + 1 if old.is_open else 0
    pause = min(FIRST_PROBE_SECONDS * 2 ** min(failed_probes, 32), old.declared.probe_every)
    return new._replace(
        opened_at=now if old.opened_at is None else old.opened_at,
        failed_probes=failed_probes,
        probe_at=now + max(pause, asked),
        probe_ends_at=0.0,
    )


def close(old: Condition, now: float) -> Condition:
    """Close the breaker. Waiting tasks are then released a few at a time."""
    closed = old._replace(failures=0, opened_at=None, probe_ends_at=0.0)
    return closed._replace(closed_at=now, release_size=_FIRST_RELEASE) if old.is_open else closed


def force(old: Condition, now: float, state: BreakerState | None) -> Condition:
    """Apply an operator's choice of state. None makes the breaker automatic again.

    A breaker that failures had opened then starts with a probe. One that was only paused closes.
    """
    if state is BreakerState.CLOSED:
        return close(old, now)._replace(forced=state.value)
    if state is BreakerState.OPEN:
        return old._replace(forced=state.value, probe_ends_at=0.0)
    if old.forced == BreakerState.OPEN and old.opened_at is None:
        return close(old, now)._replace(forced="")
    return old._replace(forced="", probe_at=now)


def pace_retry(old: Condition, now: float, first_attempts: int) -> tuple[Condition, float]:
    """Reserve the earliest time for one more retry. Retries over the budget are delayed."""
    cost = (1 - first_attempts * RETRY_SHARE) / old.declared.retry_rate
    floor = now - _RETRY_BURST_SECONDS
    due_at = max(max(old.next_retry_at, floor) + cost, floor)
    return old._replace(next_retry_at=due_at), due_at


def release(old: Condition, now: float) -> tuple[Condition, int]:
    """Decide how many waiting tasks to wake. After an outage, the number doubles each time."""
    if now < old.release_at:
        return old, 0
    if old.is_open:
        count = _LARGEST_RELEASE if old.is_given_up(now) else int(old.wants_probe(now))
    else:
        window = now + INLINE_WAIT_SECONDS - max(old.next_call_at, now)
        paced = math.ceil(window * old.rate) if old.rate else math.inf
        count = int(min(old.release_size, old.free_permits, paced))
    if count <= 0:
        return old, 0
    size = min(old.release_size * 2, _LARGEST_RELEASE)
    return old._replace(release_at=now + _RELEASE_SECONDS, release_size=size), count


def without_dead(old: Condition, alive: Collection[str]) -> Condition:
    """Free the permits and the probe of workers that have died."""
    running = {worker: calls for worker, calls in old.running.items() if worker in alive}
    return old._replace(running=running, probe_ends_at=old.probe_ends_at * (old.prober in alive))


class RepairClaim(Enum):
    """The answer to a worker that wants to run the repair hook."""

    RUN = auto()
    WAIT = auto()
    ALREADY_DONE = auto()
    JUST_TRIED = auto()


def claim_repair(
    old: Condition, now: float, repairs_seen: int, seconds: float
) -> tuple[Condition, RepairClaim]:
    """Decide whether this worker runs the repair hook.

    `repairs_seen` is the count of repairs when the failed call began.
    """
    if old.repairs != repairs_seen:
        return old, RepairClaim.ALREADY_DONE
    if now < old.repair_ends_at:
        return old, RepairClaim.WAIT
    if now < old.repair_tried_at + REPAIR_COOLDOWN_SECONDS:
        return old, RepairClaim.JUST_TRIED
    return old._replace(repair_ends_at=now + seconds), RepairClaim.RUN


def end_repair(old: Condition, now: float, *, worked: bool) -> Condition:
    """Record that the repair hook has finished."""
    return old._replace(repairs=old.repairs + worked, repair_ends_at=0.0, repair_tried_at=now)
