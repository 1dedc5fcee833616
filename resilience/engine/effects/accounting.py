"""Check that each side effect is claimed, kept or undone, before its task goes on or ends."""

from __future__ import annotations

from resilience import step_paths
from resilience.authoring.contracts import Arguments
from resilience.authoring.functions.registry import registry
from resilience.db.records.ledger import Entry
from resilience.diagnosis.causes import Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine import human_input
from resilience.engine.effects import child_tasks, reconciliation, undo
from resilience.engine.signals import Blocked, Hold
from resilience.engine.state.changed_inputs import NEVER_REPEATS, Change, change_in, never_repeats
from resilience.engine.state.step_scope import StepScope
from resilience.engine.state.stored_inputs import strictness_of
from resilience.hashing import members
from resilience.statuses import EffectState, QuestionKind
from resilience.tasks import starting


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
    replaced = _replaced_by(ledger.unaccounted(), blocked) if blocked else None
    change, is_endless = None, False
    if blocked and replaced:
        change = _change_in(scope, replaced, blocked)
        if replaced.kind == "child":
            is_endless = never_repeats(
                scope, blocked.path, "child", blocked.input_hash, replaced.sent_at
            )
            if not child_tasks.has_acted(scope, replaced):
                scope.task.before_rerun(replaced.path, str(change), change.field)
    for entry in ledger.unaccounted():
        if entry.kind == "child" and not is_endless:
            child_tasks.excuse_if_harmless(scope, entry)
    holds: list[Hold] = []
    for entry in ledger.unaccounted():
        own = change if replaced and entry.key == replaced.key else None
        prompt = _describe_bypass(entry, blocked, own)
        hold = human_input.hold_for(
            scope,
            QuestionKind.BYPASSED,
            entry,
            f"{prompt} {NEVER_REPEATS}" if is_endless and own else prompt,
            blocked=blocked,
            can_undo=not undo.why_irreversible(scope, entry),
        )
        hold.field = own.field if own else ""
        holds.insert(0 if own else len(holds), hold)
    if holds:
        raise holds[0]


def _replaced_by(unaccounted: list[Entry], blocked: Blocked) -> Entry | None:
    """Return the earlier call that the blocked one repeats with other arguments, if any."""
    name = step_paths.name_of(blocked.path)
    alike = (entry for entry in unaccounted if step_paths.name_of(entry.path) == name)
    return min(alike, key=lambda entry: entry.path != blocked.path, default=None)


def _change_in(scope: StepScope, entry: Entry, blocked: Blocked) -> Change:
    given, sent = Arguments.of(members(blocked.arguments)), None
    if entry.kind == "child":
        sent = scope.task.persist(lambda: starting.first_input(entry.child_identity))
        if workflow := registry.find("workflow", entry.name.removeprefix("workflow ")):
            given = workflow.contract.stored(blocked.arguments)
    else:
        sent = members(entry.arguments)
        if tool := reconciliation.tool_of(entry):
            given = tool.comparable(tool.contract.stored(blocked.arguments))
    return change_in(entry.path, given, sent, strictness_of(scope.task, entry))


def _describe_bypass(entry: Entry, blocked: Blocked | None, change: Change | None) -> str:
    done = f"`{entry.path}` was already {'started' if entry.kind == 'child' else 'sent'}"
    if blocked is None:
        return f"{done}, but the task has now finished without calling it."
    if change is None:
        return f"{done}. The task now calls `{blocked.path}` in its place."
    if change.before:
        before, after = (f"`{change.field}={one}`" for one in (change.before, change.after))
        return f"{done} with {before}. The task now asks for {after}."
    named = f"another `{change.field}`" if change.field else "other arguments"
    return f"{done}. The task now makes that call with {named}."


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
