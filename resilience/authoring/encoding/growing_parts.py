"""A list or a text that was encoded before, and what a later version of it adds."""

from typing import Any, NamedTuple, Self

from pydantic_core import to_json

from resilience.authoring.encoding.snapshots import Snapshot
from resilience.authoring.encoding.value_parts import first_change
from resilience.hashing import PrefixHash, canonical

# Callers often replace the last few items, such as a closing instruction.
_LOOSE_ITEMS = 4
# After this many new items in a row, the rest are taken to be new as well.
_MOST_MISSES = 4


class Reuse(NamedTuple):
    """How a list or a text is made from an earlier version."""

    # The length of the start that they have in common.
    kept: int
    # What is left to encode.
    new: Any
    # For each item after that start: its index in the earlier version, or None if it is new.
    origins: list[int | None]

    @property
    def reused(self) -> int:
        """How many items or characters are reused."""
        return self.kept + len(self.origins) - self.origins.count(None)


class GrowingText:
    """A text, with its JSON in the pieces by which it has grown."""

    def __init__(self) -> None:
        self._value = ""
        self.texts: list[str] = []
        self.hash = PrefixHash()
        self.size = 0

    def __len__(self) -> int:
        return len(self._value)

    def is_start_of(self, given: Any) -> bool:
        return bool(given.startswith(self._value))

    def resembles(self, given: Any) -> bool:
        """Whether a value may differ from this one only at its end. This is a quick first test."""
        return False

    def reuse_for(self, given: Any) -> Reuse:
        """Return what can be reused for a value, of which this is not simply the start."""
        return Reuse(0, given, [])

    def extended(self, reuse: Reuse, loaded: Any, tree: Any, *, is_hashed: bool) -> Self:
        """Return the new version, given what was read from the new part's JSON, and that JSON."""
        grown = self if reuse.kept == len(self) else type(self)()
        grown._value += loaded
        grown.texts += [to_json(tree).decode()[1:-1]] if tree else []
        grown.size += len(tree)
        return grown

    def pieces(self, *, is_canonical: bool = False) -> list[str]:
        """Return the JSON in pieces, or the form of it that is hashed."""
        return ['"', *self.texts, '"']

    def copy(self) -> Any:
        return self._value


class GrowingList(GrowingText):
    """A list, with a private copy and the JSON of each item."""

    def __init__(self) -> None:
        super().__init__()
        self._snapshot = Snapshot()
        # Each of these and of `texts` begins with a comma.
        self._canonical: list[str] = []

    def __len__(self) -> int:
        return len(self.texts)

    def is_start_of(self, given: Any) -> bool:
        count = len(self)
        return (
            0 < count <= len(given)
            and _is_same(self._snapshot.values[-1], given[count - 1])
            and self._snapshot.starts_with(given[:count])
        )

    def resembles(self, given: Any) -> bool:
        at = len(self) - _LOOSE_ITEMS - 1
        return 0 <= at < len(given) and _is_same(self._snapshot.values[at], given[at])

    def reuse_for(self, given: Any) -> Reuse:
        old, kept = self._snapshot.values, min(len(self), len(given)) - _LOOSE_ITEMS
        if kept < 0 or not self._snapshot.starts_with(given[:kept]):
            kept = 0
        origins: list[int | None] = []
        start, misses = kept, 0
        for item in given[kept:]:
            later = range(start, len(old) if misses < _MOST_MISSES else start)
            origins.append(found := next((n for n in later if _is_same(old[n], item)), None))
            start, misses = (start, misses + 1) if found is None else (found + 1, 0)
        new = [item for item, found in zip(given[kept:], origins, strict=True) if found is None]
        return Reuse(kept, new, origins)

    def extended(self, reuse: Reuse, loaded: Any, tree: Any, *, is_hashed: bool) -> Self:
        old, kept = (self._snapshot.values, self.texts, self._canonical), reuse.kept
        new = (_item(*pair, is_hashed) for pair in zip(loaded, tree, strict=True))
        items = [next(new) if n is None else [one[n] for one in old] for n in reuse.origins]
        grown = self
        if kept < len(self):
            grown, items = type(self)(), [*zip(*(one[:kept] for one in old), strict=True), *items]
            grown.hash = self.hash
        for value, text, hashed in (*items, *new):
            grown._snapshot.extend([value])
            grown.texts.append(text)
            grown._canonical.append(hashed)
            grown.size += len(text)
        return grown

    def pieces(self, *, is_canonical: bool = False) -> list[str]:
        found = [*(self._canonical if is_canonical else self.texts), "]"]
        found[0] = f"[{found[0].removeprefix(',')}"
        return found

    def copy(self) -> Any:
        return self._snapshot.copies()


def _is_same(one: Any, other: Any) -> bool:
    return first_change(one, other) is None


def _item(value: Any, tree: Any, is_hashed: bool) -> Any:
    text = to_json(tree).decode()
    return value, f",{text}", f",{canonical(text)}" if is_hashed else ""
