"""Answer an item of the inbox. Of two people answering at once, one wins and the other is told."""

from functools import partial
from typing import Any

from django.db.models import F

from resilience.engine import bell
from resilience.operations.actors import Actor, Role
from resilience.operations.control import locked_task
from resilience.operations.editable import checked_output
from resilience.operations.effects import entries
from resilience.operations.inbox import ABOUT_AN_EFFECT, choices_for, find_question
from resilience.operations.recording import audit, check_reason
from resilience.operations.schemas import check_against, to_text
from resilience.policy.effects import EffectState, Fate, QuestionKind, QuestionState
from resilience.policy.errors import Conflict, InvalidValue
from resilience.policy.statuses import Status
from resilience.store import forks, transaction
from resilience.store.changes import announce
from resilience.store.database import now
from resilience.store.keyring import keyring
from resilience.store.ledger import Entry
from resilience.store.models import Definition, Effect, Question, Task
from resilience.store.questions import Asked
from resilience.store.task_records import changing

NO_VALUE: Any = object()


def answer_item(
    actor: Actor, item_id: str | int, choice: str, value: Any = NO_VALUE, reason: str = ""
) -> None:
    """`value` is the answer to a question, or the result of an effect that happened."""
    actor.require_role(Role.OPERATOR)
    reason = check_reason(reason)
    with locked_task(actor, find_question(item_id).task_id, signs=True) as task:
        question = find_question(item_id)
        actor.require_role(Role(question.role))
        _check_open(question)
        if choice not in choices_for(question):
            raise InvalidValue(f"Item {question.pk} takes: {', '.join(choices_for(question))}.")
        if value is not NO_VALUE and choice not in ("answer", "happened"):
            raise InvalidValue(f"`{choice}` takes no value.")
        about_effect = question.kind in ABOUT_AN_EFFECT
        changed = _change_effect(question, actor, choice, value, reason) if about_effect else None
        if applies := bool(changed or not about_effect):
            with changing([task.pk]) as changes:
                for record in (changed, _record(question, actor, choice, value, reason)):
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
            if question.kind == QuestionKind.APPROVAL and choice == "approve" and task.twin_id:
                forks.require_approvals(task.pk)
        else:
            Question.objects.filter(id=question.pk).update(state=QuestionState.VOID)
        _wake(task, fresh_budget=about_effect)
    if not applies:
        raise Conflict(
            f"The effect of item {question.pk} has changed since it was shown. Look again."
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
        raise Conflict(f"Item {question.pk} was withdrawn: its task has changed or moved on.")


def _record(question: Question, actor: Actor, choice: str, value: Any, reason: str) -> Asked:
    text = "null"
    if choice == "answer":
        if value is NO_VALUE:
            raise InvalidValue(f"Item {question.pk} needs a value.")
        text = to_text(value, "The answer")
        check_against(question.answer_schema, value, "The answer")
    answer: dict[str, Any] = {
        "state": QuestionState.ANSWERED.value,
        "choice": choice,
        "value": text,
    }
    keys = keyring()
    answer |= {"answered_by": actor.name, "reason": reason, "key_id": keys.key_id}
    signed = Asked(**{name: getattr(question, name) for name in Asked._fields} | answer)
    signed = signed._replace(signature=keys.sign(signed.message))
    Question.objects.filter(id=question.pk).update(
        **answer, signature=signed.signature, answered_at=now()
    )
    return signed


def _change_effect(
    question: Question, actor: Actor, choice: str, value: Any, reason: str
) -> Entry | None:
    """The changed entry; or None if it is no longer the one that the question was about."""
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
    if choice == "happened":
        return {
            "state": EffectState.DONE.value,
            "ended_at": now(),
            **_result(entry, question, value),
        }
    if choice == "did-not-happen":
        return {"state": EffectState.NOT_DONE.value, "ended_at": now()}
    if choice == "undone-by-hand":
        moved_on = Effect.objects.filter(entity=entry.entity, move__gt=entry.move or 0).exists()
        return {"fate": Fate.UNDONE.value, "move": entry.move if moved_on else None}
    return {"fate": (Fate.KEPT if choice == "keep" else Fate.UNDOING).value}


def _result(entry: Entry, question: Question, value: Any) -> dict[str, str]:
    tool = Definition.latest("tool", entry.name)
    if value is not NO_VALUE:
        text = checked_output(tool, value) if tool else to_text(value, "The result")
        return {"output": text, "problem": ""}
    if question.kind == QuestionKind.UNREADABLE:
        raise InvalidValue(
            f"Item {question.pk} needs a value: the result that the task should use."
        )
    try:
        return {"output": checked_output(tool, None) if tool else "null", "problem": ""}
    except InvalidValue:
        # That it happened is worth recording at once. The task asks for the result if it needs it.
        return {"output": "null", "problem": "Nobody has given its result yet."}


def _wake(task: Task, *, fresh_budget: bool) -> None:
    changes: dict[str, Any] = {
        "wakeups": F("wakeups") + 1,
        "repairs": F("repairs") + int(fresh_budget),
    }
    if task.status == Status.WAITING or (task.status == Status.HELD and task.asks):
        changes.update(status=Status.QUEUED, wake_at=None, reason="", asks=False)
    Task.objects.filter(id=task.pk).update(**changes)
    transaction.on_commit(partial(announce, task.pk))
    transaction.on_commit(partial(bell.ring, task.workflow))
