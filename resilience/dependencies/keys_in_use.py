"""Notes, in memory only, which API keys this process uses, so that a worker can report a change."""

import time
from collections import deque
from typing import NamedTuple

from resilience.redaction import texts_in

_UNREPORTED_KEPT = 1_000


class KeyPlace(NamedTuple):
    """Where a key is declared: in a dependency's `credentials`, a model or a variable."""

    dependency: str
    model: str = ""
    variable: str = ""


class KeyRead(NamedTuple):
    """A key that differs from the last one that this process read from the same place."""

    place: KeyPlace
    texts: tuple[str, ...]
    # By the monotonic clock.
    read_at: float

    def __repr__(self) -> str:
        return f"<key of {self.place}>"


unreported: deque[KeyRead] = deque(maxlen=_UNREPORTED_KEPT)
_latest: dict[KeyPlace, tuple[str, ...]] = {}


def note_key(place: KeyPlace, key: object) -> None:
    """Note the key that has just been read. It may be text, or an object that holds text."""
    # Sorted, because the order of a set differs between processes.
    texts = tuple(sorted(text.strip() for text in texts_in(key)))
    if _latest.get(place) != texts:
        _latest[place] = texts
        unreported.append(KeyRead(place, texts, time.monotonic()))
