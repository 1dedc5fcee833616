"""Models for tasks, their checkpoints, model calls and events, and for pauses and schedules."""

from typing import Any

from django.db import models
from django.db.models import F, Q

from resilience.db.models.fields import ValueField


class Task(models.Model):
    """One run of a workflow. JSON is kept as text, because jsonb would alter it."""

    workflow = models.TextField()
    # A unique value that makes a repeated start find this task. It is made from the key, from
    # a child's place in its parent, or at random.
    identity = models.TextField()
    key = models.TextField(null=True)
    subject = models.TextField(null=True)
    trace_id = models.TextField()
    # The caller's W3C header, if it sent one.
    traceparent = models.TextField(db_default="")
    input = ValueField()
    input_hash = models.TextField()
    output = ValueField(null=True)
    # The signature over the input, the output and the latest records. See `task_signatures`.
    signature = models.TextField(db_default="")
    # For a task with a key: how often a deletion had freed keys when it started. It goes into
    # idempotency keys, so that a key's next task does not look like a repeat of its last.
    key_generation = models.IntegerField(db_default=0)

    status = models.TextField()
    # Why it waits, is held, failed or was cancelled; and the step concerned.
    reason = models.TextField(db_default="")
    step = models.TextField(db_default="")
    degraded = models.TextField(db_default="")
    # JSON lists of paths: the failures that ended it, and the checkpoints its last pass skipped.
    escaped = models.TextField(db_default="[]")
    unreached = models.TextField(db_default="[]")

    # Whether it is held for an answer in the inbox, which will resume it.
    asks = models.BooleanField(db_default=False)
    # Whether it is held because an operator paused it.
    is_paused = models.BooleanField(db_default=False)
    # The status that it ends with, once its unknown outcomes are reconciled and its sagas undone.
    closing = models.TextField(db_default="")
    # Why it ends in that way. Unlike `reason`, this never gains the count of undone effects.
    closing_reason = models.TextField(db_default="")
    # Whether it is being rolled back: every effect is to be undone, in a saga or not.
    undo_all = models.BooleanField(db_default=False)

    priority = models.IntegerField()
    concurrency_key = models.TextField(null=True)
    holds_key = models.BooleanField(db_default=False)
    # The end of its delay, kept so that a pause and a resume do not start it early.
    due_at = models.DateTimeField()
    wake_at = models.DateTimeField(null=True)
    deadline_at = models.DateTimeField(null=True)
    deadline_seconds = models.FloatField(null=True)

    parent_id = models.BigIntegerField(null=True)
    parent_path = models.TextField(db_default="")
    root_id = models.BigIntegerField(null=True)
    depth = models.IntegerField(db_default=0)
    forked_from = models.BigIntegerField(null=True)
    # A task that may send the same side effects, as a fork's original does. While it is set,
    # each new effect waits for an approval.
    counterpart_id = models.BigIntegerField(null=True)

    # Each call of `continue_as_new` adds a run. See `tasks/runs.py`.
    run = models.BigIntegerField(db_default=1)
    # Null until there is a second run. It is then set in the first run too.
    first_run_id = models.BigIntegerField(null=True)
    # Whether a later run has taken its place.
    continued = models.BooleanField(db_default=False)

    worker_id = models.TextField(null=True)
    # Changed by each claim, cancel and edit. A write that names another is refused.
    epoch = models.BigIntegerField(db_default=0)
    # While this differs from the epoch, the rollups may be behind.
    measured_epoch = models.BigIntegerField(db_default=0)
    # Raised by each wake-up, so that one that races a suspension is noticed.
    wakeups = models.IntegerField(db_default=0)
    # The worker that has its pass in memory, if a replay would be costly. For a moment after a
    # wake-up, no other worker claims it.
    parked_by = models.TextField(null=True)
    reserved_until = models.DateTimeField(null=True)
    # Raised by each edit or answer, which gives the steps still to run a fresh budget of attempts.
    repairs = models.IntegerField(db_default=0)
    # When a person last resumed it after it failed. Its budget counts from then.
    refilled_at = models.DateTimeField(null=True)
    # Workers lost in a row while the task had `progress` checkpoints.
    crashes = models.IntegerField(db_default=0)
    progress = models.IntegerField(db_default=0)
    # Whether its parent, or the next task with its concurrency key, must be told of a change.
    must_notify = models.BooleanField(db_default=False)

    # While its checkpoints are archived: where, and as JSON what lists need to know of them.
    bundle_id = models.BigIntegerField(null=True)
    outline = models.TextField(db_default="")
    # When a person last opened or changed it, if that was after it had ended.
    touched_at = models.DateTimeField(null=True)

    created_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["identity"], name="task_identity"),
            models.UniqueConstraint(
                fields=["concurrency_key"], condition=Q(holds_key=True), name="task_key_holder"
            ),
            models.UniqueConstraint(
                fields=["first_run_id", "run"],
                condition=Q(first_run_id__isnull=False),
                name="task_run",
            ),
        )
        indexes = (
            models.Index(
                fields=["-priority", "id"],
                condition=Q(status="queued") & (Q(concurrency_key=None) | Q(holds_key=True)),
                name="task_ready",
            ),
            models.Index(
                fields=["concurrency_key", "-priority", "id"],
                condition=Q(concurrency_key__isnull=False, status="queued"),
                name="task_key_line",
            ),
            models.Index(
                fields=["deadline_at"],
                condition=Q(deadline_at__isnull=False, ended_at=None),
                name="task_deadline",
            ),
            models.Index(fields=["id"], condition=Q(must_notify=True), name="task_must_notify"),
            models.Index(
                fields=["crashes"], condition=Q(crashes__gt=0, ended_at=None), name="task_crashes"
            ),
            models.Index(
                fields=["id"], condition=~Q(measured_epoch=F("epoch")), name="task_unmeasured"
            ),
            # A task enters this index when it is measured, which is off the hot path.
            models.Index(
                fields=["ended_at"],
                condition=Q(bundle_id=None, ended_at__isnull=False, measured_epoch=F("epoch")),
                name="task_unarchived",
            ),
            models.Index(
                fields=["status", "ended_at"], condition=~Q(degraded=""), name="task_degraded"
            ),
            # It has what the filters and dry runs for stopped tasks read, as a task's row is wide.
            models.Index(
                fields=[
                    *("id", "status", "asks", "is_paused", "step"),
                    *("refilled_at", "epoch", "worker_id", "root_id", "workflow"),
                ],
                condition=Q(status__in=("failed", "held")),
                name="task_stopped",
            ),
            models.Index(fields=["id"], condition=Q(undo_all=True), name="task_rolled_back"),
            models.Index(fields=["status", "id"], name="task_status"),
            models.Index(fields=["workflow", "id"], name="task_workflow"),
            models.Index(fields=["trace_id"], name="task_trace"),
            *(
                models.Index(
                    fields=fields,
                    condition=Q(**{f"{fields[0]}__isnull": False}),
                    name=f"task_{fields[0]}",
                )
                for fields in (
                    ["wake_at"],
                    ["worker_id"],
                    ["parent_id", "parent_path"],
                    # With the status, so that a cancel reads none of a long loop's ended runs.
                    ["root_id", "status"],
                    ["subject"],
                    ["key"],
                    ["forked_from"],
                    # With the status, so that the overview's chart reads only this index.
                    ["ended_at", "status"],
                    ["bundle_id"],
                )
            ),
        )


def belongs_to_task() -> "models.ForeignKey[Any, Task]":
    """Return a foreign key to a task, with no constraint and no index of its own."""
    # The fence already proves that the task exists; a constraint would lock its row again.
    return models.ForeignKey(Task, models.CASCADE, db_constraint=False, db_index=False)


class Checkpoint(models.Model):
    """One signed revision of a step's result. Rows are only ever added."""

    task = belongs_to_task()
    path = models.TextField()
    revision = models.IntegerField()
    kind = models.TextField()
    name = models.TextField()
    version = models.TextField()
    schema_version = models.IntegerField()
    state = models.TextField()
    degraded = models.TextField()
    # A JSON list of the keys of the step's effects, or of those it left behind if it failed.
    effects = models.TextField()
    author = models.TextField()
    reason = models.TextField()
    trace_id = models.TextField()
    input_hash = models.TextField()
    output_hash = models.TextField()
    attempt = models.IntegerField()
    key_id = models.TextField()
    started_at = models.DateTimeField()
    created_at = models.DateTimeField()
    signature = models.TextField()
    size = models.IntegerField()
    output = ValueField()
    # A large argument that an earlier checkpoint holds is named in `input_refs`, not copied.
    input = ValueField()
    input_refs = models.TextField()
    # JSON: the parameters, model and arm that it ran with, and what `degraded` says, in fields.
    details = models.TextField(db_default="")
    # The records that it commits to. See `hash_chain`.
    follows = models.TextField(db_default="")

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["task", "path", "revision"], name="checkpoint_place"),
        )
        indexes = (
            models.Index(fields=["name", "version"], name="checkpoint_maker"),
            # Few steps have a second revision, so this costs a healthy step nothing.
            models.Index(
                fields=["task", "path", "revision"],
                condition=models.Q(revision__gt=1),
                name="checkpoint_revised",
            ),
        )


class ModelCall(models.Model):
    """One request to a model. It is kept even if its answer was not, since it was paid for."""

    task = belongs_to_task()
    path = models.TextField()
    # The configured name of the model. `model` is the one that answered.
    name = models.TextField()
    provider = models.TextField()
    model = models.TextField()
    prompt_hash = models.TextField()
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    # Null when the model has no price.
    cost = models.FloatField(null=True)
    started_at = models.DateTimeField()
    created_at = models.DateTimeField()

    class Meta:
        indexes = (models.Index(fields=["task", "id"], name="model_call_task"),)


class Event(models.Model):
    """Progress or partial output from a step. Unlike a checkpoint, it is not signed or replayed."""

    task = models.ForeignKey("Task", models.CASCADE, db_index=False)
    path = models.TextField()
    attempt = models.IntegerField()
    # Its place among that attempt's events, from 0.
    number = models.IntegerField()
    mark = models.TextField()
    data = models.TextField()
    created_at = models.DateTimeField()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["task", "mark"], name="event_once"),)
        indexes = (models.Index(fields=["task", "id"], name="event_order"),)


class WorkflowPause(models.Model):
    """An operator's pause of a workflow. While the row exists, no task of the workflow runs."""

    workflow = models.TextField(primary_key=True)
    author = models.TextField()
    reason = models.TextField()
    created_at = models.DateTimeField()


class Schedule(models.Model):
    """A cron schedule that starts tasks of one workflow."""

    name = models.TextField(unique=True)
    workflow = models.TextField()
    cron = models.TextField()
    zone = models.TextField()
    # A JSON object of arguments.
    input = models.TextField()
    subject = models.TextField(null=True)
    # Whether it starts a task while its previous task has not ended.
    overlaps = models.BooleanField()
    # Null while it is off.
    next_at = models.DateTimeField(null=True, db_index=True)
    last_task_id = models.BigIntegerField(null=True)
