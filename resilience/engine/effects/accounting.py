"""Check that each side effect is claimed, kept or undone, before its task goes on or ends."""

from __future__ import annotations

from resilience.db.records.ledger import Entry
from resilience.diagnosis.causes import Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine import human_input
from resilience.engine.effects import child_tasks, undo
from resilience.engine.signals import Blocked
from resilience.engine.state.step_scope import StepScope
from resilience.statuses import EffectState, QuestionKind


def open_ledger(scope: StepScope) -> None:
    """Load the ledger at the start of a later pass. A damaged entry holds the task."""
    scope.ledger.load()
    holds = []
    for entry in scope.ledger.entries.values():
        if not entry.has_valid_signature:
            prompt = f"The ledger's entry for `{entry.path}` is damaged, so its outcome is unknown."
            diagnosed = DiagnosedFailure.known("DamagedEffect", prompt, Cause.CORRUPT_STATE)
            scope.history.record_failure(diagnosed, Action.HOLD, path=entry.path, name=entry.name)
            holds.append(human_input.hold_for(scope, QuestionKind.UNKNOWN, entry, prompt))
    if holds:
        raise holds[0]


def account(scope: StepScope, blocked: Blocked | None = None) -> None:
    """Hold the task if it has gone on without a side effect that happened earlier.

    `blocked` is the new effect that is waiting to start, if there is one.
    """
    ledger = scope.ledger
    undo.reconcile_all(scope, ledger.in_order(ledger.entries))
    for entry in ledger.unaccounted():
        if entry.kind == "child":
            child_tasks.excuse_if_harmless(scope, entry)
    holds = [
        human_input.hold_for(
            scope,
            QuestionKind.BYPASSED,
            entry,
            _describe_bypass(entry, blocked),
            blocked=blocked,
            can_undo=not undo.why_irreversible(scope, entry),
        )
        for entry in ledger.unaccounted()
    ]
    if holds:
        raise holds[0]


def _describe_bypass(entry: Entry, blocked: Blocked | None) -> str:
    done = f"`{entry.path}` was already {'started' if entry.kind == 'child' else 'sent'}"
    if blocked is None:
        return f"{done}, but the task has now finished without calling it."
    if blocked.path == entry.path:
        return f"{done}. The task now makes that call with other arguments."
    return f"{done}. The task now calls `{blocked.path}` in its place."


def needs_finalizing(scope: StepScope) -> bool:
    """Whether a failed task has outcomes to reconcile or sagas to undo before it ends."""
    entries = scope.ledger.entries.values()
    return any(entry.awaits_outcome for entry in entries) or bool(_in_open_sagas(scope))


def finalize(scope: StepScope) -> str:
    """Reconcile and undo the effects of a failed or cancelled task. Returns a summary sentence."""
    ledger = scope.ledger
    undo.reconcile_all(scope, ledger.in_order(ledger.entries))
    undo.roll_back(
        scope, list(ledger.entries) if scope.task.claim.undo_all else _in_open_sagas(scope)
    )
    done = [e for e in ledger.entries.values() if e.kind != "undo" and e.state == EffectState.DONE]
    undone = sum(entry.is_undone for entry in done)
    remain = sum(entry.is_in_effect and entry.kind == "tool" for entry in done)
    return f"Effects undone: {undone}; still in effect: {remain}." if undone or remain else ""


def _in_open_sagas(scope: StepScope) -> list[str]:
    task, entries = scope.task, scope.ledger.entries.values()
    in_sagas = [entry.key for entry in entries if entry.is_in_effect and entry.sagas != "[]"]
    if not in_sagas:
        return []
    seals = [r for r in list(scope.history.latest.values()) if r.kind == "saga"]
    texts = task.persist(lambda: [scope.history.with_output(seal).output for seal in seals])
    sealed = undo.sealed_keys(texts)
    return [key for key in in_sagas if key not in sealed]
