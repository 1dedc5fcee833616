"""Edits that wait for a second person."""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from resilience.operations import editing
from resilience.operations.actors import Actor, Role
from resilience.operations.control import locked_task
from resilience.operations.editable import find_editable
from resilience.operations.masking import masked
from resilience.operations.paging import by_id, newest
from resilience.operations.recording import audit, check_reason
from resilience.operations.schemas import stored_json
from resilience.policy.checks import parse_id
from resilience.policy.differences import ABSENT
from resilience.policy.errors import Conflict, Forbidden
from resilience.policy.statuses import CheckpointState
from resilience.store import transaction
from resilience.store.changes import announce
from resilience.store.models import Checkpoint, Proposal


@dataclass(frozen=True)
class ProposalView:
    id: str
    task: str
    path: str
    then: str
    author: str
    # Who cannot approve it: the author, or the owner of the author's token.
    person: str
    reason: str
    # The fields that it changes.
    before: Any
    after: Any
    created_at: datetime


@dataclass(frozen=True)
class ProposalPage:
    results: list[ProposalView]
    # Pass it as `before` for the next page.
    next: str | None


def count_proposals(actor: Actor) -> int:
    actor.require(Role.VIEWER)
    return Proposal.objects.filter(state="open").count()


def list_proposals(
    actor: Actor, *, task: str = "", before: str = "", limit: int = 50
) -> ProposalPage:
    """The open ones, newest first."""
    actor.require_role(Role.VIEWER)
    waiting = Proposal.objects.filter(actor.in_scope("task__workflow"), state="open")
    if task:
        waiting = waiting.filter(task_id=parse_id("task", task))
    found, following = newest(waiting, before, limit)
    page = ProposalPage([_view(one) for one in found], following)
    return masked(actor, page, [one.task_id for one in found])


def approve_proposal(actor: Actor, proposal_id: str | int, reason: str = "") -> editing.Edited:
    """Its author signs the revision, and its reason names the approver."""
    reason = check_reason(reason)
    with locked_task(actor, _find(actor, proposal_id).task_id, signs=True) as task:
        proposal = _find(actor, proposal_id)
        if (author := _author_of(proposal)).person == actor.person:
            raise Forbidden(
                f"That edit is {actor.person}'s, and needs a second person. "
                "You can only withdraw it."
            )
        target = find_editable(task, proposal.path, even_if_set_aside=True)
        if target.previous.revision == proposal.revision:
            why = f"{proposal.reason} (Approved by {actor.name}.)"
            value, then = json.loads(proposal.output), editing.Then(proposal.then)
            revision = editing.save(author, task, target, value, why, then)
            _close(actor, proposal, "approved", reason)
            return editing.Edited(target.path, revision=revision)
        _close(actor, proposal, "outdated", reason)
    raise Conflict(f"`{proposal.path}` has changed since that edit was proposed, so it is dropped.")


def reject_proposal(actor: Actor, proposal_id: str | int, reason: str = "") -> None:
    reason = check_reason(reason)
    with locked_task(actor, _find(actor, proposal_id).task_id):
        _close(actor, _find(actor, proposal_id), "rejected", reason)


def _find(actor: Actor, proposal_id: str | int) -> Proposal:
    actor.require_role(Role.OPERATOR)
    in_scope = Proposal.objects.filter(actor.in_scope("task__workflow"))
    found = by_id(in_scope, "proposed edit", proposal_id)
    if found.state != "open":
        raise Conflict(f"That edit is already {found.state}. {found.decided_by} got there first.")
    return found


def _author_of(proposal: Proposal) -> Actor:
    return Actor(proposal.author, Role.OPERATOR, owner=proposal.owner)


def _close(actor: Actor, proposal: Proposal, state: str, reason: str) -> None:
    Proposal.objects.filter(id=proposal.pk).update(state=state, decided_by=actor.name)
    audit(
        actor,
        "decide on edit",
        task_id=proposal.task_id,
        target=proposal.path,
        reason=reason,
        before={"state": "open"},
        after={"state": state},
    )
    transaction.on_commit(partial(announce, proposal.task_id))


def _view(one: Proposal) -> ProposalView:
    earlier = Checkpoint.objects.filter(
        task_id=one.task_id, path=one.path, revision__lte=one.revision
    )
    standing = earlier.exclude(state=CheckpointState.VOID).order_by("-revision")
    # An input that has never been edited has no revision of its own.
    state, text = standing.values_list("state", "output").first() or ("", one.task.input)
    before = ABSENT if state == CheckpointState.FAILED else stored_json(text)
    return ProposalView(
        *(str(one.pk), str(one.task_id), one.path, one.then),
        *(one.author, _author_of(one).person, one.reason),
        *editing.changed_fields(before, stored_json(one.output)),
        one.created_at,
    )
