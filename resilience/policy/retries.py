"""Decide what follows a failed attempt."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from resilience.policy.checks import check_seconds
from resilience.policy.diagnosis import TRANSIENT, Cause


@dataclass(frozen=True, slots=True)
class Backoff:
    """Waits that double from `first` up to `cap` seconds, each cut by up to half at random."""

    first: float = 1.0
    cap: float = 60.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "first", check_seconds("first wait", self.first, allow_zero=True))
        object.__setattr__(self, "cap", check_seconds("backoff cap", self.cap, allow_zero=True))

    def after(self, attempt: int, chance: float) -> timedelta:
        ceiling = min(self.cap, self.first * 2.0 ** min(attempt - 1, 64))
        return timedelta(seconds=ceiling * (1 + chance) / 2)


@dataclass(frozen=True, slots=True)
class Budget:
    attempts: int
    backoff: Backoff


@dataclass(frozen=True, slots=True)
class RetryAt:
    when: datetime


@dataclass(frozen=True, slots=True)
class GiveUp:
    pass


def decide(
    cause: Cause, attempt: int, budget: Budget, now: datetime, chance: float
) -> RetryAt | GiveUp:
    if cause not in TRANSIENT or attempt >= budget.attempts:
        return GiveUp()
    return RetryAt(now + budget.backoff.after(attempt, chance))
