"""The inbox: what tasks need from people, with the facts to decide on."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet

from resilience.operations.actors import Actor, Role
from resilience.operations.effects import EffectView, entries, view_of
from resilience.operations.masking import masked
from resilience.operations.paging import LARGEST_PAGE, by_id
from resilience.operations.schemas import stored_json
from resilience.operations.tasks import find_task
from resilience.policy.checks import check_count, parse_id
from resilience.policy.effects import QuestionKind, QuestionState
from resilience.store.database import now
from resilience.store.models import Definition, Effect, Failure, Question, Task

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


@dataclass(frozen=True)
class Item:
    id: str
    kind: str
    task: str
    workflow: str
    subject: str | None
    path: str
    prompt: str
    # A question's facts, the arguments to approve, the output to review; or beside a bypassed
    # effect, the arguments of the call that would follow.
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


@dataclass(frozen=True)
class InboxPage:
    results: list[Item]
    # Pass it as `after` for the next page.
    next: str | None


def count_open(actor: Actor) -> int:
    actor.require(Role.VIEWER)
    return _open().count()


def list_inbox(actor: Actor, *, task: str = "", after: str = "", limit: int = 50) -> InboxPage:
    """The open items, oldest first."""
    actor.require_role(Role.VIEWER)
    check_count("limit", limit, 1, LARGEST_PAGE)
    questions = (
        _open()
        .filter(actor.in_scope("task__workflow"), id__gt=parse_id("inbox item", after or "0"))
        .order_by("id")
    )
    if task:
        questions = questions.filter(task_id=parse_id("task", task))
    found = list(questions[: limit + 1])
    page = InboxPage(_items(found[:limit]), str(found[limit - 1].pk) if found[limit:] else None)
    return masked(actor, page, [question.task_id for question in found])


def show_item(actor: Actor, item_id: str | int) -> Item:
    question = find_question(item_id)
    return masked(actor, _items([question])[0], [find_task(actor, question.task_id).pk])


def find_question(item_id: str | int) -> Question:
    return by_id(Question.objects.all(), "inbox item", item_id)


def choices_for(question: Question) -> list[str]:
    listed = list(CHOICES[QuestionKind(question.kind)])
    if question.kind == QuestionKind.BYPASSED and not stored_json(question.facts)["can_undo"]:
        listed.remove("undo")
    return listed


def _open() -> QuerySet[Question]:
    in_time = Q(expires_at=None) | Q(expires_at__gt=now())
    return Question.objects.filter(in_time, state=QuestionState.OPEN)


def _items(questions: list[Question]) -> list[Item]:
    task_ids = {question.task_id for question in questions}
    tasks = Task.objects.only("workflow", "subject").in_bulk(task_ids)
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
                effect=view_of(entry) if entry else None,
                last_error=errors.get(question.effect_key, ""),
                choices=choices,
                value_schema=stored_json(tool.output_schema if tool else question.answer_schema),
                role=question.role,
                state=question.state,
                choice=question.choice,
                answered_by=question.answered_by,
                created_at=question.created_at,
                expires_at=question.expires_at,
            )
        )
    return items
