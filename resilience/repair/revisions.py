"""Add signed revisions to a task's checkpoints on an operator's behalf."""

from collections.abc import Iterable, Sequence
from typing import Any

from resilience import step_paths
from resilience.access.actors import Actor
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.models import Checkpoint
from resilience.db.records.checkpoints import Record, seal, voided
from resilience.db.records.task_records import changing
from resilience.statuses import CheckpointState

_ROWS_AT_ONCE = 500


def revised(previous: Record, actor: Actor, reason: str, **changes: Any) -> dict[str, Any]:
    """Return the fields of a step's next revision, with the operator as its author."""
    moment = now()
    return {
        **previous._asdict(),
        "revision": previous.revision + 1,
        "author": actor.name,
        "reason": reason,
        "degraded": "",
        "details": "",
        "attempt": 0,
        "started_at": moment,
        "created_at": moment,
        **changes,
    }


def append(drafts: Sequence[dict[str, Any]], *, keeps_output: bool = False) -> None:
    """Sign and store checkpoints, given as fields, at the end of their tasks' hash chains.

    The tasks must be locked. Their outputs no longer count as signed afterwards, unless
    `keeps_output` is set.
    """
    if not drafts:
        return
    with changing({draft["task_id"] for draft in drafts}) as changes:
        rows = []
        for draft in drafts:
            change = changes[draft["task_id"]]
            record = seal(keyring(), **draft | {"follows": change.chain.heads})
            change.chain.add(record.link)
            if record.path == step_paths.INPUT:
                change.update_signed(input_digest=record.output_hash)
            if not keeps_output:
                change.update_signed(output_digest="")
            rows.append(Checkpoint(**record._asdict()))
        Checkpoint.objects.bulk_create(rows, batch_size=_ROWS_AT_ONCE)


def void(steps: Iterable[Record], actor: Actor, reason: str) -> None:
    """Add a void revision to each step, so that the step runs again in the next pass."""
    moment, not_void = now(), (one for one in steps if one.state != CheckpointState.VOID)
    append([voided(step, moment, actor.name, reason) for step in not_void])
