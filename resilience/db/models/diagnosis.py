"""Models for failures, their groups and patterns, and for dependencies."""

from django.db import models

from resilience.db.models.tasks import belongs_to_task


class Failure(models.Model):
    """One thing that went wrong, whether or not the task got past it."""

    task = belongs_to_task()
    # Empty when the failure belongs to the task as a whole.
    path = models.TextField()
    revision = models.IntegerField()
    # The effect whose attempts it counts towards, if any.
    effect = models.TextField()
    repairs = models.IntegerField()
    # Zero when no attempt was spent, as with a damaged checkpoint.
    attempt = models.IntegerField()
    name = models.TextField()
    version = models.TextField()
    error_type = models.TextField()
    message = models.TextField()
    traceback = models.TextField()
    http_status = models.IntegerField(null=True)
    cause = models.TextField()
    action = models.TextField()
    retry_at = models.DateTimeField(null=True)
    trace_id = models.TextField()
    started_at = models.DateTimeField()
    created_at = models.DateTimeField()

    # The nearest agent around the step, or the step itself.
    agent = models.TextField(db_default="")
    agent_version = models.TextField(db_default="")
    tool = models.TextField(db_default="")
    model = models.TextField(db_default="")
    dependency = models.TextField(db_default="")
    tokens = models.BigIntegerField(db_default=0)
    # Redacted excerpts.
    input = models.TextField(db_default="")
    response = models.TextField(db_default="")
    # JSON: the rest of what the patterns saw, so that others can be tried on it later.
    clues = models.TextField(db_default="")
    pattern = models.TextField(db_default="")
    # What the diagnosis asked for; `action` is what was possible.
    wanted = models.TextField(db_default="")
    layer = models.TextField(db_default="")
    advice = models.TextField(db_default="")
    # Whether the attempt was not charged to the step's budget.
    waived = models.BooleanField(db_default=False)
    # The drill that injected it, or whose fault led to it. Null for a real failure.
    drill_id = models.BigIntegerField(null=True)
    # Null until a maintenance job puts it in a group.
    group = models.ForeignKey(
        "FailureGroup", models.DO_NOTHING, null=True, db_constraint=False, db_index=False
    )
    # The impact under which it is counted. Empty until it has been counted.
    impact = models.TextField(db_default="")
    # The task's epoch when the impact was judged. Null once the task has ended, and it is final.
    judged_at_epoch = models.BigIntegerField(null=True, db_default=-1)

    class Meta:
        indexes = (
            models.Index(fields=["task", "id"], name="failure_task"),
            models.Index(fields=["group", "id", "task"], name="failure_group"),
            # With this, `stopping_failures` reads no row of a failure.
            models.Index(
                fields=["task", "id", "group", "path", "created_at"],
                condition=models.Q(impact__in=("blocking", "")),
                name="failure_stopping",
            ),
            models.Index(
                fields=["id"],
                condition=models.Q(judged_at_epoch__isnull=False),
                name="failure_unsettled",
            ),
            models.Index(
                fields=["group", "dependency", "task"],
                condition=models.Q(impact="blocking"),
                name="failure_blocking",
            ),
        )


class FailureGroup(models.Model):
    """A group of failures that differ only in their ids and numbers. It describes the latest."""

    fingerprint = models.TextField(unique=True)
    name = models.TextField()
    error_type = models.TextField()
    message = models.TextField()
    cause = models.TextField()
    pattern = models.TextField()
    latest_id = models.BigIntegerField()
    count = models.BigIntegerField()
    state = models.TextField()
    first_seen_at = models.DateTimeField()
    last_seen_at = models.DateTimeField()
    resolved_at = models.DateTimeField(null=True)
    reopened_at = models.DateTimeField(null=True)

    class Meta:
        indexes = (models.Index(fields=["state", "-latest_id"], name="failure_group_state"),)


class FailureCount(models.Model):
    """The number of similar failures in one minute or one hour, so that pages need not count."""

    # The length of the period, and its start in seconds since 1970.
    seconds = models.IntegerField()
    start = models.BigIntegerField()
    group = models.ForeignKey(FailureGroup, models.CASCADE, db_constraint=False, db_index=False)
    agent = models.TextField()
    tool = models.TextField()
    model = models.TextField()
    dependency = models.TextField(db_default="")
    pattern = models.TextField(db_default="")
    cause = models.TextField()
    category = models.TextField()
    impact = models.TextField()
    count = models.BigIntegerField()

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=[
                    *("seconds", "start", "group", "agent", "tool", "model"),
                    *("cause", "impact", "dependency", "pattern"),
                ],
                name="failure_count_place",
            ),
        )
        indexes = (models.Index(fields=["group", "seconds", "start"], name="failure_count_group"),)


class FailurePattern(models.Model):
    """A pattern that gives matching failures a cause and an action.

    `definition` is JSON. `shipped` is the release's own definition, and is empty for an operator's
    pattern.
    """

    name = models.TextField(primary_key=True)
    definition = models.TextField()
    shipped = models.TextField()
    revision = models.IntegerField()


class Dependency(models.Model):
    """A dependency's breaker and limits, as JSON. A change names the revision that it replaces."""

    name = models.TextField(primary_key=True)
    condition = models.TextField()
    revision = models.BigIntegerField()
    # The drill whose faults the breaker has been counting. See `drill_breakers`.
    drill_id = models.BigIntegerField(null=True)


class Waiter(models.Model):
    """A task that waits until a dependency's breaker or limits allow its call."""

    task = belongs_to_task()
    dependency = models.TextField()
    priority = models.IntegerField()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["task", "dependency"], name="waiter_once"),)
        indexes = (
            models.Index(fields=["dependency", "-priority", "task"], name="waiter_order"),
            models.Index(fields=["dependency", "id"], name="waiter_turn"),
        )


class DrillWait(models.Model):
    """A record that a step waited for a breaker that a drill had opened."""

    task = belongs_to_task()
    path = models.TextField()
    drill_id = models.BigIntegerField()
    created_at = models.DateTimeField()

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["task", "path", "drill_id"], name="drill_wait_once"),
        )
