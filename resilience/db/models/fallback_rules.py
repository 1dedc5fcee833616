"""Models for fallback rules, agents' switches, experiments, feedback and drills."""

from django.db import models
from django.db.models import Q

from resilience.db.models.tasks import Task, belongs_to_task


class FallbackRule(models.Model):
    """A rule, as JSON, for when to use one of an agent's fallbacks.

    Its earlier revisions are in the audit log.
    """

    agent = models.TextField()
    name = models.TextField()
    definition = models.TextField()
    revision = models.IntegerField()
    changed_at = models.DateTimeField()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["agent", "name"], name="rule_name"),)


class AgentSwitch(models.Model):
    """The level, fidelity and parameters that an operator has set for an agent, as JSON."""

    agent = models.TextField(primary_key=True)
    definition = models.TextField()
    revision = models.IntegerField()
    changed_at = models.DateTimeField()


class Experiment(models.Model):
    """A comparison of an agent with a candidate, which gets a share of the agent's tasks."""

    agent = models.TextField()
    name = models.TextField()
    candidate = models.TextField()
    share = models.FloatField()
    goal = models.TextField()
    # `running`, `stopped` or `promoted`.
    state = models.TextField()
    ended_for = models.TextField()
    # JSON: its results at the moment when it ended, which nothing changes afterwards.
    final_results = models.TextField(db_default="")
    author = models.TextField()
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=["agent"], condition=Q(state="running"), name="one_experiment"
            ),
        )


class Assignment(models.Model):
    """The arm of an experiment to which a subject or a task is assigned.

    Only a subject's first task is measured, since its later tasks are not independent of that one.
    """

    experiment = models.ForeignKey(Experiment, models.CASCADE, db_constraint=False, db_index=False)
    unit = models.TextField()
    is_candidate = models.BooleanField()
    task = belongs_to_task()
    # The task's first outcome. They are set only once someone has changed that outcome.
    first_status = models.TextField(db_default="")
    first_ended_at = models.DateTimeField(null=True)
    first_accepted = models.BooleanField(null=True)

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["experiment", "unit"], name="assignment_unit"),
        )
        indexes = (models.Index(fields=["task"], name="assignment_task"),)


class Feedback(models.Model):
    """A person's verdict on a task's result."""

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True, db_constraint=False)
    accepted = models.BooleanField()
    score = models.FloatField(null=True)
    comment = models.TextField()
    # The last verdict on a degraded result, and when that result came. A redo does not erase it.
    degraded_accepted = models.BooleanField(null=True)
    degraded_at = models.DateTimeField(null=True)
    author = models.TextField()
    created_at = models.DateTimeField()


class Drill(models.Model):
    """A fault that is injected for a time into a share of an agent's or a dependency's calls."""

    # `agent` or `dependency`.
    kind = models.TextField()
    target = models.TextField()
    fault = models.TextField()
    share = models.FloatField()
    author = models.TextField()
    started_at = models.DateTimeField()
    ends_at = models.DateTimeField(db_index=True)


class RuleCounter(models.Model):
    """One minute's count: an agent's `calls`, or another field of `rules.Counts` for a rule."""

    minute = models.BigIntegerField()
    agent = models.TextField()
    rule = models.TextField()
    event = models.TextField()
    # The experiment in whose candidate arm the calls were, or 0 for the live settings.
    candidate_of = models.BigIntegerField(db_default=0)
    count = models.BigIntegerField()

    class Meta:
        db_table = "resilience_tally"
        constraints = (
            models.UniqueConstraint(
                fields=["minute", "agent", "rule", "event", "candidate_of"], name="tally_place"
            ),
        )


class RuleWarning(models.Model):
    """A warning that a fallback rule fires too often, or that its results are poor."""

    agent = models.TextField()
    rule = models.TextField()
    message = models.TextField()
    opened_at = models.DateTimeField()
    resolved_at = models.DateTimeField(null=True)

    class Meta:
        db_table = "resilience_concern"
        constraints = (
            models.UniqueConstraint(
                fields=["agent", "rule"], condition=Q(resolved_at=None), name="alert_open"
            ),
        )


class LastGood(models.Model):
    """A pointer to the checkpoint that has a step's last good result for one input.

    The value is not copied, so it stays signed, is stored once, and is deleted with its task.
    """

    # A hash of the step's name and version, the subject and the input.
    key = models.TextField(primary_key=True)
    task = belongs_to_task()
    path = models.TextField()

    class Meta:
        indexes = (models.Index(fields=["task"], name="last_good_task"),)
