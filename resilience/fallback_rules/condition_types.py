"""Type-check the condition of a decision table's row against the JSON Schema of the input.

The CEL library finds a wrong type only when it evaluates that part of a condition, and it gives no
syntax tree. So this module parses conditions itself. It refuses only what no input can make work.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from resilience.errors import InvalidValue

_TOKEN = re.compile(
    r"""\s+|//[^\n]*
    |(?P<rare>[bB][rR]?["']|[rR]?(?:"{3}|'{3})|(?:0x[\da-fA-F]+|\d+)[uU])
    |(?P<string>[rR](?:"[^"]*"|'[^']*')|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<number>\d*\.\d+(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+)
    |(?P<integer>0x[\da-fA-F]+|\d+)
    |(?P<other>\w+|&&|\|\||[<>=!]=|\S)""",
    re.VERBOSE,
)
_ORDERINGS = ("<", "<=", ">", ">=")
_PRECEDENCE = {"||": 1, "&&": 2, "+": 4, "-": 4, "*": 5, "/": 5, "%": 5}
_PRECEDENCE |= dict.fromkeys((*_ORDERINGS, "==", "!=", "in"), 3)
_NUMBERS = {"integer", "number"}
_ARITHMETIC = {"+": {*_NUMBERS, "string", "array"}, "%": {"integer"}}
_CONVERSIONS = {"int": "integer", "double": "number", "string": "string"}
_WORDS = {
    "integer": "a whole number",
    "number": "a decimal number",
    "string": "text",
    "boolean": "true or false",
    "array": "a list",
    "object": "an object",
    "null": "null",
}


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


class _Typed(NamedTuple):
    """A part of a condition: its source text, and a schema for each type that it can have."""

    text: str
    schemas: list[dict[str, Any]]

    @property
    def types(self) -> set[str]:
        return {schema["type"] for schema in self.schemas}

    def __str__(self) -> str:
        words = (word for name, word in _WORDS.items() if name in self.types)
        return f"`{self.text}` is {' or '.join(words)}"


class _UnknownSyntax(Exception):
    """The condition is valid CEL, but uses a rare form that this module does not parse."""


def check_types(condition: str, input_schema: Mapping[str, Any]) -> None:
    """Raise `InvalidValue` if a part of the condition is given a type that it cannot work on."""
    with suppress(_UnknownSyntax, RecursionError):
        _Checker(condition, input_schema).check()


def _of(*types: str) -> list[dict[str, Any]]:
    return [{"type": name} for name in types]


def _require(part: _Typed, user: str, *types: str) -> None:
    if not part.types & {*types}:
        raise InvalidValue(
            f"{part}, but {user} needs {' or '.join(map(_WORDS.__getitem__, types))}"
        )


def _result(operator: str, left: str, right: str) -> str | None:
    """Return the type that an operator gives for two types, or None if it does not take them."""
    are_alike = left == right or {left, right} == _NUMBERS
    if operator in ("==", "!="):
        return "boolean" if are_alike else None
    if operator in _ORDERINGS:
        return "boolean" if are_alike and left in (*_NUMBERS, "string", "boolean") else None
    return left if left == right and left in _ARITHMETIC.get(operator, _NUMBERS) else None


class _Checker:
    """A recursive-descent parser that returns each expression's types in place of a tree."""

    def __init__(self, source: str, root: Mapping[str, Any]) -> None:
        self._source, self._root, self._at = source, root, 0
        found = (one for one in _TOKEN.finditer(source) if one.lastgroup)
        self._tokens = [_Token(str(one.lastgroup), one.group(), *one.span()) for one in found]
        self._tokens.append(_Token("end", "", len(source), len(source)))

    def check(self) -> None:
        # Bytes, triple quotes and unsigned numbers.
        if any(token.kind == "rare" for token in self._tokens):
            raise _UnknownSyntax
        whole = self._expression()
        self._expect("")
        _require(whole, "a condition", "boolean")

    def _expression(self) -> _Typed:
        start, first = self._at, self._binary(1)
        if not self._accept("?"):
            return first
        _require(first, "`?`", "boolean")
        if_true = self._expression()
        self._expect(":")
        return self._typed(start, if_true.schemas + self._expression().schemas)

    def _binary(self, lowest: int) -> _Typed:
        start, left = self._at, self._unary()
        while _PRECEDENCE.get(operator := self._tokens[self._at].text, 0) >= lowest:
            self._at += 1
            right = self._binary(_PRECEDENCE[operator] + 1)
            left = self._typed(start, self._operate(operator, left, right))
        return left

    def _operate(self, operator: str, left: _Typed, right: _Typed) -> list[dict[str, Any]]:
        if operator in ("&&", "||"):
            for side in (left, right):
                _require(side, f"`{operator}`", "boolean")
            return _of("boolean")
        if operator == "in":
            _require(right, "`in`", "array", "object")
            if "object" in right.types:
                return _of("boolean")
            operator, right = "==", _Typed(f"{right.text}[…]", self._items(right))
        if operator in ("==", "!=") and "null" in (left.text, right.text):
            return _of("boolean")
        pairs = product(left.types, right.types)
        if results := {found for pair in pairs if (found := _result(operator, *pair))}:
            return _of(*results)
        problem = f"{left} and {right}, so `{operator}` cannot be used between them"
        if (left.types | right.types) - {"null"} == _NUMBERS and operator != "%":
            whole = left if "integer" in left.types else right
            problem += f". Write `double({whole.text})`"
        raise InvalidValue(problem)

    def _unary(self) -> _Typed:
        start = self._at
        for operator, types in (("!", ("boolean",)), ("-", ("integer", "number"))):
            if self._accept(operator):
                _require(operand := self._unary(), f"`{operator}`", *types)
                return self._typed(start, _of(*operand.types & {*types}))
        value = self._typed(start, self._primary())
        while self._tokens[self._at].text in (".", "["):
            value = self._typed(start, self._member(value))
        return value

    def _primary(self) -> list[dict[str, Any]]:
        kind, text, *_ = self._next()
        if kind != "other":
            return _of(kind)
        if text in ("true", "false", "null"):
            return _of("null" if text == "null" else "boolean")
        if text == "(":
            inner = self._expression()
            self._expect(")")
            return inner.schemas
        if text == "[":
            items = [schema for item in self._list("]") for schema in item.schemas]
            return [{"type": "array", "items": {"anyOf": items}}]
        if not text.isidentifier():
            raise _UnknownSyntax
        if self._accept("("):
            return self._call(text, self._list(")"))
        return self._field(_Typed("", list(self._options(self._root))), text)

    def _member(self, value: _Typed) -> list[dict[str, Any]]:
        if self._accept("["):
            self._list("]")
            if "string" in value.types:
                return _of(*_WORDS)
            _require(value, "`[…]`", "array", "object")
            return _of(*_WORDS) if "object" in value.types else self._items(value)
        self._expect(".")
        name = self._next().text
        if self._accept("("):
            return self._call(name, [value, *self._list(")")])
        _require(value, f"`.{name}`", "object")
        return self._field(value, name)

    def _call(self, function: str, arguments: list[_Typed]) -> list[dict[str, Any]]:
        wanted = 1 if function == "size" or function in _CONVERSIONS else 2
        if len(arguments) != wanted:
            raise InvalidValue(f"`{function}` works on {wanted} value{'s' * (wanted > 1)}")
        if function in _CONVERSIONS:
            return _of(_CONVERSIONS[function])
        if function == "size":
            _require(arguments[0], "`size`", "string", "array", "object")
            return _of("integer")
        for argument in arguments:
            _require(argument, f"`{function}`", "string")
        return _of("boolean")

    def _field(self, value: _Typed, name: str) -> list[dict[str, Any]]:
        fields = (
            one["properties"].get(name)
            if "properties" in one
            else one.get("additionalProperties", {})
            for one in value.schemas
            if one["type"] == "object"
        )
        found = [schema for one in fields if one is not None for schema in self._options(one)]
        return found or _of(*_WORDS)

    def _items(self, value: _Typed) -> list[dict[str, Any]]:
        lists = (one for one in value.schemas if one["type"] == "array")
        return [schema for one in lists for schema in self._options(one.get("items"))]

    def _options(self, schema: Any) -> Iterator[dict[str, Any]]:
        """Yield a schema with one `type` for each type that `schema` allows."""
        if not isinstance(schema, Mapping):
            yield from _of(*_WORDS)
        elif reference := schema.get("$ref"):
            yield from self._options(self._root.get("$defs", {}).get(reference.rpartition("/")[2]))
        elif options := schema.get("anyOf") or schema.get("oneOf"):
            for option in options:
                yield from self._options(option)
        else:
            types = schema.get("type", list(_WORDS))
            for name in [types] if isinstance(types, str) else types:
                yield {**schema, "type": name}

    def _list(self, closing: str) -> list[_Typed]:
        items = []
        while not self._accept(closing):
            items.append(self._expression())
            if self._tokens[self._at].text != closing:
                self._expect(",")
        return items

    def _typed(self, start: int, schemas: list[dict[str, Any]]) -> _Typed:
        first, last = self._tokens[start], self._tokens[self._at - 1]
        return _Typed(self._source[first.start : last.end], schemas)

    def _next(self) -> _Token:
        if (token := self._tokens[self._at]).kind == "end":
            raise _UnknownSyntax
        self._at += 1
        return token

    def _accept(self, text: str) -> bool:
        is_next = self._tokens[self._at].text == text
        self._at += is_next
        return is_next

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise _UnknownSyntax
