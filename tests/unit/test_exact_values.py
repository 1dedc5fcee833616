import dataclasses
import json
import math
import os
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, SecretStr, field_serializer

from resilience import InvalidValue, Sensitive, value_notes
from resilience.authoring.contracts import Contract, Migrations
from resilience.authoring.json_schemas import stored_json, to_text
from resilience.authoring.values import Codec
from resilience.integrations.frameworks.packing import Packed
from resilience.integrations.llm.answers import AnswerType
from tests.support import ROOT, run
from tests.unit import value_examples as ex
from tests.unit.typed_values import BERLIN, PARSED, TYPED, ZONES, private
from tests.unit.value_examples import described

pytestmark = pytest.mark.only_on("sqlite")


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


def test_each_value_is_kept_as_the_input_of_a_task():
    for annotation, value in TYPED:

        def flow(given: annotation): ...

        contract = Contract(flow, "flow")
        text = contract.bind((value,), {}).texts["given"]
        assert "given" in contract.input_schema["properties"]
        read = contract.input.decode(f'{{"given":{text}}}')
        assert described(read["given"]) == described(value), annotation


def test_another_process_reads_the_same_values():
    program = (
        "import json, sys; from resilience.authoring.values import Codec\n"
        "from tests.unit.typed_values import TYPED, ex\n"
        "for (kind, _), text in zip(TYPED, json.load(sys.stdin)):\n"
        "    print(ascii(ex.described(Codec(kind, '').decode(text))))"
    )
    texts = [codec_of(kind, repr(kind)).encode(value).text for kind, value in TYPED]
    env = {"PYTHONHASHSEED": 7, "PYTHONPATH": ROOT}
    read = run(sys.executable, "-c", program, input=json.dumps(texts), env=env)
    assert read.splitlines() == [ascii(described(value)) for _, value in TYPED]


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


def test_an_iterator_that_is_declared_as_a_list_loses_no_item():
    assert Codec(dict[str, list[int]], "it").encode({"a": iter([1, 2])}).value == {"a": [1, 2]}


@dataclasses.dataclass
class Folder:
    made_at: datetime
    inside: "list[Folder]"

    def __post_init__(self):
        for one in self.inside:
            one.parent = self


def test_a_link_to_a_parent_that_a_class_makes_for_itself_is_made_again():
    made_at = datetime(2027, 1, 1, tzinfo=UTC)
    top = Codec(Folder, "it").encode(Folder(made_at, [Folder(made_at, [])])).value
    assert top.inside[0].parent is top


def test_text_from_a_model_that_is_not_unicode_is_a_bad_value():
    with pytest.raises(InvalidValue, match="not valid Unicode"):
        Codec(ex.Decision, "it").read({"why": "\ud83d"})


def test_json_from_outside_that_looks_like_a_note_stays_data():
    forged = {"why": "a", "$python": {"class": f"{ex.__name__}:Approved"}}
    codec, text = Codec(Any, "it"), to_text(forged, "it")
    assert codec.read(forged) == codec.decode(text) == stored_json(text) == forged


@pytest.mark.parametrize("name", ["antigravity:fly", "subprocess:Popen", "os:system"])
def test_a_note_can_import_nothing_and_call_nothing(name):
    text = value_notes.to_text(value_notes.Noted("echo", {"class": name}))
    with pytest.raises(InvalidValue, match="cannot be read"):
        Codec(Any, "it").decode(text)
    assert "antigravity" not in sys.modules


def test_a_models_answer_keeps_which_fields_it_gave_and_is_validated_once():
    for kind, said in ((ex.Decision, "{}"), (ex.Doubling, '{"amount": 2}')):
        shape = AnswerType(kind)
        assert described(shape.codec.read(shape.read(said))) == described(
            kind.model_validate_json(said)
        )


def test_a_migration_gets_plain_json_and_its_result_keeps_the_class():
    codec, migrations = Codec(ex.Decision, "it"), Migrations("decide", 2)
    migrations.add(1, lambda old: {"why": " ".join(old)})
    migrated = migrations.load(codec.encode(ex.Rejected()).text, 1, codec)
    assert described(migrated.value) == described(ex.Rejected(why="why"))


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
