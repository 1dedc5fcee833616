"""Revoke the sessions, links, tokens and unfinished work of a user or a token, for good.

Call these functions inside the transaction that takes the access away.
"""

import json
from collections.abc import Collection

from django.db.models import F, Q

from resilience.access.actors import Actor, token_name
from resilience.access.audit import audit
from resilience.db import connections
from resilience.db.database import now
from resilience.db.live_updates import announce_access
from resilience.db.models import ApiToken, BulkJob, RestoreRequest, SignInLink
from resilience.db.models.access import SignOut
from resilience.repair.bulk_jobs import stop_job
from resilience.repair.second_approver import withdraw_proposals


def end_all_access(actor: Actor, username: str, reason: str) -> None:
    """End the user's sessions, links, tokens and unfinished work."""
    end_sessions(username)
    SignInLink.objects.filter(username=username).delete()
    end_links_made_by(username)
    stop_work_of(actor, username, reason)
    revoke_tokens(actor, _tokens_of(username), reason)


def end_sessions(username: str) -> None:
    """End all the user's sessions.

    A session is valid only while the user's count of sign-outs is the one that it began with.
    """
    SignOut.objects.get_or_create(username=username)
    SignOut.objects.filter(username=username).update(count=F("count") + 1)
    connections.on_commit(announce_access)


def end_links_made_by(username: str) -> None:
    """Delete the sign-in links that the user or their tokens have made."""
    links = SignInLink.objects.values_list("id", "makers")
    made = [number for number, makers in links if username in json.loads(makers)]
    SignInLink.objects.filter(id__in=made).delete()


def stop_work_of(actor: Actor, username: str, reason: str) -> None:
    """Stop the bulk jobs, proposed edits and pending resumes of the user and their tokens."""
    names = [username, *(token_name(one.name, one.pk) for one in _tokens_of(username))]
    _stop_work(actor, names, reason)


def revoke_tokens(actor: Actor, tokens: Collection[ApiToken], reason: str) -> None:
    """Revoke tokens with the sign-in links that they made, and stop their unfinished work."""
    for token in tokens:
        if ApiToken.objects.filter(id=token.pk, revoked_at=None).update(revoked_at=now()):
            audit(
                actor,
                "revoke token",
                target=token_name(token.name, token.pk),
                reason=reason,
                before={"active": True},
                after={"active": False},
            )
    SignInLink.objects.filter(token_id__in=[one.pk for one in tokens]).delete()
    _stop_work(actor, [token_name(one.name, one.pk) for one in tokens], reason)
    connections.on_commit(announce_access)


def _tokens_of(username: str) -> list[ApiToken]:
    """Return the tokens that the user owns or has made."""
    likely = Q(owner=username) | Q(makers__contains=json.dumps(username))
    # SQLite's LIKE ignores case, and the names of users do not.
    return [
        one
        for one in ApiToken.objects.filter(likely).order_by("id")
        if username in (one.owner, *json.loads(one.makers))
    ]


def _stop_work(actor: Actor, names: Collection[str], reason: str) -> None:
    for job in BulkJob.objects.filter(state="running", author__in=names):
        stop_job(actor, job.pk, reason)
    withdraw_proposals(actor, names, reason)
    for task_id, request in RestoreRequest.objects.exclude(resume="").values_list(
        "task_id", "resume"
    ):
        if json.loads(request)[0] in names:
            RestoreRequest.objects.filter(task_id=task_id, resume=request).update(resume="")
