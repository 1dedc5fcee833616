"""Reverse effects, the latest first. Each undo is an effect in the ledger too."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from resilience.authoring.contracts import NO_ARGUMENTS
from resilience.db.records.ledger import Entry
from resilience.engine.degrading.answers import Call
from resilience.engine.degrading.plans import NO_PLAN
from resilience.engine.effects import doubt, inbox, offspring
from resilience.engine.effects.delivery import Delivery
from resilience.engine.replay.history import Spent
from resilience.hashing import json_object
from resilience.statuses import EffectState, QuestionKind, UndoState

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope


def roll_back(scope: Scope, keys: Iterable[str], saga: str = "") -> None:
    """`saga` names the block whose replays will still need the results of what is undone."""
    ledger = scope.state.ledger
    chosen = ledger.in_order(key for key in keys if key in ledger.entries)
    settle_all(scope, chosen)
    for entry in reversed(chosen):
        if entry.kind != "undo":
            marked = ledger.amend(entry.key, lambda current: _mark(scope, current, saga))
            if marked.fate == UndoState.UNDOING:
                _undo(scope, marked)


def finish_undos(scope: Scope) -> None:
    """Those that a crash or a wait interrupted, and those that a person asked for."""
    ledger = scope.state.ledger
    pending = [key for key, entry in ledger.entries.items() if entry.fate == UndoState.UNDOING]
    for entry in reversed(ledger.in_order(pending)):
        _undo(scope, entry)


def settle_all(scope: Scope, entries: Iterable[Entry]) -> None:
    for entry in entries:
        if entry.awaits_outcome:
            doubt.settle(scope, doubt.tool_of(entry), entry.key)


def why_irreversible(scope: Scope, entry: Entry) -> str:
    if entry.borrowed_by:
        return f"Task {entry.borrowed_by} relies on it."
    if entry.kind == "child":
        return offspring.why_nothing_to_undo(scope, entry)
    tool = doubt.tool_of(entry)
    return "Its tool has no undo." if tool and "undo" not in tool.hooks else ""


def _mark(scope: Scope, entry: Entry, saga: str) -> dict[str, Any] | None:
    kept_by_a_person = entry.fate == UndoState.KEPT and entry.author
    if (
        entry.state != EffectState.DONE
        or entry.fate in (UndoState.UNDOING, UndoState.UNDONE)
        or kept_by_a_person
    ):
        return None
    if reason := why_irreversible(scope, entry):
        return {"fate": UndoState.KEPT.value, "author": "", "reason": reason}
    return {"fate": UndoState.UNDOING.value, "undone_by": saga}


def _undo(scope: Scope, entry: Entry) -> None:
    ledger = scope.state.ledger
    if entry.kind == "child":
        offspring.roll_back_child(scope, entry)
    else:
        tool = doubt.tool_of(entry)
        undo = tool and tool.hooks.get("undo")
        if not undo or entry.problem:
            why = "its result cannot be read" if undo else "this worker has no undo for it"
            _stuck(scope, entry, why)
        path = f"{entry.path}/@undo"
        ledger.release(scope, path)
        frozen = json_object({"result": entry.output, "arguments": entry.arguments})
        reversal = ledger.adopt(scope, path, undo.name, entry.key) or ledger.draft(
            path, "undo", undo.name, entry.key, frozen
        )._replace(undoes=entry.key)
        call = Call(scope, undo, path, NO_ARGUMENTS, NO_PLAN)
        if isinstance(spent := Delivery(call, undo, reversal, undoes=entry).complete(), Spent):
            _stuck(scope, entry, f"{spent.error_type}: {spent.message}")
    ledger.amend(entry.key, lambda _: {"fate": UndoState.UNDONE.value})


def _stuck(scope: Scope, entry: Entry, why: str) -> NoReturn:
    prompt = f"`{entry.path}` could not be undone: {why.rstrip('.')}."
    raise inbox.hold_for(scope, QuestionKind.UNDO_FAILED, entry, prompt)
