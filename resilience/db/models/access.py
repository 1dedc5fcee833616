"""Models for access: tokens, sign-in, single sign-on and the audit log."""

from django.contrib.auth.models import User
from django.db import models
from django.db.models.functions import Now

from resilience.db.host_project import is_guest


class ApiToken(models.Model):
    """A token for the REST API. Only its hash is kept, so a copy of the database cannot use it."""

    digest = models.TextField(unique=True)
    name = models.TextField()
    role = models.TextField()
    created_at = models.DateTimeField(db_default=Now())
    revoked_at = models.DateTimeField(null=True)
    # A JSON list of the workflows to whose tasks it is limited. An empty list sets no limit.
    workflows = models.TextField(db_default="[]")
    expires_at = models.DateTimeField(null=True)
    used_at = models.DateTimeField(null=True)
    owner = models.TextField(db_default="")
    # A JSON list of the users who made it, or the token that made it.
    makers = models.TextField(db_default="[]")
    # The token that made it.
    parent_id = models.BigIntegerField(null=True)


class SignInLink(models.Model):
    """A one-time link that signs a user in. Only its hash is kept."""

    digest = models.TextField(unique=True)
    username = models.TextField()
    # A JSON list of the users who may have seen it, and the token that made it.
    makers = models.TextField(db_default="[]")
    token_id = models.BigIntegerField(null=True)
    expires_at = models.DateTimeField()


class SignOut(models.Model):
    """The number of times that all of a user's sessions have been ended."""

    username = models.TextField(primary_key=True)
    count = models.IntegerField(db_default=0)


class SentForm(models.Model):
    """A form that has been applied. Sending it again must do nothing."""

    digest = models.TextField(primary_key=True)
    sent_at = models.DateTimeField(db_default=Now())


class SignInCount(models.Model):
    """A count of recent password attempts, which all web processes share."""

    digest = models.TextField(primary_key=True)
    attempts = models.IntegerField()
    ends_at = models.DateTimeField(db_index=True)


class Identity(models.Model):
    """The link from a user to an account at the single sign-on provider.

    A name alone proves nothing.
    """

    # A hash of the issuer and the subject.
    digest = models.TextField(primary_key=True)
    # In another project's worker, `User` is that project's, whose database has no such table.
    user = models.OneToOneField(User, models.DO_NOTHING if is_guest() else models.CASCADE)


class AuditEntry(models.Model):
    """One entry of the audit log: who changed what, when and why."""

    actor = models.TextField()
    action = models.TextField()
    task_id = models.BigIntegerField(null=True, db_index=True)
    target = models.TextField()
    reason = models.TextField()
    created_at = models.DateTimeField(db_default=Now())
    # JSON: what it changed, before and after.
    before = models.TextField(db_default="")
    after = models.TextField(db_default="")

    class Meta:
        indexes = (
            models.Index(
                fields=["created_at"], condition=models.Q(task_id=None), name="audit_setting_time"
            ),
            models.Index(fields=["target"], condition=models.Q(task_id=None), name="audit_setting"),
            # Most entries are starts of tasks, which an incident's timeline does not show.
            models.Index(
                fields=["action"], condition=~models.Q(action="start"), name="audit_action"
            ),
        )
