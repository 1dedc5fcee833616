"""Put a refused credential right: read it again, or run the dependency's hook on one worker."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from resilience.db.database import now, timestamp
from resilience.dependencies import breakers
from resilience.dependencies.breakers import RepairTurn
from resilience.diagnosis.causes import Action
from resilience.engine.recovery.gates import Gate, Ticket
from resilience.engine.replay.calls import call_until, timed_out

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope

HOOK_SECONDS = 30.0
_LOOK_SECONDS = 0.05


def repair(scope: Scope, ticket: Ticket, path: str) -> bool:
    """Whether the call would now go with another credential."""
    if (gate := ticket.gate) is None:
        return False
    dependency, refused_at = gate.dependency, time.monotonic()
    if key := dependency.key:
        _, changed = _run(scope, gate, path, lambda: key.changed_since(ticket.began, refused_at))
        if changed:
            return True
    if dependency.repair_hook is None:
        return False
    while (turn := _claim(scope, gate, ticket)) is RepairTurn.WAIT:
        time.sleep(_LOOK_SECONDS)
        scope.check_not_revoked()
    if turn is not RepairTurn.RUN:
        return turn is RepairTurn.ALREADY_DONE
    worked = False
    try:
        worked, _ = _run(scope, gate, path, dependency.repair_hook)
    finally:
        scope.state.persist(
            lambda: gate.shared.update(
                lambda old: breakers.end_repair(old, timestamp(), worked=worked)
            ),
            even_if_fenced=True,
        )
    return worked


def _claim(scope: Scope, gate: Gate, ticket: Ticket) -> RepairTurn:
    def rule(old: breakers.Condition) -> tuple[breakers.Condition, RepairTurn]:
        return breakers.claim_repair(old, timestamp(), ticket.repairs, HOOK_SECONDS + 1)

    return scope.state.persist(lambda: gate.shared.change(rule))


def _run(scope: Scope, gate: Gate, path: str, hook: Callable[[], Any]) -> tuple[bool, Any]:
    """Whether it finished, and its result.

    It runs apart from the task, because other tasks are waiting for it: neither a
    cancel nor a timeout of this one cuts it short.
    """
    started_at, inner = now(), scope.apart(path)
    ends, is_async = time.monotonic() + HOOK_SECONDS, inspect.iscoroutinefunction(hook)
    try:
        value, error = call_until(inner, hook, ends, is_async=is_async) or (
            None,
            timed_out(HOOK_SECONDS),
        )
    finally:
        inner.close()
    if error is not None:
        name = gate.dependency.name
        place = {"path": path, "name": f"{name}.repair", "dependency": name}
        scope.state.record_failure(
            scope.state.examine(error), Action.FAIL, started_at=started_at, **place
        )
    return error is None, value
