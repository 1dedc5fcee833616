"""Values of the standard library's types and of Pydantic's, each with annotations that it fits."""

import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, IPv6Address
from pathlib import Path, PurePosixPath
from typing import Annotated, Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pytz
from dateutil import tz
from pydantic import BaseModel, Field, TypeAdapter

from tests.unit import value_examples as ex

BERLIN = ZoneInfo("Europe/Berlin")
IN_PYTZ = datetime(2027, 3, 27, 9, tzinfo=BERLIN).astimezone(pytz.timezone("Europe/Berlin"))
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
    ([[ex.Colour.PAIR]], list[list[ex.Colour]]),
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
    (IN_PYTZ, datetime),
    # Arithmetic has left winter time on a summer's day, and the constructor gives an old offset.
    (IN_PYTZ + timedelta(9), datetime),
    (datetime(2027, 3, 27, 9, tzinfo=pytz.timezone("Europe/Berlin")), datetime),
    (datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=tz.gettz("Europe/Berlin")), datetime),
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
