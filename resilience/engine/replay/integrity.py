"""Before a pass runs any of the workflow's code, check that nobody changed the task's records."""

from __future__ import annotations

from typing import TYPE_CHECKING

from resilience.db import statements
from resilience.db.database import database
from resilience.db.records import questions
from resilience.db.records.hash_chain import Chain
from resilience.db.records.integrity import TaskRecords, inspect_task
from resilience.engine.effects import inbox
from resilience.hashing import short_digest

if TYPE_CHECKING:
    from resilience.db.records.checkpoints import Record
    from resilience.engine.replay.scope import Scope

_FLAWS_NAMED = 3


def check_integrity(scope: Scope, checkpoints: list[Record] | None) -> None:
    """Open the task's chain, or hold the task. On a first pass, `checkpoints` is None."""
    state, claim = scope.state, scope.state.claim
    entries, answers, children = list(state.ledger.entries.values()), [], []
    if checkpoints is not None:
        answers = state.persist(lambda: questions.answers_of(claim.id))
    if named := [entry.child_identity for entry in entries if entry.kind == "child"]:
        family = (claim.id, named)
        rows = state.persist(lambda: database().execute(statements.READ_CHILDREN, family))
        children = [identity for (identity,) in rows]
    own = (checkpoints or [], entries, answers, children)
    found = inspect_task(TaskRecords(state.task, claim.input, None, *own))
    state.chain = Chain(found.heads)
    if found.flaws:
        flaws = sorted(set(found.flaws))
        problems = list(dict.fromkeys(flaw.problem for flaw in flaws))
        inbox.accept_flaws(
            scope,
            "; ".join(problems[:_FLAWS_NAMED]) + "; and more" * (len(problems) > _FLAWS_NAMED),
            short_digest(flaws, found.signed.input_digest, state.task[:-1]),
        )
    state.signed = found.signed
