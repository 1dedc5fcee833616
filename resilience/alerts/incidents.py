"""Signs of trouble, and which of them are the same trouble."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import NamedTuple

PAGE, TICKET = "page", "ticket"
BURN = "burn"
ANYTHING = "*"
_LONGEST_PAUSE_SECONDS = 900
GIVE_UP_AFTER = timedelta(hours=24)


class Seen(NamedTuple):
    """A condition that holds now. Its message names things, and quotes nothing from a task."""

    key: str
    kind: str
    severity: str
    message: str
    link: str
    # It belongs to an alert that concerns any of these.
    follows: frozenset[str]
    # Other signs may follow it by these too.
    explains: frozenset[str] = frozenset()
    # How long it must hold before it counts.
    patience: float = 0
    # For a burn: how long it goes on after its cause has gone.
    lingers: float = 0

    @property
    def about(self) -> frozenset[str]:
        return (self.follows | self.explains) - {ANYTHING}


def alert_for(seen: Seen, about_by_alert: Mapping[int, Iterable[str]]) -> int | None:
    """The oldest that it belongs to."""
    fitting = (
        number
        for number, about in about_by_alert.items()
        if ANYTHING in seen.follows or not seen.follows.isdisjoint(about)
    )
    return min(fitting, default=None)


def escalates(seen: Seen, is_explained: bool) -> bool:
    """Whether a sign that is new to an alert is news to everyone, even those who are on it.

    `is_explained` says that a page of the alert holds, or did so lately. A burn then adds nothing.
    """
    return seen.severity == PAGE and not (seen.kind == BURN and is_explained)


def covers(silenced_as: str, severity: str) -> bool:
    return silenced_as == PAGE or severity != PAGE


def is_over(signs: Iterable[tuple[str, bool]]) -> bool:
    """Given each sign's kind and whether it holds. A burn outlasts its cause by up to hours, and
    must not keep the alert open, or the next outage would join it and page nobody."""
    listed = list(signs)
    causes = [holds for kind, holds in listed if kind != BURN]
    return not any(causes or [holds for _, holds in listed])


def pause_after(attempts: int) -> timedelta:
    return timedelta(seconds=min(2 ** min(attempts, 20), _LONGEST_PAUSE_SECONDS))
