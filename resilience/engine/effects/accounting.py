"""Before a task goes on or ends, every effect is claimed by a step, kept, or undone."""

from __future__ import annotations

import re

from resilience.db.records.ledger import Entry
from resilience.diagnosis.causes import Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine import human_input
from resilience.engine.effects import child_tasks, undo
from resilience.engine.signals import Blocked
from resilience.engine.state.step_scope import StepScope
from resilience.statuses import EffectState, QuestionKind, UndoState


def open_ledger(scope: StepScope) -> None:
    """At the start of a later pass, before any of the workflow's code."""
    scope.ledger.load()
    holds = []
    for entry in scope.ledger.entries.values():
        if not entry.is_genuine:
            prompt = f"The ledger's entry for `{entry.path}` is damaged, so its outcome is unknown."
            diagnosed = DiagnosedFailure.known("DamagedEffect", prompt, Cause.CORRUPT_STATE)
            scope.history.record_failure(diagnosed, Action.HOLD, path=entry.path, name=entry.name)
            holds.append(human_input.hold_for(scope, QuestionKind.UNKNOWN, entry, prompt))
    if holds:
        raise holds[0]


def account(scope: StepScope, blocked: Blocked | None = None) -> None:
    """Returns only if nothing needs a person. `blocked` is the effect that wants to start."""
    ledger = scope.ledger
    undo.reconcile_all(scope, ledger.in_order(ledger.entries))
    for entry in ledger.unaccounted():
        if entry.kind == "child":
            child_tasks.excuse_if_harmless(scope, entry)
    instead = (
        f"wants to call `{blocked.path}` in its place" if blocked else "has finished without it"
    )
    holds = [
        human_input.hold_for(
            scope,
            QuestionKind.BYPASSED,
            entry,
            f"`{entry.path}` happened earlier, but the task {instead}.",
            blocked=blocked,
            can_undo=not undo.why_irreversible(scope, entry),
        )
        for entry in ledger.unaccounted()
    ]
    if holds:
        raise holds[0]


def needs_finalizing(scope: StepScope) -> bool:
    entries = scope.ledger.entries.values()
    return any(entry.awaits_outcome for entry in entries) or bool(_in_open_sagas(scope))


def finalize(scope: StepScope) -> str:
    """For a task that failed or was cancelled. Returns a sentence on what was undone."""
    ledger = scope.ledger
    undo.reconcile_all(scope, ledger.in_order(ledger.entries))
    undo.roll_back(
        scope, list(ledger.entries) if scope.task.claim.undo_all else _in_open_sagas(scope)
    )
    done = [e for e in ledger.entries.values() if e.kind != "undo" and e.state == EffectState.DONE]
    undone = sum(entry.fate == UndoState.UNDONE for entry in done)
    remain = sum(entry.fate != UndoState.UNDONE and entry.kind == "tool" for entry in done)
    return f"Effects undone: {undone}; still standing: {remain}." if undone or remain else ""


def _in_open_sagas(scope: StepScope) -> list[str]:
    def is_in_saga(entry: Entry) -> bool:
        return entry.kind != "undo" and entry.state == EffectState.DONE and entry.sagas != "[]"

    task = scope.task
    in_sagas = [
        e.key for e in scope.ledger.entries.values() if is_in_saga(e) and e.fate != UndoState.UNDONE
    ]
    if not in_sagas:
        return []
    seals = [r for r in list(scope.history.latest.values()) if r.kind == "saga"]
    texts = task.persist(lambda: [scope.history.with_output(seal).output for seal in seals])
    sealed = {key for text in texts for key in re.findall(r"\w+", text)}
    return [key for key in in_sagas if key not in sealed]
