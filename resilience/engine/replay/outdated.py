"""Whether a step whose output today's code cannot read may simply run again."""

from collections.abc import Iterable

from resilience import step_paths
from resilience.db.records.checkpoints import Record
from resilience.db.records.ledger import Entry
from resilience.statuses import EffectState, UndoState


def what_depends_on(
    record: Record, schema_version: int, latest: Iterable[Record], entries: Iterable[Entry]
) -> str:
    """Empty if nothing may. Lineage is only observed, so all that came after the step counts."""
    if record.is_edit:
        return f"{record.author} edited it."
    if record.schema_version > schema_version:
        return "Newer code wrote it."
    for entry in entries:
        stands = entry.state != EffectState.NOT_DONE and entry.fate != UndoState.UNDONE
        is_own = record.path in step_paths.ancestors(entry.path)
        if stands and entry.kind != "undo" and (is_own or entry.sent_at >= record.started_at):
            return f"`{entry.path}` may have acted on it."
    for other in latest:
        if (
            other.is_edit
            and other.path != step_paths.INPUT
            and other.created_at >= record.started_at
        ):
            return f"{other.author}'s edit of `{other.path}` may rest on it."
    return ""
