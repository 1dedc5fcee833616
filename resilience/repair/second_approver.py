"""List, approve and reject proposals, and enforce that the approver is a second person.

A proposal is an edit that needs a second approver, or an action that could discard an approved
edit.
"""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

from django.db.models import Q

from resilience import limits
from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.access.masking import masked
from resilience.authoring.json_schemas import stored_json
from resilience.db import connections
from resilience.db.live_updates import announce
from resilience.db.models import ApiToken, Checkpoint, Proposal, Task
from resilience.db.queries import by_id, newest
from resilience.errors import Conflict, Forbidden, Restoring
from resilience.json_diff import ABSENT
from resilience.repair import editing, edits_at_risk, previews
from resilience.repair.edit_validation import find_editable
from resilience.repair.edits_at_risk import Action
from resilience.repair.fork import fork_task
from resilience.repair.plans import Plan
from resilience.repair.proposal_plans import Outdated, changes_if_approved
from resilience.repair.redo_degraded import redo_task
from resilience.repair.rewind import rewind_task
from resilience.repair.task_actions import locked_task, resume_task
from resilience.statuses import CheckpointState
from resilience.tasks.checkpoints import records
from resilience.validation import parse_id


@dataclass(frozen=True)
class EditAtRisk:
    """An approved edit that a proposal could discard."""

    task: str
    path: str


@dataclass(frozen=True)
class ProposalView:
    """An edit or another action that waits for a second person's approval."""

    id: str
    task: str
    path: str
    then: str
    author: str
    # Who cannot approve it: the author, or the owner of the author's token. It is empty for a
    # token with no owner, until the first of two people has approved.
    person: str
    reason: str
    # The fields that an edit changes, or the arguments of another action.
    before: Any
    after: Any
    created_at: datetime
    # `edit`, `rerun`, `rewind`, `redo` or `fork`.
    action: str
    # The approved edits that it could discard.
    at_risk: list[EditAtRisk]
    # Whether the task has changed since, so that the proposal can no longer be applied.
    is_outdated: bool
    # Whether an edit leaves the task's parent with the result that it has already read.
    keeps_parent: bool
    # `open`, `approved`, `rejected`, `withdrawn` or `outdated`.
    state: str
    decided_by: str
    # What has changed, if the proposal is outdated.
    why_outdated: str
    # What an approval would do now. It is null if the proposal is outdated or closed, and while a
    # parent or a child is being restored from deep storage.
    plan: Plan | None


@dataclass(frozen=True)
class ProposalPage:
    """One page of open proposals, the newest first."""

    results: list[ProposalView]
    # The value of `before` that gives the next page.
    next: str | None


def count_proposals(actor: Actor) -> int:
    """Return how many proposals are open."""
    actor.require(Role.VIEWER)
    return Proposal.objects.filter(state="open").count()


def list_proposals(
    actor: Actor, *, task: str = "", before: str = "", limit: int = 50
) -> ProposalPage:
    """Return a page of open proposals, the newest first."""
    actor.require_role(Role.VIEWER)
    waiting = Proposal.objects.filter(actor.in_scope("task__workflow"), state="open")
    if task:
        waiting = waiting.filter(task_id=parse_id("task", task))
    found, next_page = newest(waiting, before, limit)
    page = ProposalPage([_view(one) for one in found], next_page)
    return masked(actor, page, [one.task_id for one in found])


def show_proposal(actor: Actor, proposal_id: str | int) -> ProposalView:
    """Return one proposal, whether or not it is still open."""
    actor.require_role(Role.VIEWER)
    found = _in_scope(actor, proposal_id)
    return masked(actor, _view(found), [found.task_id])


def approve_proposal(
    actor: Actor, proposal_id: str | int, reason: str = "", *, plan_version: str | None = None
) -> editing.EditResult:
    """Approve a proposal, and apply it in its author's name with a reason that names the approver.

    With `plan_version`, nothing is done if the proposal's plan has changed since that version.
    A proposal from a token with no owner needs two approvals. The first approval applies nothing,
    and returns the proposal's id.
    """
    reason = check_reason(reason)
    with locked_task(actor, _find(actor, proposal_id).task_id, signs=True) as task:
        proposal = _find(actor, proposal_id)
        author = _author_of(proposal)
        _check_second_person(actor, author, proposal)
        changes = changes_if_approved(proposal, task, locks=True)
        if not isinstance(changes, Outdated):
            if changes.refusal:
                raise changes.refusal
            previews.check_version(changes, plan_version)
            return _approve(actor, author, task, proposal, reason)
        _close(actor, proposal, "outdated", reason)
    raise Conflict(
        f"Task {task.pk} has changed since that {proposal.action} was proposed, so it was "
        f"dropped. {changes.why} Propose it again if it is still needed."
    )


def reject_proposal(actor: Actor, proposal_id: str | int, reason: str = "") -> None:
    """Close a proposal without applying it."""
    reason = check_reason(reason)
    with locked_task(actor, _find(actor, proposal_id).task_id):
        _close(actor, _find(actor, proposal_id), "rejected", reason)


def withdraw_proposals(actor: Actor, authors: Collection[str], reason: str) -> None:
    """Close the open proposals of users and tokens that have lost their access."""
    theirs = Proposal.objects.filter(Q(author__in=authors) | Q(owner__in=authors), state="open")
    for proposal in theirs.select_for_update().order_by("id"):
        _close(actor, proposal, "withdrawn", reason)


def _check_second_person(actor: Actor, author: Actor, proposal: Proposal) -> None:
    """Raise `Forbidden` unless the approver is a person who has no part in the proposal."""
    if not actor.person:
        raise Forbidden(
            f"{actor.name} has no owner, so it is not a second person. "
            "Approve as a user, or with a token that a user owns."
        )
    for person in sorted(actor.people & author.people):
        raise Forbidden(
            f"That {proposal.action} was proposed by {person}, and needs a second person to "
            "approve it. You can only withdraw it."
        )


def _approve(
    actor: Actor, author: Actor, task: Task, proposal: Proposal, reason: str
) -> editing.EditResult:
    if not author.person:
        Proposal.objects.filter(id=proposal.pk).update(owner=actor.person)
        _audit(actor, proposal, "approved by one of two", reason)
        return editing.EditResult(proposal.path, proposal=str(proposal.pk))
    note = f" (Approved by {actor.name}.)"
    why = (proposal.reason[: limits.REASON_LENGTH - len(note)] + note).strip()
    carry_out = _apply_edit if proposal.action == Action.EDIT else _apply_action
    done = carry_out(author, task, proposal, why)
    _close(actor, proposal, "approved", reason)
    return done


def _apply_edit(author: Actor, task: Task, proposal: Proposal, why: str) -> editing.EditResult:
    target = find_editable(task, proposal.path, even_if_invalidated=True)
    value, then = stored_json(proposal.output), editing.Then(proposal.then)
    saved = editing.save(author, task, target, value, why, then, keep_parent=proposal.keeps_parent)
    return editing.EditResult(target.path, saved)


def _apply_action(author: Actor, task: Task, proposal: Proposal, why: str) -> editing.EditResult:
    """Apply a proposed rerun, rewind, redo or fork."""
    author = replace(author, may_discard=edits_at_risk.from_text(proposal.at_risk))
    options = json.loads(proposal.output)
    match Action(proposal.action):
        case Action.RERUN:
            resume_task(author, task.pk, why, **options)
        case Action.REWIND:
            rewind_task(author, task.pk, proposal.path, why, **options)
        case Action.REDO:
            redo_task(author, task.pk, why)
        case Action.FORK:
            fork_task(author, task.pk, reason=why, **options)
    return editing.EditResult(proposal.path)


def _in_scope(actor: Actor, proposal_id: str | int) -> Proposal:
    in_scope = Proposal.objects.filter(actor.in_scope("task__workflow"))
    return by_id(in_scope, "proposed edit", proposal_id)


def _find(actor: Actor, proposal_id: str | int) -> Proposal:
    actor.require_role(Role.OPERATOR)
    found = _in_scope(actor, proposal_id)
    if found.state != "open":
        raise Conflict(f"That proposal is already {found.state}. {found.decided_by} decided it.")
    return found


def _author_of(proposal: Proposal) -> Actor:
    author = Actor(proposal.author, Role.OPERATOR, owner=proposal.owner)
    if author.token_id and (token := ApiToken.objects.filter(id=author.token_id).first()):
        makers = frozenset(json.loads(token.makers))
        return replace(author, owner=token.owner or proposal.owner, makers=makers)
    return author


def _close(actor: Actor, proposal: Proposal, state: str, reason: str) -> None:
    Proposal.objects.filter(id=proposal.pk).update(state=state, decided_by=actor.name)
    _audit(actor, proposal, state, reason)


def _audit(actor: Actor, proposal: Proposal, state: str, reason: str) -> None:
    audit(
        actor,
        f"decide on {proposal.action}",
        task_id=proposal.task_id,
        target=proposal.path,
        reason=reason,
        before={"state": "open"},
        after={"state": state},
    )
    connections.on_commit(partial(announce, proposal.task_id))


def _view(one: Proposal) -> ProposalView:
    edits = sorted(edits_at_risk.from_text(one.at_risk))
    why_outdated, plan = "", None
    if one.state == "open":
        with suppress(Restoring):
            changes = changes_if_approved(one, one.task, locks=False)
            if isinstance(changes, Outdated):
                why_outdated = changes.why
            else:
                plan = previews.plan_of(changes)
    return ProposalView(
        *(str(one.pk), str(one.task_id), one.path, one.then),
        *(one.author, _author_of(one).person, one.reason),
        *_changes(one),
        one.created_at,
        one.action,
        [EditAtRisk(str(edit.task_id), edit.path) for edit in edits],
        bool(why_outdated),
        one.keeps_parent,
        one.state,
        one.decided_by,
        why_outdated,
        plan,
    )


def _changes(one: Proposal) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the old and new fields of an edit, or the arguments of another action."""
    if one.action != Action.EDIT:
        return {}, json.loads(one.output)
    earlier = Checkpoint.objects.filter(
        task_id=one.task_id, path=one.path, revision__lte=one.revision
    )
    not_void = earlier.exclude(state=CheckpointState.VOID).order_by("-revision")
    # An input that has never been edited has no revision of its own.
    found = next(records(not_void[:1], with_input=False), None)
    state, text = (found.state, found.output) if found else ("", one.task.input)
    before = ABSENT if state == CheckpointState.FAILED else stored_json(text)
    return editing.changed_fields(before, stored_json(one.output))
