"""Duties that every process offers to do, and that one at a time is enough for."""

from datetime import timedelta

from django.db.models.functions import Now

from resilience.store.database import now
from resilience.store.models import Turn


def take_turn(name: str, every: float) -> bool:
    """It saves work, and is no lock: a duty must still be right if two do it at once."""
    due = Turn.objects.filter(name=name, next_at__lte=Now())
    if due.exists():
        return bool(due.update(next_at=Now() + timedelta(seconds=every)))
    return Turn.objects.get_or_create(
        name=name, defaults={"next_at": now() + timedelta(seconds=every)}
    )[1]


def keep_turn(name: str, seconds: float) -> None:
    Turn.objects.filter(name=name).update(next_at=Now() + timedelta(seconds=seconds))


def is_being_done(name: str, within: float) -> bool:
    return Turn.objects.filter(name=name, next_at__gt=Now() - timedelta(seconds=within)).exists()
