"""Forms for editing a JSON value, generated from its JSON Schema."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple, Self

from django.http import QueryDict
from pydantic import NonNegativeInt, TypeAdapter, ValidationError

from resilience.authoring import field_annotations
from resilience.authoring.json_schemas import parse_json
from resilience.errors import InvalidValue
from resilience.hashing import short_digest
from resilience.json_diff import ABSENT, JsonPath, field_of, put, value_at
from resilience.json_merge import MergeConflict

# The largest value to edit. Form encoding makes it several times larger, and browsers get slow.
LARGEST_BYTES = 2 * 2**20

# Beyond these limits, a list or an object is edited as JSON in one field.
_MOST_FIELDS, _DEEPEST = 400, 8
_LONGEST_LINE = 70
# A browser would alter these characters in a text field.
_UNTYPABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "over",
    "maximum": "at most",
    "exclusiveMaximum": "under",
}


class ConflictNote(NamedTuple):
    """What each of two people made of one part of a value, as JSON. None means removed."""

    place: tuple[NonNegativeInt | str, ...]
    mine: str | None
    theirs: str | None

    @property
    def name(self) -> str:
        """The part's path in the value, such as `items[0].price`."""
        return field_of(self.place)


_CONFLICTS = TypeAdapter(list[ConflictNote])


@dataclass
class Field:
    """One field of a generated form, or a group or list of fields."""

    place: JsonPath
    label: str
    schema: Any
    # `group`, `list`, `line`, `text`, `number`, `choice`, `json`; or `unset`.
    widget: str = "json"
    text: str = ""
    # The options of a `choice`: each one's JSON, and its label.
    options: list[tuple[str, str]] = field(default_factory=list)
    children: list["Field"] = field(default_factory=list)
    hint: str = ""
    notes: list[str] = field(default_factory=list)
    is_locked: bool = False
    # `remove` takes it out of its list or object, and `clear` makes it null.
    removal: str = ""
    errors: list[str] = field(default_factory=list)
    # The parts of this field that someone else changed too.
    conflicts: list[ConflictNote] = field(default_factory=list)

    @property
    def key(self) -> str:
        """A short, stable id for the field, which is used in the names of HTML inputs."""
        return short_digest(*self.place)[:12]

    @property
    def name(self) -> str:
        """The field's path in the value, such as `items[0].price`."""
        return field_of(self.place)

    @property
    def is_typed_in(self) -> bool:
        """Whether the field has an input of its own, unlike a group, a list or an unset value."""
        return self.widget not in ("group", "list", "unset")

    def walk(self) -> Iterator["Field"]:
        """Yield this field and all the fields inside it."""
        yield self
        for child in self.children:
            yield from child.walk()

    def read(self, text: str) -> Any:
        """Convert the text that was typed into this field to a value."""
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
    """A builder of one form's fields. With `obeys_marks`, it shows marks such as `Locked`."""

    def __init__(self, root: field_annotations.Schema, *, obeys_marks: bool) -> None:
        self._root = root
        self._obeys_marks = obeys_marks
        self._fields_left = _MOST_FIELDS

    def build(
        self, schema: Any, value: Any, place: JsonPath = (), *, is_locked: bool = False
    ) -> Field:
        """Return the form field that shows `value`, which lies at `place` in the edited document.

        An object or a list gets a nested field for each member. A locked field is read-only.
        """
        self._fields_left -= 1
        alternatives = field_annotations.alternatives(schema, self._root)
        kinds = _kinds(alternatives)
        shape = kinds[0] if len(kinds) == 1 else {}
        keywords = (
            {key: one[key] for one in reversed(alternatives) for key in one}
            if self._obeys_marks
            else {}
        )
        made = Field(
            place, _label(place), schema, hint=_hint(alternatives, shape), notes=_notes(keywords)
        )
        made.is_locked = is_locked or field_annotations.LOCKED in keywords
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
        """Return an initial value that has the schema's type, for a person to fill in."""
        alternatives = field_annotations.alternatives(schema, self._root)
        if defaults := [one["default"] for one in alternatives if one.get("default") is not None]:
            return json.loads(json.dumps(defaults[0]))
        shape = next(iter(_kinds(alternatives)), {})
        if listed := _listed([shape], False):
            return listed[0]
        if shape.get("type") == "object" and depth < _DEEPEST:
            return {
                name: self._first(field_annotations.member(shape, name), depth)
                for name in shape.get("required", ())
            }
        if shape.get("type") == "array":
            return [self._first(one, depth) for one in shape.get("prefixItems", ())]
        if shape.get("type") in ("integer", "number"):
            return max(shape.get("minimum", 0), 0)
        return "" if shape.get("type") == "string" else None

    def blank_item(self, schema: Any, index: int) -> Any:
        """Return an initial value for a new item of a list."""
        return self.blank(
            field_annotations.member(
                _kinds(field_annotations.alternatives(schema, self._root))[0], index
            )
        )

    def _first(self, schema: Any, depth: int) -> Any:
        is_nullable = any(
            one.get("type") == "null" for one in field_annotations.alternatives(schema, self._root)
        )
        return None if is_nullable else self.blank(schema, depth + 1)

    def _fill(self, made: Field, shape: field_annotations.Schema, value: Any) -> None:
        kind = shape.get("type")
        fits = (
            len(made.place) < _DEEPEST
            and len(field_annotations.parts_of(value)) <= self._fields_left
        )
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

    def _child(
        self, parent: Field, shape: field_annotations.Schema, key: str | int, value: Any
    ) -> Field:
        child = self.build(
            field_annotations.member(shape, key),
            value,
            (*parent.place, key),
            is_locked=parent.is_locked,
        )
        parent.children.append(child)
        return child


def as_json(value: Any) -> str:
    """Return a value as indented JSON."""
    return json.dumps(value, indent=2, ensure_ascii=False)


def _kinds(alternatives: list[field_annotations.Schema]) -> list[field_annotations.Schema]:
    """Return the schema's alternatives that give a type other than null."""
    return [
        one
        for one in alternatives
        if one.keys() & {"type", "enum", "const"} and one.get("type") != "null"
    ]


def _listed(kinds: list[field_annotations.Schema], is_nullable: bool) -> list[Any]:
    """Return every value that the schema allows, or an empty list if they cannot be listed."""
    found: list[Any] = []
    for one in kinds:
        if "const" in one or "enum" in one:
            found += one.get("enum") or [one.get("const")]
        elif one.get("type") == "boolean":
            found += [False, True]
        else:
            return []
    return [*found, *[None] * is_nullable] if found else []


def _label(place: JsonPath) -> str:
    if not place:
        return "Value"
    return f"Item {place[-1] + 1}" if isinstance(place[-1], int) else str(place[-1])


def _hint(alternatives: list[field_annotations.Schema], shape: field_annotations.Schema) -> str:
    described = next((str(one["description"]) for one in alternatives if "description" in one), "")
    rules = [f"{words} {shape[key]}" for key, words in _BOUNDS.items() if key in shape]
    rules += [str(shape["format"])] if "format" in shape else []
    return " ".join(filter(None, (described.partition("\n\n")[0], ", ".join(rules))))


def _notes(keywords: Mapping[str, Any]) -> list[str]:
    words = {
        field_annotations.LOCKED: "locked",
        field_annotations.SECOND_APPROVER: "needs a second approver",
        field_annotations.SENSITIVE: "sensitive",
    }
    held = [f"{value} holds the task" for value in keywords.get(field_annotations.HOLDS, ())]
    return [note for mark, note in words.items() if mark in keywords] + held


def _nearest(fields: Mapping[str, Field], name: str) -> Field:
    """Return the field with this name, or else the innermost field that contains that part."""
    enclosing = (other for other in fields if f"{name}.".startswith((f"{other}.", f"{other}[")))
    return fields[max(enclosing, key=len, default=".")]


class Draft:
    """A value that is being edited in a form.

    The whole draft travels in the form with each request, so the server stores nothing.
    """

    def __init__(
        self, schema: field_annotations.Schema, value: Any = ABSENT, *, obeys_marks: bool = False
    ) -> None:
        self._schema = schema
        self._obeys_marks = obeys_marks
        self.value = self._builder().blank(schema) if value is ABSENT else value
        self.is_raw = False
        # Typed text that cannot be parsed, with the error. The form shows it again unchanged.
        self._unparsed: dict[JsonPath, tuple[str, str]] = {}
        self._problems: list[tuple[str, str]] = []
        self.conflicts: list[ConflictNote] = []

    def posted(self, form: QueryDict) -> Self:
        """Apply a posted form's fields and then its button's command, and return this draft."""
        if "document" not in form:
            return self
        self.value, self.is_raw = parse_json(form.get("document", ""), "The form"), "raw" in form
        try:
            self.conflicts = _CONFLICTS.validate_json(form.get("conflicts", "[]"))
        except ValidationError:
            raise InvalidValue("The form is damaged. Reload the page.") from None
        fields = {one.key: one for one in self._build().walk()}
        for one in fields.values():
            text = form.get(f"field-{one.key}", one.text).replace("\r\n", "\n")
            # A field that nobody touched keeps its value to the last digit.
            if one.is_typed_in and text != one.text:
                try:
                    self.value = put(self.value, one.place, one.read(text))
                except InvalidValue as error:
                    self._unparsed[one.place] = text, str(error)
        command, _, key = form.get("do", "").partition(" ")
        if command == "view" and self.is_readable:
            self.is_raw = key == "raw"
        elif key in fields:
            self._change(command, fields[key])
        return self

    @property
    def is_readable(self) -> bool:
        """Whether the text of every field could be parsed."""
        return not self._unparsed

    @property
    def document(self) -> str:
        """The value as JSON, for the form's hidden field."""
        return json.dumps(self.value)

    @property
    def conflicts_text(self) -> str:
        """The conflicts as JSON, for the form's hidden field."""
        return json.dumps(self.conflicts)

    def note_problems(self, problems: Iterable[tuple[str, str]]) -> None:
        """Add validation errors to show, each as a field's name and a message."""
        self._problems += problems

    def take_merged(self, value: Any, conflicts: list[MergeConflict]) -> None:
        """Replace the value with the result of a merge, and mark that merge's conflicts."""
        notes = [
            ConflictNote(place, *(_side_text(one) for one in sides)) for place, *sides in conflicts
        ]
        new_places = {one.place for one in notes}
        for one in self.conflicts:
            if one.place in new_places:
                continue
            if value_at(value, one.place) != value_at(self.value, one.place):
                # The merge may have moved the item, so the mark goes to the list around it.
                one = one._replace(
                    place=tuple(takewhile(lambda key: isinstance(key, str), one.place))
                )
            notes.append(one)
        self.value, self.conflicts = value, notes

    def form(self) -> Field:
        """Return the form's root field, with the errors and conflicts attached to their fields."""
        root = self._build()
        fields = {one.name: one for one in root.walk()}
        for place, (text, why) in self._unparsed.items():
            if one := fields.get(field_of(place)):
                one.text, one.errors = text, [why]
        for name, message in self._problems:
            _nearest(fields, name).errors.append(message)
        for note in self.conflicts:
            _nearest(fields, note.name).conflicts.append(note)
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

    def _forget(self, gone: JsonPath, *, shifts: bool) -> None:
        """Drop the unparsed text and conflicts of a removed field, and move later ones up."""
        self._unparsed = {
            moved: typed
            for place, typed in self._unparsed.items()
            if (moved := _after_removal(place, gone, shifts=shifts)) is not None
        }
        self.conflicts = [
            note._replace(place=moved)
            for note in self.conflicts
            if (moved := _after_removal(note.place, gone, shifts=shifts)) is not None
        ]


def _after_removal(place: JsonPath, gone: JsonPath, *, shifts: bool) -> JsonPath | None:
    """Return where a part is once `gone` has been removed, or None if it went with it."""
    if place[: len(gone)] == gone:
        return None
    depth = len(gone) - 1
    if shifts and len(place) > depth and place[:depth] == gone[:-1]:
        index = place[depth]
        if isinstance(index, int) and isinstance(gone[-1], int) and index > gone[-1]:
            return (*gone[:-1], index - 1, *place[depth + 1 :])
    return place


def _side_text(value: Any) -> str | None:
    return None if value is ABSENT else json.dumps(value, ensure_ascii=False)
