"""Hashes of step inputs, and the references by hash to stored files and large values."""

import json
import re
from collections.abc import Mapping
from hashlib import sha256

_SORTED = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False)

FILE_PREFIX = "resilience-file:"
FILE_PATTERN = f"{FILE_PREFIX}([0-9a-f]{{64}})"
# Marks a reference to an offloaded value. No JSON text begins with this character.
VALUE_PREFIX = "@"

# Matches only a member of an object, because inside a string the quotes would be escaped.
_FILE = re.compile(f'"content": ?"{FILE_PATTERN}"')
_VALUE = re.compile(f"{VALUE_PREFIX}([0-9a-f]{{64}})")


def _number(text: str) -> float:
    # 3 and 3.0 are one input: JSON from a client does not know which the function declares.
    number = float(text)
    return int(number) if number.is_integer() else number


_PLAIN = json.JSONDecoder(parse_float=_number)


def digest(text: str) -> str:
    """Return the SHA-256 hash of a text, in hexadecimal."""
    return sha256(text.encode()).hexdigest()


def input_hash(arguments: Mapping[str, str]) -> str:
    """Return the hash of a call's input, given each argument's JSON text.

    The order of the arguments, and of an object's keys, does not affect the hash.
    """
    total = sha256()
    for name in sorted(arguments):
        text = arguments[name]
        if not text.startswith('"'):
            text = _SORTED.encode(_PLAIN.decode(text))
        total.update(f"{name}={text}\n".encode())
    return total.hexdigest()


def json_object(members: Mapping[str, str]) -> str:
    """Join JSON texts into one object without parsing them."""
    return "{" + ",".join(f"{_SORTED.encode(name)}:{text}" for name, text in members.items()) + "}"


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
