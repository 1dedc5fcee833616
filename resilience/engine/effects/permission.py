"""May this side effect be sent now? `may_send` decides it, before every send and every resend."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from inspect import isawaitable
from typing import Any, NamedTuple

from resilience.authoring.tools import Tool
from resilience.db.database import now
from resilience.db.records.ledger import Entry
from resilience.diagnosis.causes import Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.effects import approvals, reconciliation, reservations, sending
from resilience.engine.recovery.dependency_limiter import Permit
from resilience.engine.recovery.failed_attempts import Attempt, check_input
from resilience.engine.signals import Abort, Blocked, Hold
from resilience.engine.state.ledger import saga_paths
from resilience.engine.state.step_scope import StepScope
from resilience.errors import UsageError
from resilience.fallback_rules import drill_faults
from resilience.statuses import EffectState

# An agent's coroutines and threads cannot be unwound like branches, so they wait in place.
_SIBLINGS_SECONDS = 5.0
# In a dry replay they make no calls.
_DRY_SIBLINGS_SECONDS = 0.5


class Request(NamedTuple):
    """A request to send a side effect. `entry` is in the ledger, or is a draft."""

    tool: Tool[..., Any]
    entry: Entry
    attempt: Attempt
    # A tool's call has the step that asks for it. An undo has the effect that it reverses.
    checkpoint: StepCheckpoint | None = None
    undoes: Entry | None = None


class Send(NamedTuple):
    """The decision to send. The intent is committed, and the caller must now make the call."""

    intent: Entry
    permit: Permit


class Reuse(NamedTuple):
    """The decision not to send, because this entry or the holder of its business key is done."""

    done: Entry


class Refuse(NamedTuple):
    """The decision not to send, for the reason in the permit. It counts as a failed attempt."""

    permit: Permit


class Again(NamedTuple):
    """No decision, because something has changed. The caller must ask again about this entry."""

    entry: Entry


Decision = Send | Reuse | Refuse | Again


def may_send(request: Request, admit: Callable[[], Permit] | None) -> Decision:
    """Decide on one attempt. It unwinds the pass if the answer needs a long wait or a person.

    `admit` waits for the dependency's limiter. Without it, the question is whether a fallback may
    act in the tool's place. That needs the same checks, approval and guard, but sends nothing.
    """
    tool, entry, attempt, checkpoint, _ = request
    scope, path = attempt.call.scope, entry.path

    # 1. An earlier send whose outcome is unknown. Only an idempotent tool is sent again then.
    if entry.awaits_outcome:
        entry = reconciliation.reconcile(scope, tool, entry.key, wanted=True)
    if entry.state == EffectState.DONE:
        return Reuse(entry)
    if admit:
        if retry_at := attempt.retry_state.retry_at:
            scope.wait_until(
                retry_at, f"`{path}` failed, and attempt {attempt.number} is next.", path
            )
        scope.check_may_start()

    # 2. The input, ahead of an approval, so that nobody is asked about a call that cannot be made.
    attempt.started_at = now()
    if refused := check_input(attempt):
        return Refuse(refused)

    # 3. The task's earlier effects, each of which must be accounted for.
    if admit and checkpoint and not entry.awaits_outcome:
        check_may_begin(scope, path, entry.arguments, entry.input_hash)

    # 4. The business key.
    changes: dict[str, Any] = {}
    if tool.business_key and entry.lock is None:
        key = reservations.business_key(tool, entry)
        while holder := reservations.holder_of(scope, path, key):
            if entry.awaits_outcome:
                return Again(reconciliation.reconcile(scope, tool, entry.key))
            if conflict := reservations.conflict_with(holder, tool, entry):
                return Refuse(Permit.refused(conflict))
            if borrowed := reservations.borrow(scope, holder):
                return Reuse(borrowed)
        changes |= reservations.take_key(scope, entry, key)

    # 5. An approval, which the tool's rule or a fork may call for.
    terms = approvals.terms_for(scope, tool, entry) if checkpoint else None
    if checkpoint and terms and not approvals.is_approved(scope, entry, terms):
        answer = approvals.await_approval(scope, checkpoint, tool, entry, terms)
        if answer.choice != "approve" and entry.awaits_outcome:
            # It must not be sent again, and it must not fail while it may have happened.
            return Again(reconciliation.reconcile(scope, tool, entry.key))
        changes |= approvals.use(checkpoint, tool, entry, answer)

    # 6. The limiter. What follows it can change at any moment, so it is read as late as possible.
    permit = admit() if admit else Permit()
    attempt.started_at = now()
    if permit.refusal is None and entry.move is None:
        try:
            changes |= reservations.next_move(scope, tool, entry, request.undoes)
        except reservations.IllegalTransition as illegal:
            permit.refusal = DiagnosedFailure.known(
                "IllegalTransition", str(illegal), Cause.CONFLICT
            )

    # 7. The guard.
    if permit.refusal is None and "guard" in tool.hooks:
        permit.refusal = _ask_guard(tool, entry._replace(**changes), attempt)
    if permit.refusal:
        return Refuse(permit)
    if admit is None:
        # Stored unsent, so that the call finds what its fallback did after a deploy has moved it.
        if entry.key in scope.ledger.entries and not changes:
            return Send(entry, permit)
        unsent = _commit(scope, entry, changes)
        return Send(unsent, permit) if unsent else Again(entry)
    if injected := scope.task.persist(lambda: drill_faults.injected(tool)):
        permit.diagnosed = injected
        return Refuse(permit)

    # 8. A send that a failover may have made the ledger forget. Its lookup is asked first.
    if lands_by := _forgotten_send_lands_by(scope, tool, entry):
        unknown = {"state": EffectState.UNKNOWN.value, "sent_at": now(), "lands_by_at": lands_by}
        return Again(_commit(scope, entry, changes | unknown) or entry)

    # 9. The intent. The database refuses it after a takeover, a pause, a fork that this pass had
    # not heard of, or another task's reservation.
    intent = _commit(scope, entry, changes | _intent(scope, tool, entry))
    if intent is None:
        return Again(entry)
    attempt.started_at = intent.sent_at
    if terms and terms.fork and terms != approvals.terms_for(scope, tool, entry):
        # Of two forks that send at once, at least one sees the other's intent here.
        return Again(_withdraw(scope, entry, intent))
    return Send(intent, permit)


def check_may_begin(scope: StepScope, path: str, arguments: str, input_hash: str) -> None:
    """Raise if a new effect or child task may not start, as while one is unaccounted for."""
    if scope.task.is_refresh:
        raise Abort(Cause.BUG, f"A refresh does no side effect, and `{path}` is one.", path)
    if refused := scope.inherited.refused_at:
        raise Hold(
            f"`{path}` would act for `{refused}`, whose guard or checks now refuse it.", path
        )
    ledger = scope.ledger
    ledger.discard_undone_results(saga_paths())
    give_up_at = time.monotonic() + (
        _DRY_SIBLINGS_SECONDS if scope.task.is_dry else _SIBLINGS_SECONDS
    )
    while not ledger.is_clear:
        if not scope.has_concurrent_calls or scope.revoked or time.monotonic() > give_up_at:
            raise Blocked(path, arguments, input_hash)
        scope.is_blocked = True
        time.sleep(0.01)


def _ask_guard(tool: Tool[..., Any], entry: Entry, attempt: Attempt) -> DiagnosedFailure | None:
    allowed, error = sending.call_hook(attempt.call.scope, tool, tool.hooks["guard"], entry)
    if isawaitable(allowed):
        error = UsageError(f"The guard of `{tool.name}` returned an awaitable. Use `async def`.")
    if error is not None:
        return attempt.diagnose(error)
    return (
        None
        if allowed
        else DiagnosedFailure.known("Refused", "its guard refused it", Cause.CONFLICT)
    )


def _forgotten_send_lands_by(
    scope: StepScope, tool: Tool[..., Any], entry: Entry
) -> datetime | None:
    """Return the time by which a send that a failover made the ledger forget must have landed.

    Returns None if there is nothing to look up. An idempotent tool's target knows the derived key.
    """
    if tool.idempotent or "lookup" not in tool.hooks:
        return None
    until, is_stored = scope.task.last_data_loss_at, entry.key in scope.ledger.entries
    if until is None or (is_stored and entry.sent_at > until):
        return None
    return max(until + timedelta(seconds=tool.lands_within), now())


def _intent(scope: StepScope, tool: Tool[..., Any], before: Entry) -> dict[str, Any]:
    moment = now()
    return {
        "state": EffectState.SENT.value,
        "sends": before.sends + 1,
        "doubted": before.doubted + before.awaits_outcome,
        "worker_id": scope.task.claim.worker_id,
        "first_sent_at": before.first_sent_at if before.sends else moment,
        "sent_at": moment,
        "lands_by_at": moment + timedelta(seconds=tool.lands_within),
        "ended_at": None,
    }


def _commit(scope: StepScope, before: Entry, changes: dict[str, Any]) -> Entry | None:
    scope.check_may_start()
    stored = scope.ledger.begin(scope, before, **changes)
    if stored is None:
        scope.task.check_still_claimed()
    return stored


def _withdraw(scope: StepScope, before: Entry, intent: Entry) -> Entry:
    """Take back an intent that was never sent."""
    restored = ("state", "sends", "doubted", "worker_id", "sent_at", "lands_by_at", "ended_at")
    changes = {name: getattr(before, name) for name in restored}
    return scope.ledger.amend(
        intent.key, lambda entry: changes if entry.state == EffectState.SENT else None, fenced=False
    )
