"""What an effect must reserve across tasks: its business key, and its entity's next move.

A reservation is a unique column of the intent itself, so it costs no write of its own.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from resilience.engine.signals import Hold
from resilience.policy.effects import EffectState, Fate
from resilience.store import ledger as stored
from resilience.store.database import now
from resilience.store.ledger import Entry

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope


@dataclass(frozen=True)
class Move:
    entity: str
    initial: str
    sources: frozenset[str]
    target: str


class IllegalTransition(Exception):
    pass


def borrow(scope: Scope, path: str, lock: str) -> Entry | None:
    """The finished effect that holds this business key, or None if the key is free."""
    state = scope.state
    while holder := state.persist(lambda: stored.holder_of(lock)):
        _check_genuine(holder, path)
        if holder.state != EffectState.DONE or holder.fate == Fate.UNDOING or holder.problem:
            _wait_for(scope, path, holder)
            continue
        if holder.borrowed_by or holder.task_id == state.claim.id:
            return holder
        # Marked, so that its own task's rollback does not take it away from under this one.
        marked = holder.changed(borrowed_by=scope.task_id)
        if state.persist(lambda: stored.write(holder, marked, None)):  # noqa: B023
            return marked
    return None


def next_move(scope: Scope, path: str, move: Move) -> dict[str, Any]:
    """The columns that reserve it."""
    while (
        last := scope.state.persist(lambda: stored.last_move(move.entity))
    ) and last.is_unsettled:
        _wait_for(scope, path, last)
    if last:
        _check_genuine(last, path)
    current = last.move_to if last else move.initial
    if current not in move.sources:
        raise IllegalTransition(f"{move.entity} is {current}, and cannot become {move.target}")
    number = (last.move or 0) + 1 if last else 1
    return {"entity": move.entity, "move": number, "move_from": current, "move_to": move.target}


def _wait_for(scope: Scope, path: str, other: Entry) -> None:
    pause = min(max((now() - other.sent_at) / 4, timedelta(seconds=0.02)), timedelta(seconds=30))
    reason = f"`{path}` waits for the outcome of `{other.path}` in task {other.task_id}."
    scope.wait_until(now() + pause, reason, path)


def _check_genuine(other: Entry, path: str) -> None:
    if not other.is_genuine:
        raise Hold(
            f"`{path}` depends on the ledger's entry for `{other.path}` in task "
            f"{other.task_id}, which is damaged.",
            path,
        )
