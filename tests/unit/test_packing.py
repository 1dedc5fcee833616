import enum
from dataclasses import dataclass
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from resilience import InvalidValue
from resilience.authoring.values import Codec
from resilience.integrations.frameworks.packing import Packed, unpack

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
