"""The life cycle of alerts: open, escalate and resolve them, and queue their notifications."""

import json
import logging
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Max, Q
from pydantic_core import to_json

from resilience.alerts import grouping
from resilience.alerts.conditions import ConditionFinder
from resilience.alerts.delivery import ON_CALL_SERVICES
from resilience.alerts.grouping import BURN, PAGE, ActiveCondition
from resilience.db import connections
from resilience.db.database import now
from resilience.db.live_updates import announce_other
from resilience.db.models import Alert, AlertCondition, Delivery, Destination, Setting, Silence
from resilience.tasks.results import console_url

logger = logging.getLogger(__name__)

_LAST_REVIEW = "alerts reviewed"
_LONGEST_LINGER = timedelta(hours=6)
_CONDITIONS_SENT = 20


def review_alerts() -> None:
    """Check the alert conditions, update the alerts to match, and queue their notifications."""
    last, active = Setting.claim(_LAST_REVIEW, ""), AlertCondition.objects.filter(ended_at=None)
    finder = ConditionFinder(set(active.values_list("key", flat=True)))
    observed = {one.key: one for one in finder.find_all()}
    if not (observed or active.exists() or Alert.objects.filter(resolved_at=None).exists()):
        return
    moment = now()
    with connections.atomic():
        # If another process has reviewed meanwhile, this one's findings may be out of date.
        if not Setting.objects.filter(name=_LAST_REVIEW, value=last).update(
            value=moment.isoformat()
        ):
            return
        conditions = {one.key: one for one in active.all()}
        active.exclude(key__in=[*observed, *finder.unchecked]).update(ended_at=moment)
        AlertCondition.objects.filter(alert=None, ended_at__isnull=False).delete()
        alerts = Alert.objects.filter(
            Q(resolved_at=None) | Q(resolved_at__gt=moment - _LONGEST_LINGER)
        ).in_bulk()
        # An alert notifies once in a review, however many pages it gains.
        unescalated = set(alerts)
        for one in observed.values():
            condition = conditions.get(one.key) or AlertCondition(key=one.key, began_at=moment)
            _attach(one, condition, alerts, unescalated, moment)
        for alert in (one for one in alerts.values() if one.resolved_at is None):
            _resolve_or_notify(alert, moment)
        if conditions.keys() != observed.keys() or unescalated != alerts.keys():
            connections.on_commit(announce_other)


def silenced_until(conditions: list[AlertCondition]) -> datetime | None:
    """Return when the silence on these conditions' alert ends, or None if it is not silenced.

    Every condition must be silenced, except a burn that is no more severe than its silenced causes.
    """
    silences = Silence.objects.filter(ends_at__gt=now()).in_bulk({one.key for one in conditions})

    def is_silenced(condition: AlertCondition) -> bool:
        found = silences.get(condition.key)
        return bool(
            found and (condition.ended_at or grouping.covers(found.severity, condition.severity))
        )

    causes = [one for one in conditions if one.kind != BURN] or conditions
    if not (silences and all(map(is_silenced, causes))):
        return None
    pages = [one for one in conditions if one.severity == PAGE and not one.ended_at]
    is_page_silenced = any(silences[one.key].severity == PAGE for one in causes)
    if not (is_page_silenced or all(map(is_silenced, pages))):
        return None
    return min(silences[one.key].ends_at for one in causes)


class Headline(NamedTuple):
    """What an alert says first: its message, the link to the fix, and its severity."""

    message: str
    link: str
    severity: str


def headline(alert: Alert, conditions: list[AlertCondition]) -> Headline:
    """Return what an alert says now, which for an open alert is its gravest active condition.

    A resolved alert has the title under which it last notified people.
    """
    active = [] if alert.resolved_at else [one for one in conditions if one.ended_at is None]
    # A cause says more than the burn that follows from it.
    active.sort(
        key=lambda one: (one.kind == BURN, one.severity != PAGE, one.message != alert.title)
    )
    if not active:
        return Headline(alert.title, alert.link, alert.severity)
    pages = [one for one in active if one.severity == PAGE]
    first = (pages or active)[0]
    return Headline(first.message, first.link, first.severity)


def _attach(
    observed: ActiveCondition,
    condition: AlertCondition,
    alerts: dict[int, Alert],
    unescalated: set[int],
    moment: datetime,
) -> None:
    """Update a condition's row, and attach it to an alert. Open or escalate the alert if needed."""

    def can_join(alert: Alert) -> bool:
        if alert.drill_id != observed.drill_id:
            return False
        return alert.resolved_at is None or (
            (moment - alert.resolved_at).total_seconds() < observed.linger_seconds
            and grouping.covers(alert.severity, observed.severity)
        )

    before, was = (
        (condition.pk, condition.kind, condition.message),
        (condition.alert_id, condition.severity),
    )
    condition.kind, condition.message, condition.link = (
        observed.kind,
        observed.message,
        observed.link,
    )
    condition.severity = observed.severity
    parent = alerts.get(condition.alert_id or 0)
    # A burn that lasts well beyond its cause is a separate problem.
    if (
        not (parent and can_join(parent))
        and (moment - condition.began_at).total_seconds() >= observed.delay_seconds
    ):
        number = grouping.alert_for(
            observed, {n: json.loads(a.about) for n, a in alerts.items() if can_join(a)}
        )
        parent = alerts[number] if number else _open(observed, moment)
        condition.alert = alerts[parent.pk] = parent
    has_changed = was != (condition.alert_id, condition.severity)
    if parent and parent.resolved_at is None:
        if has_changed and grouping.escalates(
            observed, _has_paged_lately(parent, observed, moment)
        ):
            _escalate(parent, observed, unescalated)
        _add_topics(parent, observed)
    if has_changed or before != (condition.pk, condition.kind, condition.message):
        condition.save()


def _open(observed: ActiveCondition, moment: datetime) -> Alert:
    logger.warning("Alert: %s", observed.message)
    return Alert.objects.create(
        title=observed.message,
        link=observed.link,
        severity=observed.severity,
        about="[]",
        opened_at=moment,
        drill_id=observed.drill_id,
    )


def _has_paged_lately(alert: Alert, observed: ActiveCondition, moment: datetime) -> bool:
    lately = Q(ended_at=None) | Q(ended_at__gt=moment - timedelta(seconds=observed.linger_seconds))
    return AlertCondition.objects.filter(lately, alert=alert, severity=PAGE).exists()


def _escalate(alert: Alert, observed: ActiveCondition, unescalated: set[int]) -> None:
    """Make the alert a page about this condition.

    The acknowledgement is cleared, because it was given for a different problem.
    """
    if alert.pk in unescalated:
        logger.warning("Alert: %s", observed.message)
        unescalated.remove(alert.pk)
        alert.escalations += 1
    elif alert.severity == PAGE:
        return
    alert.severity, alert.title, alert.link = PAGE, observed.message, observed.link
    alert.acknowledged_by = ""
    alert.save(update_fields=["severity", "title", "link", "acknowledged_by", "escalations"])
    # Messages are sent in order, and the page must not wait for an earlier one's backoff.
    Delivery.objects.filter(alert=alert, state="pending").update(next_at=now())


def _add_topics(alert: Alert, observed: ActiveCondition) -> None:
    about = json.dumps(sorted({*json.loads(alert.about), *observed.about}))
    if about != alert.about:
        alert.about = about
        alert.save(update_fields=["about"])


def _resolve_or_notify(alert: Alert, moment: datetime) -> None:
    """Resolve the alert if it is over, or else notify the destinations that are not up to date."""
    conditions = list(AlertCondition.objects.filter(alert=alert).order_by("id"))
    # For each destination: the alert's count of escalations when it was last notified.
    notified = dict(
        Delivery.objects.filter(alert=alert)
        .values_list("destination")
        .annotate(last=Max("escalations"))
    )
    if grouping.is_over((one.kind, one.ended_at is None) for one in conditions):
        alert.resolved_at = moment
        alert.save(update_fields=["resolved_at"])
        logger.info("Resolved: %s", alert.title)
        _queue_messages(alert, conditions, "resolved", notified)
    elif not (alert.acknowledged_by or silenced_until(conditions)):
        listening = Destination.objects.filter(workflows="")
        if headline(alert, conditions).severity != PAGE:
            listening = listening.filter(pages_only=False)
        if alert.drill_id:
            # These services may call someone even for a ticket.
            listening = listening.exclude(shown__in=ON_CALL_SERVICES)
        behind = {
            number: notified.get(number)
            for number in listening.values_list("id", flat=True)
            if notified.get(number) != alert.escalations
        }
        _queue_messages(alert, conditions, "opened", behind)


def _queue_messages(
    alert: Alert, conditions: list[AlertCondition], event: str, notified: Mapping[int, int | None]
) -> None:
    """Queue one message about the alert for each destination in `notified`.

    `notified` maps a destination's id to the count of escalations that it was last sent.
    """
    if not notified:
        return
    address, moment, said = console_url(), now(), headline(alert, conditions)
    by_severity = sorted(
        conditions, key=lambda one: (one.ended_at is not None, one.severity != PAGE)
    )
    data = {
        "id": str(alert.pk),
        "title": said.message,
        "severity": said.severity,
        "escalations": alert.escalations,
        "url": address + said.link,
        "drill": str(alert.drill_id) if alert.drill_id else None,
        "opened_at": alert.opened_at,
        "resolved_at": alert.resolved_at,
        "signs": [
            {"kind": s.kind, "message": s.message, "url": address + s.link, "ended_at": s.ended_at}
            for s in by_severity[:_CONDITIONS_SENT]
        ],
    }
    message = {"type": f"alert.{event}", "timestamp": moment}
    Delivery.objects.bulk_create(
        Delivery(
            alert=alert,
            destination_id=number,
            event=event,
            escalations=alert.escalations,
            payload=to_json(message | {"data": data | {"replaces": last}}).decode(),
            state="pending",
            created_at=moment,
            next_at=moment,
        )
        for number, last in notified.items()
    )
