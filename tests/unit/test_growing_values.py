"""Encoding only what is new gives what encoding the whole value gives, and costs less."""

import json
import random
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field, PrivateAttr, field_validator, model_validator

from resilience import InvalidValue, limits
from resilience.authoring.encoding.growing_values import GrowingValues
from resilience.authoring.encoding.snapshots import Snapshot
from resilience.authoring.encoding.value_parts import first_change
from resilience.authoring.values import Codec
from resilience.hashing import input_hash
from resilience.integrations.frameworks.packing import Packed
from tests.conversations import (
    ALIKE,
    Message,
    Note,
    Role,
    State,
    ToolMessage,
    change,
    message,
    words,
)


def bare(items, turn, log):
    return items


def in_dict(items, turn, log):
    return {"turn": turn, "thread": {"messages": items}, "log": log}


def in_model(items, turn, log):
    return State.model_construct(count=turn, messages=items, log=log)


SHAPES = {
    "dicts": (list[dict[str, Any]], dict, bare),
    "models": (list[Message], Message, bare),
    "subclasses": (list[Message] | None, ToolMessage, bare),
    "dataclasses": (list[Note], Note, bare),
    "undeclared": (Any, Message, in_dict),
    "state": (State, Message, in_model),
    "packed": (Packed, Message, in_dict),
    "text": (str, dict, lambda items, turn, log: log),
}


class Counting(Codec):
    """Counts the characters that pass through the codec."""

    handled = 0

    def encode(self, value, validation_error=InvalidValue):
        encoded = super().encode(value, validation_error)
        self.handled += len(encoded.text)
        return encoded

    def decode(self, text):
        self.handled += len(text)
        return super().decode(text)


class Caller:
    def __init__(self, annotation):
        self.codec, self.whole = Counting(annotation, "It"), Codec(annotation, "It")
        self.growing, self.total = GrowingValues(), 0

    def call(self, value):
        codecs = {"value": self.codec, "a": Codec(int, "A")}
        texts, values, found = self.growing.arguments(codecs, {"value": value, "a": 1})
        wanted = self.whole.encode(value)
        assert texts["value"] == wanted.text
        assert found == input_hash({"value": wanted.text, "a": "1"})
        assert first_change(wanted.value, values["value"]) is None
        self.total += len(wanted.text)
        return values["value"]


def spoil(value):
    """Change every part of a value that can be changed."""
    for part in vars(value).values() if isinstance(value, BaseModel | Note) else ():
        spoil(part)
    if isinstance(value, BaseModel):
        value.model_fields_set.clear()
        vars(value).clear()
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            spoil(part)
        value.clear()


@pytest.mark.parametrize("shape", SHAPES)
def test_random_changes_give_the_text_hash_and_copy_of_the_whole_value(shape):
    annotation, kind, build = SHAPES[shape]
    chance, caller, reader = random.Random(shape), Caller(annotation), Caller(annotation)
    items, log = [message(chance, kind) for _ in range(14)], words(chance, 9_000)
    for turn in range(45):
        change(chance, items, kind, alike=ALIKE[:3] if shape == "packed" else ALIKE)
        log = log[turn == 20 :] + words(chance, chance.randrange(50))
        spoil(caller.call(value := build(items, turn, log)))
        wanted = caller.whole.encode(value)
        if read := reader.growing.decode(reader.codec, wanted.text):
            assert first_change(wanted.value, read.value) is None
            spoil(read.value)
            reader.total += 1
    assert caller.codec.handled < caller.total / 4
    assert reader.total > 10


def long_list(kind=dict, count=30):
    chance = random.Random(0)
    return [message(chance, kind) for _ in range(count)]


def warmed(annotation, build):
    caller = Caller(annotation)
    for _ in range(5):
        caller.call(build())
    return caller


@pytest.mark.parametrize(
    "alter",
    [
        lambda one: one.extra.update(n=True),
        lambda one: one.extra.update(n=1.0),
        lambda one: one.extra.update(n=one.extra.pop("n")),
        lambda one: one.extra["calls"][0].update(id=[1, "a"]),
        lambda one: vars(one).update(role=Role.USER),
        lambda one: one.model_fields_set.discard("role"),
        lambda one: object.__setattr__(one, "__class__", ToolMessage),
    ],
)
def test_a_change_in_place_that_equality_misses_is_noticed(alter):
    items = long_list(Message)
    snapshot = Snapshot(Codec(list[Message], "It").encode(items).value)
    assert snapshot.starts_with(items)
    alter(items[3])
    assert not snapshot.starts_with(items)
    assert snapshot.starts_with(items[:3])


def test_conversations_that_grow_side_by_side_and_a_window_each_cost_only_what_is_new():
    chance, caller, window = random.Random(1), Caller(list[Any]), Caller(list[Any])
    threads = [long_list(count=2) + [message(chance, dict) for _ in range(20)] for _ in range(6)]
    for turn in range(12):
        if turn == 4:
            caller.codec.handled = window.codec.handled = caller.total = window.total = 0
        for items in threads:
            items.append(message(chance, dict))
            caller.call(
                [*items, {"role": "user", "content": f"Turn {turn}. Be brief."}][
                    : None if turn % 2 else -1
                ]
            )
        window.call([threads[0][0], *threads[0][-20:]])
    assert caller.codec.handled < caller.total / 8
    assert window.codec.handled < window.total / 8


class Checked(BaseModel):
    messages: list[Any]

    @model_validator(mode="after")
    def _is_short(self):
        assert len(self.messages) <= 31
        return self


class Counted(BaseModel):
    messages: list[Any]
    most: int

    @field_validator("most")
    @classmethod
    def _covers(cls, most, info):
        assert len(info.data["messages"]) <= most
        return most


@pytest.mark.parametrize(
    ("annotation", "build"),
    [
        (Annotated[list[Any], Field(max_length=31)], lambda items: items),
        (Checked, lambda items: Checked.model_construct(messages=items)),
        (Any, lambda items: {"state": Checked.model_construct(messages=items)}),
        (Counted, lambda items: Counted.model_construct(messages=items, most=31)),
        (Annotated[str, Field(max_length=31_000)], lambda items: "x" * 1_000 * len(items)),
    ],
)
def test_a_rule_about_the_whole_list_still_sees_the_whole_list(annotation, build):
    caller = warmed(annotation, lambda: build(long_list()))
    with pytest.raises((InvalidValue, AssertionError)) as wanted:
        caller.whole.encode(build(long_list(count=32)))
    with pytest.raises(wanted.type):
        caller.growing.encode(caller.codec, build(long_list(count=32)), InvalidValue)


def test_a_bad_new_item_is_named_by_its_place_in_the_whole_list_and_the_size_limit_holds(
    monkeypatch,
):
    items = long_list(Message)
    caller = warmed(list[Message], lambda: items)
    with pytest.raises(InvalidValue, match=r"`\[30\]\.content`"):
        caller.growing.encode(caller.codec, [*items, {"content": 1}], InvalidValue)
    caller = warmed(list[Message], lambda: items)
    monkeypatch.setattr(limits, "VALUE_BYTES", 10_000)
    with pytest.raises(InvalidValue, match="over the size limit"):
        caller.growing.encode(caller.codec, items, InvalidValue)


class Private(Message):
    _seen: list[int] = PrivateAttr(default_factory=list)


def test_items_that_are_converted_or_cannot_be_copied_are_encoded_whole():
    for annotation, items in ((list[Message], long_list()), (list[Private], long_list(Private))):
        caller = warmed(annotation, items.copy)
        assert caller.call(items)[0] is not caller.call(items)[0]


def test_old_items_are_put_back_only_where_they_were_taken_out():
    caller, items = Caller(dict[str, Any]), json.loads(json.dumps(long_list()))
    for count in range(25, 30):
        read = caller.growing.decode(caller.codec, caller.whole.encode({"new": items[:count]}).text)
    assert read
    moved = {"old": items, "new": [1]}
    read = caller.growing.decode(caller.codec, caller.whole.encode(moved).text)
    assert read is None or read.value == moved
