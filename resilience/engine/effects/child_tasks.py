"""Account for child tasks in the ledger, since starting one twice could repeat all its effects."""

from __future__ import annotations

import json
from collections.abc import Iterable

from django.db.models import Exists, OuterRef, Q

from resilience.db.models import Effect, Task, Tombstone
from resilience.db.records.ledger import Entry
from resilience.engine.signals import Suspend
from resilience.engine.state.step_scope import StepScope
from resilience.statuses import ENDED, EffectState, Status, UndoState
from resilience.tasks.transitions import cancel_family, close_tasks, notify_dependents


def excuse_if_harmless(scope: StepScope, entry: Entry) -> None:
    """Mark a child that no step claims as accounted for, if it has no side effects.

    A child that is still running is cancelled first.
    """
    child = _own_child(scope, entry)
    changes = {"fate": UndoState.KEPT.value, "author": "", "reason": "It has no effects."}
    if child is None and scope.task.query(lambda: _was_erased([entry.output])):
        return
    if child and child.status not in ENDED:
        # Stopped first, so that it starts no effect while it is being looked at.
        scope.task.query(lambda: cancel_family(child.pk, "Its parent no longer needs it."))
        _await_end(scope, entry, child.pk)
    if child and scope.task.query(lambda: _has_effects(child.pk)):
        return
    if child and child.status not in (Status.SUCCEEDED, Status.FAILED):
        # Nothing is left to adopt: a later call with this input starts a new child.
        changes["fate"] = UndoState.UNDONE.value
    scope.ledger.amend(entry.key, lambda _: changes)


def has_acted(scope: StepScope, entry: Entry) -> bool:
    """Whether a child, or a task that it started, may have sent a side effect."""
    child = _own_child(scope, entry)
    return child is not None and scope.task.query(lambda: _has_effects(child.pk))


def recount_resumed(scope: StepScope) -> None:
    """Account again for each excused child that has been resumed since."""
    ledger, claim = scope.ledger, scope.task.claim
    excused = {
        entry.child_identity: entry.key
        for entry in ledger.entries.values()
        if entry.kind == "child" and entry.fate == UndoState.KEPT
        if not (entry.author or entry.borrowed_by)
    }

    def resumed() -> list[str]:
        acted = Effect.objects.filter(task_id=OuterRef("id")).exclude(state=EffectState.NOT_DONE)
        children = Task.objects.filter(Q(ended_at=None) | Exists(acted), parent_id=claim.id)
        return [
            excused[identity]
            for number, identity, ended_at in children.values_list("id", "identity", "ended_at")
            if identity in excused and (ended_at is None or _has_effects(number))
        ]

    for key in scope.task.query(resumed) if excused else ():
        ledger.amend(key, lambda _: {"fate": UndoState.IN_EFFECT.value, "reason": ""})


def why_nothing_to_undo(scope: StepScope, entry: Entry) -> str:
    """Say why a child cannot or need not be rolled back, or return ""."""
    child = _own_child(scope, entry)
    if child is None and scope.task.query(lambda: _was_erased([entry.output])):
        return "Its task has been erased."
    if child is None:
        return "This task started no child for it."
    is_over = child.status in (Status.SUCCEEDED, Status.FAILED)
    return (
        "It has no effects."
        if is_over and not scope.task.query(lambda: _has_effects(child.pk))
        else ""
    )


def roll_back_child(scope: StepScope, entry: Entry) -> None:
    """Have a child undo its side effects, and suspend the task until the child has ended."""
    if child := _own_child(scope, entry):
        reason = f"Rolled back with its parent, task {scope.task_id}."
        untold = Task.objects.filter(id=child.pk).exclude(undo_all=True, closing__gt="")
        if not (child.undo_all and child.status == Status.CANCELLED):
            scope.task.check_still_claimed()
            scope.task.query(lambda: close_tasks(untold, Status.CANCELLED, reason, undo_all=True))
        _await_end(scope, entry, child.pk)


def _await_end(scope: StepScope, entry: Entry, child_id: int) -> None:
    child = _own_child(scope, entry)
    if child and child.status not in ENDED:
        scope.task.persist(lambda: notify_dependents(child_id, scope.task.notify_workers))
        scope.task.notify_workers(child.workflow)
        raise Suspend(None, f"`{entry.path}` waits for task {child_id} to finish.", entry.path)


def _own_child(scope: StepScope, entry: Entry) -> Task | None:
    found = Task.objects.filter(identity=entry.child_identity, parent_id=entry.task_id)
    return scope.task.query(found.only("status", "workflow", "undo_all").first)


def _has_effects(task_id: int) -> bool:
    level = [task_id]
    while level:
        if Effect.objects.filter(Effect.MAY_BE_IN_EFFECT, task_id__in=level, kind="tool").exists():
            return True
        started = Effect.objects.filter(task_id__in=level, kind="child")
        if _was_erased(started.values_list("output", flat=True)):
            return True
        level = list(Task.objects.filter(parent_id__in=level).values_list("id", flat=True))
    return False


def _was_erased(identities: Iterable[str]) -> bool:
    """Whether one of these children was erased, so that nobody can tell what it did."""
    return Tombstone.objects.filter(identity__in=list(map(json.loads, identities))).exists()
