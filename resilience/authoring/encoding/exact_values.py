"""Write the notes that turn what Pydantic reads from JSON into the exact value, and apply them.

Three things are walked side by side: a value, its plain JSON, and what Pydantic reads from that
JSON. A part gets a note only where the first and the last differ.
"""

import dataclasses
import json
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time
from enum import Enum
from typing import Any, get_args, get_origin

from pydantic import BaseModel, RootModel, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from resilience import limits, value_notes
from resilience.authoring.encoding import class_names, value_forms
from resilience.authoring.encoding.type_adapters import schema_parts
from resilience.authoring.encoding.value_forms import Note, adapter_of, with_standard_zones
from resilience.authoring.encoding.value_parts import (
    ATOMS,
    SEQUENCES,
    SETS,
    attributes_of,
    field_names,
    fields_of,
    first_change,
    has_fields,
    is_resource,
    parts_in,
)
from resilience.errors import InvalidValue
from resilience.json_diff import ABSENT, JsonPath
from resilience.value_notes import Noted

DUMP: dict[str, Any] = {"by_alias": False, "round_trip": True, "warnings": False}
_JSON = (*ATOMS - {bytes}, float)
# Pydantic's errors that a valid value can cause, just by being written as JSON.
_CAUSED_BY_JSON = {
    *("extra_forbidden", "unexpected_keyword_argument", "set_item_not_hashable"),
    *("bytes_too_long", "bytes_invalid_encoding", "is_instance_of", "needs_python_object"),
    *("enum", "literal_error", "datetime_past", "datetime_future", "date_past", "date_future"),
}
# Raised when a validator was not written for its own result, or a class is abstract.
VALIDATOR_FAULTS = (TypeError, AttributeError, LookupError)
_READS_ANOTHER_FORM = {"function-before", "function-wrap", "function-plain"}


class Unstorable(Exception):
    """A part of a value cannot be stored. `problem` continues a sentence about that part."""

    def __init__(self, place: JsonPath, problem: str) -> None:
        self.place, self.problem = place, problem


def as_unstorable(error: ValidationError, place: JsonPath) -> Unstorable:
    """Return the refusal of a part whose own JSON has failed validation."""
    [first, *_] = error.errors()
    problem = f"would not be valid when it is read: {first['msg'].rstrip('.')}"
    return Unstorable((*place, *first["loc"]), problem)


def read_plain(adapter: TypeAdapter[Any], plain: Any) -> Any:
    """Return what Pydantic reads from a JSON value."""
    return with_standard_zones(adapter.validate_json(to_json(plain), by_alias=False, by_name=True))


def read_own_json(adapter: TypeAdapter[Any], plain: Any) -> Any:
    """Read a valid value's JSON. Return `ABSENT` if its type takes only some other form.

    Raise `ValidationError` if the value must have become invalid since it was made.
    """
    try:
        return read_plain(adapter, plain)
    except ValidationError as error:
        kinds = {part["type"] for part in schema_parts(adapter.core_schema)}
        if kinds.isdisjoint(_READS_ANOTHER_FORM) and not any(
            one["type"] in _CAUSED_BY_JSON or "[key]" in one["loc"] for one in error.errors()
        ):
            raise
    except VALIDATOR_FAULTS:
        pass
    return ABSENT


def completed(value: Any, plain: Any, read: Any, place: JsonPath = ()) -> Any:
    """Return a value's plain JSON, with the parts that its declared type left out.

    `plain` is what the declared type wrote and `read` is what it read. Either may be `ABSENT`.
    """
    if len(place) >= limits.VALUE_NESTING:
        raise RecursionError
    kind = type(value)
    if isinstance(value, RootModel):
        plain = _dumped(value) if plain is ABSENT else plain
        return completed(value.root, plain, read.root if type(read) is kind else ABSENT, place)
    if has_fields(kind):
        return _completed_fields(value, plain, read, place)
    if isinstance(value, dict):
        return _completed_dict(value, plain, read, place)
    if isinstance(value, (*SEQUENCES, *SETS)) and not isinstance(value, Enum):
        if plain is not ABSENT and (isinstance(value, SETS) or not _fits(plain, value)):
            return plain
        given = [ABSENT] * len(value) if plain is ABSENT else plain
        parts = zip(value, given, _items_read(read, [ABSENT] * len(value)), strict=True)
        items = [completed(*part, (*place, number)) for number, part in enumerate(parts)]
        return sorted(items, key=json.dumps) if isinstance(value, SETS) else items
    if problem := value_forms.why_unstorable(value):
        raise Unstorable(place, problem)
    if plain is not ABSENT and not value_forms.needs_own_form(value):
        return plain
    try:
        return value if kind in _JSON else value_forms.to_plain(value)
    except ValueError:
        raise Unstorable(place, f"is of type {kind.__name__}, which is not JSON") from None


def _completed_fields(value: Any, plain: Any, read: Any, place: JsonPath) -> Any:
    fields, is_declared = fields_of(value), type(read) is type(value)
    if plain is ABSENT or not (is_declared or isinstance(plain, str)):
        plain = _dumped(value)
    if plain is ABSENT:
        plain = {name: ABSENT for name in fields if not _is_excluded(type(value), name)}
    if not isinstance(plain, dict):
        return plain
    known = fields_of(read) if is_declared else {}
    return {
        name: completed(fields[name], part, known.get(name, ABSENT), (*place, name))
        if name in fields
        else part
        for name, part in plain.items()
    }


def _completed_dict(value: dict[Any, Any], plain: Any, read: Any, place: JsonPath) -> Any:
    for problem in filter(None, map(value_forms.why_unstorable, value)):
        raise Unstorable(place, f"has a key that {problem}")
    if isinstance(plain, dict) and plain.keys() <= value.keys():
        names, given = _key_texts(value, place), [plain.get(key, ABSENT) for key in value]
    elif _fits(plain, value):
        names, given = list(plain), list(plain.values())
    elif plain is ABSENT or not (isinstance(read, dict) and len(read) == len(value)):
        names, given = _key_texts(value, place), [ABSENT] * len(value)
    else:
        return plain
    known = read if isinstance(read, dict) else {}
    return {
        name: completed(part, dumped, known.get(key, ABSENT), (*place, name))
        for name, dumped, (key, part) in zip(names, given, value.items(), strict=True)
    }


def _key_texts(value: Iterable[Any], place: JsonPath) -> list[str]:
    texts: dict[str, None] = {}
    for key in value:
        try:
            plain = completed(key, ABSENT, ABSENT, place)
        except Unstorable as error:
            raise Unstorable(place, f"has a key that {error.problem}") from None
        text = plain if isinstance(plain, str) else to_json(plain).decode()
        # The keys 1 and "1" are two.
        while text in texts:
            text += "'"
        texts[text] = None
    return list(texts)


def _dumped(value: Any) -> Any:
    """Return the JSON that a model's or a dataclass's own class writes, or `ABSENT`."""
    if adapter := adapter_of(type(value)):
        with suppress(ValueError):
            return sort_sets(value, from_json(adapter.dump_json(value, **DUMP)))
    return ABSENT


def sort_sets(value: Any, plain: Any) -> Any:
    """Sort the lists in `plain` that came from sets in `value`.

    A set's order differs between processes, and would change an input's hash.
    """
    if isinstance(value, RootModel):
        value = value.root
    if isinstance(plain, list) and hasattr(value, "__len__") and len(value) == len(plain):
        items = [sort_sets(item, dumped) for item, dumped in zip(value, plain, strict=True)]
        return sorted(items, key=json.dumps) if isinstance(value, SETS) else items
    if not isinstance(plain, dict):
        return plain
    if isinstance(value, Mapping):
        parts = value.values() if len(value) == len(plain) else map(value.get, plain)
    else:
        parts = [getattr(value, name, None) for name in plain]  # type: ignore[assignment]
    return {name: sort_sets(part, plain[name]) for part, name in zip(parts, plain, strict=True)}


class Writer:
    """Adds notes to a value's plain JSON.

    `declared` has the classes in the annotation. `check_class` says why an undeclared model or
    dataclass cannot be stored, if it cannot.
    """

    def __init__(self, declared: Collection[type], check_class: Callable[[type], str]) -> None:
        self._declared = declared
        self._check_class = check_class

    def noted(self, value: Any, plain: Any, read: Any, place: JsonPath = ()) -> Any:
        """Return `plain` with the notes that turn `read` into `value`."""
        if first_change(value, read) is None:
            return plain
        note: Note = {}
        kind = type(value)
        if kind is not type(read):
            if parts_in(value) is None:
                # This raises for a class that has no JSON form.
                completed(value, ABSENT, ABSENT, place)
            note |= self._class_note(kind, place)
        if has_fields(kind):
            plain, read = self._with_fields(value, plain, read, note, place)
        elif isinstance(value, (dict, *SEQUENCES, *SETS)) and not isinstance(value, Enum):
            if not _fits(plain, value) or (isinstance(plain, dict) != isinstance(value, dict)):
                return Noted(plain, {"exact": self._alone(value, place)})
            plain = self._with_items(value, plain, read, note, place)
        else:
            self._note_leaf(value, plain, read, note, place)
        if not has_fields(kind):
            self._note_attributes(attributes_of(value), {}, note, place)
        return Noted(plain, note) if note else plain

    def _alone(self, value: Any, place: JsonPath) -> Any:
        """Return a part's JSON with all the notes that it needs when no type is declared."""
        plain = completed(value, ABSENT, ABSENT, place)
        return self.noted(value, plain, plain, place)

    def _class_note(self, kind: Any, place: JsonPath) -> Note:
        if has_fields(kind) and (problem := self._check_class(kind)):
            raise Unstorable(place, problem)
        return {"class": self._name(kind, place)}

    def _name(self, kind: Any, place: JsonPath) -> Any:
        """Return a class's name, or for a generic one a list of its origin and its arguments."""
        generic = getattr(kind, "__pydantic_generic_metadata__", {})
        origin = get_origin(kind) or generic.get("origin")
        if origin and kind not in self._declared:
            arguments = get_args(kind) or generic["args"]
            return [self._name(part, place) for part in (origin, *arguments)]
        if kind is type(None):
            return None
        with suppress(InvalidValue, AttributeError):
            if class_names.find_class(name := class_names.name_of(kind), self._declared) is kind:
                return name
        shown = getattr(kind, "__name__", kind)
        raise Unstorable(place, f"has the class `{shown}`, which is not defined at module level")

    def _with_fields(
        self, value: Any, plain: Any, read: Any, note: Note, place: JsonPath
    ) -> tuple[Any, Any]:
        kind = type(value)
        if "class" in note:
            adapter = adapter_of(kind)
            try:
                read = read_own_json(adapter, plain) if adapter else ABSENT
            except ValidationError as error:
                raise as_unstorable(error, place) from None
            if type(read) is not kind:
                note["construct"], read = True, _constructed(kind, plain)
        known, hidden = fields_of(read), attributes_of(value)
        if isinstance(value, RootModel):
            note["root"] = True
            plain = self.noted(value.root, plain, read.root, place)
        else:
            plain = dict(plain) if isinstance(plain, dict) else plain
            for name, part in fields_of(value).items():
                old, at = known.get(name, ABSENT), (*place, name)
                if isinstance(plain, dict) and name in plain:
                    plain[name] = self.noted(part, plain[name], old, at)
                elif first_change(part, old) is not None and not is_resource(part, old):
                    if _is_excluded(kind, name):
                        raise Unstorable(at, "is excluded from its model's JSON, and would be lost")
                    hidden[name] = part
        self._note_attributes(hidden, attributes_of(read), note, place)
        if isinstance(value, BaseModel) and value.model_fields_set != read.model_fields_set:
            note["unset"] = unset_fields(value, value.model_fields_set)
        return plain, read

    def _note_attributes(
        self, wanted: dict[str, Any], read: dict[str, Any], note: Note, place: JsonPath
    ) -> None:
        for name, part in wanted.items():
            old = read.get(name, ABSENT)
            if first_change(part, old) is not None and not is_resource(part, old):
                note.setdefault("attributes", {})[name] = self._alone(part, (*place, name))

    def _with_items(self, value: Any, plain: Any, read: Any, note: Note, place: JsonPath) -> Any:
        if isinstance(value, deque) and value.maxlen is not None:
            note["maxlen"] = value.maxlen
        if isinstance(value, defaultdict):
            note["factory"] = _factory_name(value.default_factory, place)
        if isinstance(value, SETS):
            # The items of two sets cannot be paired, so each is written in full.
            note["items"] = True
            items = [self._alone(item, place) for item in value]
            return sorted(items, key=lambda one: (_sort_key(one), value_notes.to_text(one)))
        if not isinstance(value, dict):
            parts = zip(value, plain, _items_read(read, plain), strict=True)
            return [self.noted(*part, (*place, number)) for number, part in enumerate(parts)]
        members, pairs = {}, _pairs_read(read, plain)
        for (key, part), name, (old_key, old) in zip(value.items(), plain, pairs, strict=True):
            if first_change(key, old_key) is not None:
                note.setdefault("keys", {})[name] = self._alone(key, place)
            members[name] = self.noted(part, plain[name], old, (*place, name))
        if isinstance(read, dict) and list(read) != list(value):
            note["ordered"] = True
        return members

    def _note_leaf(self, value: Any, plain: Any, read: Any, note: Note, place: JsonPath) -> None:
        note |= value_forms.note_on(value)
        if "class" not in note and not isinstance(value, datetime | time):
            note |= self._class_note(type(value), place)
        elif not note:
            note["fold"] = 0
        with suppress(Exception):
            rebuilt = _leaf(type(value) if "class" in note else None, plain, read, note)
            found = first_change(value, rebuilt)
            if found is None or (found and found[0] in attributes_of(value)):
                return
        if plain != completed(value, ABSENT, ABSENT, place):
            raise Unstorable(place, "would come back changed, because its serializer loses part")
        raise Unstorable(place, f"is {type(value).__name__}, and would come back changed")


def restored(tree: Any, read: Any, declared: Collection[type]) -> Any:
    """Apply the notes in parsed JSON to what Pydantic has read from it, which may be changed."""
    note: Note = {}
    if type(tree) is Noted:
        tree, note = tree.value, tree.note
    elif type(tree) in _JSON:
        return read
    if "exact" in note:
        return _restored_alone(note["exact"], declared)
    named = _class_named(note["class"], declared) if "class" in note else None
    kind = named or type(read)
    if has_fields(kind):
        value = _own(kind, value_notes.plain(tree), note) if named else read
        _restore_fields(value, tree, note, declared)
    elif issubclass(kind, Enum):
        value = _leaf(named, value_notes.plain(tree), read, note)
    elif issubclass(kind, dict) and type(tree) is dict:
        value = _restored_dict(kind, tree, read, note, declared)
    elif issubclass(kind, (*SEQUENCES, *SETS)) and type(tree) is list:
        value = _restored_items(kind, tree, read, note, declared)
    else:
        value = _leaf(named, value_notes.plain(tree), read, note)
    if type(value) is not dict:
        for name, part in note.get("attributes", {}).items():
            _set_attribute(value, name, _restored_alone(part, declared))
    return value


def _restored_alone(tree: Any, declared: Collection[type]) -> Any:
    return restored(tree, value_notes.plain(tree), declared)


def _restore_fields(value: Any, tree: Any, note: Note, declared: Collection[type]) -> None:
    if "root" in note and isinstance(value, RootModel):
        value.__dict__["root"] = restored(tree, value.root, declared)
    elif type(tree) is dict:
        for name, old in fields_of(value).items():
            if (new := restored(tree.get(name), old, declared)) is not old:
                _set_attribute(value, name, new)
    if "unset" in note and isinstance(value, BaseModel):
        known = value.model_fields_set if type(tree) is dict else fields_of(value).keys()
        object.__setattr__(value, "__pydantic_fields_set__", known - set(note["unset"]))


def unset_fields(model: BaseModel, are_set: Collection[str]) -> list[str]:
    """Return the names of a model's fields that are not among `are_set`."""
    names = (*field_names(type(model)), *(model.__pydantic_extra__ or ()))
    return [name for name in names if name not in are_set]


def with_fields_unset(stored: Any, value: Any) -> Any:
    """Apply the notes in JSON that has only `unset` notes, to the value that was read from it.

    Raise `LookupError`, `AttributeError` or `TypeError` if their shapes differ.
    """
    if type(stored) is list:
        if len(stored) != len(value):
            raise IndexError
        parts, named = value, enumerate(stored)
    else:
        if note := stored.pop(value_notes.NOTE, None):
            value.__pydantic_fields_set__.difference_update(note["unset"])
        parts, named = value if type(value) is dict else value.__dict__, stored.items()
    for name, part in named:
        if part and type(part) in (dict, list):
            with_fields_unset(part, parts[name])
    return value


def with_unset_noted(value: Any, shown: Any) -> Any:
    """Return the JSON that shows a value, with a note on each model that has unset fields."""
    if isinstance(value, SEQUENCES) and _fits(shown, value):
        return list(map(with_unset_noted, value, shown))
    if isinstance(value, dict) and _fits(shown, value):
        return dict(zip(shown, map(with_unset_noted, value.values(), shown.values()), strict=True))
    if not (has_fields(type(value)) and _fits(shown, fields := fields_of(value))):
        return shown
    tree = with_unset_noted(fields, shown)
    are_set = getattr(value, "model_fields_set", fields)
    unset = [key for key, name in zip(shown, fields, strict=True) if name not in are_set]
    return Noted(tree, {"unset": unset}) if unset else tree


def _restored_dict(
    kind: Any, tree: dict[str, Any], read: Any, note: Note, declared: Collection[type]
) -> Any:
    if not note and not _fits(read, tree):
        # A deploy has dropped some members, or a custom serializer wrote another shape.
        for name in read.keys() & tree.keys():
            read[name] = restored(tree[name], read[name], declared)
        return read
    base: Any = next(one for one in (OrderedDict, defaultdict, dict) if issubclass(kind, one))
    value, keys = base.__new__(kind), note.get("keys", {})
    for (name, part), (key, old) in zip(tree.items(), _pairs_read(read, tree), strict=True):
        old = value_notes.plain(old) if old is part else old
        key = _restored_alone(keys[name], declared) if name in keys else key
        base.__setitem__(value, key, restored(part, old, declared))
    if base is defaultdict and "factory" not in note:
        value.default_factory = getattr(read, "default_factory", None)
    elif base is defaultdict and note["factory"] is not None:
        value.default_factory = class_names.find_loaded(note["factory"])
        if not callable(value.default_factory):
            raise InvalidValue(f"no function `{note['factory'][:200]}` is loaded")
    return value


def _restored_items(
    kind: Any, tree: list[Any], read: Any, note: Note, declared: Collection[type]
) -> Any:
    if not note and not (isinstance(read, SEQUENCES) and len(read) == len(tree)):
        return read
    olds = _items_read(ABSENT if issubclass(kind, SETS) else read, tree)
    items = [
        restored(part, value_notes.plain(old) if old is part else old, declared)
        for part, old in zip(tree, olds, strict=True)
    ]
    base: Any = next(one for one in (*SEQUENCES, *SETS) if issubclass(kind, one))
    if base in (tuple, frozenset):
        return base.__new__(kind, items)
    value = base.__new__(kind)
    base.__init__(value, items, *([note.get("maxlen")] if base is deque else []))
    return value


def _leaf(kind: type | None, plain: Any, read: Any, note: Note) -> Any:
    if kind:
        return value_forms.from_plain(kind, plain, note)
    return value_forms.in_zone(read, note) if note and isinstance(read, datetime | time) else read


def _own(kind: Any, plain: Any, note: Note) -> Any:
    """Read a model or a dataclass as its own class, whatever type is declared in its place."""
    adapter = None if "construct" in note else adapter_of(kind)
    return read_plain(adapter, plain) if adapter else _constructed(kind, plain)


def _constructed(kind: Any, plain: Any) -> Any:
    """Make a model or a dataclass whose fields hold plain JSON, without running its validators."""
    if issubclass(kind, RootModel):
        return kind.model_construct(plain)
    given = plain if isinstance(plain, dict) else {}
    if issubclass(kind, BaseModel):
        model = kind.model_construct(**given)
        # `model_construct` takes a field's alias before its name.
        model.__dict__.update({name: given[name] for name in kind.model_fields if name in given})
        return model
    value: Any = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name in given or field.default is not dataclasses.MISSING:
            object.__setattr__(value, field.name, given.get(field.name, field.default))
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default_factory())
    return value


def _set_attribute(value: Any, name: str, part: Any) -> None:
    if not isinstance(value, BaseModel):
        object.__setattr__(value, name, part)
    elif name in value.__private_attributes__ and value.__pydantic_private__ is not None:
        value.__pydantic_private__[name] = part
    elif value.__pydantic_extra__ and name in value.__pydantic_extra__:
        value.__pydantic_extra__[name] = part
    else:
        value.__dict__[name] = part


def _class_named(name: Any, declared: Collection[type]) -> Any:
    if isinstance(name, list):
        origin, *arguments = (_class_named(part, declared) for part in name)
        return origin[tuple(arguments)]
    return type(None) if name is None else class_names.find_class(name, declared)


def _factory_name(factory: Any, place: JsonPath) -> str | None:
    if factory is None:
        return None
    with suppress(AttributeError):
        if class_names.find_loaded(name := class_names.name_of(factory)) is factory:
            return name
    raise Unstorable(
        place, "is a defaultdict whose factory is not defined at module level; pass `dict(...)`"
    )


def _is_excluded(kind: Any, name: str) -> bool:
    field = getattr(kind, "__pydantic_fields__", {}).get(name)
    return bool(field and (field.exclude or getattr(field, "exclude_if", None)))


def _fits(plain: Any, value: Any) -> bool:
    """Whether JSON has one part for each part of a container."""
    is_alike = isinstance(plain, dict if isinstance(value, dict) else list)
    return is_alike and len(plain) == len(value)


def _items_read(read: Any, plain: list[Any]) -> Collection[Any]:
    """Return what was read for each item, or the JSON itself if the items cannot be paired."""
    return read if isinstance(read, SEQUENCES) and len(read) == len(plain) else plain


def _pairs_read(read: Any, plain: dict[str, Any]) -> Iterable[tuple[Any, Any]]:
    """Return the key and the value that were read for each member, in the order of the JSON."""
    if not isinstance(read, dict):
        return plain.items()
    if len(read) == len(plain) and read.keys() != plain.keys():
        return read.items()
    keys = {key: key for key in read}
    return [(keys.get(name, name), read.get(name, part)) for name, part in plain.items()]


def _sort_key(tree: Any) -> str:
    return json.dumps(value_notes.plain(tree))


def unconverted(given: Any, checked: Any) -> Any:
    """Return a validated value, with each part that already was of its type as it was given.

    Pydantic turns a `Counter` into a `dict`, a `StrEnum` into a `str` and an `int` into a
    `float`. Plain Python would not.
    """
    if given is checked:
        return given
    kind: Any = type(checked)
    if kind.__name__ == "ValidatorIterator":
        return unconverted(given, list(checked))
    if given is ABSENT and kind is dict:
        return {key: unconverted(given, part) for key, part in checked.items()}
    if isinstance(checked, dict) and isinstance(given, dict):
        return _unconverted_dict(given, checked)
    is_its_type = isinstance(given, kind) or (kind is float and isinstance(given, int))
    if isinstance(checked, SEQUENCES) and isinstance(given, SEQUENCES):
        if len(given) != len(checked):
            # For a `Sequence`, Pydantic calls a subclass's constructor as if it were the base's.
            return given if type(given) is kind and kind not in SEQUENCES else checked
        items = list(map(unconverted, given, checked))
        if is_its_type and all(new is old for new, old in zip(items, given, strict=True)):
            return given
        if kind is deque:
            return deque(items, getattr(given, "maxlen", None))
        return tuple.__new__(kind, items) if isinstance(checked, tuple) else items
    if kind is date and is_its_type:
        return given
    with suppress(ValueError, TypeError, OverflowError):
        is_equal = (float(given) if kind is float and is_its_type else given) == checked
        if is_equal and (is_its_type or isinstance(given, BaseModel)):
            return given
    return checked


def _unconverted_dict(given: dict[Any, Any], checked: dict[Any, Any]) -> Any:
    if checked.keys() <= given.keys():
        # A `TypedDict` drops the keys that it does not declare, and reorders the others.
        keys = {key: key for key in checked}
        pairs = [
            (unconverted(key, keys[key]), unconverted(part, checked[key]))
            if key in checked
            else (key, part)
            for key, part in given.items()
        ]
    elif len(given) == len(checked) and given.keys().isdisjoint(checked):
        pairs = [
            (key, unconverted(old, part))
            for old, (key, part) in zip(given.values(), checked.items(), strict=True)
        ]
    else:
        return checked
    is_unchanged = all(
        key is old_key and part is old
        for (key, part), (old_key, old) in zip(pairs, given.items(), strict=True)
    )
    if is_unchanged and isinstance(given, type(checked)):
        return given
    value = checked.copy()
    value.clear()
    for key, part in pairs:
        value[key] = part
    return value
