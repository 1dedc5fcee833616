"""Classes that use the features of Pydantic and the standard library, and a strict description."""

import dataclasses
import enum
import itertools
import threading
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from datetime import datetime, time
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    computed_field,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)

T = TypeVar("T")


def described(value):
    """Return all that code can observe of a value. It shares nothing with the code under test."""
    kind = type(value)
    state = {
        name: described(part)
        for name, part in getattr(value, "__dict__", {}).items()
        if not isinstance(value, enum.Enum) and name not in ("slow", "exploded")
    }
    if isinstance(value, BaseModel):
        private = {n: v for n, v in (value.__pydantic_private__ or {}).items() if n != "_lock"}
        return kind, state, sorted(value.model_fields_set), described((value.model_extra, private))
    if dataclasses.is_dataclass(value):
        return kind, state, [described(getattr(value, f.name)) for f in dataclasses.fields(value)]
    if isinstance(value, dict):
        factory = value.default_factory.__qualname__ if isinstance(value, defaultdict) else None
        return kind, state, factory, [(described(k), described(v)) for k, v in value.items()]
    if isinstance(value, set | frozenset):
        return kind, sorted(repr(described(item)) for item in value)
    if isinstance(value, list | tuple | deque):
        return kind, state, getattr(value, "maxlen", None), list(map(described, value))
    if isinstance(value, datetime | time):
        return kind, repr(value), type(value.tzinfo), value.fold, value.utcoffset()
    return kind, repr(value), state if isinstance(value, str | int) else None


class Colour(enum.Enum):
    RED = 1
    PAIR = (1, 2)
    NAME = "name"


class Risk(enum.StrEnum):
    LOW = "low"
    HIGH = "high"


class Level(enum.IntEnum):
    ONE = 1
    TWO = 2


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Mode(enum.IntFlag):
    FAST = 1
    SAFE = 4


class Name(str):
    __slots__ = ()


class Cents(int):
    pass


class Path(list):
    def __init__(self, label, *steps):
        super().__init__(steps)
        self.label = label


class Settings(dict):
    pass


class Pair(NamedTuple):
    left: int
    right: Any = None


@dataclasses.dataclass
class Point:
    x: float
    tag: Any = None


@dataclasses.dataclass
class Point3(Point):
    z: int = 0


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    name: str


@dataclasses.dataclass
class Ticket:
    title: str
    number: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.title += "!"
        self.number = next(_numbers)
        self.opened = {self.number}


_numbers = itertools.count()


class Score(TypedDict):
    points: int
    note: NotRequired[Any]


class Page(TypedDict, Generic[T]):
    items: list[T]


class Tree(TypedDict):
    children: "list[Tree]"


@dataclasses.dataclass
class Report:
    score: Score


class Decision(BaseModel):
    why: str = ""


class Approved(Decision):
    pass


class Rejected(Decision):
    pass


class Referred(Decision):
    to: Any
    urgent: bool = False


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    number: int


class Reopened(Closed):
    at: datetime


class Shape(BaseModel, ABC):
    @abstractmethod
    def area(self): ...


class Square(Shape):
    side: int

    def area(self):
        return self.side**2


class Change(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    email: str | None = None
    tags: list[str] = []
    inner: Decision | None = None
    anything: Any = None


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    known: int = 0


class Aliased(BaseModel):
    order_id: str = Field(alias="orderId")
    kind: str = Field("plain", serialization_alias="type")

    @computed_field
    def loud(self) -> str:
        return self.order_id.upper()

    @cached_property
    def slow(self):
        return object()


class Private(BaseModel):
    name: str
    _seen: Any = PrivateAttr(None)
    _lock: Any = PrivateAttr(default_factory=threading.Lock)


class Doubling(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def double(cls, amount):
        return amount * 2


class Parsing(BaseModel):
    words: list[str]

    @field_validator("words", mode="before")
    @classmethod
    def split(cls, text):
        return text.split()


class Serialized(BaseModel):
    cents: int
    note: str = ""

    @field_serializer("cents")
    def as_text(self, cents):
        return str(cents)


class Version(BaseModel):
    major: int
    minor: int = 0

    @model_serializer
    def as_text(self) -> str:
        return f"{self.major}.{self.minor}"

    @model_validator(mode="before")
    @classmethod
    def from_text(cls, given):
        return (
            dict(zip(("major", "minor"), given.split("."), strict=True))
            if isinstance(given, str)
            else given
        )


class Many(RootModel[list[Decision]]):
    pass


class Anything(RootModel[Any]):
    pass


class Box(BaseModel, Generic[T]):
    item: T


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Puppy(Dog):
    weeks: int = 8


class Key(BaseModel, frozen=True):
    name: str = ""


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
