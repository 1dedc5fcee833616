"""The difference between two decision tables, which can be applied to a third.

Rows are matched by name. An experiment's candidate, a revert and the merge of two people's edits
each apply one such difference, so none of them loses a row that someone else has saved.
"""

from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from pydantic import BaseModel, ConfigDict

# The rows of a table as JSON values, each with a `name`, a `when` and a `then`.
Rows = Sequence[Mapping[str, Any]]


class TableDifference(BaseModel):
    """The rows that one edit of a table added, changed, removed and moved."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    added: dict[str, dict[str, Any]] = {}
    # Only the cells that differ.
    changed: dict[str, dict[str, Any]] = {}
    removed: tuple[str, ...] = ()
    moved: tuple[str, ...] = ()
    # The names of all rows after the edit, which say where the added and the moved rows go.
    order: tuple[str, ...] = ()

    @classmethod
    def between(cls, before: Rows, after: Rows) -> "TableDifference":
        """Return the difference that turns the table `before` into `after`."""
        old, new = ({row["name"]: row for row in rows} for rows in (before, after))
        kept = [name for name in new if name in old]
        cells = {
            name: {cell: value for cell, value in new[name].items() if value != old[name][cell]}
            for name in kept
            if new[name] != old[name]
        }
        return cls(
            added={name: dict(row) for name, row in new.items() if name not in old},
            changed=cells,
            removed=tuple(name for name in old if name not in new),
            moved=_moved([name for name in old if name in new], kept),
            order=tuple(new),
        )

    @property
    def is_empty(self) -> bool:
        return not (self.added or self.changed or self.removed or self.moved)

    def apply_to(self, rows: Rows) -> list[dict[str, Any]]:
        """Return `rows` with this difference applied.

        An added or moved row goes directly above the row that followed it in the edit. So a row
        that someone else has put in the same place is still tried first.
        """
        by_name = {
            row["name"]: {**row, **self.changed.get(row["name"], {})}
            for row in rows
            if row["name"] not in self.removed
        } | self.added
        placed = {*self.added, *self.moved}
        names = [name for name in by_name if name not in placed]
        follower = None
        for name in reversed([name for name in self.order if name in by_name]):
            if name in placed:
                names.insert(len(names) if follower is None else names.index(follower), name)
            follower = name
        return [by_name[name] for name in names]


def _moved(before: list[str], after: list[str]) -> tuple[str, ...]:
    if before == after:
        return ()
    blocks = SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
    in_place = {name for _, start, size in blocks for name in after[start : start + size]}
    return tuple(name for name in after if name not in in_place)
