"""Validate, encode and hash only the new items of a value that grows from one call to the next.

The old items are compared with private copies, and taken out. The codec encodes what is left, as it
would any value. Then the old items' JSON is put back. So the text and its hash are those of the
whole value, and wherever this cannot be done, the codec is given the whole value.
"""

import re
import secrets
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial, reduce
from operator import getitem
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from resilience import limits
from resilience.authoring.encoding.growing_parts import GrowingList, GrowingText, Reuse
from resilience.authoring.encoding.places import Place, places_in
from resilience.authoring.encoding.snapshots import Uncopyable
from resilience.authoring.encoding.value_parts import first_change
from resilience.authoring.values import Codec, Encoded
from resilience.errors import InvalidValue
from resilience.hashing import PrefixHash, canonical, input_hash, input_pieces
from resilience.value_notes import may_have_notes

# Encoding a shorter value whole costs no more.
_SHORTEST = 8 * 1024
_START = slice(_SHORTEST - 256, _SHORTEST - 128)
# How many values may grow side by side in one parameter, and how many characters they may have.
_MOST_VERSIONS = 64
_MOST_CHARACTERS = 32 * 1024 * 1024
_LONGEST_PAUSE = 64
_LARGEST_REUSED_BLOCK = 30 * 1024 * 1024
# Stands for a part's old items in JSON. No user can know it.
_MARK = secrets.token_hex(16)
_MARKED = re.compile(f'"{_MARK}(\\d+)"')
# These notes change how all the JSON inside them is read.
_WIDE_NOTES = re.compile(r'"(?:validate|exact|construct)":')


class _Grown(NamedTuple):
    encoded: Encoded
    # The form of the text that is hashed, in pieces, and what has hashed its last version.
    canonical: list[str]
    hash: PrefixHash


_Plan = dict[Place, tuple[GrowingText, Reuse]]


class _ReadOnDemand(Mapping[str, Any]):
    """A call's arguments, each read from its text only if the step has to run after all."""

    def __init__(self, codecs: Mapping[str, Codec], texts: Mapping[str, str]) -> None:
        self._codecs, self._texts = codecs, texts

    def __getitem__(self, name: str) -> Any:
        return self._codecs[name].decode(self._texts[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)


class GrowingValues:
    """What one pass of a task remembers of the long values that its steps have taken and given."""

    def __init__(self) -> None:
        self._memories: dict[Codec, _Memory] = {}
        # Whether the last step was reused. If so, the next one is unlikely to need its copies.
        self.is_replaying = False

    @property
    def size(self) -> int:
        """An estimate of its bytes. An item is kept as a value, as JSON and as hashed JSON."""
        return 3 * sum(memory.size for memory in list(self._memories.values()))

    def arguments(
        self, codecs: Mapping[str, Codec], given: Mapping[str, Any]
    ) -> tuple[dict[str, str], Mapping[str, Any], str]:
        """Encode a call's arguments. Return their texts, their copies, and the input's hash."""
        texts, values, pieces, hasher = {}, {}, {}, None
        is_copied = not self.is_replaying
        for name, value in given.items():
            memory = self._memories.get(codec := codecs[name])
            if memory and (grown := memory.attempt(memory.encode, value, True, is_copied)):
                (texts[name], values[name]), pieces[name], hasher = grown
            else:
                texts[name], values[name] = self._whole(codec, value, InvalidValue)
        if hasher is None:
            return texts, values, input_hash(texts)
        others = {name: [canonical(text)] for name, text in texts.items() if name not in pieces}
        found_hash, _ = hasher.of(input_pieces(pieces | others))
        return texts, values if is_copied else _ReadOnDemand(codecs, texts), found_hash

    def encode(self, codec: Codec, value: Any, error: type[InvalidValue]) -> Encoded:
        """Return what `codec.encode` would."""
        memory = self._memories.get(codec)
        grown = memory and memory.attempt(memory.encode, value, False, True)
        return grown.encoded if grown else self._whole(codec, value, error)

    def decode(self, codec: Codec, text: str) -> Encoded | None:
        """Read a text that has grown and needs no defaults, or return None for any other text."""
        if len(text) < _SHORTEST:
            return None
        memory = self._memory_of(codec)
        if grown := memory.attempt(memory.decode, text):
            return grown.encoded
        with suppress(InvalidValue):
            memory.notice(text, partial(codec.decode, text))
        return None

    def _whole(self, codec: Codec, value: Any, error: type[InvalidValue]) -> Encoded:
        encoded = codec.encode(value, error)
        if len(encoded.text) >= _SHORTEST:
            self._memory_of(codec).notice(encoded.text, lambda: encoded.value)
        return encoded

    def _memory_of(self, codec: Codec) -> "_Memory":
        return self._memories.get(codec) or self._memories.setdefault(codec, _Memory(codec))


class _Memory:
    """The lists and texts that have grown in one parameter or output, the latest first."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._lock = threading.Lock()
        self._parts: dict[Place, list[GrowingText]] = {}
        # The length of the JSON around those parts, when they were found.
        self._rest = 0
        # Samples of the texts that were encoded whole, which show whether the next has grown.
        self._starts: set[str] = set()
        self._middle = _MARK
        self._is_active = False
        # Attempts in a row that reused nothing, and how many values to leave alone because of it.
        self._misses = self._pause = 0
        self._longest = _SHORTEST * 8

    @property
    def size(self) -> int:
        """The length of the JSON of all its parts."""
        return sum(part.size for known in list(self._parts.values()) for part in known)

    def notice(self, text: str, value: Callable[[], Any]) -> None:
        """Look for parts to remember in a value that was handled whole, if it repeats another."""
        start, middle = text[_START], len(text) // 2
        is_repeat = start in self._starts or self._middle in text
        self._starts = {start, *(self._starts if len(self._starts) < 4 * _MOST_VERSIONS else ())}
        self._middle = text[middle : middle + 64]
        self._pause -= 1
        if is_repeat and self._pause < 0 and not self._is_active:
            places = places_in(value(), from_json(text), self._codec.schema_of_parts)
            with self._lock:
                self._parts = {place: self._parts.get(place, []) for place in places}
                self._rest, self._is_active = 0, bool(places)
                self._pause = 0 if places else _LONGEST_PAUSE

    def attempt(self, work: Callable[..., _Grown], *args: Any) -> _Grown | None:
        """Return what `encode` or `decode` does, or None if the whole value must be handled."""
        if not self._is_active:
            return None
        with self._lock:
            # If an error or a timeout ends the work, a part may be only half extended.
            parts, self._parts = self._parts, {}
            try:
                grown = work(parts, *args) if parts else None
            except (Uncopyable, InvalidValue, LookupError, ValueError, TypeError, RecursionError):
                grown, self._misses = None, self._misses + 2
            else:
                self._parts = parts
            if grown is None or self._misses > 2:
                self._is_active = False
                self._pause = min(2 ** max(self._misses - 3, 0) - 1, _LONGEST_PAUSE)
        return grown

    def encode(
        self, parts: dict[Place, list[GrowingText]], value: Any, is_hashed: bool, is_copied: bool
    ) -> _Grown:
        plan = {place: _best_reuse(known, place.get(value)) for place, known in parts.items()}
        for place, (_, reuse) in plan.items():
            value = place.replaced(value, reuse.new, in_place=False)
        rest = self._codec.encode(value)
        for place, (_, reuse) in plan.items():
            # An item that was converted to its type would never equal its copy.
            if first_change(reuse.new, place.get(rest.value)) is not None:
                raise Uncopyable
        return self._completed(parts, plan, rest, is_hashed=is_hashed, is_copied=is_copied)

    def decode(self, parts: dict[Place, list[GrowingText]], text: str) -> _Grown:
        rest, plan = text, {}
        for place, known in parts.items():
            rest, part = _without_old_items(rest, place, known)
            plan[place] = part, Reuse(len(part), None, [])
        tree = from_json(rest)
        for place, (part, _) in plan.items():
            # The old items' text may also be elsewhere in the value.
            if len(part) and (own := _at(tree, place))[: len(mark := _mark_for(own))] == mark:
                tree = place.replaced(tree, own[len(mark) :])
            elif len(part):
                raise LookupError
        read = Encoded(rest := to_json(tree).decode(), self._codec.decode(rest))
        if self._codec.with_defaults_kept(read) is not read:
            raise Uncopyable
        return self._completed(parts, plan, read, text=text)

    def _completed(
        self,
        parts: dict[Place, list[GrowingText]],
        plan: _Plan,
        rest: Encoded,
        *,
        is_hashed: bool = False,
        is_copied: bool = True,
        text: str = "",
    ) -> _Grown:
        """Put the old items back into a value that was encoded without them."""
        if may_have_notes(rest.text) and _WIDE_NOTES.search(rest.text):
            raise Uncopyable
        tree, value, grown = from_json(rest.text), rest.value, []
        for number, (place, (old, reuse)) in enumerate(plan.items()):
            loaded = place.get(value)
            part = old.extended(reuse, loaded, _at(tree, place), is_hashed=is_hashed)
            _keep(parts[place], part, old if reuse.reused * 2 >= len(old) else None)
            value = place.replaced(value, part.copy() if is_copied else None)
            tree = place.replaced(tree, f"{_MARK}{number}")
            grown.append(part)
        around = to_json(tree).decode()
        text = text or "".join(_filled(around, [part.pieces() for part in grown]))
        if len(text) * 4 > limits.VALUE_BYTES and len(text.encode()) > limits.VALUE_BYTES:
            raise Uncopyable
        if len(text) > self._longest:
            # glibc maps new pages for each block that is larger than any it has freed. Freeing one
            # with room to grow saves that on every call, which was a quarter of the time.
            self._longest = 2 * len(text)
            bytes(min(2 * sys.getsizeof(text), _LARGEST_REUSED_BLOCK))
        # Nothing can be reused the first time, even of a value that is known to repeat.
        is_miss = text[_START] not in self._starts
        self._starts.discard(text[_START])
        self._misses = 0 if any(one.reused for _, one in plan.values()) else self._misses + is_miss
        # Another part may have begun to grow.
        self._rest = self._rest or len(around)
        self._is_active = len(around) <= 2 * self._rest + _SHORTEST
        hashed = [part.pieces(is_canonical=True) for part in grown if is_hashed]
        pieces = _filled(canonical(around), hashed) if is_hashed else []
        return _Grown(Encoded(text, value), pieces, grown[0].hash)


def _best_reuse(known: list[GrowingText], given: Any) -> tuple[GrowingText, Reuse]:
    """Return the earlier version from which a list or a text can take the most, and how."""
    for part in known:
        if part.is_start_of(given):
            return part, Reuse(len(part), given[len(part) :], [])
    for part in dict.fromkeys([*(one for one in known if one.resembles(given)), *known[:2]]):
        if (reuse := part.reuse_for(given)).reused * 2 >= max(min(len(part), len(given)), 1):
            return part, reuse
    return _empty(type(given)), Reuse(0, given[:], [])


def _empty(kind: type) -> GrowingText:
    return GrowingList() if kind is list else GrowingText()


def _keep(known: list[GrowingText], part: GrowingText, replaced: GrowingText | None) -> None:
    known[:] = [part, *(one for one in known if one not in (part, replaced) and len(one))]
    while len(known) > _MOST_VERSIONS or sum(one.size for one in known[1:]) > _MOST_CHARACTERS:
        known.pop()


def _without_old_items(
    text: str, place: Place, known: list[GrowingText]
) -> tuple[str, GrowingText]:
    """Return JSON with a mark in place of the earlier version that it has, and that version."""
    for part in filter(len, known):
        *pieces, _ = part.pieces()
        at = text.find("".join(pieces[:2])[:_SHORTEST])
        if at >= 0 and text.startswith(old := "".join(pieces), at):
            mark = f'["{_MARK}"' if isinstance(part, GrowingList) else f'"{_MARK}'
            return text[:at] + mark + text[at + len(old) :], part
    return text, _empty(place.kinds[-1])


def _mark_for(part: Any) -> Any:
    return _MARK if type(part) is str else [_MARK]


def _at(tree: Any, place: Place) -> Any:
    if type(part := reduce(getitem, place.keys, tree)) is not place.kinds[-1]:
        raise LookupError
    return part


def _filled(around: str, parts: list[list[str]]) -> list[str]:
    """Return the pieces of JSON, with each part's pieces in place of its numbered mark."""
    pieces: list[str] = []
    for position, text in enumerate(_MARKED.split(around)):
        pieces += parts[int(text)] if position % 2 else [text]
    return pieces
