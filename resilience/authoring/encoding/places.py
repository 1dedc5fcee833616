"""Find the long lists and texts in a value whose type lets each new item be encoded on its own."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import to_json

from resilience.authoring.encoding.type_adapters import schema_parts
from resilience.authoring.encoding.value_forms import adapter_of
from resilience.authoring.encoding.value_parts import has_fields

# Marks an annotation whose own validator and serializer treat each part of a value separately.
BY_PARTS = object()

_SHORTEST = 1_024
_DEEPEST = 4
_MOST_MEMBERS = 64
_ANY = {"type": "any"}
_WRAPPERS = {"definitions", "nullable", "default", "model", "dataclass"}
_WRAPPERS |= {"model-field", "typed-dict-field", "dataclass-field"}
_WITHOUT_RULES = {"type", "items_schema", "strict", "ref", "metadata"}
_OWN_CODE = ("serialization", "post_init", "custom_init", "root_model")
_SEES_OTHER_FIELDS = (
    "default_factory_takes_data",
    "is_field_serializer",
    "serialization_exclude_if",
)


class Place(NamedTuple):
    """Where a list or a text is in a value: the keys, and the class of each part on the way."""

    keys: tuple[str, ...]
    kinds: tuple[type, ...]

    def get(self, value: Any) -> Any:
        """Return the part at this place. Raise `LookupError` if the value has another shape."""
        for key, kind in zip((*self.keys, None), self.kinds, strict=True):
            if type(value) is not kind:
                raise LookupError
            value = value if key is None else _members(value)[key]
        return value

    def replaced(self, value: Any, part: Any, *, in_place: bool = True) -> Any:
        """Return a value, or parsed JSON, with another part at this place."""

        def inside(holder: Any, keys: tuple[str, ...]) -> Any:
            if not keys:
                return part
            members = _members(holder := holder if in_place else copy.copy(holder))
            members[keys[0]] = inside(members[keys[0]], keys[1:])
            return holder

        return inside(value, self.keys)


def places_in(value: Any, tree: Any, schema: Any) -> list[Place]:
    """Return the places of a value's long lists and texts. `tree` is its parsed JSON.

    `schema` is its core schema, or None if its annotation is marked `BY_PARTS`.
    """
    found = _long_parts(value, tree, Place((), ()))
    return [one for one in found if schema is None or _has_no_rules(schema, *one)]


def _members(holder: Any) -> Any:
    return holder if type(holder) is dict else vars(holder)


def _long_parts(value: Any, tree: Any, outer: Place) -> Iterator[Place]:
    place = outer._replace(kinds=(*outer.kinds, kind := type(value)))
    if kind in (list, str):
        if type(tree) is kind and len(to_json(tree)) >= _SHORTEST:
            yield place
    elif (kind is dict or (has_fields(kind) and hasattr(value, "__dict__"))) and (
        type(tree) is dict and len(tree) <= _MOST_MEMBERS and len(place.keys) < _DEEPEST
    ):
        for key, part in _members(value).items():
            if type(key) is str and key in tree and not key.startswith("$"):
                yield from _long_parts(part, tree[key], place._replace(keys=(*place.keys, key)))


def _has_no_rules(schema: Any, keys: tuple[str, ...], kinds: tuple[type, ...]) -> bool:
    """Whether no validator, serializer or constraint looks at the part at `keys` as a whole."""
    parts = list(schema_parts(schema))
    if keys and any(p["type"] == "with-info" or any(map(p.get, _SEES_OTHER_FIELDS)) for p in parts):
        return False
    named = {part["ref"]: part for part in parts if "ref" in part}
    while schema and not _has_own_code(schema) and schema.get("cls", kinds[0]) is kinds[0]:
        if (kind := schema["type"]) == "definition-ref":
            schema = named.get(schema["schema_ref"])
        elif kind in _WRAPPERS:
            schema = schema["schema"]
        elif not keys:
            return kind in ("any", kinds[0].__name__) and schema.keys() <= _WITHOUT_RULES
        elif kind == "any" and kinds[0] is not dict:
            adapter = adapter_of(kinds[0])
            return adapter is not None and _has_no_rules(adapter.core_schema, keys, kinds)
        else:
            schema, keys, kinds = _member_schema(schema, keys[0]), keys[1:], kinds[1:]
    return False


def _has_own_code(schema: Any) -> bool:
    has_text_rules = any(name.startswith("str_") for name in schema.get("config", ()))
    return has_text_rules or any(map(schema.get, _OWN_CODE))


def _member_schema(schema: Any, key: str) -> Any:
    if schema["type"] in ("any", "dict"):
        return schema.get("values_schema", _ANY)
    if schema["type"] == "dataclass-args":
        return next((field for field in schema["fields"] if field["name"] == key), None)
    return schema["fields"].get(key) if schema["type"] in ("model-fields", "typed-dict") else None
