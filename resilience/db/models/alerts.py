"""Models for alerts: their conditions, silences, destinations and deliveries."""

from django.db import models
from django.db.models import Q


class Alert(models.Model):
    """One alert, which groups one or more related alert conditions."""

    title = models.TextField()
    # A path in the console.
    link = models.TextField()
    # `page` or `ticket`.
    severity = models.TextField()
    # A JSON list of what it concerns, such as `dependency:payments`.
    about = models.TextField()
    opened_at = models.DateTimeField()
    resolved_at = models.DateTimeField(null=True)
    acknowledged_by = models.TextField(db_default="")
    # How often it has become a page or gained a new outage. Each time, everyone is told again.
    escalations = models.IntegerField(db_default=0)
    # The drill that caused all its conditions. Null for a real alert.
    drill_id = models.BigIntegerField(null=True)

    class Meta:
        indexes = (
            models.Index(fields=["id"], condition=Q(resolved_at=None), name="alert_unresolved"),
        )


class AlertCondition(models.Model):
    """One thing that is wrong, from when it began until it ended."""

    key = models.TextField()
    kind = models.TextField()
    severity = models.TextField(db_default="ticket")
    message = models.TextField()
    link = models.TextField()
    # Null until the condition has lasted long enough to raise an alert.
    alert = models.ForeignKey(Alert, models.CASCADE, null=True)
    began_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)

    class Meta:
        db_table = "resilience_sign"
        constraints = (
            models.UniqueConstraint(
                fields=["key"], condition=Q(ended_at=None), name="sign_holding"
            ),
        )


class Silence(models.Model):
    """An operator's request to send no alerts for one alert condition until a given time."""

    key = models.TextField(primary_key=True)
    # The condition's severity when it was silenced. A ticket's silence does not cover a page.
    severity = models.TextField(db_default="ticket")
    ends_at = models.DateTimeField()


class Destination(models.Model):
    """An address to which alerts or task webhooks are sent."""

    name = models.TextField(unique=True)
    # The part of its address that may be shown.
    shown = models.TextField()
    # The address and the signing secret, encrypted with the keyring.
    sealed = models.TextField()
    pages_only = models.BooleanField()
    # Workflow names or `*`, with spaces between. If set, it gets task webhooks and no alerts.
    workflows = models.TextField(db_default="")
    created_at = models.DateTimeField(null=True)


class Delivery(models.Model):
    """One message in the outbox. It is written in the same transaction as the change it reports."""

    alert = models.ForeignKey(Alert, models.CASCADE, db_index=False, null=True)
    task = models.ForeignKey("Task", models.CASCADE, db_index=False, null=True)
    destination = models.ForeignKey(Destination, models.CASCADE)
    # `opened` or `resolved`; or for a task, when it ended.
    event = models.TextField()
    # The alert's `escalations` at the time.
    escalations = models.IntegerField(db_default=0)
    payload = models.TextField()
    # `pending`, `sent` or `given_up`.
    state = models.TextField()
    attempts = models.IntegerField(default=0)
    problem = models.TextField()
    created_at = models.DateTimeField()
    next_at = models.DateTimeField()

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=["alert", "destination", "event", "escalations"], name="delivery_once"
            ),
            models.UniqueConstraint(fields=["task", "destination", "event"], name="ending_once"),
        )
        indexes = (
            models.Index(fields=["next_at"], condition=Q(state="pending"), name="delivery_due"),
        )
