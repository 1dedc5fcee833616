"""Replace known sensitive values with `[masked]` in what an operation returns."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from resilience import step_paths
from resilience.authoring.field_annotations import parts_of

T = TypeVar("T")

MASK = "[masked]"
# A shorter value is hidden where it stands alone, but not inside other text.
_SHORTEST_IN_TEXT = 3
# Up to this length it must be a whole word, or it would be found inside innocent ones.
_LONGEST_WORD = 6
_DATA = {"input", "output", "arguments", "facts", "fresh", "before", "after", "response"}
# A value with few possibilities could be found from these by trying each.
_HASHES = {"input_hash", "output_hash", "signature"}
# The product's own ids and words, which pages depend on. Every other text is searched.
_NEVER_MASKED = {
    "id",
    "task",
    "parent",
    "forked_from",
    "group",
    "next",
    "latest_failure",
    "trace_id",
}
_NEVER_MASKED |= {
    "status",
    "state",
    "kind",
    "fate",
    "role",
    "choices",
    "cause",
    "impact",
    "value_schema",
}
_NEVER_MASKED |= {"tier", "first_run", "previous_run", "next_run", "latest_run"}
# A bulk job's filter may quote a sensitive value of any of a million tasks.
_FILTER_TEXTS = {"subject", "key", "search"}


@dataclass
class Mask:
    """A set of sensitive fields and values, which can be hidden in any result."""

    # Sensitive fields, and the steps whose types have one.
    names: set[str]
    steps: set[str]
    # The values that the tasks hold in those fields, as text.
    texts: set[str] = field(default_factory=set)
    # Whole outputs that are sensitive, as JSON.
    wholes: set[str] = field(default_factory=set)

    def learn(self, value: Any, *, is_sensitive: bool = False) -> None:
        """Collect the sensitive values in a JSON value, so that they are hidden wherever they
        appear.
        """
        for key, part in parts_of(value):
            self.learn(part, is_sensitive=is_sensitive or key in self.names)
            if is_sensitive and isinstance(key, str) and not key.isidentifier():
                self.texts.add(key)
        if is_sensitive and isinstance(value, str):
            self.texts |= {value, json.dumps(value)[1:-1], repr(value)[1:-1]}
        elif is_sensitive and type(value) in (int, float):
            self.texts |= {str(value), f"{value:,}"}

    def apply(self, result: T) -> T:
        """Return a copy of `result` with every sensitive value hidden."""
        seen: list[str] = []
        self._apply(result, lambda text: seen.append(text) or text, False)  # type: ignore[func-returns-value]
        scrub = _scrubber(self.texts, "\n".join(seen).lower())
        masked: T = self._apply(result, scrub, False)
        return masked

    def _apply(self, thing: Any, scrub: Callable[[str], str], is_withheld: bool) -> Any:
        if isinstance(thing, str):
            return scrub(thing)
        if isinstance(thing, list):
            return [self._apply(one, scrub, is_withheld) for one in thing]
        if not dataclasses.is_dataclass(thing) or isinstance(thing, type):
            return self._masked_data(thing, scrub) if isinstance(thing, dict) else thing
        is_withheld |= self._must_withhold(thing)
        changes = {}
        for name, value in vars(thing).items():
            if name in _HASHES:
                changes[name] = ""
            elif name == "filters":
                changes[name] = _without_texts(value)
            elif name in _DATA and is_withheld:
                changes[name] = value if value in (None, "") else MASK
            elif name in _DATA:
                is_whole = self.wholes and json.dumps(value) in self.wholes
                changes[name] = MASK if is_whole else self._masked_data(value, scrub)
            elif name not in _NEVER_MASKED:
                changes[name] = self._apply(value, scrub, is_withheld)
        return dataclasses.replace(thing, **changes)

    def _must_withhold(self, view: Any) -> bool:
        """Whether a view's data may hold a sensitive value in a form that no search would find."""
        enclosing = map(step_paths.name_of, step_paths.ancestors(getattr(view, "path", "")))
        is_free_text = getattr(view, "kind", "") == "model" or hasattr(view, "traceback")
        return not self.steps.isdisjoint(enclosing) or (is_free_text and bool(self.texts))

    def _masked_data(self, value: Any, scrub: Callable[[str], str]) -> Any:
        if isinstance(value, dict):
            if "filters" in value:
                value = {**value, "filters": _without_texts(value["filters"])}
            return {
                scrub(key): MASK
                if self.names.intersection(_fields_in(key))
                else self._masked_data(part, scrub)
                for key, part in value.items()
            }
        if isinstance(value, list):
            return [self._masked_data(part, scrub) for part in value]
        if type(value) in (str, int, float) and str(value) in self.texts and value != "":
            return MASK
        return scrub(value) if isinstance(value, str) else value


def _without_texts(filters: Any) -> Any:
    """Return a bulk job's filters with their free texts masked."""
    if not isinstance(filters, dict):
        return filters
    return {name: MASK if name in _FILTER_TEXTS else text for name, text in filters.items()}


def _fields_in(key: str) -> Iterator[str]:
    """Yield a key and each field name in it. An edit's record has keys like `people[0].ssn`."""
    yield key
    yield from filter(None, re.split(r"[.\[\]]", key))


def _scrubber(texts: set[str], haystack: str) -> Callable[[str], str]:
    """Return a function that masks those of `texts` that occur in `haystack`."""
    present = [one for one in texts if len(one) >= _SHORTEST_IN_TEXT and one.lower() in haystack]
    if not present:
        return str
    pattern = re.compile(
        "|".join(
            re.escape(one)
            if len(one) > _LONGEST_WORD
            else rf"(?<![a-z\d]){re.escape(one)}(?![a-z\d])"
            for one in sorted(present, key=len, reverse=True)
        ),
        re.IGNORECASE,
    )
    return lambda text: pattern.sub(MASK, text)
