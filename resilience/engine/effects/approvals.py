"""Approvals of side effects: when one is needed, and whether the one that was given still holds."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from resilience.authoring.encoding.same_input import Strictness
from resilience.authoring.tools import Tool
from resilience.db.records import questions
from resilience.db.records.ledger import Entry
from resilience.db.records.questions import QuestionRecord
from resilience.engine import human_input
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.signals import Hold
from resilience.engine.state.step_scope import StepScope
from resilience.hashing import members, short_digest
from resilience.statuses import QuestionKind
from resilience.tasks import forks


class Terms(NamedTuple):
    """Who must approve a call, and what they must have been told."""

    role: str
    # A task that may send the same effects, because of a fork.
    fork: int | None
    # By key: the task on the other side of a fork that has sent this very call.
    sent: dict[str, int]

    @property
    def warning_hash(self) -> str:
        return short_digest(sorted(self.sent)) if self.fork else ""


def terms_for(scope: StepScope, tool: Tool[..., Any], entry: Entry) -> Terms | None:
    """Return the terms of the approval that a call needs now, or None if it needs none."""
    task, rule = scope.task, tool.approval
    if task.counterpart_id:
        # As a fallback, it also makes the calls of the tools that it replaces.
        calls = [(one.name, one.input_hash) for one in (entry, *scope.ledger.enclosing(entry.path))]
        # A counterpart that ran before a deploy has the same call under another hash.
        earlier = task.query(partial(forks.inputs_of_counterparts, entry.task_id, entry.name))
        calls += [
            (entry.name, input_hash)
            for input_hash, arguments in earlier.items()
            if not tool.differing_fields(arguments, entry.arguments, Strictness.JSON)
        ]
        find = partial(forks.sent_by_counterparts, entry.task_id, calls)
        sent = task.query(find)
        # A fork has its own copies of the entries from before it was made.
        unshared = {key: task for key, task in sent.items() if key not in scope.ledger.entries}
        return Terms(tool.approver, task.counterpart_id, unshared)
    needed = tool.apply(rule, entry.arguments) if callable(rule) else rule
    return Terms(tool.approver, None, {}) if needed else None


def is_approved(scope: StepScope, entry: Entry, terms: Terms) -> bool:
    """Whether the entry has a genuine approval that was given on these same terms."""
    if entry.key not in scope.ledger.entries:
        return False
    given = scope.task.persist(lambda: questions.approval(entry.task_id, entry.approval_key))
    return (
        given is not None
        and given.has_valid_signature
        and given.role in (terms.role, "admin")
        and given.warning_hash == terms.warning_hash
    )


def await_approval(
    scope: StepScope, checkpoint: StepCheckpoint, tool: Tool[..., Any], entry: Entry, terms: Terms
) -> QuestionRecord:
    """Return a person's decision on the call, or suspend the task until there is one."""
    prompt = f"Approve `{tool.name}`?"
    if entry.awaits_outcome:
        prompt += " It may have been sent already. It would be sent again under the same key."
    if terms.sent:
        senders = " and ".join(f"task {task}" for task in sorted(set(terms.sent.values())))
        prompt += (
            f" After a fork, {senders} has already sent it with the same arguments, or a fallback"
            " has acted in its place. If you approve, it happens once more."
        )
    elif terms.fork:
        prompt += f" After a fork, task {terms.fork} may do the same, or may have done it."
    shown = (prompt, entry.arguments, terms.role, terms.warning_hash)
    return human_input.approval(scope, checkpoint, QuestionKind.APPROVAL, *shown)


def use(
    checkpoint: StepCheckpoint, tool: Tool[..., Any], entry: Entry, answer: QuestionRecord
) -> dict[str, Any]:
    """Return the columns that tie an approval to its one effect. A rejection fails the step."""
    human_input.fail_if_rejected(checkpoint, answer)
    if checkpoint.arguments.difference(members(answer.facts), Strictness.JSON):
        raise Hold(f"The approval of `{entry.path}` showed other arguments.", entry.path)
    changes = {"approval": answer.effect_key, "reason": f"Approved by {answer.answered_by}."}
    # It sends the volatile values that were shown, unless it has already sent others.
    return changes if entry.sends or not tool.volatile else {**changes, "arguments": answer.facts}
