"""Operators' operations on alerts: list, show, acknowledge and silence them."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.alerts.grouping import PAGE, TICKET
from resilience.alerts.lifecycle import headline, silenced_until
from resilience.db import connections
from resilience.db.database import now
from resilience.db.live_updates import announce_other
from resilience.db.models import Alert, AlertCondition, Silence
from resilience.db.queries import by_id, newest
from resilience.errors import InvalidValue
from resilience.time_windows import DAY
from resilience.validation import check_choice, check_seconds

_LONGEST_SILENCE_DAYS = 30
_ALERTS_OF_A_DRILL = 20


@dataclass(frozen=True)
class ConditionView:
    """One alert condition, as the pages and the API show it."""

    # `no_worker`, `breaker`, `signature`, `logic_error`, `new_group`, `returning_group`, `guard`,
    # `held`, `burn` or `failover`.
    kind: str
    message: str
    link: str
    began_at: datetime
    ended_at: datetime | None


@dataclass(frozen=True)
class AlertView:
    """One alert, as the pages and the API show it. `signs` lists its conditions.

    While it is open, its message, link and severity are those of a condition that is still active.
    """

    id: str
    message: str
    link: str
    severity: str
    # The agent and the rule of the alert's first rule warning. Empty if it has none.
    agent: str
    rule: str
    acknowledged_by: str
    # How often the alert has become a page or gained a new outage. Each escalation clears the
    # acknowledgement.
    escalations: int
    silenced_until: datetime | None
    opened_at: datetime
    resolved_at: datetime | None
    signs: list[ConditionView]
    # The id of the drill that caused it. Null for a real alert.
    drill: str | None


@dataclass(frozen=True)
class AlertPage:
    """One page of a list of alerts."""

    results: list[AlertView]
    # Pass it as `before` for the next page.
    next: str | None


@dataclass(frozen=True)
class UrgentAlerts:
    """The most urgent open alerts, and how many other open alerts there are."""

    shown: list[AlertView]
    # The numbers of open alerts that are not in `shown`, by severity.
    more_pages: int
    more_tickets: int


def count_unacknowledged(actor: Actor) -> int:
    """Return the number of open alerts that nobody has acknowledged."""
    actor.require(Role.VIEWER)
    return Alert.objects.filter(resolved_at=None, acknowledged_by="").count()


def list_alerts(
    actor: Actor, *, state: str = "open", before: str = "", limit: int = 50
) -> AlertPage:
    """Return a page of the alerts that are `open`, `resolved` or `all`, newest first."""
    actor.require(Role.VIEWER)
    state, alerts = (
        check_choice("state", state, ("open", "resolved", "all")),
        Alert.objects.prefetch_related("alertcondition_set"),
    )
    found, cursor = newest(
        alerts if state == "all" else alerts.filter(resolved_at__isnull=state == "open"),
        before,
        limit,
    )
    return AlertPage([_view(one) for one in found], cursor)


def most_urgent(actor: Actor, limit: int) -> UrgentAlerts:
    """Return up to `limit` open alerts, the most urgent first.

    Pages come before tickets, and drills' alerts come last. Then unacknowledged alerts come before
    acknowledged ones, and newer alerts before older ones.
    """
    actor.require(Role.VIEWER)
    opened = Alert.objects.filter(resolved_at=None).prefetch_related("alertcondition_set")
    severity = {one: headline(one, list(one.alertcondition_set.all())).severity for one in opened}
    alerts = sorted(
        opened,
        key=lambda one: (
            severity[one] != PAGE,
            bool(one.drill_id),
            bool(one.acknowledged_by),
            -one.pk,
        ),
    )
    more = Counter(severity[one] for one in alerts[limit:])
    return UrgentAlerts([_view(one) for one in alerts[:limit]], more[PAGE], more[TICKET])


def alerts_of_drill(actor: Actor, drill_id: int) -> list[AlertView]:
    """Return the latest alerts that a drill has caused, newest first."""
    actor.require(Role.VIEWER)
    alerts = Alert.objects.filter(drill_id=drill_id).prefetch_related("alertcondition_set")
    return [_view(one) for one in alerts.order_by("-id")[:_ALERTS_OF_A_DRILL]]


def show_alert(actor: Actor, alert_id: str | int) -> AlertView:
    actor.require(Role.VIEWER)
    return _view(_find(alert_id))


def acknowledge_alert(actor: Actor, alert_id: str | int, reason: str = "") -> None:
    """Record that someone is working on the alert.

    The alert then sends no more notifications unless it escalates. Its resolution is still sent.
    """
    actor.require(Role.OPERATOR)
    alert, reason = _find(alert_id), check_reason(reason)
    with connections.atomic():
        if Alert.objects.filter(id=alert.pk, acknowledged_by="").update(acknowledged_by=actor.name):
            before, after = {"acknowledged": False}, {"acknowledged": True}
            audit(
                actor,
                "acknowledge",
                target=_audit_target(alert),
                reason=reason,
                before=before,
                after=after,
            )
            connections.on_commit(announce_other)


def silence_alert(actor: Actor, alert_id: str | int, seconds: float, reason: str = "") -> None:
    """Stop notifications about the alert's conditions for `seconds`, or end a silence with 0.

    A condition that was silenced as a ticket still notifies if it becomes a page.
    """
    actor.require(Role.OPERATOR)
    alert, reason = _find(alert_id), check_reason(reason)
    if check_seconds("silence", seconds, allow_zero=True) > _LONGEST_SILENCE_DAYS * DAY:
        raise InvalidValue(f"A silence can last up to {_LONGEST_SILENCE_DAYS} days.")
    conditions, ends_at = list(alert.alertcondition_set.all()), now() + timedelta(seconds=seconds)
    with connections.atomic():
        before = {"until": silenced_until(conditions)}
        pages = {one.key for one in conditions if one.severity == PAGE}
        if not (
            alert.resolved_at or any(one.key in pages and not one.ended_at for one in conditions)
        ):
            # Only its tickets are still active, so the next outage must still page someone.
            pages = set()
        for key in sorted({one.key for one in conditions}):
            fields = {"ends_at": ends_at, "severity": PAGE if key in pages else TICKET}
            Silence.objects.update_or_create(key=key, defaults=fields)
        audit(
            actor,
            "silence",
            target=_audit_target(alert),
            reason=reason,
            before=before,
            after={"until": ends_at},
        )
        connections.on_commit(announce_other)


def _audit_target(alert: Alert) -> str:
    message = headline(alert, list(alert.alertcondition_set.all())).message
    return f"alert {alert.pk}: {message.replace('`', '')}"


def _find(alert_id: str | int) -> Alert:
    return by_id(Alert.objects.all(), "alert", alert_id)


def _view(alert: Alert) -> AlertView:
    conditions: list[AlertCondition] = sorted(
        alert.alertcondition_set.all(), key=lambda one: one.pk
    )
    warning_key = next(
        (one.key.removeprefix("rule:") for one in conditions if one.kind == "guard"), ""
    )
    return AlertView(
        id=str(alert.pk),
        **headline(alert, conditions)._asdict(),
        agent=warning_key.partition(" ")[0],
        rule=warning_key.partition(" ")[2],
        acknowledged_by=alert.acknowledged_by,
        escalations=alert.escalations,
        silenced_until=None if alert.resolved_at else silenced_until(conditions),
        opened_at=alert.opened_at,
        resolved_at=alert.resolved_at,
        signs=[
            ConditionView(one.kind, one.message, one.link, one.began_at, one.ended_at)
            for one in conditions
        ],
        drill=str(alert.drill_id) if alert.drill_id else None,
    )
