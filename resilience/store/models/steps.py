from typing import Any

from django.db import models

from resilience.store.models.columns import ValueField
from resilience.store.models.tasks import Task


def belongs_to_task() -> "models.ForeignKey[Any, Task]":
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
    # A JSON list of the keys of the effects that it answers for; or if it failed, left behind.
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
    # The records that it commits to. See `chain`.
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
    # As configured; `model` is the one that answered.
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
    """Progress or partial output. It is no checkpoint: nothing is signed, and no step reads it."""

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
