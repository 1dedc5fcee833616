"""The end of a `saga` block: seal its effects, or undo them."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from resilience.authoring.contracts import Arguments
from resilience.authoring.values import Codec
from resilience.engine.effects import undoing
from resilience.engine.effects.ledger import Saga
from resilience.engine.replay.slots import Slot
from resilience.hashing import digest
from resilience.statuses import UndoState

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope

# The saga of a workflow that opts in as a whole. It is never sealed.
WHOLE_TASK = "*"

_KEYS = Codec(list[str], "A saga's effects")


def complete(scope: Scope, saga: Saga, *, outermost: bool) -> None:
    ledger = scope.state.ledger
    ledger.retire_ghosts([saga.path])
    keys = sorted(key for key in saga.keys if key in ledger.entries)
    if outermost and keys:
        # A cancel does not replay the workflow, so it learns from this that the block is over.
        sealed = _KEYS.encode(keys)
        slot = Slot(scope, saga.path, "saga", "saga", Arguments({}, {}, digest(sealed.text)))
        if slot.replay(_KEYS) is None:
            slot.save(sealed)


def abort(scope: Scope, saga: Saga) -> None:
    ledger = scope.state.ledger
    # The effects of a step whose failure was replayed are claimed by no step.
    unclaimed = (entry.key for entry in ledger.loose() if saga.path in json.loads(entry.sagas))
    members = {*(key for key in saga.keys if key in ledger.entries), *unclaimed}
    standing = (key for key in members if ledger.entries[key].fate != UndoState.UNDONE)
    undoing.roll_back(scope, standing, saga.path)
