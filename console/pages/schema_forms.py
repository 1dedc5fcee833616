"""The fields of a form, made from a JSON Schema and a value."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from django.http import QueryDict

from resilience.authoring import marks
from resilience.authoring.json_schemas import parse_json
from resilience.errors import InvalidValue
from resilience.hashing import short_digest
from resilience.json_diff import ABSENT, Place, field_of, put, value_at

# Past these, a list or an object is one field of JSON.
_MOST_FIELDS, _DEEPEST = 400, 8
_LONGEST_LINE = 70
# A browser would alter these in a text field.
_UNTYPABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "over",
    "maximum": "at most",
    "exclusiveMaximum": "under",
}


@dataclass
class Field:
    place: Place
    label: str
    schema: Any
    # `group`, `list`, `line`, `text`, `number`, `choice`, `json`; or `unset`.
    widget: str = "json"
    text: str = ""
    # Each as JSON, and as it is shown.
    options: list[tuple[str, str]] = field(default_factory=list)
    children: list["Field"] = field(default_factory=list)
    hint: str = ""
    notes: list[str] = field(default_factory=list)
    is_locked: bool = False
    # `remove` takes it out of its list or object, and `clear` makes it null.
    removal: str = ""
    errors: list[str] = field(default_factory=list)

    @property
    def key(self) -> str:
        return short_digest(*self.place)[:12]

    @property
    def name(self) -> str:
        return field_of(self.place)

    @property
    def is_typed_in(self) -> bool:
        return self.widget not in ("group", "list", "unset")

    def walk(self) -> Iterator["Field"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def read(self, text: str) -> Any:
        if self.widget in ("line", "text"):
            return text
        if self.widget != "number":
            return parse_json(text, "That")
        try:
            number = int(text) if re.fullmatch(r"\s*[+-]?\d+\s*", text) else float(text)
        except ValueError:
            number = math.nan
        if isinstance(number, float) and not math.isfinite(number):
            raise InvalidValue("That is not a number.")
        return number


class Builder:
    def __init__(self, root: marks.Schema, *, obeys_marks: bool) -> None:
        self._root = root
        self._obeys_marks = obeys_marks
        self._room = _MOST_FIELDS

    def build(
        self, schema: Any, value: Any, place: Place = (), *, is_locked: bool = False
    ) -> Field:
        self._room -= 1
        alternatives = marks.alternatives(schema, self._root)
        kinds = _kinds(alternatives)
        shape = kinds[0] if len(kinds) == 1 else {}
        said = (
            {key: one[key] for one in reversed(alternatives) for key in one}
            if self._obeys_marks
            else {}
        )
        made = Field(
            place, _label(place), schema, hint=_hint(alternatives, shape), notes=_notes(said)
        )
        made.is_locked = is_locked or marks.LOCKED in said
        is_nullable = any(one.get("type") == "null" for one in alternatives)
        if value is ABSENT:
            made.widget, made.text = "unset", "its default"
        elif (listed := _listed(kinds, is_nullable)) and value in listed:
            made.widget, made.text = "choice", json.dumps(value)
            made.options = [
                (json.dumps(one), one if isinstance(one, str) else json.dumps(one))
                for one in listed
            ]
            if made.text not in dict(made.options):
                made.widget = "json"
        elif value is None and is_nullable:
            made.widget, made.text = "unset", "null"
        else:
            made.removal = "clear" * is_nullable
            self._fill(made, shape, value)
        return made

    def blank(self, schema: Any, depth: int = 0) -> Any:
        """A first value of this type, for a person to fill in."""
        alternatives = marks.alternatives(schema, self._root)
        if defaults := [one["default"] for one in alternatives if one.get("default") is not None]:
            return json.loads(json.dumps(defaults[0]))
        shape = next(iter(_kinds(alternatives)), {})
        if listed := _listed([shape], False):
            return listed[0]
        if shape.get("type") == "object" and depth < _DEEPEST:
            return {
                name: self._first(marks.member(shape, name), depth)
                for name in shape.get("required", ())
            }
        if shape.get("type") == "array":
            return [self._first(one, depth) for one in shape.get("prefixItems", ())]
        if shape.get("type") in ("integer", "number"):
            return max(shape.get("minimum", 0), 0)
        return "" if shape.get("type") == "string" else None

    def blank_item(self, schema: Any, index: int) -> Any:
        return self.blank(marks.member(_kinds(marks.alternatives(schema, self._root))[0], index))

    def _first(self, schema: Any, depth: int) -> Any:
        is_nullable = any(
            one.get("type") == "null" for one in marks.alternatives(schema, self._root)
        )
        return None if is_nullable else self.blank(schema, depth + 1)

    def _fill(self, made: Field, shape: marks.Schema, value: Any) -> None:
        kind = shape.get("type")
        fits = len(made.place) < _DEEPEST and len(marks.parts_of(value)) <= self._room
        if kind == "object" and isinstance(value, dict) and "properties" in shape and fits:
            made.widget = "group"
            for name in {**shape["properties"], **value}:
                child = self._child(made, shape, name, value.get(name, ABSENT))
                if name in value and name not in shape.get("required", ()):
                    child.removal = child.removal or "remove"
        elif kind == "array" and isinstance(value, list) and fits:
            made.widget = "list" if "items" in shape else "group"
            for index, item in enumerate(value):
                child = self._child(made, shape, index, item)
                child.removal = "remove" if made.widget == "list" else child.removal
        elif kind == "string" and isinstance(value, str) and not _UNTYPABLE.search(value):
            is_long = "\n" in value or len(value) > _LONGEST_LINE
            made.widget, made.text = "text" if is_long else "line", value
        elif kind in ("integer", "number") and type(value) in (int, float):
            made.widget, made.text = "number", json.dumps(value)
        else:
            made.text = as_json(value)

    def _child(self, parent: Field, shape: marks.Schema, key: str | int, value: Any) -> Field:
        child = self.build(
            marks.member(shape, key), value, (*parent.place, key), is_locked=parent.is_locked
        )
        parent.children.append(child)
        return child


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _kinds(alternatives: list[marks.Schema]) -> list[marks.Schema]:
    """The alternatives that say what a value is, other than null."""
    return [
        one
        for one in alternatives
        if one.keys() & {"type", "enum", "const"} and one.get("type") != "null"
    ]


def _listed(kinds: list[marks.Schema], is_nullable: bool) -> list[Any]:
    """Every value that it can have, if they can be listed."""
    found: list[Any] = []
    for one in kinds:
        if "const" in one or "enum" in one:
            found += one.get("enum") or [one.get("const")]
        elif one.get("type") == "boolean":
            found += [False, True]
        else:
            return []
    return [*found, *[None] * is_nullable] if found else []


def _label(place: Place) -> str:
    if not place:
        return "Value"
    return f"Item {place[-1] + 1}" if isinstance(place[-1], int) else str(place[-1])


def _hint(alternatives: list[marks.Schema], shape: marks.Schema) -> str:
    described = next((str(one["description"]) for one in alternatives if "description" in one), "")
    rules = [f"{words} {shape[key]}" for key, words in _BOUNDS.items() if key in shape]
    rules += [str(shape["format"])] if "format" in shape else []
    return " ".join(filter(None, (described.partition("\n\n")[0], ", ".join(rules))))


def _notes(said: Mapping[str, Any]) -> list[str]:
    words = {
        marks.LOCKED: "locked",
        marks.SECOND_APPROVER: "needs a second approver",
        marks.SENSITIVE: "sensitive",
    }
    held = [f"{value} holds the task" for value in said.get(marks.HOLDS, ())]
    return [note for mark, note in words.items() if mark in said] + held


# A form's encoding can make it several times larger, and a browser slows long before that.
LARGEST_BYTES = 2 * 2**20


class Draft:
    def __init__(
        self, schema: marks.Schema, value: Any = ABSENT, *, obeys_marks: bool = False
    ) -> None:
        self._schema = schema
        self._obeys_marks = obeys_marks
        self.value = self._builder().blank(schema) if value is ABSENT else value
        self.is_raw = False
        # What was typed and cannot be read, with why not. It is shown again as it was typed.
        self._unread: dict[Place, tuple[str, str]] = {}
        self._problems: list[tuple[str, str]] = []

    def posted(self, form: QueryDict) -> Self:
        """Take what the form holds, then do what its button asks."""
        if "document" not in form:
            return self
        self.value, self.is_raw = parse_json(form.get("document", ""), "The form"), "raw" in form
        fields = {one.key: one for one in self._build().walk()}
        for one in fields.values():
            text = form.get(f"field-{one.key}", one.text).replace("\r\n", "\n")
            # A field that nobody touched keeps its value to the last digit.
            if one.is_typed_in and text != one.text:
                try:
                    self.value = put(self.value, one.place, one.read(text))
                except InvalidValue as error:
                    self._unread[one.place] = text, str(error)
        command, _, key = form.get("do", "").partition(" ")
        if command == "view" and self.is_readable:
            self.is_raw = key == "raw"
        elif key in fields:
            self._change(command, fields[key])
        return self

    @property
    def is_readable(self) -> bool:
        return not self._unread

    @property
    def document(self) -> str:
        return json.dumps(self.value)

    def note_problems(self, problems: Iterable[tuple[str, str]]) -> None:
        """Each with the name of its field."""
        self._problems += problems

    def form(self) -> Field:
        root = self._build()
        fields = {one.name: one for one in root.walk()}
        for place, (text, why) in self._unread.items():
            if one := fields.get(field_of(place)):
                one.text, one.errors = text, [why]
        for name, message in self._problems:
            around = (
                other for other in fields if f"{name}.".startswith((f"{other}.", f"{other}["))
            )
            fields[max(around, key=len, default=".")].errors.append(message)
        return root

    def _builder(self) -> Builder:
        return Builder(self._schema, obeys_marks=self._obeys_marks)

    def _build(self) -> Field:
        if self.is_raw:
            return Field((), "JSON", self._schema, text=as_json(self.value))
        return self._builder().build(self._schema, self.value)

    def _change(self, command: str, one: Field) -> None:
        if command == "add" and one.widget == "list":
            items = value_at(self.value, one.place)
            items.append(self._builder().blank_item(one.schema, len(items)))
        elif command == "set" and one.widget == "unset":
            self.value = put(self.value, one.place, self._builder().blank(one.schema))
        elif command and command == one.removal:
            self.value = put(self.value, one.place, None if command == "clear" else ABSENT)
            self._forget(one.place, shifts=command == "remove")

    def _forget(self, gone: Place, *, shifts: bool) -> None:
        """What was typed into later items of a list moves up with them."""
        depth, kept = len(gone) - 1, {}
        for place, typed in self._unread.items():
            if place[: len(gone)] == gone:
                continue
            is_sibling = len(place) > depth and place[:depth] == gone[:-1]
            if shifts and is_sibling and isinstance(gone[-1], int) and place[depth] > gone[-1]:
                place = (*gone[:-1], place[depth] - 1, *place[depth + 1 :])
            kept[place] = typed
        self._unread = kept
