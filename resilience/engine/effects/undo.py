"""Undo side effects, the latest first, and end `saga` blocks. Each undo is in the ledger too."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any, NoReturn

from resilience.authoring.contracts import NO_ARGUMENTS, Arguments
from resilience.authoring.values import Codec
from resilience.db.records.ledger import Entry
from resilience.engine import human_input
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.effects import child_tasks, reconciliation
from resilience.engine.effects.delivery import Delivery
from resilience.engine.state.fallback_plan import NO_PLAN
from resilience.engine.state.history import RetryState
from resilience.engine.state.ledger import Saga
from resilience.engine.state.step_scope import Call, StepScope
from resilience.hashing import digest, json_object
from resilience.statuses import EffectState, QuestionKind, UndoState
from resilience.tasks import forks

# The saga of a workflow that opts in as a whole. It is never sealed.
WHOLE_TASK = "*"
_KEYS = Codec(list[str], "A saga's effects")


def roll_back(scope: StepScope, keys: Iterable[str], saga: str = "") -> None:
    """Undo the effects with these keys, the latest first.

    `saga` names the block whose replays will still need the results of what is undone.
    """
    ledger = scope.ledger
    chosen = ledger.in_order(key for key in keys if key in ledger.entries)
    reconcile_all(scope, chosen)
    for entry in reversed(chosen):
        if entry.kind != "undo":
            marked = ledger.amend(entry.key, lambda current: _mark(scope, current, saga))
            if marked.fate == UndoState.UNDOING:
                _undo(scope, marked)


def finish_undos(scope: StepScope) -> None:
    """Finish the undos that a crash or a wait interrupted, or that a person asked for."""
    ledger = scope.ledger
    pending = [key for key, entry in ledger.entries.items() if entry.fate == UndoState.UNDOING]
    for entry in reversed(ledger.in_order(pending)):
        _undo(scope, entry)


def reconcile_all(scope: StepScope, entries: Iterable[Entry]) -> None:
    """Find out the outcome of each of these entries that has none yet."""
    for entry in entries:
        if entry.awaits_outcome:
            reconciliation.reconcile(scope, reconciliation.tool_of(entry), entry.key)


def why_irreversible(scope: StepScope, entry: Entry) -> str:
    """Say why an effect cannot be undone, or return ""."""
    if entry.borrowed_by and (
        reasons := scope.task.query(lambda: forks.why_relied_on(entry.task_id, [entry]))
    ):
        return reasons[entry.key]
    if entry.kind == "child":
        return child_tasks.why_nothing_to_undo(scope, entry)
    tool = reconciliation.tool_of(entry)
    return "Its tool has no undo." if tool and "undo" not in tool.hooks else ""


def _mark(scope: StepScope, entry: Entry, saga: str) -> dict[str, Any] | None:
    kept_by_a_person = entry.fate == UndoState.KEPT and entry.author
    if (
        entry.state != EffectState.DONE
        or entry.fate in (UndoState.UNDOING, UndoState.UNDONE)
        or kept_by_a_person
    ):
        return None
    if reason := why_irreversible(scope, entry):
        return {"fate": UndoState.KEPT.value, "author": "", "reason": reason}
    # An earlier rollback may have noted why it left the effect alone.
    reason = "" if entry.fate == UndoState.KEPT else entry.reason
    return {"fate": UndoState.UNDOING.value, "undone_by": saga, "reason": reason}


def _undo(scope: StepScope, entry: Entry) -> None:
    ledger = scope.ledger
    if entry.kind == "child":
        child_tasks.roll_back_child(scope, entry)
    else:
        tool = reconciliation.tool_of(entry)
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
        if isinstance(
            retry_state := Delivery(call, undo, reversal, undoes=entry).complete(), RetryState
        ):
            _stuck(scope, entry, f"{retry_state.error_type}: {retry_state.message}")
    ledger.amend(entry.key, lambda _: {"fate": UndoState.UNDONE.value})


def _stuck(scope: StepScope, entry: Entry, why: str) -> NoReturn:
    prompt = f"`{entry.path}` could not be undone: {why.rstrip('.')}."
    raise human_input.hold_for(scope, QuestionKind.UNDO_FAILED, entry, prompt)


def complete_saga(scope: StepScope, saga: Saga, *, outermost: bool) -> None:
    """End a `saga` block that succeeded, so that no later failure undoes its effects."""
    ledger = scope.ledger
    ledger.discard_undone_results([saga.path])
    keys = sorted(key for key in saga.keys if key in ledger.entries)
    if outermost and keys:
        # A cancel does not replay the workflow, so it learns from this that the block is over.
        sealed = _KEYS.encode(keys)
        checkpoint = StepCheckpoint(
            scope, saga.path, "saga", "saga", Arguments({}, {}, digest(sealed.text))
        )
        if checkpoint.replay(_KEYS) is None:
            checkpoint.save(sealed)


def sealed_keys(outputs: Iterable[str]) -> set[str]:
    """Return the keys of the effects of finished sagas, given the outputs of their checkpoints."""
    return {key for text in outputs for key in re.findall(r"\w+", text)}


def abort_saga(scope: StepScope, saga: Saga) -> None:
    """End a `saga` block that failed, by undoing its effects."""
    ledger = scope.ledger
    ledger.failed_sagas.update(saga.undone_as or [saga.path])
    # The effects of a step whose failure was replayed are claimed by no step.
    unclaimed = (
        entry.key for entry in ledger.unaccounted() if saga.path in json.loads(entry.sagas)
    )
    members = {*(key for key in saga.keys if key in ledger.entries), *unclaimed}
    remaining = (key for key in members if not ledger.entries[key].is_undone)
    roll_back(scope, remaining, saga.path)
