"""Reserve what a side effect needs across tasks: its business key, and its entity's next state.

A reservation is a unique column of the intent itself, so it costs no write of its own.
"""

from __future__ import annotations

from datetime import timedelta
from typing import Any, NamedTuple

from resilience.authoring.encoding.same_input import Strictness
from resilience.authoring.state_machines import identifier
from resilience.authoring.tools import Tool
from resilience.db.database import now
from resilience.db.records import ledger
from resilience.db.records.ledger import Entry
from resilience.diagnosis.causes import Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.signals import Hold
from resilience.engine.state.step_scope import StepScope
from resilience.hashing import short_digest
from resilience.statuses import EffectState, UndoState
from resilience.tasks import forks

_FIELDS_NAMED = 5


class BusinessKey(NamedTuple):
    label: str
    # A hash of the tool's name and the label.
    hash: str


class IllegalTransition(Exception):
    pass


def business_key(tool: Tool[..., Any], entry: Entry) -> BusinessKey:
    """Work out a call's business key from its arguments."""
    assert tool.business_key is not None
    label = identifier("business key", tool.apply(tool.business_key, entry.arguments))
    return BusinessKey(label, short_digest(tool.name, label))


def holder_of(scope: StepScope, path: str, key: BusinessKey) -> Entry | None:
    """Return the finished effect that holds this business key, or None if the key is free.

    The task waits while the holder's outcome is not known.
    """
    while holder := scope.task.persist(lambda: ledger.holder_of(key.hash)):
        _check_genuine(holder, path)
        if (
            holder.state == EffectState.DONE
            and holder.fate != UndoState.UNDOING
            and not holder.problem
        ):
            return holder
        _wait_for(scope, path, holder)
    return None


def conflict_with(holder: Entry, tool: Tool[..., Any], entry: Entry) -> DiagnosedFailure | None:
    """Return a failure if the holder's result cannot serve this call.

    The failure quotes no value of the other task.
    """
    if holder.is_erased:
        message = "it was already done under this business key, by a task that has been erased"
        return DiagnosedFailure.known("AlreadyDone", message, Cause.CONFLICT)
    strictness = Strictness.EXACT if holder.follows else Strictness.JSON
    if not (fields := tool.differing_fields(holder.arguments, entry.arguments, strictness)):
        return None
    named = ", ".join(f"`{field}`" for field in fields[:_FIELDS_NAMED])
    message = (
        f"task {holder.task_id} already did it under this business key, with another value for "
        f"{named}. If a field does not matter, list it in the tool's `volatile`"
    )
    return DiagnosedFailure.known("KeyConflict", message, Cause.CONFLICT)


def borrow(scope: StepScope, holder: Entry) -> Entry | None:
    """Mark the holder as in use, so that its own task's rollback leaves it alone.

    Returns None if the holder has just changed.
    """
    if holder.task_id == scope.task.claim.id or holder.borrowed_by == scope.task_id:
        return holder
    # A fork's mark lapses when the fork is cancelled, so this task's own mark replaces it.
    if holder.borrowed_by and not forks.is_fork_mark(holder.borrowed_by):
        return holder
    marked = holder.changed(borrowed_by=scope.task_id)
    return marked if scope.task.persist(lambda: ledger.write(holder, marked, None)) else None


def take_key(scope: StepScope, entry: Entry, key: BusinessKey) -> dict[str, Any]:
    """Return the columns that reserve a free business key."""
    task, columns = scope.task, {"business_key": key.label, "lock": key.hash}
    if entry.key in scope.ledger.entries:
        return columns
    # The target may remember the keys of earlier calls that it refused, or that were undone.
    used = task.persist(lambda: ledger.keys_under(key.hash))
    derived = scope.ledger.derive_key(entry.path, ("business key", key.hash), used)
    return {**columns, "business_hash": key.hash, "key": derived}


def next_move(
    scope: StepScope, tool: Tool[..., Any], entry: Entry, undoes: Entry | None
) -> dict[str, Any]:
    """Return the columns that reserve the effect's move in a state machine, if it makes one."""
    if undoes and undoes.move:
        entity, initial, sources, target = undoes.entity, "", {undoes.move_to}, undoes.move_from
    elif moves := tool.moves:
        entity = moves.machine.entity(tool.apply(moves.entity, entry.arguments))
        initial, sources, target = moves.machine.initial, set(moves.sources), moves.target
    else:
        return {}
    while (last := scope.task.persist(lambda: ledger.last_move(entity))) and last.awaits_outcome:
        _wait_for(scope, entry.path, last)
    if last:
        _check_genuine(last, entry.path)
    current = last.move_to if last else initial
    if current not in sources:
        raise IllegalTransition(f"{entity} is {current}, and cannot become {target}")
    number = (last.move or 0) + 1 if last else 1
    return {"entity": entity, "move": number, "move_from": current, "move_to": target}


def _wait_for(scope: StepScope, path: str, other: Entry) -> None:
    pause = min(max((now() - other.sent_at) / 4, timedelta(seconds=0.02)), timedelta(seconds=30))
    reason = f"`{path}` waits for the outcome of `{other.path}` in task {other.task_id}."
    scope.wait_until(now() + pause, reason, path)


def _check_genuine(other: Entry, path: str) -> None:
    if not other.has_valid_signature:
        raise Hold(
            f"`{path}` depends on the ledger's entry for `{other.path}` in task "
            f"{other.task_id}, which is damaged.",
            path,
        )
