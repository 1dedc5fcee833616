"""Read a lookup's answer. Only a clear answer settles an unknown outcome."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import suppress
from enum import Enum, auto
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel

from resilience.authoring.contracts import Contract
from resilience.policy.errors import InvalidValue


class Found(Enum):
    YES = auto()
    NO = auto()
    UNCLEAR = auto()


def was_found(answer: Any, tool: Contract, lookup: Callable[..., Any]) -> Found:
    """Whether the lookup's answer says that the tool's call has landed."""
    if answer is None:
        return Found.NO
    if isinstance(answer, Iterator):
        # It is true even when it is empty, and looking into it would use it up.
        return Found.UNCLEAR
    could_be_result = False
    with suppress(InvalidValue):
        could_be_result = not tool.returns_nothing and bool(tool.output.encode(answer))
    if could_be_result and isinstance(answer, int | float | str) and _declares_none(lookup):
        return Found.YES
    if _is_empty(answer):
        # `[]` may be a list of no matches, or the very result of a tool that returns a list.
        return Found.UNCLEAR if could_be_result else Found.NO
    return Found.YES if could_be_result or _is_a_match(answer) else Found.UNCLEAR


def _declares_none(lookup: Callable[..., Any]) -> bool:
    """A lookup that is declared `-> int | None` has None for "not found". Its 0 is a result."""
    with suppress(NameError, TypeError):
        return type(None) in get_args(get_type_hints(lookup).get("return"))
    return False


def _is_empty(value: Any) -> bool:
    if isinstance(value, Sized):
        return len(value) == 0
    return value is None or (isinstance(value, int | float) and not value)


def _is_a_match(answer: Any) -> bool:
    """An HTTP response and `{"data": []}` are true, even with nothing in them."""
    if isinstance(answer, BaseModel):
        answer = dict(answer)
    elif dataclasses.is_dataclass(answer) and not isinstance(answer, type):
        answer = dataclasses.asdict(answer)
    if isinstance(answer, Mapping):
        return not any(map(_is_empty, answer.values()))
    if isinstance(answer, list | tuple | set):
        return not all(map(_is_empty, answer))
    return isinstance(answer, int | str)
