"""The spans of time that charts and facets cover."""

from typing import NamedTuple

from resilience.validation import check_choice

MINUTE, HOUR, DAY = 60, 3_600, 86_400


class Window(NamedTuple):
    words: str
    # It is `periods` whole periods of `seconds` each, of which the last is the present one.
    seconds: int
    periods: int

    @property
    def grain(self) -> int:
        """The stored counts that it is made from."""
        return min(self.seconds, HOUR)

    def start(self, now: float) -> int:
        return (int(now) // self.seconds - self.periods + 1) * self.seconds


WINDOWS = {
    "1h": Window("hour", MINUTE, 60),
    "24h": Window("24 hours", HOUR, 24),
    "7d": Window("7 days", 6 * HOUR, 28),
    "30d": Window("30 days", DAY, 30),
    "90d": Window("90 days", DAY, 90),
}


def window_named(name: str) -> Window:
    return WINDOWS[check_choice("window", name, WINDOWS)]
