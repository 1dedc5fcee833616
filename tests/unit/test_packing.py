import enum
import json
from dataclasses import dataclass, is_dataclass
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, TypeAdapter

import resilience
from resilience import Backoff, Budget, Degradation, File, InvalidValue
from resilience.authoring.values import Codec
from resilience.diagnosis.causes import Cause, Layer
from resilience.hashing import digest
from resilience.integrations.client import TaskEvent
from resilience.integrations.frameworks.packing import Packed, pack, unpack
from resilience.integrations.frameworks.shared_context import Snapshot
from resilience.statuses import Status

CODEC = Codec(Packed, "It")


class Colour(enum.Enum):
    RED = 1


class Box(BaseModel):
    content: Any = None


@dataclass(frozen=True)
class Trap:
    content: Any

    def __post_init__(self):
        assert self.content != "made"


KEYS = st.sampled_from(["a", "__class__", 1, (2, 3)])
PLAIN = (
    st.none()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(max_size=3)
    | st.binary(max_size=3)
)
LEAVES = PLAIN | st.datetimes() | st.uuids() | st.timedeltas() | st.just(Colour.RED) | st.sets(KEYS)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.dictionaries(KEYS, inner)
        | st.builds(Box, content=inner)
        | st.builds(Trap, inner)
    ),
    max_leaves=8,
)


@given(VALUES)
def test_a_value_comes_back_as_it_was(value):
    assert CODEC.decode(CODEC.encode(value).text) == value


def test_reading_imports_nothing_and_calls_no_constructor():
    assert unpack({"__class__": f"{__name__}:Trap", "content": "made"}).content == "made"
    for name in ("subprocess:Popen", "antigravity:geohash", "os:system"):
        with pytest.raises(InvalidValue):
            unpack({"__class__": name, "args": "true"})


# Each of our values, with what release 0.3.0 gave for it: the stored text, and a hash of the type's
# JSON Schema. Both are part of steps' inputs, so a change makes unfinished tasks repeat steps.
RELEASED = [
    (
        Backoff(first=2),
        '{"__class__": "resilience.policy.retries:Backoff", "first": 2.0, "cap": 60.0, '
        '"retry_after_cap": 300.0}',
        "0a34fb55e1d0b182",
    ),
    (
        Budget(tokens=5),
        '{"__class__": "resilience.policy.retries:Budget", "attempts": null, "seconds": null, '
        '"tokens": 5, "cost": null}',
        "3515bd6117e47ad3",
    ),
    (
        Degradation("a", "a", Layer.PATH, "skip", "", Cause.RATE_LIMIT),
        '{"__class__": "resilience.authoring.degradations:Degradation", "path": "a", "agent": '
        '"a", "layer": {"__class__": "resilience.policy.diagnosis:Layer", "value": "path"}, '
        '"rule": "skip", "detail": "", "cause": {"__class__": '
        '"resilience.policy.diagnosis:Cause", "value": "rate_limit"}, "notice": "", '
        '"refresh_task": null}',
        "065da36ed675470a",
    ),
    (
        File.describing("0" * 64, 3, "a.txt", None),
        '{"__class__": "resilience.authoring.files:File", "content": '
        '"resilience-file:0000000000000000000000000000000000000000000000000000000000000000", '
        '"name": "a.txt", "media_type": "text/plain", "size": 3}',
        "4a496b36c8f3f0f8",
    ),
    (
        TaskEvent("emit", 1),
        '{"__class__": "resilience.integrations.client.plans:TaskEvent", "kind": "emit", "data": '
        '1, "id": "", "path": "", "attempt": 0, "number": 0}',
        "ab79fd2797bd12cc",
    ),
    (
        Status.HELD,
        '{"__class__": "resilience.policy.statuses:Status", "value": "held"}',
        "2f9329dedc1b62c4",
    ),
]


@pytest.mark.parametrize(("value", "text"), [row[:2] for row in RELEASED])
def test_our_own_classes_are_stored_and_read_under_their_released_names(value, text):
    assert json.dumps(pack(value)) == text
    read = CODEC.decode(text)
    assert (type(read), read) == (type(value), value)


@pytest.mark.parametrize(("value", "schema_hash"), [row[::2] for row in RELEASED])
def test_our_own_classes_keep_the_schema_that_a_model_is_sent(value, schema_hash):
    assert digest(json.dumps(TypeAdapter(type(value)).json_schema()))[:16] == schema_hash


def test_a_shared_context_that_holds_one_of_our_values_keeps_its_released_hash():
    released = "6a2a5d4012002da00c7eb91dd1888e2e656ef4b99e3adce5f4c5e2a22ca04dda"
    assert Snapshot({"budget": Budget(tokens=5)}).digest == released


def test_every_public_class_that_can_be_stored_has_its_stored_name_tested():
    public = [getattr(resilience, name) for name in resilience.__all__]
    classes = [one for one in public if isinstance(one, type)]
    storable = {
        one for one in classes if is_dataclass(one) or issubclass(one, BaseModel | enum.Enum)
    }
    assert storable - {type(row[0]) for row in RELEASED} == set()
