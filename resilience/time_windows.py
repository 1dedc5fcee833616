"""The time windows that charts and filters offer, such as the last 24 hours."""

from typing import NamedTuple

from resilience.validation import check_choice

MINUTE, HOUR, DAY = 60, 3_600, 86_400


class Window(NamedTuple):
    """A time window that ends now, divided into periods of equal length."""

    words: str
    # The window has `periods` periods of `seconds` each. The last is the current period.
    seconds: int
    periods: int

    @property
    def grain(self) -> int:
        """The length, in seconds, of the stored counts from which the window is built."""
        return min(self.seconds, HOUR)

    def start(self, now: float) -> int:
        """Return the Unix time at which the window's first period begins."""
        return (int(now) // self.seconds - self.periods + 1) * self.seconds


WINDOWS = {
    "1h": Window("hour", MINUTE, 60),
    "24h": Window("24 hours", HOUR, 24),
    "7d": Window("7 days", 6 * HOUR, 28),
    "30d": Window("30 days", DAY, 30),
    "90d": Window("90 days", DAY, 90),
}


def window_named(name: str) -> Window:
    """Return the window with a name such as `24h`, or raise `InvalidValue`."""
    return WINDOWS[check_choice("window", name, WINDOWS)]
