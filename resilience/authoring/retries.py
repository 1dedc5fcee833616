"""`Backoff` and `Budget`: how long to wait between attempts, and how much may be spent."""

from dataclasses import dataclass
from datetime import timedelta

from resilience.validation import Duration, check_amount, check_count, check_seconds

# The docstrings of both classes are part of the JSON Schema of users' types, so must not change.


@dataclass(frozen=True, slots=True)
class Backoff:
    """Waits that double from `first` up to `cap` seconds, each cut by up to half at random.

    A service's own `Retry-After` is obeyed instead, up to `retry_after_cap`.
    """

    first: float = 1.0
    cap: float = 60.0
    retry_after_cap: float = 300.0

    def __post_init__(self) -> None:
        for name in ("first", "cap", "retry_after_cap"):
            seconds = check_seconds(f"backoff's `{name}`", getattr(self, name), allow_zero=True)
            object.__setattr__(self, name, seconds)

    def after(self, attempt: int, chance: float, asked: float | None = None) -> timedelta:
        """Return how long to wait after attempt number `attempt` has failed.

        `chance` is a random number from 0 to 1. `asked` is the service's `Retry-After`, in seconds.
        """
        ceiling = min(self.cap, self.first * 2.0 ** min(attempt - 1, 64))
        # Wait a little longer than asked, or all callers would retry at the same moment.
        obeyed = min((asked or 0) * (1 + chance / 10), self.retry_after_cap)
        return timedelta(seconds=max(ceiling * (1 + chance) / 2, obeyed))


@dataclass(frozen=True, slots=True, init=False)
class Budget:
    """What a step or a task may spend. None is no limit."""

    attempts: int | None
    # Time in failed attempts and in backoff. Waiting for a dependency or a person does not count.
    seconds: float | None
    tokens: int | None
    cost: float | None

    def __init__(
        self,
        *,
        attempts: int | None = None,
        seconds: Duration | None = None,
        tokens: int | None = None,
        cost: float | None = None,
    ) -> None:
        """Set the limits of a step or a task. A limit that you omit does not apply.

        - `attempts`: the most attempts.
        - `seconds`: the most time in failed attempts and in the waits between them.
        - `tokens`: the most tokens in model calls.
        - `cost`: the most that model calls may cost, at the prices in the models' settings.
        """
        checked = {
            "attempts": None if attempts is None else check_count("attempts", attempts, 1, 10_000),
            "seconds": None if seconds is None else check_seconds("budget's time", seconds),
            "tokens": None if tokens is None else check_count("tokens", tokens, 1, 10**12),
            "cost": None if cost is None else check_amount("cost", cost),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def limits_models(self) -> bool:
        """Whether the budget limits the tokens or the cost of model calls."""
        return self.tokens is not None or self.cost is not None

    def allows_retry(self, failed: int, seconds: float) -> bool:
        """Whether another attempt is allowed after `failed` failed attempts.

        `seconds` is the time spent so far, including the wait before the retry.
        """
        has_attempts = self.attempts is None or failed < self.attempts
        return has_attempts and (self.seconds is None or seconds < self.seconds)

    def overspent(self, tokens: int, cost: float) -> str:
        """Describe the token or cost limit that has been reached, or return "" if none has."""
        if self.tokens is not None and tokens >= self.tokens:
            return f"{tokens:,} of its {self.tokens:,} tokens"
        if self.cost is not None and cost >= self.cost:
            return f"{cost:.4g} of its cost of {self.cost:g}"
        return ""
