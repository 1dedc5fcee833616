"""Duties that every process offers to do, and that one at a time is enough for."""

from datetime import timedelta

from django.db.models.functions import Now

from resilience.db.database import now
from resilience.db.models import JobLease


def take_lease(name: str, every: float) -> bool:
    """It saves work, and is no lock: a duty must still be right if two do it at once."""
    due = JobLease.objects.filter(name=name, next_at__lte=Now())
    if due.exists():
        return bool(due.update(next_at=Now() + timedelta(seconds=every)))
    return JobLease.objects.get_or_create(
        name=name, defaults={"next_at": now() + timedelta(seconds=every)}
    )[1]


def renew_lease(name: str, seconds: float) -> None:
    JobLease.objects.filter(name=name).update(next_at=Now() + timedelta(seconds=seconds))


def is_being_done(name: str, within: float) -> bool:
    return JobLease.objects.filter(
        name=name, next_at__gt=Now() - timedelta(seconds=within)
    ).exists()
