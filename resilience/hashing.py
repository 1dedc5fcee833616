"""Hashes of step inputs, and the references by hash to stored files and large values."""

import json
import re
from collections.abc import Mapping
from hashlib import sha256
from itertools import compress, count
from operator import ne

_SORTED = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False)

FILE_PREFIX = "resilience-file:"
FILE_PATTERN = f"{FILE_PREFIX}([0-9a-f]{{64}})"
FILE_REFERENCE_LENGTH = len(f'"content": "{FILE_PREFIX}"') + 64
# Marks a reference to an offloaded value. No JSON text begins with this character.
VALUE_PREFIX = "@"

# Matches only a member of an object, because inside a string the quotes would be escaped.
_FILE = re.compile(f'"content": ?"{FILE_PATTERN}"')
_VALUE = re.compile(f"{VALUE_PREFIX}([0-9a-f]{{64}})")
_BLOCK = 16 * 1024


def _number(text: str) -> float:
    # 3 and 3.0 are one input: JSON from a client does not know which the function declares.
    number = float(text)
    return int(number) if number.is_integer() else number


_PLAIN = json.JSONDecoder(parse_float=_number)


def digest(text: str) -> str:
    """Return the SHA-256 hash of a text, in hexadecimal."""
    return sha256(text.encode()).hexdigest()


class PrefixHash:
    """Computes the SHA-256 of one text after another, without hashing their common start again."""

    def __init__(self) -> None:
        self._last: list[str] = []
        # The first pieces of the last text, their hash so far, and their size in bytes.
        self._start = self._nothing = (self._last, sha256(), 0)

    def of(self, pieces: list[str]) -> tuple[str, int]:
        """Return the hash and the size in bytes of the text that these pieces make up."""
        start = self._start
        known, total, size = start if pieces[: len(start[0])] == start[0] else self._nothing
        unknown, last = pieces[len(known) :], self._last[len(known) :]
        same = next(compress(count(), map(ne, unknown, last)), min(len(unknown), len(last)))
        common, rest = ("".join(some).encode() for some in (unknown[:same], unknown[same:]))
        (total := total.copy()).update(common)
        # Threads may share this object, so a hash is never changed once it is kept.
        self._start, self._last = (pieces[: len(known) + same], total, size + len(common)), pieces
        (total := total.copy()).update(rest)
        return total.hexdigest(), size + len(common) + len(rest)

    def of_text(self, text: str) -> tuple[str, int]:
        """Return the hash of a text, and its size in bytes."""
        return self.of([text[at : at + _BLOCK] for at in range(0, len(text), _BLOCK)])


def input_hash(arguments: Mapping[str, str]) -> str:
    """Return the hash of a call's input, given each argument's JSON text.

    The order of the arguments, and of an object's keys, does not affect the hash.
    """
    total = sha256()
    for name in sorted(arguments):
        total.update(f"{name}={canonical(arguments[name])}\n".encode())
    return total.hexdigest()


def input_pieces(arguments: Mapping[str, list[str]]) -> list[str]:
    """Return the text that `input_hash` hashes, given each argument's canonical JSON in pieces."""
    pieces: list[str] = []
    for name in sorted(arguments):
        pieces += [f"{name}=", *arguments[name], "\n"]
    return pieces


def canonical(text: str) -> str:
    """Return JSON in the form that is hashed: with sorted keys, and with 3.0 as 3."""
    return text if text.startswith('"') else _SORTED.encode(_PLAIN.decode(text))


def json_object(members: Mapping[str, str]) -> str:
    """Join JSON texts into one object without parsing them."""
    return "".join(json_object_parts(members))


def json_object_parts(members: Mapping[str, str]) -> list[str]:
    """Return the texts of an object's members, with the names and punctuation between them."""
    parts: list[str] = []
    for name, text in members.items():
        parts += (f"{',' if parts else '{'}{_SORTED.encode(name)}:", text)
    return [*parts, "}"] if parts else ["{}"]


def members(text: str) -> dict[str, str]:
    """Split a JSON object into the text of each member."""
    return {name: json.dumps(part, ensure_ascii=False) for name, part in json.loads(text).items()}


def short_digest(*parts: object) -> str:
    """Return a 32-character hash of values that can be written as JSON."""
    return digest(json.dumps(parts))[:32]


def files_in(text: str) -> set[str]:
    """Return the hashes of the `File` values that a JSON text refers to."""
    return set(_FILE.findall(text))


def value_named_by(text: str) -> str | None:
    """Return the hash if `text` is a reference to an offloaded value, or else None."""
    found = _VALUE.fullmatch(text)
    return found[1] if found else None
