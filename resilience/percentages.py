"""Format shares as percentages, in the same way on pages, in commands and in messages."""

import math

_SIGNIFICANT_DIGITS = 3
_MOST_DECIMALS = 8


def format_percent(share: float, beside: float | None = None) -> str:
    """Format a measured share, such as `25.9%` or `99.95%`.

    It has three significant digits. It gets more near 100%, and where it would otherwise be rounded
    to or past `beside`, such as a target that it is compared with.
    """
    percent, gap = share * 100, round(abs(100 - share * 100), 9)
    if not percent or not math.isfinite(percent):
        return f"{abs(percent):.0f}%"
    decimals = max(_SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(abs(percent))), 0)
    if gap:
        decimals = max(decimals, 1 - math.floor(math.log10(gap)))
    if beside is not None:
        other = round(beside * 100, _MOST_DECIMALS)
        side = _compare(round(percent, _MOST_DECIMALS), other)
        while decimals < _MOST_DECIMALS and _compare(round(percent, decimals), other) != side:
            decimals += 1
    text = f"{percent:,.{decimals}f}"
    return f"{text.rstrip('0').rstrip('.') if '.' in text else text}%"


def exact_percent(share: float) -> str:
    """Format a share that a person has set, such as a target, with all of its digits."""
    return format_percent(share, beside=share)


def _compare(one: float, other: float) -> int:
    return (one > other) - (one < other)
