"""Open, widen and resolve alerts by the signs that hold now, and put the news in the outbox."""

import json
import logging
from datetime import datetime, timedelta

from django.db.models import Q
from pydantic_core import to_json

from resilience.engine.outcomes import console_url
from resilience.operations.alerts.signs import Lookout
from resilience.policy import alerting
from resilience.policy.alerting import BURN, PAGE, Seen
from resilience.store import transaction
from resilience.store.changes import announce_other
from resilience.store.database import now
from resilience.store.models import Alert, Delivery, Destination, Setting, Sign, Silence

logger = logging.getLogger(__name__)

_LAST_REVIEW = "alerts reviewed"
_LONGEST_LINGER = timedelta(hours=6)
_SIGNS_SENT = 20


def review_alerts() -> None:
    last, holding = Setting.claim(_LAST_REVIEW, ""), Sign.objects.filter(ended_at=None)
    seen = {one.key: one for one in Lookout(set(holding.values_list("key", flat=True))).look()}
    if not (seen or holding.exists() or Alert.objects.filter(resolved_at=None).exists()):
        return
    moment = now()
    with transaction.atomic():
        # If another process has reviewed meanwhile, what this one saw may be the older view.
        if not Setting.objects.filter(name=_LAST_REVIEW, value=last).update(
            value=moment.isoformat()
        ):
            return
        signs = {one.key: one for one in holding.all()}
        holding.exclude(key__in=list(seen)).update(ended_at=moment)
        Sign.objects.filter(alert=None, ended_at__isnull=False).delete()
        alerts = Alert.objects.filter(
            Q(resolved_at=None) | Q(resolved_at__gt=moment - _LONGEST_LINGER)
        ).in_bulk()
        for one in seen.values():
            _place(one, signs.get(one.key) or Sign(key=one.key, began_at=moment), alerts, moment)
        for alert in (one for one in alerts.values() if one.resolved_at is None):
            _carry_on(alert, moment)
        if signs.keys() != seen.keys():
            transaction.on_commit(announce_other)


def silenced_until(signs: list[Sign]) -> datetime | None:
    """A new sign that nobody has silenced speaks up, unless it is only a burn."""
    keys = {one.key for one in signs if one.kind != BURN} or {one.key for one in signs}
    ends = list(
        Silence.objects.filter(key__in=keys, ends_at__gt=now()).values_list("ends_at", flat=True)
    )
    return min(ends) if ends and len(ends) == len(keys) else None


def _place(seen: Seen, sign: Sign, alerts: dict[int, Alert], moment: datetime) -> None:
    def may_take(alert: Alert) -> bool:
        return (
            alert.resolved_at is None or (moment - alert.resolved_at).total_seconds() < seen.lingers
        )

    before = (sign.pk, sign.alert_id, sign.message)
    sign.kind, sign.message, sign.link = seen.kind, seen.message, seen.link
    home = alerts.get(sign.alert_id or 0)
    # A burn that outlasts what explained it is a trouble of its own.
    if not (home and may_take(home)) and (moment - sign.began_at).total_seconds() >= seen.patience:
        number = alerting.alert_for(
            seen, {n: json.loads(a.about) for n, a in alerts.items() if may_take(a)}
        )
        home = alerts[number] if number else _open(seen, moment)
        sign.alert = alerts[home.pk] = home
    if home and home.resolved_at is None:
        _widen(home, seen)
    if before != (sign.pk, sign.alert_id, sign.message):
        sign.save()


def _open(seen: Seen, moment: datetime) -> Alert:
    logger.warning("Alert: %s", seen.message)
    return Alert.objects.create(
        title=seen.message, link=seen.link, severity=seen.severity, about="[]", opened_at=moment
    )


def _widen(alert: Alert, seen: Seen) -> None:
    changes = {"about": json.dumps(sorted({*json.loads(alert.about), *seen.about}))}
    if seen.severity == PAGE and alert.severity != PAGE:
        changes |= {"severity": PAGE, "title": seen.message, "link": seen.link}
    if any(getattr(alert, name) != value for name, value in changes.items()):
        vars(alert).update(changes)
        alert.save(update_fields=list(changes))


def _carry_on(alert: Alert, moment: datetime) -> None:
    signs = list(Sign.objects.filter(alert=alert).order_by("id"))
    told = Destination.objects.filter(delivery__alert=alert)
    if alerting.is_over((one.kind, one.ended_at is None) for one in signs):
        alert.resolved_at = moment
        alert.save(update_fields=["resolved_at"])
        logger.info("Resolved: %s", alert.title)
        _post(alert, signs, "resolved", list(told))
    elif not (alert.acknowledged_by or silenced_until(signs)):
        untold = Destination.objects.filter(workflows="").exclude(id__in=told.values("id"))
        _post(
            alert,
            signs,
            "opened",
            list(untold if alert.severity == PAGE else untold.filter(pages_only=False)),
        )


def _post(alert: Alert, signs: list[Sign], event: str, destinations: list[Destination]) -> None:
    if not destinations:
        return
    address = console_url()
    news = {
        "id": str(alert.pk),
        "title": alert.title,
        "severity": alert.severity,
        "url": address + alert.link,
        "opened_at": alert.opened_at,
        "resolved_at": alert.resolved_at,
        "signs": [
            {"kind": s.kind, "message": s.message, "url": address + s.link}
            for s in signs[:_SIGNS_SENT]
        ],
    }
    payload = to_json({"type": f"alert.{event}", "timestamp": now(), "data": news}).decode()
    Delivery.objects.bulk_create(
        Delivery(
            alert=alert,
            destination=one,
            event=event,
            payload=payload,
            state="pending",
            created_at=now(),
            next_at=now(),
        )
        for one in destinations
    )
