"""Find what a new value repeats of the values that its task has stored, so that it is stored once.

The search compares text, so it does not depend on types. It finds a list that has grown or lost
items wherever the list is nested, a string that has grown, and an output inside a later input.
"""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from resilience.db.records.deltas import Copy, Part, Source, to_text
from resilience.hashing import FILE_PREFIX, FILE_REFERENCE_LENGTH
from resilience.statuses import CheckpointState

# A shorter text is neither remembered nor copied from.
WORTH_SHARING = 256
# A shorter value is stored whole. Outputs are read and searched more often than inputs.
SHORTEST_INPUT, SHORTEST_OUTPUT = 2_048, 4_096
# The kinds of checkpoint that take part in deltas. A child task's is not among them, because an
# erasure deletes it from its parent.
KINDS = ("agent", "tool", "model")

_PROBE = 64
_SHORTEST_COPY = 128
_NEAR = 16 * 1024
_LARGEST_BLOCK = 64 * 1024
# After this many short matches in a row, the two texts only have the same shape.
_SHORT_MATCHES = 16
_RECENT = 12
# Later candidates are looked for only in short gaps that could hold much of them.
_TRIED_IN_FULL = 4
_MOST_GAPS = 64
_CLOSING = 8
# A remembered text weighs its length, or eight times that if nothing shows that it is growing.
_MOST_WEIGHT = 32 * 1024 * 1024
_LEAST_WEIGHT = _MOST_WEIGHT // 256
_ALWAYS_KEPT = 4

# A range of a new text, as its start and its length, and where it starts in an old text.
_Match = tuple[int, int, int]


class Known(NamedTuple):
    """A text that a task has stored, with its offset in its source's whole text."""

    text: str
    source: Source
    # None if the source has an equal value, whose text may be another and has to be read.
    offset: int | None = 0
    is_growing: bool = False


class DeltaWriter:
    """Remembers the latest values that one task has stored, within a limit of memory.

    `read` returns the whole text of a source, or "" if it cannot.
    """

    def __init__(self, read: Callable[[Source], str] = lambda _: "") -> None:
        self._read = read
        self._lock = threading.Lock()
        self._short: deque[Known] = deque(maxlen=_RECENT)
        # By fingerprint, the least recently used first.
        self._long: OrderedDict[int, Known] = OrderedDict()
        self._weight = 0

    @property
    def size(self) -> int:
        """How many characters it remembers, beside a few short texts."""
        with self._lock:
            return sum(len(known.text) for known in self._long.values())

    def remember(self, known: Known) -> None:
        """Let later values copy from a text. Its row must be committed."""
        if len(known.text) < SHORTEST_INPUT:
            self._short.append(known)
            return
        key, *shorter = islice(_fingerprints(known.text), 2)
        with self._lock:
            if earlier := self._forget(key):
                is_same = earlier.offset is not None and earlier.text == known.text
                # A repeat adds no link to the chain.
                known = (earlier if is_same else known)._replace(is_growing=True)
            elif known.is_growing and shorter:
                self._forget(shorter[0])
            self._long[key] = known
            self._weight += _weight_of(known)
            while self._weight > _MOST_WEIGHT and len(self._long) > _ALWAYS_KEPT:
                self._forget(next(iter(self._long)))

    def parts_of(self, text: str, in_same_row: Sequence[Known]) -> list[Part]:
        """Return a text as ranges of earlier values, and the new text between them."""
        parts: list[Part] = []
        copies: list[tuple[int, Copy]] = []
        gaps = [(0, len(text))]
        for tried, known in enumerate(self._candidates(text, in_same_row)):
            for gap in [one for one in gaps if _is_worth_trying(text, *one, known.text, tried)]:
                if known.offset is None:
                    known = Known(self._read(known.source), known.source)
                gaps.remove(gap)
                start, end = gap
                for at, length, old_at in _matches(text, start, end, known.text):
                    copies.append((at, Copy((known.offset or 0) + old_at, length, known.source)))
                    gaps += [(start, at)] * (at - start >= WORTH_SHARING)
                    start = at + length
                gaps += [(start, end)] * (end - start >= WORTH_SHARING)
            if not 0 < len(gaps) <= _MOST_GAPS:
                break
        done = 0
        for at, copy in sorted(copies):
            parts += [text[done:at], copy]
            done = at + copy.length
        return [*parts, text[done:]]

    def earlier_version(self, text: str) -> Known | None:
        """Return the remembered text that this one has most likely grown from, if there is one."""
        return next(filter(None, map(self._long.get, _fingerprints(text))), None)

    def _candidates(self, text: str, in_same_row: Sequence[Known]) -> list[Known]:
        """Return the texts to compare with, the likeliest first."""
        grown = self.earlier_version(text)
        with self._lock:
            latest = list(islice(reversed(self._long.values()), _RECENT))
        likely = [*in_same_row, *filter(None, [grown]), *(k for k in latest if k is not grown)]
        likely.sort(key=lambda one: not len(text) / 2 <= len(one.text) <= len(text) * 2)
        return [*likely, *reversed(self._short.copy())]

    def _forget(self, key: int) -> Known | None:
        if known := self._long.pop(key, None):
            self._weight -= _weight_of(known)
        return known


class Draft:
    """The values of one row that is about to be written."""

    def __init__(self, writer: DeltaWriter) -> None:
        self._writer = writer
        self._known: list[Known] = []

    def has_grown(self, text: str) -> bool:
        """Whether a long text begins like an earlier one, and so is likely to become a delta."""
        return len(text) >= _NEAR and self._writer.earlier_version(text) is not None

    def checkpoint(
        self, kind: str, state: str, place: tuple[str, int], given: Sequence[str], output: str
    ) -> tuple[str, str]:
        """Return what to store for an input, which the texts `given` make up, and its output."""
        if kind not in KINDS:
            return "".join(given), output
        stored = self.value(given, ("input", *place), SHORTEST_INPUT)
        # A failure is read by plain SQL.
        if state == CheckpointState.FAILED:
            return stored, output
        return stored, self.value([output], ("output", *place), SHORTEST_OUTPUT)

    def value(self, texts: Sequence[str], source: Source, shortest: int) -> str:
        """Return what to store for the value that these texts make up."""
        parts: list[Part] = []
        offset, is_delta = 0, False
        for text in texts:
            found = self._writer.parts_of(text, self._known) if len(text) >= shortest else [text]
            # Reading a delta costs more, so a value that is nearly all new is stored whole.
            is_shared = len(found) > 1 and _new_length(found) <= len(text) * 7 // 8
            parts += found if is_shared else [text]
            if len(text) >= WORTH_SHARING:
                self._known.append(Known(text, source, offset, is_shared))
            offset += len(text)
            is_delta |= is_shared
        return to_text(parts) if is_delta else "".join(texts)

    def committed(self) -> None:
        """Let later values copy from this row."""
        for known in self._known:
            self._writer.remember(known)


def _new_length(parts: Sequence[Part]) -> int:
    return sum(len(part) for part in parts if isinstance(part, str))


def _weight_of(known: Known) -> int:
    return max(len(known.text) * (1 if known.is_growing else 8), _LEAST_WEIGHT)


def _fingerprints(text: str) -> Iterator[int]:
    """Yield a text's fingerprint, and then those that it had when it was shorter.

    By these, each of many conversations that grow side by side finds its own last version.
    """
    # The end of a text is left out, since it changes when an item is added.
    end = 1 << (len(text) * 7 // 8).bit_length() - 1
    while end >= SHORTEST_INPUT // 2:
        yield hash((end, text[max(end - 1_024, 0) : end]))
        end //= 2


def _is_worth_trying(new: str, start: int, end: int, old: str, tried: int) -> bool:
    """Whether a range of the new text has a sample of the old one. This is a quick first test."""
    length = len(old)
    if tried >= _TRIED_IN_FULL and not length <= 4 * (end - start) <= 4 * _NEAR:
        return False
    if length < SHORTEST_INPUT:
        return new.find(old[length // 2 : length // 2 + _PROBE], start, end) >= 0
    for at in (length // 2, length * 7 // 8 - _PROBE, length // 8):
        probe = old[at : at + _PROBE]
        # A field before a list often changes its length a little.
        nearby = max(start, start + at - _PROBE), min(end, start + at + 4 * _PROBE)
        if new.find(probe, *nearby) >= 0 or new.find(probe, start, end) >= 0:
            return True
    return False


def _matches(new: str, start: int, end: int, old: str) -> Iterator[_Match]:
    """Yield, in order, the parts of a range of the new text that the old text has."""
    place: tuple[int, int] | None = (start, 0)
    short = 0
    while place and short < _SHORT_MATCHES:
        at, old_at = place
        before = _common_length(new, at, old, old_at, min(at - start, old_at), -1)
        after = _common_length(new, at, old, old_at, min(end - at, len(old) - old_at), 1)
        low, high = _beside_files(new, at - before, at + after)
        if high - low >= _SHORTEST_COPY:
            yield low, high - low, old_at + low - at
            start = high
        short = 0 if high - low >= WORTH_SHARING else short + 1
        place = _next_common(new, at + after, end, old, old_at + after)


def _common_length(new: str, at: int, old: str, old_at: int, most: int, direction: int) -> int:
    """Count the characters that two texts have in common from these places, forwards or back."""
    done, size, is_growing = 0, 1, True
    while size := min(size, most - done):
        # A text that has grown differs only in its last few characters, so those come last.
        size -= _CLOSING * (size == most - done > 2 * _CLOSING)
        offset = done if direction > 0 else -done - size
        if new.startswith(old[old_at + offset : old_at + offset + size], at + offset):
            done += size
            size = min(size * 64, _LARGEST_BLOCK) if is_growing else size // 2 or 1
        else:
            size, is_growing = size // 2, False
    return done


def _next_common(new: str, at: int, end: int, old: str, old_at: int) -> tuple[int, int] | None:
    """Return places at which two texts agree again after a difference, or None."""
    if min(end - at, len(old) - old_at) < _SHORTEST_COPY:
        return None
    longest = max(end - at, len(old) - old_at)
    for reach in (_NEAR, longest) if longest > _NEAR else (_NEAR,):
        skip = 0
        while skip < min(reach, longest):
            here, there = at + skip, old_at + skip
            # Something was dropped or changed, or else something was inserted.
            if here + _PROBE <= end:
                found = old.find(new[here : here + _PROBE], old_at, there + reach)
                if found >= 0:
                    return here, found
            if there + _PROBE <= len(old):
                found = new.find(old[there : there + _PROBE], at, min(here + reach, end))
                if found >= 0:
                    return found, there
            skip = skip * 4 or _PROBE // 2
    return None


def _beside_files(text: str, start: int, end: int) -> tuple[int, int]:
    """Shrink a range until it cuts no reference to a file, by which a task keeps that file."""

    def is_near_file(at: int) -> bool:
        nearby = max(at - FILE_REFERENCE_LENGTH, 0), at + FILE_REFERENCE_LENGTH
        return text.find(FILE_PREFIX, *nearby) >= 0

    # A reference that is only partly in the range then lies wholly in the new text beside it.
    return (
        start + FILE_REFERENCE_LENGTH * (start > 0 and is_near_file(start)),
        end - FILE_REFERENCE_LENGTH * is_near_file(end),
    )
