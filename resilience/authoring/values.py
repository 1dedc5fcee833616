"""Encode typed values as JSON and decode them, and explain why a value cannot be stored."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, PydanticSerializationError, from_json, to_json

from resilience import limits, value_notes
from resilience.authoring import field_annotations
from resilience.authoring.encoding import exact_values
from resilience.authoring.encoding.exact_values import DUMP, VALIDATOR_FAULTS, Unstorable
from resilience.authoring.encoding.places import BY_PARTS
from resilience.authoring.encoding.type_adapters import BUILTIN_KINDS, adapter_for, schema_parts
from resilience.authoring.encoding.value_forms import adapter_of, with_standard_zones
from resilience.authoring.encoding.value_parts import (
    UnsetFields,
    builtin_form,
    first_change,
    is_flat_model,
)
from resilience.authoring.field_annotations import WithMarks
from resilience.errors import InvalidValue, UsageError
from resilience.json_diff import ABSENT, differences, field_of, value_at
from resilience.value_notes import NOTE, SIGN, Noted, may_have_notes

_UNSET_NOTE = f',"{NOTE}":{{"unset":'
_UNSET = re.compile(re.escape(_UNSET_NOTE) + r'\[[\w",]*\]}}')
_TOO_DEEP = f"it contains itself, or is nested more than {limits.VALUE_NESTING} levels deep"
_MIN_SIMILARITY = 0.6
_MOST_COMPARED = 200
_PROBLEMS_SHOWN = 5


def field_name(place: Iterable[Any]) -> str:
    """Return a field's path for an error message, or "the value" for the whole value."""
    name = field_of(place)
    return "the value" if name == "." else f"`{name}`"


def renamed_to(missing: str, present: Collection[object], declared: Collection[str]) -> str | None:
    """Return the undeclared field whose name is most like the missing field's, or None."""

    def similarity(other: str) -> float:
        old, new = missing.lower(), other.lower()
        contains = min(len(old), len(new)) >= 3 and (old in new or new in old)
        return SequenceMatcher(None, old, new).ratio() + contains

    undeclared = [name[:80] for name in present if isinstance(name, str) and name not in declared]
    best = max(undeclared[:_MOST_COMPARED], key=similarity, default=None)
    return best if best and similarity(best) >= _MIN_SIMILARITY else None


class Encoded(NamedTuple):
    """A value as JSON text, together with the value that the text decodes to."""

    text: str
    # Read back from the text: what a replay would see.
    value: Any


class Codec:
    """Validates values of one type, and converts them to and from JSON.

    What JSON cannot say about a value is stored in notes, which `value_notes` describes. `label`
    names the value in error messages.
    """

    def __init__(self, annotation: Any, label: str) -> None:
        self.label = label
        self._annotation = annotation
        try:
            self._adapter = adapter_for(annotation)
        except (PydanticUserError, NameError) as error:
            reason = str(error).split(". ")[0].splitlines()[0]
            raise UsageError(f"{label} has a type that JSON cannot hold: {reason}.") from None
        self._validator, self._serializer = self._adapter.validator, self._adapter.serializer
        parts = list(schema_parts(self._adapter.core_schema))
        kinds = {part["type"] for part in parts}
        self._classes = {part["cls"] for part in parts if isinstance(part.get("cls"), type)}
        self._is_builtin = kinds <= BUILTIN_KINDS
        self._flat_model = (
            annotation if isinstance(annotation, type) and is_flat_model(annotation) else None
        )
        self._may_be_text = annotation is str or annotation is Any
        self._has_sets = not kinds.isdisjoint({"set", "frozenset"})
        self._has_times = not kinds.isdisjoint({"datetime", "time"})
        self._is_lazy = "generator" in kinds
        # Whether reading JSON that lacks a field may give another value each time.
        self.makes_defaults = any(
            part.get("default_factory", list) not in (list, dict, set, tuple) for part in parts
        )
        # Whether each field of a model is at the same place in the JSON.
        self._mirrors_json = not any("serialization" in p or p.get("root_model") for p in parts)

    def encode(self, value: Any, validation_error: type[InvalidValue] = InvalidValue) -> Encoded:
        """Validate a value and encode it.

        Raise `validation_error` if the value does not fit the type, and `InvalidValue` if it fits
        but would not come back from JSON exactly as it is.
        """
        is_simple = self._is_builtin or type(value) is self._flat_model
        if is_simple and (encoded := self._encode_simple(value)):
            return encoded
        try:
            checked = self._validator.validate_python(value, by_name=True)
            if checked is not value:
                checked = exact_values.unconverted(value, checked)
        except ValidationError as error:
            raise validation_error(self._describe(error)) from None
        except RecursionError:
            raise InvalidValue(f"{self.label} cannot be stored: {_TOO_DEEP}.") from None
        return self.write(checked)

    def write(self, value: Any) -> Encoded:
        """Encode a value that has been validated, such as one that `decode` returned."""
        try:
            return self._write(value)
        except Unstorable as error:
            problem = f"{field_name(error.place)} {error.problem}"
        except RecursionError:
            problem = _TOO_DEEP
        except ValidationError as error:
            problem = describe_problems(error)
        raise InvalidValue(f"{self.label} cannot be stored: {problem}.")

    def as_declared(self, value: Any) -> str:
        """Return only what the declared type makes of a value. Release 0.3.0 stored that."""
        return self._dump(self._validator.validate_python(value, by_name=True)).decode()

    def for_display(self, value: Any) -> str:
        """Return JSON for a person to read, which need not decode to the same value."""
        try:
            data = to_json(value, inf_nan_mode="strings", fallback=repr)
        except (PydanticSerializationError, ValueError):
            data = value_notes.plain_text(Codec(Any, self.label).write(value).text).encode()
        check_size(self.label, len(data))
        text = data.decode()
        return value_notes.to_text(from_json(data)) if SIGN in text else text

    def for_question(self, value: Any) -> str:
        """Return JSON for a person to read, with notes that name each model's unset fields.

        A question about a model then stays the same when the model gains an optional field.
        """
        text = self.for_display(value)
        shown = value_notes.plain_json(text)
        tree = exact_values.with_unset_noted(value, shown)
        return text if tree == shown else value_notes.to_text(tree)

    def with_defaults_kept(self, read: Encoded) -> Encoded:
        """Return a value that was just read, written again if default factories filled it in.

        Otherwise each reading would give it another id or time.
        """
        if not self.makes_defaults:
            return read
        with suppress(InvalidValue):
            written = self.write(read.value)
            sides = map(value_notes.plain_json, (read.text, written.text))
            if any(one.before is ABSENT for one in differences(*sides)):
                return written
        return read

    def decode(self, text: str) -> Any:
        """Read text that a codec wrote. Raise `InvalidValue` if it does not fit the type."""
        try:
            if "$" not in text or SIGN not in text:
                return self._load(text)
            bare, count = _UNSET.subn("}", text)
            if count and value_notes.VALUE not in text and not may_have_notes(bare):
                # The usual notes need no walk through the whole value.
                with suppress(LookupError, AttributeError, TypeError):
                    return exact_values.with_fields_unset(from_json(text), self._load(bare))
        except ValidationError as error:
            raise InvalidValue(self._describe(error)) from None
        try:
            tree = value_notes.parse(text)
        except (ValueError, RecursionError):
            raise InvalidValue(f"{self.label} is not valid JSON.") from None
        return self.read(tree)

    def read(self, tree: Any) -> Any:
        """Read parsed JSON. Raise `InvalidValue` if it does not fit the type.

        Only `value_notes.parse` finds notes, so JSON from a model or a client cannot forge one.
        """
        try:
            return self._restore(tree)
        except ValidationError as error:
            raise InvalidValue(self._describe(error)) from None
        except PydanticSerializationError:
            raise InvalidValue(f"{self.label} is not valid Unicode, or is too deep.") from None
        except InvalidValue as error:
            raise InvalidValue(f"{self.label} cannot be read: {error}.") from None

    def errors_in(self, text: str) -> list[ErrorDetails]:
        """Return each of Pydantic's errors for JSON text, with the location that it names."""
        try:
            self._load(text)
        except ValidationError as error:
            return error.errors(include_url=False)
        return []

    def schema(self, *, with_marks: bool = False) -> dict[str, Any]:
        """Return the type's JSON Schema. `with_marks` includes annotations such as `Locked`."""
        generator = WithMarks if with_marks else GenerateJsonSchema
        try:
            return self._adapter.json_schema(by_alias=False, schema_generator=generator)
        except PydanticUserError as error:
            raise UsageError(f"{self.label} has no JSON Schema: {error.message}") from None

    @cached_property
    def item(self) -> "Codec | None":
        """The codec of one item if the type is a list. Each item is encoded on its own."""
        if get_origin(self._annotation) is list and (arguments := get_args(self._annotation)):
            return Codec(arguments[0], self.label)
        return None

    @property
    def schema_of_parts(self) -> Any:
        """The core schema, or None if the type is marked as treating each part on its own."""
        is_marked = any(one is BY_PARTS for one in getattr(self._annotation, "__metadata__", ()))
        return None if is_marked else self._adapter.core_schema

    def _encode_simple(self, value: Any) -> Encoded | None:
        """Encode a value that JSON holds exactly, or return None. Reading it back validates it."""
        try:
            if type(value) is str and self._may_be_text:
                data, loaded = to_json(value), cast(Any, value)
            else:
                # This comes first, because it refuses an iterator that writing would use up.
                exact = builtin_form(value if self._is_builtin else value.__dict__)
                data = self._serializer.to_json(
                    value, by_alias=False, round_trip=True, warnings=False
                )
                loaded = self._validator.validate_json(data, by_alias=False, by_name=True)
                if builtin_form(loaded if self._is_builtin else loaded.__dict__) != exact:
                    return None
        except (ValueError, PydanticSerializationError):
            return None
        check_size(self.label, len(data))
        if may_have_notes(text := data.decode()):
            return None
        if self._is_builtin:
            return Encoded(text, loaded)
        if (are_set := value.__pydantic_fields_set__) == loaded.__pydantic_fields_set__:
            return Encoded(text, loaded)
        noted = self._mirrors_json and _with_unset_fields(text, [([], loaded, are_set)])
        return Encoded(noted, loaded) if noted else None

    def _write(self, value: Any) -> Encoded:
        unset: UnsetFields | None = [] if self._mirrors_json else None
        try:
            data = self._dump(value)
            check_size(self.label, len(data))
            loaded = self._load(data)
        except (PydanticSerializationError, ValidationError, UnicodeError, *VALIDATOR_FAULTS):
            pass
        else:
            text = data.decode()
            if first_change(value, loaded, unset) is None and not may_have_notes(text):
                if not unset:
                    return Encoded(text, loaded)
                if noted := _with_unset_fields(text, unset):
                    return Encoded(noted, loaded)
        text = value_notes.to_text(self._noted(value))
        check_size(self.label, len(text.encode()))
        loaded = self._restore(value_notes.parse(text))
        if (place := first_change(value, loaded)) is not None:
            raise Unstorable(place, "would come back changed")
        return Encoded(text, loaded)

    def _noted(self, value: Any) -> Any:
        if self.item and type(value) is list:
            items = []
            for number, item in enumerate(value):
                try:
                    items.append(self.item._noted(item))
                except ValidationError as error:
                    raise exact_values.as_unstorable(error, (number,)) from None
                except Unstorable as error:
                    raise Unstorable((number, *error.place), error.problem) from None
            return items
        plain = read = ABSENT
        with suppress(PydanticSerializationError, ValueError):
            plain = exact_values.sort_sets(value, from_json(self._dump(value)))
            read = exact_values.read_own_json(self._adapter, plain)
        plain = exact_values.completed(value, plain, read)
        read = exact_values.read_own_json(self._adapter, plain)
        writer = exact_values.Writer(self._classes, self._why_undeclarable)
        if read is ABSENT:
            return Noted(writer.noted(value, plain, plain), {"validate": False})
        return writer.noted(value, plain, read)

    def _restore(self, tree: Any) -> Any:
        if self.item and type(tree) is list and self._has_unvalidated_item(tree):
            return [self.item._restore(item) for item in tree]
        plain = value_notes.plain(tree)
        if _skips_validation(tree):
            tree, read = tree.value, plain
        else:
            read = self._load(to_json(plain))
        try:
            return exact_values.restored(tree, read, self._classes)
        except (ValidationError, InvalidValue):
            raise
        except (ValueError, TypeError, LookupError, AttributeError, StopIteration) as error:
            problem = (
                f"a part does not fit the class that it was stored with ({type(error).__name__})"
            )
            raise InvalidValue(problem) from None

    def _has_unvalidated_item(self, tree: Any) -> bool:
        item = self.item
        if item is None or type(tree) is not list:
            return False
        return any(_skips_validation(one) or item._has_unvalidated_item(one) for one in tree)

    def _load(self, data: str | bytes) -> Any:
        value = self._validator.validate_json(data, by_alias=False, by_name=True)
        if self._is_lazy:
            value = exact_values.unconverted(ABSENT, value)
        return with_standard_zones(value) if self._has_times else value

    def _dump(self, value: Any) -> bytes:
        if not self._has_sets:
            return self._serializer.to_json(value, by_alias=False, round_trip=True, warnings=False)
        plain = self._serializer.to_python(value, mode="json", **DUMP)
        return to_json(exact_values.sort_sets(value, plain))

    def _why_undeclarable(self, kind: type) -> str:
        """Refuse a class with a mark that the published schema lacks, and so nobody enforces."""
        if kind not in self._classes and (missing := _marks_of(adapter_of(kind)) - self._marks):
            return (
                f"is {kind.__name__}, whose field `{min(missing)[1]}` has a mark such as "
                "`Sensitive` or `Locked`; name that class in the annotation"
            )
        return ""

    @cached_property
    def _marks(self) -> frozenset[tuple[str, str]]:
        return _marks_of(self._adapter)

    def _describe(self, error: ValidationError) -> str:
        declared = set(_field_names(self._adapter.core_schema))
        return f"{self.label} does not fit its type: {describe_problems(error, declared)}."


def _skips_validation(tree: Any) -> bool:
    """Whether stored JSON is in a form that its type does not take, so its notes say it all."""
    return type(tree) is Noted and "validate" in tree.note


def _with_unset_fields(text: str, unset: UnsetFields) -> str | None:
    """Add the notes of the fields that are not set, and unset them in the copies."""
    notes = []
    for place, copy, are_set in unset:
        if not are_set <= (were_read := copy.__pydantic_fields_set__) or copy.__pydantic_extra__:
            return None
        notes.append((place, [name for name in copy.__dict__ if name not in are_set]))
        were_read &= are_set
    if len(notes) == 1 and not notes[0][0] and value_notes.VALUE not in text:
        return f"{text[:-1]}{_UNSET_NOTE}{to_json(notes[0][1]).decode()}}}}}"
    tree = from_json(text)
    for place, names in notes:
        if type(part := value_at(tree, tuple(place))) is not dict or value_notes.VALUE in part:
            return None
        part[NOTE] = {"unset": names}
    return to_json(tree).decode()


@lru_cache(maxsize=1024)
def _marks_of(adapter: TypeAdapter[Any] | None) -> frozenset[tuple[str, str]]:
    """Return each mark in a type, with the name of the field that has it."""
    if adapter is None:
        return frozenset()
    schema = adapter.json_schema(by_alias=False, schema_generator=_WithMarksOfAnyType)
    return frozenset(
        (mark, name)
        for mark in field_annotations.MARKS
        for name in field_annotations.marked_names(schema, mark)
    )


class _WithMarksOfAnyType(WithMarks):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}


def check_size(label: str, size: int) -> None:
    """Raise `InvalidValue` if `size` bytes of JSON are over the limit for one value."""
    if size > limits.VALUE_BYTES:
        raise InvalidValue(
            f"{label} is {size:,} bytes of JSON, over the size limit of "
            f"{limits.VALUE_BYTES // 2**20} MiB. Store it elsewhere and pass a reference."
        )


def describe_problems(error: ValidationError, declared: Collection[str] = ()) -> str:
    """Summarise a Pydantic error in one line.

    `declared` has the type's field names, so that none is reported as a missing field's new name.
    """

    # The offending values stay out of the message: they may be secret or huge.
    def describe(item: ErrorDetails) -> str:
        place, given = item["loc"], item["input"]
        if item["type"] == "missing" and place and isinstance(given, dict):
            return describe_missing(place, given, declared)
        return f"{field_name(place)}: {message_of(item)}" if place else message_of(item)

    found = error.errors(include_url=False)
    shown = [describe(item) for item in found[:_PROBLEMS_SHOWN]]
    if len(found) > _PROBLEMS_SHOWN:
        shown.append(f"and {len(found) - _PROBLEMS_SHOWN:,} more")
    return "; ".join(shown)


def message_of(error: ErrorDetails) -> str:
    """Return the message of one Pydantic error, as its validator worded it."""
    return error["msg"].removeprefix("Value error, ").rstrip(".")


def describe_missing(
    place: Sequence[str | int], beside: Collection[object], declared: Collection[str]
) -> str:
    """Describe a missing field, as renamed if a field `beside` it has a similar name."""
    if new_name := renamed_to(str(place[-1]), beside, declared):
        return f"{field_name(place)} became {field_name((*place[:-1], new_name))}"
    return f"{field_name(place)}: Field required"


def _field_names(schema: Any) -> Iterator[str]:
    for part in schema_parts(schema):
        fields = part.get("fields", ())
        yield from (field if isinstance(field, str) else field.get("name", "") for field in fields)
