"""Read side effects from the ledger, as signed entries or as views for operators."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from resilience.authoring.json_schemas import stored_json
from resilience.db.models import Effect
from resilience.db.records.ledger import Entry
from resilience.statuses import EffectState, UndoState
from resilience.tasks.stored_values import StoredValues

_BATCH = 500


@dataclass(frozen=True)
class EffectView:
    """A side effect, or the undo of one, as operators see it."""

    key: str
    path: str
    # `tool`, or `undo`.
    kind: str
    name: str
    state: str
    fate: str
    arguments: Any
    output: Any
    problem: str
    sends: int
    business_key: str
    # Such as "order 17: pending -> paid".
    transition: str
    author: str
    reason: str
    trace_id: str
    # None where the signature was not checked.
    verified: bool | None
    first_sent_at: datetime
    sent_at: datetime
    lands_by_at: datetime
    ended_at: datetime | None

    @property
    def is_undone(self) -> bool:
        return self.fate == UndoState.UNDONE

    @property
    def can_be_rolled_back(self) -> bool:
        """Whether the side effect happened, and nobody has kept it or begun to undo it."""
        is_done = self.kind == "tool" and self.state == EffectState.DONE
        return is_done and self.fate == UndoState.IN_EFFECT


def entries(effects: QuerySet[Effect]) -> Iterator[Entry]:
    """Yield the ledger entries of a query with their whole arguments, in the order of their ids."""
    return map(StoredValues().with_arguments, _stored_entries(effects))


def _stored_entries(effects: QuerySet[Effect]) -> Iterator[Entry]:
    after = 0
    while rows := list(
        effects.filter(id__gt=after).order_by("id").values_list("id", *Entry._fields)[:_BATCH]
    ):
        after = rows[-1][0]
        yield from (Entry(*row[1:]) for row in rows)


def effect_views(effects: QuerySet[Effect], *, in_full: bool = True) -> list[EffectView]:
    """Return views of side effects, oldest first. The entries for child tasks are left out."""
    found = (entries if in_full else _stored_entries)(effects.exclude(kind="child"))
    return [view_of(entry, in_full=in_full) for entry in found]


def view_of(entry: Entry, *, in_full: bool = True) -> EffectView:
    """Return the view of a ledger entry.

    With `in_full=False`, the view has no arguments or output, and the signature is not checked.
    """
    shared = {k: v for k, v in entry._asdict().items() if k in EffectView.__annotations__}
    for name in ("arguments", "output"):
        shared[name] = stored_json(shared[name]) if in_full else None
    return EffectView(
        **shared,
        transition=entry.entity and f"{entry.entity}: {entry.move_from} -> {entry.move_to}",
        verified=entry.has_valid_signature if in_full else None,
    )
