"""The kinds of fallback that a step can declare, and the fidelity levels of an output."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ValidationError

from resilience.diagnosis.causes import Layer
from resilience.errors import UsageError
from resilience.fallback_rules.rules import FIDELITY_LEVELS, Row

if TYPE_CHECKING:
    from resilience.authoring.steps import Step


_DECODER = json.JSONDecoder()
_BEFORE_NAME, _BEFORE_VALUE = re.compile(r'\s*[{,]\s*(?=")'), re.compile(r"\s*:\s*")
_AFTER_VALUE = re.compile(r"\s*[,}]")

# When to start on a ladder's model: keywords to find in the input, or a function of the arguments.
Route = Sequence[str] | Callable[..., object]


@dataclass(frozen=True)
class Levels:
    """The sets of output fields that a fidelity fallback can keep.

    Each level includes the previous one. The first has the essential fields, and the last has all.
    """

    fields: tuple[frozenset[str], ...]
    confidence: str | None

    @classmethod
    def of(cls, added: Sequence[Sequence[str]], confidence: str | None) -> Levels:
        """Build the levels from the list of fields that each level adds."""
        if not 2 <= len(added) <= FIDELITY_LEVELS or any(
            isinstance(one, str) or not one for one in added
        ):
            raise UsageError(
                f"Give 2 to {FIDELITY_LEVELS} levels, each a list of the fields that it adds."
            )
        so_far = (frozenset().union(*added[: n + 1]) for n in range(len(added)))
        return cls(tuple(so_far), confidence)

    def check(self, output: Any, owner: str) -> None:
        """Raise `UsageError` unless the levels fit the output type of the step `owner`."""
        if not (isinstance(output, type) and issubclass(output, BaseModel)):
            raise UsageError(
                f"`{owner}` has levels of fidelity, so it must return a Pydantic model."
            )
        declared = output.model_fields
        listed = self.fields[-1] | ({self.confidence} if self.confidence else set())
        for name in sorted(listed ^ declared.keys()):
            problem = "is in no level" if name in declared else f"is no field of {output.__name__}"
            raise UsageError(f"In the fidelity of `{owner}`, `{name}` {problem}.")
        for name in sorted(self.fields[-1] - self.fields[0]):
            if declared[name].is_required():
                raise UsageError(f"`{owner}` may drop `{name}`, so that field needs a default.")

    def cut(self, output: type[BaseModel], values: Mapping[str, Any], level: int) -> dict[str, Any]:
        """Return only the fields of one level, counted from 1.

        The confidence field is lowered by the share of fields that were dropped.
        """
        kept = self.fields[level - 1]
        result = {name: value for name, value in values.items() if name in kept}
        if name := self.confidence:
            stated = values.get(name, output.model_fields[name].default)
            if isinstance(stated, int | float):
                digits = None if output.model_fields[name].annotation is int else 6
                result[name] = round(stated * len(kept) / len(self.fields[-1]), digits)
        return result

    def rescue(
        self, output: type[BaseModel], text: str, highest: int
    ) -> tuple[int, dict[str, Any]] | None:
        """Recover fields from an incomplete or invalid JSON answer.

        Return the highest level, up to `highest`, whose fields are all complete and valid, with
        those fields. Return None if not even the first level is.
        """
        values, is_closed = _whole_members(text)
        invalid: set[object] = set()
        try:
            output.model_validate_json(json.dumps(values), by_alias=False, by_name=True)
        except ValidationError as error:
            invalid = {place for item in error.errors() for place in item["loc"][:1]}
        values = {name: value for name, value in values.items() if name not in invalid}
        # In an answer that was finished, a field with a default may have been left out on purpose.
        usable = self.fields[-1] - invalid if is_closed else values.keys()
        level = min(sum(fields <= usable for fields in self.fields), highest)
        return (level, self.cut(output, values, level)) if level else None


def _whole_members(text: str) -> tuple[dict[str, Any], bool]:
    """Parse a JSON object that may be cut off.

    Return its complete members, and whether the object was closed.
    """
    members: dict[str, Any] = {}
    at = max(text.find("{"), 0)
    try:
        while opening := _BEFORE_NAME.match(text, at):
            name, at = _DECODER.raw_decode(text, opening.end())
            if not (colon := _BEFORE_VALUE.match(text, at)):
                break
            value, at = _DECODER.raw_decode(text, colon.end())
            # `12` may be the start of `1250`.
            if not isinstance(value, int | float) or _AFTER_VALUE.match(text, at):
                members[name] = value
            if text[at : at + 100].lstrip().startswith("}"):
                return members, True
    except (ValueError, RecursionError):
        pass
    return members, False


@dataclass(frozen=True, kw_only=True)
class Fallback:
    """The base class of a step's declared fallbacks, with the options that they share."""

    kind: ClassVar[str]

    name: str
    layer: Layer
    cost_ms: float = 0.0
    # How well it replaces the step, from 0 to 1. The highest weight is tried first.
    weight: float = 1.0
    notice: str = ""
    refresh_after: float | None = None

    @property
    def fidelity_levels(self) -> int:
        """The number of levels of fidelity that it declares."""
        return 0

    def describe(self) -> dict[str, Any]:
        """Return the declaration as plain values for the console, which cannot import it."""
        shared = {name: getattr(self, name) for name in Fallback.__dataclass_fields__}
        return {**shared, **self._details()}

    def _details(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True, kw_only=True)
class Substitute(Fallback):
    """A fallback that calls another agent or tool with the same arguments."""

    kind = "substitute"
    step: Step[..., Any]


@dataclass(frozen=True, kw_only=True)
class Table(Fallback):
    """A fallback that answers from the first matching row of a decision table."""

    kind = "table"
    rows: tuple[Row, ...]

    def _details(self) -> dict[str, Any]:
        return {"rows": [row.model_dump(mode="json") for row in self.rows]}


@dataclass(frozen=True, kw_only=True)
class LastGood(Fallback):
    """A fallback that returns the step's last good output for the same input and subject."""

    kind = "last_good"
    max_age: float

    def _details(self) -> dict[str, Any]:
        return {"max_age": self.max_age}


@dataclass(frozen=True, kw_only=True)
class Skip(Fallback):
    """The fallback of an optional agent, which returns None."""

    kind = "skip"


@dataclass(frozen=True, kw_only=True)
class Fidelity(Fallback):
    """A fallback that keeps only some fields of the step's output."""

    kind = "fidelity"
    levels: Levels

    @property
    def fidelity_levels(self) -> int:
        return len(self.levels.fields)

    def _details(self) -> dict[str, Any]:
        return {"levels": [sorted(fields) for fields in self.levels.fields]}


@dataclass(frozen=True, kw_only=True)
class Ladder(Fallback):
    """A fallback that runs the agent on another model."""

    kind = "ladder"
    # The lightest first.
    models: tuple[str, ...]
    start: str
    routes: Mapping[str, Route] = field(default_factory=dict)
    confidence: str = "confidence"
    step_up_below: float | None = None

    def _details(self) -> dict[str, Any]:
        return {"models": self.models, "start": self.start}


@dataclass(frozen=True)
class LadderModel:
    """Says which model of its ladder a copy of an agent runs on."""

    ladder: Ladder
    model: str
    # Whether this model is heavier than the first, so that its confidence is checked too.
    is_heavier: bool
    is_last: bool
