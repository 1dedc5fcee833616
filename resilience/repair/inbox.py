"""List and answer inbox items: the questions, approvals and decisions that tasks wait for."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Max, Q, QuerySet

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.access.masking import masked
from resilience.authoring.json_schemas import check_against, stored_json, to_text
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.models import (
    AuditEntry,
    Checkpoint,
    Definition,
    Effect,
    Failure,
    Question,
    Task,
    WorkflowPause,
)
from resilience.db.queries import LARGEST_PAGE, by_id
from resilience.db.records.ledger import Entry
from resilience.db.records.questions import QuestionRecord
from resilience.db.records.task_records import changing
from resilience.errors import Conflict, InvalidValue
from resilience.hashing import json_object
from resilience.monitoring.effect_list import EffectView, entries, view_of
from resilience.monitoring.task_list import find_task
from resilience.repair.edit_validation import checked_output
from resilience.repair.task_actions import locked_task
from resilience.statuses import EffectState, QuestionKind, QuestionState, Status, UndoState
from resilience.tasks import forks, runs, starting, transitions
from resilience.validation import check_count, errors_at, parse_id
from resilience.worker import celery_adapter

CHOICES = {
    QuestionKind.ASK: ("answer",),
    QuestionKind.APPROVAL: ("approve", "reject"),
    QuestionKind.REVIEW: ("approve", "reject"),
    QuestionKind.UNKNOWN: ("happened", "did-not-happen"),
    QuestionKind.UNREADABLE: ("happened",),
    QuestionKind.BYPASSED: ("keep", "undo", "undone-by-hand"),
    QuestionKind.UNDO_FAILED: ("undo", "undone-by-hand", "keep"),
    QuestionKind.INTEGRITY: ("accept",),
}
ABOUT_AN_EFFECT = (
    QuestionKind.UNKNOWN,
    QuestionKind.UNREADABLE,
    QuestionKind.BYPASSED,
    QuestionKind.UNDO_FAILED,
)
# Marks an answer that has no value, because None is a valid value.
NO_VALUE: Any = object()
# The kinds whose facts come from steps' outputs, which an operator can change.
_SHOW_OUTPUTS = (
    QuestionKind.ASK,
    QuestionKind.APPROVAL,
    QuestionKind.REVIEW,
    QuestionKind.BYPASSED,
)
_RECENT = timedelta(minutes=10)
# The audit log has no index by action, so only its newest entries are searched.
_ENTRIES_SEARCHED = 2_000


@dataclass(frozen=True)
class Item:
    """One thing that a task needs a person to answer, with the facts and the choices."""

    id: str
    kind: str
    task: str
    workflow: str
    subject: str | None
    path: str
    prompt: str
    # A question's facts, the arguments to approve, or the output to review. For a bypassed side
    # effect, these are the arguments of the call that the task wants to make next.
    facts: Any
    effect: EffectView | None
    last_error: str
    choices: list[str]
    # The JSON Schema of the value that goes with `answer` or `happened`.
    value_schema: Any
    role: str
    state: str
    choice: str
    answered_by: str
    created_at: datetime
    expires_at: datetime | None
    # Why the task will not continue when it gets the answer. Empty if it will.
    paused: str
    # The operator who changed the task's steps after it asked, so that the facts may be out of
    # date. It is empty again once the task has run, and has found that the facts still hold.
    outdated_by: str


@dataclass(frozen=True)
class Decision:
    """A person's answer to an inbox item, or their decision on a proposal."""

    author: str
    # The choice, or the new state of the proposal.
    choice: str
    task: str
    path: str
    reason: str
    created_at: datetime


@dataclass(frozen=True)
class InboxPage:
    """One page of open inbox items, the oldest first."""

    results: list[Item]
    # The value of `after` that gives the next page.
    next: str | None


def count_open(actor: Actor) -> int:
    """Return how many inbox items wait for an answer."""
    actor.require(Role.VIEWER)
    return _open_questions().count()


def list_inbox(actor: Actor, *, task: str = "", after: str = "", limit: int = 50) -> InboxPage:
    """Return a page of open inbox items, the oldest first."""
    actor.require_role(Role.VIEWER)
    check_count("limit", limit, 1, LARGEST_PAGE)
    questions = (
        _open_questions()
        .filter(actor.in_scope("task__workflow"), id__gt=parse_id("inbox item", after or "0"))
        .order_by("id")
    )
    if task:
        questions = questions.filter(task_id=runs.latest_id(parse_id("task", task)))
    found = list(questions[: limit + 1])
    page = InboxPage(_items(found[:limit]), str(found[limit - 1].pk) if found[limit:] else None)
    return masked(actor, page, [question.task_id for question in found])


def show_item(actor: Actor, item_id: str | int) -> Item:
    """Return one inbox item, whether or not it is still open."""
    question = find_question(item_id)
    return masked(actor, _items([question])[0], [find_task(actor, question.task_id).pk])


def recent_decisions(actor: Actor, limit: int = 5) -> list[Decision]:
    """Return the answers and decisions of the last ten minutes, the newest first."""
    actor.require(Role.VIEWER)
    newest = AuditEntry.objects.aggregate(id=Max("id"))["id"] or 0
    is_answer = Q(action__in={choice for listed in CHOICES.values() for choice in listed})
    entries = AuditEntry.objects.filter(
        is_answer | Q(action__startswith="decide on "),
        id__gt=newest - _ENTRIES_SEARCHED,
        task_id__isnull=False,
        created_at__gt=now() - _RECENT,
    )
    found = [
        Decision(
            one.actor, _choice_in(one), str(one.task_id), one.target, one.reason, one.created_at
        )
        for one in entries.order_by("-id")[:limit]
    ]
    return masked(actor, found, [int(one.task) for one in found])


def _choice_in(entry: AuditEntry) -> str:
    after = stored_json(entry.after)
    # Erasing a subject may have blanked the entry's values.
    return str(after.get("choice") or after.get("state", "")) if isinstance(after, dict) else ""


def find_question(item_id: str | int) -> Question:
    """Return the database row of an inbox item. The caller must check access."""
    return by_id(Question.objects.all(), "inbox item", item_id)


def choices_for(question: Question) -> list[str]:
    """Return the choices that can answer an inbox item."""
    listed = list(CHOICES[QuestionKind(question.kind)])
    if question.kind == QuestionKind.BYPASSED and not stored_json(question.facts)["can_undo"]:
        listed.remove("undo")
    return listed


def _open_questions() -> QuerySet[Question]:
    not_expired = Q(expires_at=None) | Q(expires_at__gt=now())
    return Question.objects.filter(not_expired, state=QuestionState.OPEN)


def _items(questions: list[Question]) -> list[Item]:
    task_ids = {question.task_id for question in questions}
    tasks = Task.objects.only("workflow", "subject", "status", "asks", "reason").in_bulk(task_ids)
    paused_workflows = set(WorkflowPause.objects.values_list("workflow", flat=True))
    keys = [question.effect_key for question in questions if question.kind in ABOUT_AN_EFFECT]
    effects = {e.key: e for e in entries(Effect.objects.filter(task_id__in=task_ids, key__in=keys))}
    tools = {name: Definition.latest("tool", name) for name in {e.name for e in effects.values()}}
    failures = Failure.objects.filter(task_id__in=task_ids, effect__in=keys).order_by("id")
    errors = {
        key: f"{kind}: {text}"
        for key, kind, text in failures.values_list("effect", "error_type", "message")
    }
    items = []
    for question in questions:
        entry, choices = effects.get(question.effect_key), choices_for(question)
        facts = stored_json(question.facts)
        tool = tools[entry.name] if entry and "happened" in choices else None
        items.append(
            Item(
                id=str(question.pk),
                kind=question.kind,
                task=str(question.task_id),
                workflow=tasks[question.task_id].workflow,
                subject=tasks[question.task_id].subject,
                path=question.path,
                prompt=question.prompt,
                facts=facts["next"] if entry else facts,
                effect=_effect_view(entry) if entry else None,
                last_error=errors.get(question.effect_key, ""),
                choices=choices,
                value_schema=stored_json(tool.output_schema if tool else question.answer_schema),
                role=question.role,
                state=question.state,
                choice=question.choice,
                answered_by=question.answered_by,
                created_at=question.created_at,
                expires_at=question.expires_at,
                paused=_why_paused(tasks[question.task_id], paused_workflows),
                outdated_by=_outdated_by(question, tasks[question.task_id]),
            )
        )
    return items


def _effect_view(entry: Entry) -> EffectView:
    view = view_of(entry)
    if entry.kind != "child":
        return view
    # The ledger does not keep a second copy of a child's input.
    given = starting.first_input(entry.child_identity)
    return replace(view, arguments=given and stored_json(json_object(given)), output=None)


def _why_paused(task: Task, paused_workflows: set[str]) -> str:
    if transitions.waits_for_resume(task):
        return task.reason or "The task is held."
    return f"The workflow `{task.workflow}` is paused." if task.workflow in paused_workflows else ""


def _outdated_by(question: Question, task: Task) -> str:
    # Every pass withdraws the questions whose facts have changed, before the task waits again.
    has_run = task.status == Status.WAITING or task.asks
    if has_run or question.state != QuestionState.OPEN or question.kind not in _SHOW_OUTPUTS:
        return ""
    later = Checkpoint.objects.filter(task_id=task.pk, created_at__gt=question.created_at)
    authors = later.exclude(author="").order_by("-id").values_list("author", flat=True)
    return authors.first() or ""


def answer_item(
    actor: Actor, item_id: str | int, choice: str, value: Any = NO_VALUE, reason: str = ""
) -> None:
    """Record a person's answer to an inbox item, and wake its task.

    `value` is the answer to a question, or the result of a side effect that happened.
    """
    actor.require_role(Role.OPERATOR)
    reason = check_reason(reason)
    with locked_task(actor, find_question(item_id).task_id, signs=True) as task:
        question = find_question(item_id)
        actor.require_role(Role(question.role))
        _check_open(question)
        if choice not in choices_for(question):
            allowed = ", ".join(choices_for(question))
            raise InvalidValue(f"Item {question.pk} takes one of these choices: {allowed}.")
        if value is not NO_VALUE and choice not in ("answer", "happened"):
            raise InvalidValue(f"The choice `{choice}` takes no value.")
        about_effect = question.kind in ABOUT_AN_EFFECT
        changed = _change_effect(question, actor, choice, value, reason) if about_effect else None
        if applies := bool(changed or not about_effect):
            with changing([task.pk]) as changes:
                for record in (changed, _store_answer(question, actor, choice, value, reason)):
                    if record:
                        changes[task.pk].chain.add(record.link)
            audit(
                actor,
                choice,
                task_id=task.pk,
                target=question.path,
                reason=reason,
                before={"item": str(question.pk), "state": question.state},
                after={"item": str(question.pk), "state": QuestionState.ANSWERED, "choice": choice},
            )
            if (
                question.kind == QuestionKind.APPROVAL
                and choice == "approve"
                and task.counterpart_id
            ):
                forks.require_approvals(task.pk)
        else:
            Question.objects.filter(id=question.pk).update(state=QuestionState.VOID)
        transitions.wake_for_answer(task, celery_adapter.notify_workers, fresh_budget=about_effect)
    if not applies:
        raise Conflict(
            f"The side effect of item {question.pk} has changed since it was shown, "
            "so the answer was not saved. Check the inbox again."
        )


def _check_open(question: Question) -> None:
    if question.answered_by:
        raise Conflict(
            f"{question.answered_by} answered item {question.pk} first: {question.choice}."
        )
    if question.expires_at and question.expires_at <= now():
        raise Conflict(
            f"Item {question.pk} ran out of time, and its task went on without an answer."
        )
    if question.state != QuestionState.OPEN:
        raise Conflict(f"Item {question.pk} was withdrawn, because its task no longer needs it.")


def _store_answer(
    question: Question, actor: Actor, choice: str, value: Any, reason: str
) -> QuestionRecord:
    text = "null"
    if choice == "answer":
        if value is NO_VALUE:
            raise InvalidValue(f"Item {question.pk} needs a value.").at("value")
        with errors_at("value"):
            text = to_text(value, "The answer")
            check_against(question.answer_schema, value, "The answer")
    answer: dict[str, Any] = {
        "state": QuestionState.ANSWERED.value,
        "choice": choice,
        "value": text,
    }
    keys = keyring()
    answer |= {"answered_by": actor.name, "reason": reason, "key_id": keys.key_id}
    signed = QuestionRecord(
        **{name: getattr(question, name) for name in QuestionRecord._fields} | answer
    )
    signed = signed._replace(signature=keys.sign(signed.message))
    Question.objects.filter(id=question.pk).update(
        **answer, signature=signed.signature, answered_at=now()
    )
    return signed


def _change_effect(
    question: Question, actor: Actor, choice: str, value: Any, reason: str
) -> Entry | None:
    """Apply the answer to the side effect's ledger entry, and return the new entry.

    Returns None if the entry has changed since the question was asked.
    """
    shown = Effect.objects.filter(
        task_id=question.task_id,
        key=question.effect_key,
        signature=question.content_hash.rpartition(" ")[0],
    )
    for entry in entries(shown):
        changes = _changes_for(entry, question, choice, value)
        newer = entry.changed(**changes, author=actor.name, reason=reason)
        return newer if shown.update(**entry.difference(newer)) else None
    return None


def _changes_for(entry: Entry, question: Question, choice: str, value: Any) -> dict[str, Any]:
    """Return the fields of a ledger entry that a choice changes."""
    if choice == "happened":
        return {
            "state": EffectState.DONE.value,
            "ended_at": now(),
            **_result(entry, question, value),
        }
    if choice == "did-not-happen":
        return {"state": EffectState.NOT_DONE.value, "ended_at": now()}
    if choice == "undone-by-hand":
        has_later_transition = Effect.objects.filter(
            entity=entry.entity, move__gt=entry.move or 0
        ).exists()
        return {
            "fate": UndoState.UNDONE.value,
            "move": entry.move if has_later_transition else None,
        }
    return {"fate": (UndoState.KEPT if choice == "keep" else UndoState.UNDOING).value}


def _result(entry: Entry, question: Question, value: Any) -> dict[str, str]:
    """Return the ledger fields that hold the result of a side effect that happened."""
    tool = Definition.latest("tool", entry.name)
    if value is not NO_VALUE:
        with errors_at("value"):
            text = checked_output(tool, value) if tool else to_text(value, "The result")
        return {"output": text, "problem": ""}
    if question.kind == QuestionKind.UNREADABLE:
        raise InvalidValue(
            f"Item {question.pk} needs a value: the result that the task should use."
        ).at("value")
    try:
        return {"output": checked_output(tool, None) if tool else "null", "problem": ""}
    except InvalidValue:
        # Record now that the effect happened. The task asks for the result if it needs it.
        return {"output": "null", "problem": "Nobody has given its result yet."}
