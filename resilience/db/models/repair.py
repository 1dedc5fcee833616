"""Models for repairs: proposals that need a second approver, and bulk jobs."""

from django.db import models
from django.db.models import Q

from resilience.db.models.tasks import belongs_to_task


class Proposal(models.Model):
    """An edit, or an action that could discard an approved edit, waiting for a second person."""

    task = belongs_to_task()
    path = models.TextField()
    # `edit`, `rerun`, `rewind`, `redo` or `fork`.
    action = models.TextField(db_default="edit")
    # The revision that an edit would follow.
    revision = models.IntegerField()
    # JSON: the edited output, or the arguments of another action.
    output = models.TextField()
    # JSON: the task, path and revision of each approved edit that it could discard.
    at_risk = models.TextField(db_default="[]")
    # `resume`, `hold` or `record`.
    then = models.TextField()
    # Whether the task's parent keeps the result from before the edit.
    keeps_parent = models.BooleanField(db_default=False)
    author = models.TextField()
    # Whose token the author is. For a token with no owner, the first person who approved.
    owner = models.TextField(db_default="")
    reason = models.TextField()
    created_at = models.DateTimeField()
    # `open`, `approved`, `rejected`, `withdrawn` or `outdated`.
    state = models.TextField()
    decided_by = models.TextField()

    class Meta:
        indexes = (
            models.Index(fields=["task"], name="proposal_task"),
            models.Index(fields=["id"], condition=Q(state="open"), name="proposal_open"),
        )


class BulkPlan(models.Model):
    """What a dry run listed, so that a job that confirms it does nothing else."""

    version = models.TextField(primary_key=True)
    # JSON, as `repair/bulk_plans.py` writes it.
    listing = models.TextField()
    shown_at = models.DateTimeField()


class BulkJob(models.Model):
    """One action on each task that matched a filter when the job was started."""

    action = models.TextField()
    # The filter, as JSON.
    filters = models.TextField()
    # How many tasks it handles in a second.
    pace = models.FloatField()
    author = models.TextField()
    reason = models.TextField()
    # `running`, `finished` or `stopped`.
    state = models.TextField()
    total = models.IntegerField()
    done = models.IntegerField(default=0)
    skipped = models.IntegerField(default=0)
    # Tasks are taken in the order of their ids, and this is the last id taken.
    reached = models.BigIntegerField(default=0)
    next_at = models.DateTimeField()
    created_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)
    stopped_by = models.TextField()
    # Whether it may restart tasks that were rolled back.
    includes_rolled_back = models.BooleanField(db_default=False)
    # The version of the dry run that it confirmed. It is empty if there was none.
    plan = models.TextField(db_default="")

    class Meta:
        indexes = (
            models.Index(fields=["next_at"], condition=Q(state="running"), name="bulk_job_running"),
        )


class BulkItem(models.Model):
    """One task of a bulk job, with the reason if the job skipped it."""

    job = models.ForeignKey(BulkJob, models.CASCADE, db_constraint=False, db_index=False)
    task_id = models.BigIntegerField()
    skipped_for = models.TextField(db_default="")

    class Meta:
        constraints = (models.UniqueConstraint(fields=["job", "task_id"], name="bulk_item_once"),)
