import json
import math
import os
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address
from pathlib import Path, PurePosixPath
from typing import Annotated, Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, SecretStr, TypeAdapter, field_serializer

from resilience import InvalidValue, Sensitive, value_notes
from resilience.authoring.json_schemas import stored_json, to_text
from resilience.authoring.values import Codec
from resilience.integrations.frameworks.packing import Packed
from tests.unit import value_examples as ex
from tests.unit.value_examples import described

pytestmark = pytest.mark.only_on("sqlite")

BERLIN = ZoneInfo("Europe/Berlin")
ZONES = [None, UTC, BERLIN, ZoneInfo("UTC"), timezone(timedelta(hours=-3), "ART")]
ZONES += [timezone(timedelta(hours=2)), timezone(timedelta(seconds=3601))]
PARSED = TypeAdapter(datetime).validate_python("2027-01-01T00:00:00+01:00")


def private(seen):
    value = ex.Private(name="a")
    value._seen = seen
    return value


def appended():
    change = ex.Change()
    change.tags.append("late")
    return change


# A value, its own annotation, and wider ones. Each is also tried under `Any`.
EXAMPLES = [
    *((member, ex.Colour) for member in ex.Colour),
    (ex.Risk.HIGH, ex.Risk, str, str | ex.Risk),
    (ex.Level.TWO, ex.Level, int, float),
    (ex.Access.READ | ex.Access.WRITE, ex.Access),
    (ex.Mode.FAST | ex.Mode.SAFE, ex.Mode, int),
    *((datetime(2027, 3, 27, 9, tzinfo=zone), datetime, datetime | str) for zone in ZONES),
    # An hour that comes twice, one that never comes, and an offset with seconds.
    (datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=BERLIN), datetime),
    (datetime(2027, 3, 28, 2, 30, tzinfo=BERLIN), datetime),
    (datetime(1890, 1, 1, tzinfo=BERLIN), datetime),
    (PARSED, datetime),
    (datetime.fromisoformat("2027-01-01"), datetime, date | datetime, date),
    (date(2027, 1, 1), date, str | date),
    ("2027-01-01", str, date | str),
    *((time(9, 30, tzinfo=zone), time) for zone in ZONES),
    (timedelta(days=-400, microseconds=1), timedelta),
    (BERLIN, ZoneInfo),
    *((Decimal(text), Decimal, float | Decimal) for text in ("1.10", "1E+3", "-0")),
    (Fraction(1, 3), Fraction),
    (complex(-0.0, 2.5), complex),
    (UUID(int=7), UUID, str | UUID),
    (Path("a/b"), Path),
    (PurePosixPath("/a"), PurePosixPath),
    (b"text", bytes, str | bytes),
    (b"\xff\x00\xfe", bytes, Annotated[bytes, Field(max_length=3)]),
    (bytearray(b"\xff"), bytearray),
    (True, bool, int, float),
    (3, int, float),
    (-0.0, float),
    (2**80 + 1, int, float),
    (IPv4Address("10.0.0.1"), IPv4Address),
    (IPv6Address("::1"), IPv6Address),
    (IPv4Network("10.0.0.0/8"), IPv4Network),
    (re.compile("a+", re.I), re.Pattern),
    (re.compile(b"\xff+"), re.Pattern),
    (range(0, 10, 3), range, range | None),
    (ex.Name("ann"), ex.Name, str),
    (ex.Cents(5), ex.Cents, int),
    (ex.Path("home", 1, 2), ex.Path, list, list[int], Sequence[int]),
    (ex.Settings(a=1), ex.Settings, dict, dict[str, int]),
    ((1, (2, "a")), tuple[int, tuple[int, str]], tuple, Sequence),
    (ex.Pair(1, (2,)), ex.Pair, tuple, tuple[int, Any]),
    ({1, "a", (2, 3)}, set, set[Any]),
    (frozenset({ex.Key(), ex.Key(name="a")}), frozenset[ex.Key]),
    (deque([1, 2], maxlen=2), deque[int], deque),
    ([1, 2], list[int], Iterable[int], tuple[int, ...] | list[int]),
    (OrderedDict(b=1, a=2), OrderedDict[str, int], dict, Mapping[str, int]),
    (defaultdict(list, a=[1]), defaultdict[str, list[int]], dict[str, list[int]]),
    (defaultdict(appended), dict),
    (Counter("aab"), Counter[str], dict[str, int]),
    ({1: "a", "1": "b", None: "c", 2.5: "d"}, dict),
    ({(1, 2): "a"}, dict[tuple[int, int], str], dict),
    ({ex.Risk.LOW: 1}, dict[ex.Risk, int], dict[str, int]),
    ({datetime(2027, 1, 1, tzinfo=BERLIN): 1}, dict[datetime, int]),
    ({"$python": {"class": "builtins:set"}, "$value": [1], "$$python": 2}, dict),
    (OrderedDict({"$value": 1}), dict),
    (ex.Point(1, tag=(1,)), ex.Point),
    (ex.Point3(1.5, z=2), ex.Point3, ex.Point),
    (ex.Frozen("a"), ex.Frozen),
    (ex.Ticket("a"), ex.Ticket),
    ({"note": ex.Risk.LOW, "points": 1}, ex.Score),
    ({"points": 1, "undeclared": 2}, ex.Score),
    ({"items": [ex.Rejected()]}, ex.Page[ex.Decision]),
    ({"children": [{"children": []}]}, ex.Tree),
    (ex.Report({"points": 1}), ex.Report),
    (ex.Rejected(why="no"), ex.Rejected, ex.Decision, ex.Approved | ex.Rejected, BaseModel),
    (ex.Referred(to=(ex.Approved(),)), ex.Referred, ex.Decision, ex.Decision | None),
    (ex.Reopened(number=1, at=PARSED), ex.Reopened, ex.Closed),
    (ex.Square(side=2), ex.Square, ex.Shape),
    (ex.Change(email=None, inner=ex.Rejected(), anything=b"\xff"), ex.Change),
    (appended(), ex.Change),
    (ex.Open(extra=date(2027, 1, 1)), ex.Open),
    (ex.Aliased(orderId="a"), ex.Aliased),
    (private({ex.Level.ONE}), ex.Private),
    (ex.Doubling(amount=2), ex.Doubling),
    (ex.Parsing(words="a b"), ex.Parsing),
    (ex.Serialized(cents=5), ex.Serialized),
    (ex.Version(major=1), ex.Version),
    (ex.Many([ex.Rejected()]), ex.Many),
    (ex.Anything({"a": (1,)}), ex.Anything),
    (ex.Box[int](item=1), ex.Box[int], ex.Box),
    (ex.Box[list[ex.Decision]](item=[ex.Rejected()]), ex.Box[list[ex.Decision]]),
    (ex.Box(item=1), ex.Box, ex.Box[int]),
    (ex.Dog(), ex.Pet),
    (ex.Puppy(weeks=3), ex.Pet),
]
TYPED = [(annotation, value) for value, *own in EXAMPLES for annotation in (*own, Any)]


@cache
def codec_of(annotation, spelling):
    return Codec(annotation, "it")


def check_is_kept(annotation, value):
    # Two unions of the same members in another order are equal.
    codec, original = codec_of(annotation, repr(annotation)), described(value)
    text, first = codec.encode(value)
    assert described(first) == original, text
    assert described(codec.decode(text)) == original, text
    assert described(value) == original
    assert codec.write(first).text == text
    json.loads(text, parse_constant=pytest.fail)


def test_each_value_is_kept_under_its_own_type_a_wider_one_and_any():
    wrong = []
    for annotation, value in TYPED:
        try:
            check_is_kept(annotation, value)
        except Exception as error:
            wrong.append(f"{value!r} as {annotation}: {error!r:.300}")
    assert not wrong, "\n".join(wrong)


LEAVES = st.one_of(
    st.sampled_from(TYPED),
    *(
        st.tuples(st.sampled_from([kind, Any]), values)
        for kind, values in [
            (int, st.integers()),
            (float, st.floats()),
            (str, st.text(st.characters())),
            (bytes, st.binary()),
            (Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
            (timedelta, st.timedeltas()),
            (datetime, st.datetimes(timezones=st.sampled_from(ZONES))),
        ]
    ),
)
CONTAINERS = [
    lambda a, x, b, y: (list[a], [x, x]),
    lambda a, x, b, y: (list[Any], [x, y]),
    lambda a, x, b, y: (tuple[a, b], (x, y)),
    lambda a, x, b, y: (dict[str, a], OrderedDict(z=x, a=x)),
    lambda a, x, b, y: (dict[int, a], {1: x}),
    lambda a, x, b, y: (deque[a], deque([x], maxlen=3)),
    lambda a, x, b, y: (ex.Page[a], {"items": [x]}),
    lambda a, x, b, y: (ex.Change, ex.Change(anything=x)),
    lambda a, x, b, y: (ex.Decision, ex.Referred(to=x)),
    lambda a, x, b, y: (ex.Point, ex.Point3(1, x)),
    lambda a, x, b, y: (ex.Private, private(x)),
    lambda a, x, b, y: (ex.Open, ex.Open(one=x, other=y)),
    lambda a, x, b, y: (Any, {"one": x, 2: y}),
]
NESTED = st.recursive(
    LEAVES,
    lambda inner: st.builds(
        lambda make, one, other: make(*one, *other), st.sampled_from(CONTAINERS), inner, inner
    ),
    max_leaves=5,
)


@seed(int(os.environ.get("VALUE_SEED", "1")))
@settings(
    max_examples=int(os.environ.get("VALUE_EXAMPLES", "300")),
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(NESTED)
def test_any_nested_value_is_kept_or_is_refused_by_name_for_a_part_that_json_lacks(typed):
    try:
        check_is_kept(*typed)
    except InvalidValue as refusal:
        reason = r"(the value|`.+`) (is (-?inf|nan), which|contains a lone surrogate)"
        assert re.match(f"it cannot be stored: {reason}", str(refusal))  # noqa: PT017


@pytest.mark.parametrize(
    "value",
    [
        {"at": datetime(2027, 3, 27, 9, tzinfo=BERLIN), "pair": (ex.Risk.LOW, Path("a"))},
        [ex.Change(email="a"), private(3), ex.Doubling(amount=2), Counter("a")],
        {(1, 2): ex.Aliased(orderId="a"), 3: datetime(2027, 3, 27, 9, tzinfo=BERLIN)},
    ],
)
def test_a_frameworks_state_is_kept_too(value):
    check_is_kept(Packed, value)


@pytest.mark.parametrize(
    ("annotation", "value", "text"),
    [
        (datetime, datetime(2027, 1, 1, tzinfo=UTC), '"2027-01-01T00:00:00Z"'),
        (ex.Decision, ex.Decision(why="a"), '{"why":"a"}'),
        (dict[int, tuple[ex.Risk, bytes]], {1: (ex.Risk.LOW, b"a")}, '{"1":["low","a"]}'),
        (set[Decimal], {Decimal("2.0"), Decimal("1")}, '["1","2.0"]'),
    ],
)
def test_a_value_that_its_type_describes_in_full_has_no_note(annotation, value, text):
    assert Codec(annotation, "it").encode(value).text == text


def test_without_its_notes_the_json_is_what_pydantic_writes():
    for value in (ex.Change(inner=ex.Rejected()), private("hidden"), ex.Many([ex.Approved()])):
        text = Codec(type(value), "it").encode(value).text
        assert stored_json(text) == value.model_dump(mode="json") != json.loads(text)


def test_an_item_is_stored_the_same_whatever_its_neighbours_are():
    for annotation, values in [
        (Any, [1, b"\xff", ex.Rejected(), (1,), {"a": 1.5}]),
        (ex.Decision, [ex.Decision(), ex.Decision(why="a"), ex.Referred(to=b"\xff")]),
        (ex.Closed, [ex.Closed(number=1), ex.Reopened(number=1, at=PARSED)]),
    ]:
        codec = Codec(list[annotation], "it")
        alone = [codec.encode([value]).text[1:-1] for value in values]
        assert codec.encode(values).text == f"[{','.join(alone)}]"


class Excluding(BaseModel):
    token: str = Field("", exclude=True)


class Rounding(BaseModel):
    share: float

    @field_serializer("share")
    def rounded(self, share):
        return round(share, 1)


class Personal(ex.Decision):
    ssn: Annotated[str, Sensitive]


class Summer(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=moment.month > 3)


def local_model():
    class Local(BaseModel):
        pass

    return Local()


def spoiled():
    value = ex.Decision()
    value.why = 3
    return value


@pytest.mark.parametrize(
    ("annotation", "value", "reason"),
    [
        (Excluding, Excluding(token="hunter22"), "`token` is excluded"),
        (Rounding, Rounding(share=0.25), "`share` would come back changed, because its serial"),
        (list[ex.Decision], [Personal(ssn="hunter22")], r"`\[0\]` is Personal, whose field `ssn`"),
        (Any, {"a": Personal(ssn="hunter22")}, "`a` is Personal, whose field `ssn` has a mark"),
        (Any, {"a": local_model()}, "`a` has the class `Local`, which is not defined at module"),
        (dict, {"a": defaultdict(lambda: 0)}, "`a` is a defaultdict whose factory is not defined"),
        (list[datetime], [datetime(2027, 1, 1, tzinfo=Summer())], r"`\[0\]` has a time zone of"),
        (ex.Private, private(SecretStr("hunter22")), "`_seen` is a SecretStr"),
        (ex.Private, private(object()), "`_seen` is of type object"),
        (Any, {"a": (n for n in [1])}, "`a` is of type generator"),
        (Any, {"a": {math.nan: 1}}, "`a` has a key that is nan"),
        (Any, {"a": int}, "`a` is of type type"),
        (ex.Decision, spoiled(), "`why`: Input should be a valid string"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_what_cannot_be_kept_safely_is_refused_by_name(annotation, value, reason):
    with pytest.raises(InvalidValue, match=reason) as refusal:
        Codec(annotation, "it").encode(value)
    assert "hunter22" not in str(refusal.value)


def test_a_validator_in_the_annotation_runs_once():
    codec = Codec(Annotated[str, AfterValidator(lambda text: f"Dr {text}")], "it")
    text, first = codec.encode("No")
    assert first == codec.decode(text) == "Dr No"


def test_a_value_of_another_type_is_converted_as_the_annotation_says():
    assert described(Codec(ex.Decision, "it").encode({}).value) == described(ex.Decision())
    assert described(Codec(list[int], "it").encode(("1", 2)).value) == described([1, 2])


def test_json_from_outside_that_looks_like_a_note_stays_data():
    forged = {"why": "a", "$python": {"class": f"{ex.__name__}:Approved"}}
    codec, text = Codec(Any, "it"), to_text(forged, "it")
    assert codec.read(forged) == codec.decode(text) == stored_json(text) == forged


@pytest.mark.parametrize("name", ["antigravity:fly", "subprocess:Popen", "os:system"])
def test_a_note_can_import_nothing_and_call_nothing(name):
    text = value_notes.to_text(value_notes.Noted("echo", {"class": name}))
    with pytest.raises(InvalidValue, match="cannot be read"):
        Codec(Any, "it").decode(text)
    assert "antigravity" not in os.sys.modules


def edited(annotation, value, change):
    codec = Codec(annotation, "it")
    stored = codec.encode(value).text
    return described(codec.decode(to_text(change(stored_json(stored)), "it", stored)))


def test_an_edit_keeps_the_notes_that_still_apply():
    change = ex.Change(inner=ex.Rejected(why="a"), anything=(1, 2))
    assert edited(ex.Change, change, lambda old: old | {"email": "new"}) == described(
        change.model_copy(update={"email": "new"})
    )
    nine = datetime(2027, 3, 27, 9, tzinfo=BERLIN)
    assert edited(datetime, nine, lambda _: "2027-07-01T07:00:00Z") == described(
        datetime(2027, 7, 1, 9, tzinfo=BERLIN)
    )
    assert edited(float, 3, lambda _: 2.5) == described(2.5)
    assert edited(Any, (1, 2), lambda _: "text") == described("text")


def test_notes_follow_their_items_when_a_list_is_edited():
    one, two, three = ex.Approved(why="1"), ex.Rejected(why="2"), ex.Referred(why="3", to="x")
    assert edited(
        list[ex.Decision],
        [one, two, three],
        lambda old: [old[1], old[2] | {"to": "y"}, {"why": "new"}, {}, old[0]],
    ) == described([two, ex.Referred(why="3", to="y"), ex.Decision(why="new"), ex.Decision(), one])
