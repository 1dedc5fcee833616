"""Before a task goes on or ends, every effect is claimed by a step, kept, or undone."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from resilience.db.records.ledger import Entry
from resilience.diagnosis.causes import Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.effects import inbox, offspring, undoing
from resilience.engine.signals import Blocked
from resilience.statuses import EffectState, QuestionKind, UndoState

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope


def open_ledger(scope: Scope) -> None:
    """At the start of a later pass, before any of the workflow's code."""
    state = scope.state
    state.ledger.load()
    holds = []
    for entry in state.ledger.entries.values():
        if not entry.is_genuine:
            prompt = f"The ledger's entry for `{entry.path}` is damaged, so its outcome is unknown."
            finding = DiagnosedFailure.known("DamagedEffect", prompt, Cause.CORRUPT_STATE)
            state.record_failure(finding, Action.HOLD, path=entry.path, name=entry.name)
            holds.append(inbox.hold_for(scope, QuestionKind.UNKNOWN, entry, prompt))
    if holds:
        raise holds[0]


def account(scope: Scope, blocked: Blocked | None = None) -> None:
    """Returns only if nothing needs a person. `blocked` is the effect that wants to start."""
    ledger = scope.state.ledger
    undoing.settle_all(scope, ledger.in_order(ledger.entries))
    for entry in ledger.loose():
        if entry.kind == "child":
            offspring.excuse_if_harmless(scope, entry)
    instead = (
        f"wants to call `{blocked.path}` in its place" if blocked else "has finished without it"
    )
    holds = [
        inbox.hold_for(
            scope,
            QuestionKind.BYPASSED,
            entry,
            f"`{entry.path}` happened earlier, but the task {instead}.",
            blocked=blocked,
            can_undo=not undoing.why_irreversible(scope, entry),
        )
        for entry in ledger.loose()
    ]
    if holds:
        raise holds[0]


def needs_winding_up(scope: Scope) -> bool:
    entries = scope.state.ledger.entries.values()
    return any(entry.awaits_outcome for entry in entries) or bool(_in_open_sagas(scope))


def wind_up(scope: Scope) -> str:
    """For a task that failed or was cancelled. Returns a sentence on what was undone."""
    ledger = scope.state.ledger
    undoing.settle_all(scope, ledger.in_order(ledger.entries))
    undoing.roll_back(
        scope, list(ledger.entries) if scope.state.claim.undo_all else _in_open_sagas(scope)
    )
    done = [e for e in ledger.entries.values() if e.kind != "undo" and e.state == EffectState.DONE]
    undone = sum(entry.fate == UndoState.UNDONE for entry in done)
    remain = sum(entry.fate != UndoState.UNDONE and entry.kind == "tool" for entry in done)
    return f"Effects undone: {undone}; still standing: {remain}." if undone or remain else ""


def _in_open_sagas(scope: Scope) -> list[str]:
    def is_exposed(entry: Entry) -> bool:
        return entry.kind != "undo" and entry.state == EffectState.DONE and entry.sagas != "[]"

    state = scope.state
    exposed = [
        e.key for e in state.ledger.entries.values() if is_exposed(e) and e.fate != UndoState.UNDONE
    ]
    if not exposed:
        return []
    seals = [r for r in list(state.history.latest.values()) if r.kind == "saga"]
    texts = state.persist(lambda: [state.history.with_output(seal).output for seal in seals])
    sealed = {key for text in texts for key in re.findall(r"\w+", text)}
    return [key for key in exposed if key not in sealed]
