"""Models that processes share: workers, job leases, failovers, definitions and settings."""

from django.db import models
from django.db.models.functions import Now


class Worker(models.Model):
    """A process that runs tasks. Its one lease covers all the tasks that name it."""

    id = models.TextField(primary_key=True)
    host = models.TextField()
    pid = models.IntegerField()
    slots = models.IntegerField()
    # Empty for a process that only runs its own tasks, through `workflow.run`.
    workflows = models.JSONField()
    # The steps being attempted now: task id to a list of [path, attempt, start].
    in_flight = models.JSONField(default=dict)
    # The ids of the signing keys that its host has.
    key_ids = models.TextField(db_default="")
    # Whether its death shows as a released lock, before its lease ends.
    has_presence = models.BooleanField()
    # How many seconds its host's clock is ahead of the database's.
    clock_skew = models.FloatField(db_default=0)
    # The lines of async code that have blocked its event loop, the latest first.
    loop_blockers = models.JSONField(db_default=[])
    # How many waiting tasks it keeps in memory, and an estimate of the bytes that they take.
    parked = models.IntegerField(db_default=0)
    parked_bytes = models.BigIntegerField(db_default=0)
    started_at = models.DateTimeField(db_default=Now())
    # By the database's clock, so that hosts need not agree on the time.
    lease_ends_at = models.DateTimeField()

    @classmethod
    def alive(cls) -> "models.QuerySet[Worker]":
        """Return the workers whose lease has not ended."""
        return cls.objects.filter(lease_ends_at__gt=Now())


class JobLease(models.Model):
    """The lease on a maintenance job that needs only one process. It expires at `next_at`."""

    name = models.TextField(primary_key=True)
    next_at = models.DateTimeField()

    class Meta:
        db_table = "resilience_turn"


class Failover(models.Model):
    """A time when the database may have lost its latest writes, and so skipped its ids ahead."""

    # The last is a start after a crash, which looks the same as one from a copy of the disk.
    PROMOTION, RESTORE, CRASH = "promotion", "restore", "crash"

    kind = models.TextField()
    # PostgreSQL's number for the history that began, if the server tells it.
    timeline = models.BigIntegerField(null=True)
    noticed_at = models.DateTimeField()
    # The time of the last write that was kept, if that is known.
    last_write_at = models.DateTimeField(null=True)
    # Any task with an id between these two was lost.
    last_task_id = models.BigIntegerField()
    first_id = models.BigIntegerField()

    def describe(self) -> str:
        """Return a sentence that says what happened to the database, and when."""
        what = {
            self.PROMOTION: "failed over, or was recovered to an earlier time",
            self.RESTORE: "was restored from a backup or a copy",
            self.CRASH: "started after a crash, or from a copy of its disk",
        }[self.kind]
        timeline = f"timeline {self.timeline}, " if self.kind == self.PROMOTION else ""
        return f"The database {what} ({timeline}noticed {self.noticed_at:%Y-%m-%d %H:%M:%S} UTC)."


class Definition(models.Model):
    """A workflow, agent or tool as a worker loaded it, for processes that lack the code."""

    kind = models.TextField()
    name = models.TextField()
    version = models.TextField()
    schema_version = models.IntegerField()
    summary = models.TextField()
    input_schema = models.TextField()
    output_schema = models.TextField()
    # JSON: its fallbacks, tunable parameters and examples.
    abilities = models.TextField(db_default="{}")
    deadline_seconds = models.FloatField(null=True)
    team = models.TextField(db_default="")
    published_at = models.DateTimeField()
    # When this version was deployed. Null for one from before that was kept.
    first_published_at = models.DateTimeField(null=True)

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["kind", "name", "version"], name="definition_version"),
        )

    @classmethod
    def latest(cls, kind: str, name: str) -> "Definition | None":
        """Return the most recently published version of a definition, if there is one."""
        return cls.objects.filter(kind=kind, name=name).order_by("published_at").last()


class Setting(models.Model):
    """A named value that all the processes of one installation share."""

    SIGNING_KEY = "signing_key"
    # How many times a deletion has freed the keys of tasks.
    KEY_GENERATION = "key_generation"
    CONSOLE_URL = "console_url"
    # These two change whenever a pattern, or anything that steers an agent, does.
    PATTERNS = "patterns"
    CONTROLS = "controls"

    name = models.TextField(primary_key=True)
    value = models.TextField()

    @classmethod
    def read(cls, name: str) -> str | None:
        return cls.objects.filter(name=name).values_list("value", flat=True).first()

    @classmethod
    def write(cls, name: str, value: str) -> None:
        cls.objects.update_or_create(name=name, defaults={"value": value})

    @classmethod
    def claim(cls, name: str, value: str) -> str:
        """Store the value unless the setting already has one, and return the stored value."""
        return cls.objects.get_or_create(name=name, defaults={"value": value})[0].value
