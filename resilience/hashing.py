"""Hashes that decide whether two inputs are the same."""

import json
import re
from collections.abc import Mapping
from hashlib import sha256

_SORTED = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def _number(text: str) -> float:
    # 3 and 3.0 are one input: JSON from a client does not know which the function declares.
    number = float(text)
    return int(number) if number.is_integer() else number


_PLAIN = json.JSONDecoder(parse_float=_number)


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def input_hash(arguments: Mapping[str, str]) -> str:
    """Hash each argument's JSON text, whatever the order of arguments or of an object's keys."""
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


def short_digest(*parts: object) -> str:
    return digest(json.dumps(parts))[:32]


FILE_PREFIX = "resilience-file:"
FILE_PATTERN = f"{FILE_PREFIX}([0-9a-f]{{64}})"
# No JSON text begins with it.
VALUE_PREFIX = "@"

# As a member of an object. Inside a string its quotes would be escaped.
_FILE = re.compile(f'"content": ?"{FILE_PATTERN}"')
_VALUE = re.compile(f"{VALUE_PREFIX}([0-9a-f]{{64}})")


def files_in(text: str) -> set[str]:
    return set(_FILE.findall(text))


def value_named_by(text: str) -> str | None:
    found = _VALUE.fullmatch(text)
    return found[1] if found else None
