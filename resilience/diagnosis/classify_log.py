"""Diagnose a failure that is known only from a log, for `resilience classify`. Needs no Django."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from resilience.authoring.values import describe_problems
from resilience.diagnosis.causes import NATURES
from resilience.diagnosis.matching import Library
from resilience.diagnosis.patterns import Example
from resilience.errors import InvalidValue
from resilience.validation import storable


@dataclass(frozen=True)
class Verdict:
    """The diagnosis of a logged failure. `pattern` is None if no pattern matched."""

    pattern: str | None
    cause: str
    action: str
    layer: str | None
    kind: str
    advice: str


def classify(library: Library, given: Any) -> Verdict:
    """Diagnose a logged failure with the patterns in `library`.

    `given` is a dict with one or more of `exception`, `status`, `message`, `provider`, `tool` and
    `model`.
    """
    found = library.diagnose(_example(given).symptoms())
    layer, kind = found.layer and found.layer.value, NATURES[found.cause].kind.value
    return Verdict(
        found.pattern or None, found.cause.value, found.action.value, layer, kind, found.advice
    )


def _example(given: Any) -> Example:
    if not isinstance(given, dict):
        raise InvalidValue('A failure is a JSON object, like {"status": 429, "message": "..."}.')
    fields = {key.strip().lower(): value for key, value in given.items()}
    if fields.keys().isdisjoint(Example.model_fields):
        raise InvalidValue(f"The failure has none of: {', '.join(Example.model_fields)}.")
    if isinstance(fields.get("message"), dict | list | int):
        fields["message"] = json.dumps(fields["message"], ensure_ascii=False)
    texts = {k: storable(v).strip() or None for k, v in fields.items() if isinstance(v, str)}
    try:
        return Example.model_validate(fields | texts)
    except ValidationError as error:
        raise InvalidValue(f"The failure is not valid: {describe_problems(error)}.") from None
