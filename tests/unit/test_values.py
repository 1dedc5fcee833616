import dataclasses
import json
import math
import sys
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr, computed_field

from resilience import InvalidValue, UsageError
from resilience.authoring.values import Codec
from resilience.hashing import input_hash
from tests.support import run

pytestmark = pytest.mark.only_on("sqlite")

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
)


class Animal(BaseModel):
    name: str


class Dog(Animal):
    breed: str


class Login(BaseModel):
    password: SecretStr


class Reading(BaseModel):
    level: float | None


class Order(BaseModel):
    order_id: str = Field(alias="orderId")
    placed: datetime
    price: Decimal
    tags: frozenset[str]

    @computed_field
    def double(self) -> Decimal:
        return self.price * 2


@dataclasses.dataclass
class Point:
    x: int


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@given(json_values)
def test_any_json_value_comes_back_equal_and_is_plain_json(value):
    text, loaded = Codec(Any, "it").encode(value)
    assert loaded == value == json.loads(text)
    assert "\x00" not in text


@given(st.dictionaries(st.text(), json_values, min_size=2, max_size=4))
def test_a_dict_keeps_its_order_and_its_hash_ignores_it(value):
    codec = Codec(Any, "it")
    backwards = dict(reversed(value.items()))
    assert list(codec.encode(backwards).value) == list(backwards)
    assert input_hash({"a": codec.encode(value).text}) == input_hash(
        {"a": codec.encode(backwards).text}
    )


def test_integers_that_a_float_would_confuse_hash_apart():
    assert input_hash({"a": f"[{2**80}]"}) != input_hash({"a": f"[{2**80 + 1}]"})


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (
            Order,
            Order(orderId="7", placed=datetime.now(UTC), price=Decimal("1.10"), tags={"b", "a"}),
        ),
        (list[Point], [Point(1)]),
        (dict[int, tuple[str, bytes]], {1: ("a", b"b")}),
        (list[Animal], [Dog(name="Rex", breed="pug")]),
        (dict[str, Any], {"when": datetime.now(UTC)}),
        (Any, {1: Animal(name="a")}),
        (str, "nul \x00 inside"),
        (Any, nested(150)),
    ],
)
def test_typed_values_survive(annotation, value):
    codec = Codec(annotation, "it")
    assert codec.decode(codec.encode(value).text) == value


@pytest.mark.parametrize(
    ("annotation", "value", "named"),
    [
        (Login, Login(password="hunter22"), "`password` is a SecretStr"),
        (Reading, Reading(level=math.inf), "`level` is inf"),
        (float, math.nan, "is nan"),
        (Any, {"x": object()}, "`x` is of type object, which is not JSON"),
        (Animal, Animal(name="\ud83d"), "`name` contains a lone surrogate"),
        (Any, nested(5_000), "nested more than 200 levels"),
        (Animal, {"name": 3}, "`name`: Input should be a valid string"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_value_that_would_not_survive_is_refused_by_name(annotation, value, named):
    with pytest.raises(InvalidValue, match=named) as refusal:
        Codec(annotation, "it").encode(value)
    assert "hunter22" not in str(refusal.value)


def test_a_type_that_is_not_data_is_refused():
    class Client:
        pass

    with pytest.raises(UsageError, match="JSON cannot hold"):
        Codec(Client, "it")


def test_a_set_is_stored_the_same_way_by_every_process():
    program = (
        "from resilience.authoring.values import Codec;"
        "print(Codec(dict[str, set[str]], '').encode({'a': set('qwertyuiop')}).text)"
    )
    texts = {run(sys.executable, "-c", program, env={"PYTHONHASHSEED": seed}) for seed in (1, 2)}
    assert len(texts) == 1
