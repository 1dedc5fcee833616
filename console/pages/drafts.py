"""A value that someone is editing. It lives in their form, so the server keeps nothing."""

import json
from collections.abc import Iterable
from typing import Any, Self

from django.http import QueryDict

from console.pages.schema_fields import Builder, Field, as_json
from resilience.operations.schemas import parse_json
from resilience.policy import marks
from resilience.policy.differences import ABSENT, Place, field_of, put, value_at
from resilience.policy.errors import InvalidValue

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
