"""Account for child tasks in the ledger, since starting one twice could repeat all its effects."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import partial

from django.db.models import Exists, OuterRef, Q, QuerySet

from resilience.db.models import Effect, Task, Tombstone
from resilience.db.records.ledger import Entry
from resilience.engine.signals import Suspend
from resilience.engine.state.step_scope import StepScope
from resilience.statuses import ENDED, EffectState, Status, UndoState
from resilience.tasks import runs
from resilience.tasks.transitions import cancel_family, close_tasks, notify_dependents

_ROLLED_BACK = Q(status=Status.CANCELLED, undo_all=True)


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
        _await_end(scope, entry, scope.task.query(lambda: runs.latest_id(child.pk)))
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
    for key in resumed_since_excused(scope):
        scope.ledger.amend(key, lambda _: {"fate": UndoState.IN_EFFECT.value, "reason": ""})


def resumed_since_excused(scope: StepScope) -> list[str]:
    """Return the keys of the excused children that are running again, or have acted."""
    ledger, claim = scope.ledger, scope.task.claim
    excused = {ledger.entries[key].child_identity: key for key in list(ledger.excused_children)}

    def resumed() -> list[str]:
        acted = Effect.objects.filter(task_id=OuterRef("id")).exclude(state=EffectState.NOT_DONE)
        children = Task.objects.filter(Q(ended_at=None) | Exists(acted), parent_id=claim.id)
        return [
            key
            for number, identity, ended_at in children.values_list("id", "identity", "ended_at")
            if (key := excused.get(runs.first_identity(identity)))
            if ended_at is None or _has_effects(number)
        ]

    return scope.task.query(resumed) if excused else []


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
    """Have a child undo its side effects, and suspend the task until the child has ended.

    A child that has continued as new is rolled back one run at a time, the latest first.
    """
    reason = f"Rolled back with its parent, task {scope.task_id}."
    while (child := _own_child(scope, entry)) and (
        run := scope.task.query(_still_to_roll_back(child).first)
    ):
        # If it continues just now, the next run has to go first.
        untold = Task.objects.filter(id=run.pk, continued=run.continued)
        untold = untold.exclude(undo_all=True, closing__gt="").exclude(_ROLLED_BACK)
        scope.task.check_still_claimed()
        scope.task.query(partial(close_tasks, untold, Status.CANCELLED, reason, undo_all=True))
        _await_end(scope, entry, run.pk)


def _still_to_roll_back(child: Task) -> QuerySet[Task]:
    """Return the runs of a child that a rollback has still to end, the latest first."""
    # It may have continued for the first time since it was read.
    first = child.first_run_id or child.pk
    own = Task.objects.filter(Q(id=first) | Q(first_run_id=first))
    acted = Exists(Effect.objects.filter(task_id=OuterRef("id")))
    left = own.filter(Q(continued=False) | acted).exclude(_ROLLED_BACK)
    return left.only("continued").order_by("-run")


def _await_end(scope: StepScope, entry: Entry, child_id: int) -> None:
    child = scope.task.query(Task.objects.filter(id=child_id).only("status", "workflow").first)
    if child and child.status not in ENDED:
        scope.task.persist(lambda: notify_dependents(child_id, scope.task.notify_workers))
        scope.task.notify_workers(child.workflow)
        raise Suspend(None, f"`{entry.path}` waits for task {child_id} to finish.", entry.path)


def _own_child(scope: StepScope, entry: Entry) -> Task | None:
    """Return the latest run of the child that an entry has started, if this task made it."""
    columns = ("status", "continued", "first_run_id")
    found = Task.objects.filter(identity=entry.child_identity, parent_id=entry.task_id)
    child = scope.task.query(found.only(*columns).first)
    if child and child.continued:
        return scope.task.query(runs.latest_run(child.pk).only(*columns).first)
    return child


def _has_effects(task_id: int) -> bool:
    level = [task_id]
    while level:
        own = runs.all_runs(level).values("id")
        if Effect.objects.filter(Effect.MAY_BE_IN_EFFECT, task_id__in=own, kind="tool").exists():
            return True
        started = Effect.objects.filter(task_id__in=own, kind="child")
        if _was_erased(started.values_list("output", flat=True)):
            return True
        level = list(Task.objects.filter(parent_id__in=own, run=1).values_list("id", flat=True))
    return False


def _was_erased(identities: Iterable[str]) -> bool:
    """Whether one of these children was erased, so that nobody can tell what it did."""
    return Tombstone.objects.filter(identity__in=list(map(json.loads, identities))).exists()
