"""Open, widen and resolve alerts by the signs that hold now, and put the news in the outbox."""

import json
import logging
from collections.abc import Mapping
from datetime import datetime, timedelta

from django.db.models import Max, Q
from pydantic_core import to_json

from resilience.alerts import incidents
from resilience.alerts.conditions import ConditionFinder
from resilience.alerts.incidents import BURN, PAGE, Seen
from resilience.db import connections
from resilience.db.database import now
from resilience.db.live_updates import announce_other
from resilience.db.models import Alert, AlertCondition, Delivery, Destination, Setting, Silence
from resilience.tasks.results import console_url

logger = logging.getLogger(__name__)

_LAST_REVIEW = "alerts reviewed"
_LONGEST_LINGER = timedelta(hours=6)
_SIGNS_SENT = 20


def review_alerts() -> None:
    last, holding = Setting.claim(_LAST_REVIEW, ""), AlertCondition.objects.filter(ended_at=None)
    lookout = ConditionFinder(set(holding.values_list("key", flat=True)))
    seen = {one.key: one for one in lookout.look()}
    if not (seen or holding.exists() or Alert.objects.filter(resolved_at=None).exists()):
        return
    moment = now()
    with connections.atomic():
        # If another process has reviewed meanwhile, what this one saw may be the older view.
        if not Setting.objects.filter(name=_LAST_REVIEW, value=last).update(
            value=moment.isoformat()
        ):
            return
        signs = {one.key: one for one in holding.all()}
        holding.exclude(key__in=[*seen, *lookout.unknown]).update(ended_at=moment)
        AlertCondition.objects.filter(alert=None, ended_at__isnull=False).delete()
        alerts = Alert.objects.filter(
            Q(resolved_at=None) | Q(resolved_at__gt=moment - _LONGEST_LINGER)
        ).in_bulk()
        # An alert notifies once in a review, however many pages it gains.
        unescalated = set(alerts)
        for one in seen.values():
            sign = signs.get(one.key) or AlertCondition(key=one.key, began_at=moment)
            _place(one, sign, alerts, unescalated, moment)
        for alert in (one for one in alerts.values() if one.resolved_at is None):
            _carry_on(alert, moment)
        if signs.keys() != seen.keys() or unescalated != alerts.keys():
            connections.on_commit(announce_other)


def silenced_until(signs: list[AlertCondition]) -> datetime | None:
    """A sign that nobody has silenced speaks up, unless it is a burn no graver than its causes."""
    silences = Silence.objects.filter(ends_at__gt=now()).in_bulk({one.key for one in signs})

    def is_silenced(sign: AlertCondition) -> bool:
        found = silences.get(sign.key)
        return bool(found and (sign.ended_at or incidents.covers(found.severity, sign.severity)))

    causes = [one for one in signs if one.kind != BURN] or signs
    if not (silences and all(map(is_silenced, causes))):
        return None
    pages = [one for one in signs if one.severity == PAGE and not one.ended_at]
    is_page_silenced = any(silences[one.key].severity == PAGE for one in causes)
    if not (is_page_silenced or all(map(is_silenced, pages))):
        return None
    return min(silences[one.key].ends_at for one in causes)


def _place(
    seen: Seen,
    sign: AlertCondition,
    alerts: dict[int, Alert],
    unescalated: set[int],
    moment: datetime,
) -> None:
    def may_take(alert: Alert) -> bool:
        return alert.resolved_at is None or (
            (moment - alert.resolved_at).total_seconds() < seen.lingers
            and incidents.covers(alert.severity, seen.severity)
        )

    before, was = (sign.pk, sign.kind, sign.message), (sign.alert_id, sign.severity)
    sign.kind, sign.message, sign.link = seen.kind, seen.message, seen.link
    sign.severity = seen.severity
    home = alerts.get(sign.alert_id or 0)
    # A burn that outlasts what explained it is a trouble of its own.
    if not (home and may_take(home)) and (moment - sign.began_at).total_seconds() >= seen.patience:
        number = incidents.alert_for(
            seen, {n: json.loads(a.about) for n, a in alerts.items() if may_take(a)}
        )
        home = alerts[number] if number else _open(seen, moment)
        sign.alert = alerts[home.pk] = home
    is_news = was != (sign.alert_id, sign.severity)
    if home and home.resolved_at is None:
        if is_news and incidents.escalates(seen, _has_paged_lately(home, seen, moment)):
            _escalate(home, seen, unescalated)
        _widen(home, seen)
    if is_news or before != (sign.pk, sign.kind, sign.message):
        sign.save()


def _open(seen: Seen, moment: datetime) -> Alert:
    logger.warning("Alert: %s", seen.message)
    return Alert.objects.create(
        title=seen.message, link=seen.link, severity=seen.severity, about="[]", opened_at=moment
    )


def _has_paged_lately(alert: Alert, seen: Seen, moment: datetime) -> bool:
    lately = Q(ended_at=None) | Q(ended_at__gt=moment - timedelta(seconds=seen.lingers))
    return AlertCondition.objects.filter(lately, alert=alert, severity=PAGE).exists()


def _escalate(alert: Alert, seen: Seen, unescalated: set[int]) -> None:
    """Whoever acknowledged it took on something else, so the acknowledgement ends."""
    if alert.pk in unescalated:
        logger.warning("Alert: %s", seen.message)
        unescalated.remove(alert.pk)
        alert.escalations += 1
    elif alert.severity == PAGE:
        return
    alert.severity, alert.title, alert.link = PAGE, seen.message, seen.link
    alert.acknowledged_by = ""
    alert.save(update_fields=["severity", "title", "link", "acknowledged_by", "escalations"])
    # Messages go in order, and the page must not wait out an earlier one's pause.
    Delivery.objects.filter(alert=alert, state="pending").update(next_at=now())


def _widen(alert: Alert, seen: Seen) -> None:
    about = json.dumps(sorted({*json.loads(alert.about), *seen.about}))
    if about != alert.about:
        alert.about = about
        alert.save(update_fields=["about"])


def _carry_on(alert: Alert, moment: datetime) -> None:
    signs = list(AlertCondition.objects.filter(alert=alert).order_by("id"))
    # By destination: the alert's count of escalations when it was last told.
    told = dict(
        Delivery.objects.filter(alert=alert)
        .values_list("destination")
        .annotate(last=Max("escalations"))
    )
    if incidents.is_over((one.kind, one.ended_at is None) for one in signs):
        alert.resolved_at = moment
        alert.save(update_fields=["resolved_at"])
        logger.info("Resolved: %s", alert.title)
        _post(alert, signs, "resolved", told)
    elif not (alert.acknowledged_by or silenced_until(signs)):
        listening = Destination.objects.filter(workflows="")
        if alert.severity != PAGE:
            listening = listening.filter(pages_only=False)
        behind = {
            number: told.get(number)
            for number in listening.values_list("id", flat=True)
            if told.get(number) != alert.escalations
        }
        _post(alert, signs, "opened", behind)


def _post(
    alert: Alert, signs: list[AlertCondition], event: str, told: Mapping[int, int | None]
) -> None:
    """`told` has the destinations, each with the count of escalations that it last heard."""
    if not told:
        return
    address, moment = console_url(), now()
    gravest = sorted(signs, key=lambda one: (one.ended_at is not None, one.severity != PAGE))
    news = {
        "id": str(alert.pk),
        "title": alert.title,
        "severity": alert.severity,
        "escalations": alert.escalations,
        "url": address + alert.link,
        "opened_at": alert.opened_at,
        "resolved_at": alert.resolved_at,
        "signs": [
            {"kind": s.kind, "message": s.message, "url": address + s.link}
            for s in gravest[:_SIGNS_SENT]
        ],
    }
    message = {"type": f"alert.{event}", "timestamp": moment}
    Delivery.objects.bulk_create(
        Delivery(
            alert=alert,
            destination_id=number,
            event=event,
            escalations=alert.escalations,
            payload=to_json(message | {"data": news | {"replaces": last}}).decode(),
            state="pending",
            created_at=moment,
            next_at=moment,
        )
        for number, last in told.items()
    )
