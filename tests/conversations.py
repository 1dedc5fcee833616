"""Shared by the tests of growing values: messages, and random changes to a list of them."""

import dataclasses
import enum
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

LETTERS = 'abcdefghij klmnop qrstuv "\\\né😀'
MOMENT = datetime(2027, 3, 27, 8, tzinfo=UTC)


class Role(enum.StrEnum):
    USER = "user"


class Message(BaseModel):
    role: Any = "user"
    content: str
    extra: dict[str, Any] = {}


class ToolMessage(Message):
    pass


@dataclasses.dataclass
class Note:
    role: Any
    content: str
    extra: dict[str, Any]


class State(BaseModel):
    count: int
    messages: list[Message]
    log: str = ""


# Within each of these, `==` finds no difference.
ALIKE = [
    (1, True, 1.0),
    (0.0, -0.0),
    ("user", Role.USER),
    (MOMENT, MOMENT.astimezone(ZoneInfo("Europe/Berlin")), MOMENT + timedelta(0)),
]


def words(chance, length):
    return "".join(chance.choices(LETTERS, k=length))


def message(chance, kind, length=600):
    fields = {"role": "user", "content": words(chance, chance.randrange(length // 4, length))}
    return kind(**fields, extra={"n": 1, "calls": [{"id": (1, "a")}]})


def change(chance, items, kind, *, alike=ALIKE):
    """Change a list of messages in place, as an agent's loop might, and mostly by adding to it."""
    one = chance.choice(items) if items else message(chance, kind)
    fields = one if kind is dict else vars(one)
    match chance.choice(["add"] * 8 + ["drop", "insert", "last", "text", "alike", "alike", "deep"]):
        case "add":
            items += [message(chance, kind) for _ in range(chance.randrange(3))]
        case "drop":
            del items[(start := chance.randrange(2)) : start + chance.randrange(4)]
        case "insert":
            items.insert(chance.randrange(len(items) + 1), message(chance, kind))
        case "last":
            items[-1:] = [message(chance, kind)]
        case "text":
            fields["content"] = fields["content"][:-1] + chance.choice("xyz")
        case "alike":
            equal = next((g for g in alike if fields["extra"]["n"] in g), alike[0])
            fields["extra"]["n"] = chance.choice(chance.choice([equal, equal, *alike]))
        case "deep":
            fields["extra"]["calls"].append(chance.randrange(9))
