"""Models for SLOs: rollups of counts, what each task added to them, and targets."""

from django.db import models
from django.db.models import Q

from resilience.db.models.tasks import Task, belongs_to_task


class Rollup(models.Model):
    """One scope's counts for a minute, an hour or a day. It names no task, and outlives them."""

    # `all`, or such as `agent:assess`, `workflow:refund` and `team:claims`.
    scope = models.TextField()
    # Both are 0 in the row for all time, whose counts only ever grow.
    seconds = models.IntegerField()
    start = models.BigIntegerField()
    # JSON, by name. Latency buckets are separate, since they are many and few reads want them.
    counts = models.TextField()
    latency = models.TextField()

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["seconds", "scope", "start"], name="rollup_place"),
        )
        indexes = (models.Index(fields=["seconds", "start"], name="rollup_time"),)


class Measurement(models.Model):
    """What a task has added to the rollups, so that measuring it again adds only the difference."""

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True, db_constraint=False)
    revision = models.IntegerField()
    counts = models.TextField()
    # Whether it has ended with spans still to export, and its end time at the last export.
    is_untraced = models.BooleanField(db_default=False)
    traced_at = models.DateTimeField(null=True)

    class Meta:
        indexes = (
            models.Index(
                fields=["task"], condition=Q(is_untraced=True), name="measurement_untraced"
            ),
        )


class ObjectiveEvent(models.Model):
    """A link from a point on an objective's chart to one of the tasks behind it."""

    task = belongs_to_task()
    objective = models.TextField()
    scope = models.TextField()
    minute = models.BigIntegerField()

    class Meta:
        indexes = (
            models.Index(fields=["objective", "scope", "minute"], name="objective_event_point"),
            models.Index(fields=["task"], name="objective_event_task"),
        )


class Restart(models.Model):
    """A record that a person resumed a failed task."""

    task = belongs_to_task()
    created_at = models.DateTimeField()

    class Meta:
        indexes = (models.Index(fields=["task"], name="restart_task"),)


class Target(models.Model):
    """The target that an operator has set for one objective in one scope."""

    scope = models.TextField()
    objective = models.TextField()
    target = models.FloatField(null=True)
    days = models.IntegerField()
    seconds = models.FloatField(null=True)

    class Meta:
        constraints = (models.UniqueConstraint(fields=["scope", "objective"], name="target_place"),)
