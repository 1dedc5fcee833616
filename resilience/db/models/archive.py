"""Models for the archive: bundles, blobs, restore requests and erasures."""

from django.db import models
from django.db.models import Q

from resilience.db.models.tasks import Task


class Bundle(models.Model):
    """A set of archive files that hold all the checkpoints of some tasks.

    The files never change.
    """

    WRITING, LIVE, RETIRED = "writing", "live", "retired"

    state = models.TextField()
    tier = models.TextField()
    storage_class = models.TextField()
    # The start of the hour in which its tasks ended; or in the cold tier, of the day.
    period = models.DateTimeField()
    # The latest `touched_at` of its tasks.
    touched_at = models.DateTimeField()
    # The size of its text before compression.
    raw_bytes = models.BigIntegerField(default=0)

    class Meta:
        indexes = (models.Index(fields=["state", "tier", "period"], name="bundle_period"),)


class BundleFile(models.Model):
    """One Parquet file of a bundle. The row is written first, so a crash leaves no unknown file."""

    bundle = models.ForeignKey(Bundle, models.CASCADE, related_name="files")
    key = models.TextField()
    agent = models.TextField()
    # The names of its steps: the agent, and the models that the agent called.
    names = models.JSONField()
    rows = models.BigIntegerField()
    size = models.BigIntegerField()
    first_id = models.BigIntegerField()
    last_id = models.BigIntegerField()
    # A mark for each top-level field of its outputs. Null if they are too many, or not known.
    fields = models.TextField(null=True)


class StaleRows(models.Model):
    """A note that a bundle still has the rows of a task that no longer points to it."""

    bundle = models.ForeignKey(Bundle, models.CASCADE)
    task_id = models.BigIntegerField(db_index=True)
    # Whether the task was erased, so that the bundle must be written again without the rows.
    is_erased = models.BooleanField(default=False)

    class Meta:
        db_table = "resilience_remnant"
        indexes = (
            models.Index(fields=["bundle"], condition=Q(is_erased=True), name="remnant_erased"),
        )


class RestoreRequest(models.Model):
    """A request to restore a task from the archive as soon as its files can be read."""

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True, db_constraint=False)
    # JSON: who asked to resume the task after its restore, and with which options.
    resume = models.TextField(db_default="")

    class Meta:
        db_table = "resilience_recall"


class Blob(models.Model):
    """A large value or a file, stored once under its SHA-256."""

    digest = models.TextField(primary_key=True)
    size = models.BigIntegerField()
    # False if its bytes have only ever been in the database.
    is_in_archive = models.BooleanField(db_default=True)


class BlobPart(models.Model):
    """Some bytes of a file that was stored while the hosts shared no archive."""

    blob = models.ForeignKey(Blob, models.CASCADE, db_index=False, related_name="parts")
    number = models.IntegerField()
    content = models.BinaryField()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["blob", "number"], name="blob_part_once"),)


class BlobUse(models.Model):
    """A task's hold on a blob, by the task's id, or by its identity while it has no id yet.

    A row with neither is for an uploaded file that no task has been given yet.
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
    """A request to erase data, which becomes the receipt once it is done.

    It holds none of the data.
    """

    # `subject`, `task`, or `retention` for final deletion.
    kind = models.TextField()
    # A task's id, or a keyed hash of the subject.
    target = models.TextField()
    author = models.TextField()
    reason = models.TextField()
    # JSON: how much was erased, by place.
    counts = models.TextField(default="{}")
    # JSON: the ids of the tasks that were erased, and of their parents that were kept.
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
    """One task that an erasure must erase, in whole or in part."""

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
    """An erased task's identity, which is a hash.

    It stops a new start from repeating its effects.
    """

    identity = models.TextField(primary_key=True)
