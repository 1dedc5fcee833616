from django.db import models


class WorkflowPause(models.Model):
    """While it stands, no task of the workflow runs."""

    workflow = models.TextField(primary_key=True)
    author = models.TextField()
    reason = models.TextField()
    created_at = models.DateTimeField()


class Schedule(models.Model):
    name = models.TextField(unique=True)
    workflow = models.TextField()
    cron = models.TextField()
    zone = models.TextField()
    # A JSON object of arguments.
    input = models.TextField()
    subject = models.TextField(null=True)
    # Whether it starts a task while its last one is still going.
    overlaps = models.BooleanField()
    # Null while it is off.
    next_at = models.DateTimeField(null=True, db_index=True)
    last_task_id = models.BigIntegerField(null=True)
