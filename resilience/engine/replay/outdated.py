"""Whether a step whose output today's code cannot read may simply run again."""

from collections.abc import Iterable

from resilience.policy import paths
from resilience.policy.effects import EffectState, Fate
from resilience.store.checkpoints import Record
from resilience.store.ledger import Entry


def what_depends_on(
    record: Record, schema_version: int, latest: Iterable[Record], entries: Iterable[Entry]
) -> str:
    """Empty if nothing may. Lineage is only observed, so all that came after the step counts."""
    if record.is_edit:
        return f"{record.author} edited it."
    if record.schema_version > schema_version:
        return "Newer code wrote it."
    for entry in entries:
        stands = entry.state != EffectState.NOT_DONE and entry.fate != Fate.UNDONE
        is_own = record.path in paths.ancestors(entry.path)
        if stands and entry.kind != "undo" and (is_own or entry.sent_at >= record.started_at):
            return f"`{entry.path}` may have acted on it."
    for other in latest:
        if other.is_edit and other.path != paths.INPUT and other.created_at >= record.started_at:
            return f"{other.author}'s edit of `{other.path}` may rest on it."
    return ""
