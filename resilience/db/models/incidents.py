"""Models for incidents, their tasks and changes of API keys. They hold none of a task's data."""

from django.db import models
from django.db.models import Q

from resilience.db.models.tasks import belongs_to_task


class Incident(models.Model):
    """A period in which one dependency or step blocks tasks for one cause."""

    # Exactly one of these two is set.
    dependency = models.TextField()
    step = models.TextField()
    # A failure's cause, `paused` for a paused dependency, or the status of tasks with no failure.
    cause = models.TextField()
    drill_id = models.BigIntegerField(null=True)

    began_at = models.DateTimeField()
    # When it last began again after a quiet period. At first this equals `began_at`.
    onset_at = models.DateTimeField()
    last_blocked_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)
    breaker_opened_at = models.DateTimeField(null=True)
    breaker_closed_at = models.DateTimeField(null=True)
    # The last start of a worker before `onset_at`. It is kept here because a worker's row is not.
    worker_started_at = models.DateTimeField(null=True)

    BREAKER_IS_OPEN = Q(breaker_opened_at__isnull=False, breaker_closed_at=None)

    class Meta:
        indexes = (
            models.Index(fields=["id"], condition=Q(ended_at=None), name="incident_open"),
            models.Index(fields=["dependency", "step", "cause"], name="incident_subject"),
        )

    @property
    def has_open_breaker(self) -> bool:
        return self.breaker_opened_at is not None and self.breaker_closed_at is None


class IncidentTask(models.Model):
    """A task that an incident has blocked."""

    incident = models.ForeignKey(Incident, models.CASCADE, db_constraint=False, db_index=False)
    task = belongs_to_task()
    # The task's epoch when it was blocked. Any later pass, resume or edit changes the epoch.
    epoch = models.BigIntegerField(null=True)
    # The group of the failure that blocked it. Null if it waits for a breaker, or has none.
    group_id = models.BigIntegerField(null=True)
    failure_id = models.BigIntegerField(null=True)

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["incident", "task"], name="incident_task_once"),
        )
        indexes = (models.Index(fields=["task", "epoch"], name="incident_task_epoch"),)


class _OfKey(models.Model):
    """The columns that say where an API key is declared. At most one of the last two is set."""

    dependency = models.TextField()
    model = models.TextField()
    variable = models.TextField()

    class Meta:
        abstract = True


class KeyFingerprint(_OfKey):
    """A short keyed hash of the API key that a worker has last read. See `key_changes`."""

    fingerprint = models.TextField()

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["dependency", "model", "variable"], name="key_place"),
        )


class KeyChange(_OfKey):
    """The first use of an API key that differs from the one before it."""

    is_missing = models.BooleanField()
    used_at = models.DateTimeField(db_index=True)
