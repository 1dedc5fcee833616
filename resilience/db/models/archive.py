from django.db import models
from django.db.models import Q

from resilience.db.models.tasks import Task


class Bundle(models.Model):
    """The files that hold all the checkpoints of some tasks. They never change."""

    WRITING, LIVE, RETIRED = "writing", "live", "retired"

    state = models.TextField()
    tier = models.TextField()
    storage_class = models.TextField()
    # The start of the hour in which its tasks ended; or in the cold tier, of the day.
    period = models.DateTimeField()
    # The latest of its tasks'.
    touched_at = models.DateTimeField()
    # Of its text, before compression.
    raw_bytes = models.BigIntegerField(default=0)

    class Meta:
        indexes = (models.Index(fields=["state", "tier", "period"], name="bundle_period"),)


class BundleFile(models.Model):
    """Noted before it is written, so that a crash leaves no file that nobody knows of."""

    bundle = models.ForeignKey(Bundle, models.CASCADE, related_name="files")
    key = models.TextField()
    agent = models.TextField()
    # Of its steps: the agent's own, and those of the models that it called.
    names = models.JSONField()
    rows = models.BigIntegerField()
    size = models.BigIntegerField()
    first_id = models.BigIntegerField()
    last_id = models.BigIntegerField()
    # A mark for each top-level field of its outputs. Null if they are too many, or not known.
    fields = models.TextField(null=True)


class StaleRows(models.Model):
    """A bundle has rows of a task that no longer points to it."""

    bundle = models.ForeignKey(Bundle, models.CASCADE)
    task_id = models.BigIntegerField(db_index=True)
    # The bundle must be written again without them.
    is_erased = models.BooleanField(default=False)

    class Meta:
        db_table = "resilience_remnant"
        indexes = (
            models.Index(fields=["bundle"], condition=Q(is_erased=True), name="remnant_erased"),
        )


class RestoreRequest(models.Model):
    """A task that is to come back from the archive as soon as it can."""

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True, db_constraint=False)
    # JSON: who has asked to resume it then, and how.
    resume = models.TextField(db_default="")

    class Meta:
        db_table = "resilience_recall"


class Blob(models.Model):
    """A large value or a file, stored once under its SHA-256."""

    digest = models.TextField(primary_key=True)
    size = models.BigIntegerField()
    # False while only the database has had its bytes.
    is_in_archive = models.BooleanField(db_default=True)


class BlobPart(models.Model):
    """Some bytes of a file that was stored while the hosts shared no archive."""

    blob = models.ForeignKey(Blob, models.CASCADE, db_index=False, related_name="parts")
    number = models.IntegerField()
    content = models.BinaryField()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["blob", "number"], name="blob_part_once"),)


class BlobUse(models.Model):
    """A task holds a blob: by its id, or by its identity while it has no id yet.

    With neither, it is a file that no task has been given so far.
    """

    digest = models.TextField()
    task_id = models.BigIntegerField(db_index=True)
    identity = models.TextField()
    created_at = models.DateTimeField()

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["digest", "task_id", "identity"], name="blob_use_once"),
        )


class Erasure(models.Model):
    """An order to erase; and once it is carried out, the receipt. It holds none of the data."""

    # `subject`, `task`, or `retention` for final deletion.
    kind = models.TextField()
    # A task's id, or a keyed hash of the subject.
    target = models.TextField()
    author = models.TextField()
    reason = models.TextField()
    # JSON: how much has gone, by place.
    counts = models.TextField(default="{}")
    # JSON: the ids of the tasks that have gone, and of the parents that have not.
    tasks = models.TextField(default="[]")
    kept_parents = models.TextField(default="[]")
    # JSON: what else stays and may hold the data, such as `task 81` and `schedule weekly`.
    kept_others = models.TextField(db_default="[]")
    waiting_for = models.TextField()
    created_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)
    key_id = models.TextField()
    signature = models.TextField()


class ErasureItem(models.Model):
    erasure = models.ForeignKey(Erasure, models.CASCADE, db_index=False)
    task_id = models.BigIntegerField()
    # Not 0 if the task stays, and loses only what it has from this child.
    child_id = models.BigIntegerField(default=0)
    child_path = models.TextField()
    is_done = models.BooleanField(default=False)

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=["erasure", "task_id", "child_id"], name="erasure_item_once"
            ),
        )


class Tombstone(models.Model):
    """An erased task's identity, which is a hash. Starting it again would repeat its effects."""

    identity = models.TextField(primary_key=True)
