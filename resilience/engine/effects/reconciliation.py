"""Reconcile an unknown outcome: wait for the call, resend it, ask the target, or ask a person."""

from __future__ import annotations

import json
from datetime import datetime, timedelta
from typing import Any, NoReturn

from resilience import step_paths
from resilience.authoring.definitions import registry
from resilience.authoring.tools import Found, Tool, was_found
from resilience.db import statements
from resilience.db.database import database, now
from resilience.db.records.ledger import Entry
from resilience.diagnosis.causes import Action
from resilience.engine.effects import rules, sending
from resilience.engine.effects.rules import Remedy, UnknownOutcome
from resilience.engine.human_input import hold_for
from resilience.engine.recovery.credentials import repair
from resilience.engine.recovery.dependency_limiter import admitted
from resilience.engine.state.step_scope import StepScope
from resilience.statuses import EffectState, QuestionKind

# How long a lookup or a guard may keep failing, once the call can no longer land, before a person
# is asked.
PATIENCE = timedelta(seconds=60)


def tool_of(entry: Entry) -> Tool[..., Any] | None:
    """Return the tool that made an entry, or None if this worker's code no longer has it."""
    name, is_undo = entry.name.removesuffix(".undo"), entry.kind == "undo"
    path = step_paths.parent_of(entry.path) if is_undo else entry.path
    found = registry.find_for((entry.task_id, path), "tool", name)
    if found is None and isinstance(latest := registry.find("tool", name), Tool):
        # Without hooks, none of its code will run, so another task's closure does no harm.
        found = None if latest.hooks else latest
    if not isinstance(found, Tool):
        return None
    sent = json.dumps(json.loads(entry.arguments)["arguments"]) if is_undo else entry.arguments
    if not found.can_serve(sent):
        return None
    return found.hooks.get("undo") if is_undo else found


def remember_tool(task_id: int, path: str, tool: Tool[..., Any]) -> None:
    """Let `tool_of` find this very tool, even if another definition has taken its name."""
    if tool.hooks or not tool.source.is_in_task:
        registry.pin((task_id, path), tool)


def reconcile(
    scope: StepScope, tool: Tool[..., Any] | None, key: str, *, wanted: bool = False
) -> Entry:
    """Find out whether an effect happened, and return its entry.

    The outcome is still unknown only if the effect may be sent again. That needs `wanted`, so an
    effect that was cancelled, edited or bypassed is never sent again.
    """
    ledger = scope.ledger
    while (entry := ledger.refresh(key)).awaits_outcome:
        if tool is None:
            _ask(scope, entry, "This worker no longer has the tool.")
        outcome = UnknownOutcome(
            idempotent=tool.idempotent,
            has_lookup="lookup" in tool.hooks,
            wanted=wanted,
            in_flight=_is_awaited(scope, tool, entry),
            key_expires_at=entry.first_sent_at + timedelta(seconds=tool.key_window),
        )
        remedy = rules.remedy(outcome, now() + timedelta(seconds=tool.lands_within))
        if remedy is Remedy.RESEND:
            break
        if remedy is Remedy.ASK:
            _ask(scope, entry, "It could not be sent again." if tool.idempotent else "")
        if remedy is Remedy.WAIT or not _look_up(scope, tool, entry):
            reason = f"`{entry.path}` may have happened, and the task is finding out."
            scope.wait_until(next_look(entry), reason, entry.path)
    return entry


def _is_awaited(scope: StepScope, tool: Tool[..., Any], entry: Entry) -> bool:
    overdue = now() > entry.sent_at + timedelta(seconds=tool.timeout or 0)
    if entry.state != EffectState.SENT or overdue:
        return False
    if entry.worker_id == scope.task.claim.worker_id:
        return entry.key in sending.in_flight_here
    alive = (statements.FIND_WORKER, (entry.worker_id,))
    return bool(scope.task.persist(lambda: database().execute(*alive)))


def _look_up(scope: StepScope, tool: Tool[..., Any], entry: Entry) -> bool:
    """Call the tool's lookup. Returns whether the outcome is now known."""
    with admitted(scope, tool, entry.path, may_wait=True) as permit:
        looked_at, still_sending = now(), entry.key in sending.in_flight_here
        if permit.refusal is None:
            found, error = sending.call_hook(scope, tool, tool.hooks["lookup"], entry)
            permit.succeeded = error is None
            permit.diagnosed = None if error is None else scope.task.diagnose(error, tool=tool.name)
    if diagnosed := permit.refusal or permit.diagnosed:
        place = {"path": entry.path, "name": f"{tool.name}.lookup", "tool": tool.name}
        scope.history.record_failure(diagnosed, Action.RETRY, started_at=looked_at, **place)
        if diagnosed.diagnosis.action is Action.REPAIR and repair(scope, permit, entry.path):
            return False
        if looked_at > entry.lands_by_at + PATIENCE and not permit.is_down:
            _ask(scope, entry, f"Its lookup fails: {diagnosed.error_type}: {diagnosed.message}")
        return False
    changes: dict[str, Any]
    verdict = was_found(found, tool.contract, tool.hooks["lookup"])
    if verdict is Found.YES:
        changes = sending.as_done(tool, None if tool.contract.returns_nothing else found, entry)
    elif not rules.trusts_not_found(looked_at, entry.lands_by_at):
        return False
    elif verdict is Found.UNCLEAR:
        wanted = "True" if tool.contract.returns_nothing else "the tool's result"
        why = f"Its lookup returned a {type(found).__name__} that does not say whether it landed."
        _ask(scope, entry, f"{why} A lookup returns {wanted} if it did, and None if it did not.")
    elif still_sending:
        _ask(scope, entry, "The target has no record of it, but the call is still running.")
    else:
        changes = {"state": EffectState.NOT_DONE.value, "ended_at": now()}
    changes["reason"] = "Reconciled by its lookup."
    scope.ledger.amend(entry.key, lambda e: changes if e.awaits_outcome else None)
    return True


def next_look(entry: Entry) -> datetime:
    """Return the time at which to check an unknown outcome again."""
    moment = now()
    pause = min(max((moment - entry.sent_at) / 2, timedelta(seconds=0.1)), timedelta(seconds=30))
    return min(moment + pause, entry.lands_by_at) if moment < entry.lands_by_at else moment + pause


def _ask(scope: StepScope, entry: Entry, why: str) -> NoReturn:
    prompt = f"`{entry.path}` may have been sent, and its outcome is unknown. {why}".strip()
    raise hold_for(scope, QuestionKind.UNKNOWN, entry, prompt)
