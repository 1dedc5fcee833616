"""The pure rules of alerts: which conditions belong together, and when to escalate or resolve."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import NamedTuple

PAGE, TICKET = "page", "ticket"
BURN = "burn"
ANYTHING = "*"
_LONGEST_PAUSE_SECONDS = 900
GIVE_UP_AFTER = timedelta(hours=24)


class ActiveCondition(NamedTuple):
    """An alert condition that is active now.

    Its message names things, but never quotes a task's data. A topic is a name such as
    `agent:assess` or `dependency:payments`. Conditions that share a topic belong to one alert.
    """

    key: str
    kind: str
    severity: str
    message: str
    link: str
    # The condition joins an alert that has any of these topics.
    joins: frozenset[str]
    # More topics, through which other conditions can join the same alert.
    explains: frozenset[str] = frozenset()
    # How many seconds the condition must be active before it opens or joins an alert.
    delay_seconds: float = 0
    # For a burning error budget: how many seconds it stays active after its cause has ended.
    linger_seconds: float = 0
    # The drill that caused it. It then shares an alert only with that drill's other conditions.
    drill_id: int | None = None

    def caused_by(self, drill_id: int | None) -> "ActiveCondition":
        """Return this condition as a drill's, which pages nobody. With None, it is unchanged.

        Its key differs, so that acknowledging or silencing it never hides the real condition.
        """
        if drill_id is None:
            return self
        return ActiveCondition(
            f"{self.key} (drill {drill_id})",
            self.kind,
            TICKET,
            f"Drill {drill_id}: {self.message}",
            f"/drills/{drill_id}/",
            frozenset({ANYTHING}),
            drill_id=drill_id,
        )

    @property
    def about(self) -> frozenset[str]:
        """The topics that this condition adds to its alert."""
        return (self.joins | self.explains) - {ANYTHING}


def alert_for(
    condition: ActiveCondition, topics_by_alert: Mapping[int, Iterable[str]]
) -> int | None:
    """Return the id of the oldest alert that the condition belongs to, or None."""
    matching = (
        number
        for number, about in topics_by_alert.items()
        if ANYTHING in condition.joins or not condition.joins.isdisjoint(about)
    )
    return min(matching, default=None)


def escalates(condition: ActiveCondition, is_explained: bool) -> bool:
    """Whether a condition that joins an alert notifies everyone again, even after an
    acknowledgement.

    `is_explained` says that the alert has a condition of page severity that is active, or was
    recently. A burning error budget then adds no information.
    """
    return condition.severity == PAGE and not (condition.kind == BURN and is_explained)


def covers(silenced_as: str, severity: str) -> bool:
    """Whether a silence or alert of severity `silenced_as` is at least as severe as `severity`."""
    return silenced_as == PAGE or severity != PAGE


def is_over(conditions: Iterable[tuple[str, bool]]) -> bool:
    """Whether an alert can be resolved, given each condition's kind and whether it is active.

    A burn can last for hours after its cause. It must not keep the alert open, or the next outage
    would join that alert and page nobody.
    """
    listed = list(conditions)
    causes = [is_active for kind, is_active in listed if kind != BURN]
    return not any(causes or [is_active for _, is_active in listed])


def retry_delay(attempts: int) -> timedelta:
    """Return how long to wait before retrying a delivery that has failed `attempts` times."""
    return timedelta(seconds=min(2 ** min(attempts, 20), _LONGEST_PAUSE_SECONDS))
