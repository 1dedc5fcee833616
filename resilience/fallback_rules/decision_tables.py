"""Check and evaluate decision tables.

A condition is a CEL expression with no loops, so its cost is bounded.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from resilience.errors import InvalidValue
from resilience.fallback_rules.rules import Row

_FUNCTIONS = ("size", "contains", "startsWith", "endsWith", "matches", "int", "double", "string")
_OPERATOR = re.compile(r"[^a-zA-Z]+|@in")
_TEXT = re.compile(r"""r?"(?:[^"\\]|\\.)*"|r?'(?:[^'\\]|\\.)*'""")
# Search the whole source, because a string or a comment can be written to hide what follows it.
_LOOP = re.compile(r"(?<![\w-])(all|exists\w*|map|filter|opt\w*Map|transform\w*)`?\s*(\(|//)")
# The limit on `+` operators, each of which can copy a whole list or text.
_MOST_SUMS = 10
_FIELD_PATH = re.compile(
    r"(?<![\w.\])])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+(?![\w.]*\s*\()|[A-Za-z_][\w.]*(?=\.\w+\s*\()"
)


class InvalidRow(InvalidValue):
    """An error in one row of a decision table. `cell` is `name`, `when` or `then`."""

    field = "rows"

    def __init__(self, row: str, cell: str, message: str) -> None:
        super().__init__(message)
        self.row, self.cell = row, cell


class Condition:
    """The compiled condition of one row.

    It refuses an expression that could be slow to evaluate.
    """

    def __init__(self, source: str) -> None:
        # Imported here, because it is slow to import and most programs have no table.
        import cel

        try:
            self.program = cel.compile(source)
        except ValueError as error:
            why = str(error).rpartition("ERROR: <input>:")[2].splitlines()[0][:200]
            raise InvalidValue(f"it is not a valid expression ({why})") from None
        code = _TEXT.sub('""', source)
        others = [
            n
            for n in self.program.functions()
            if n not in _FUNCTIONS and not _OPERATOR.fullmatch(n)
        ]
        if others or _LOOP.search(source):
            raise InvalidValue(
                f"it may loop, or calls a function other than: {', '.join(_FUNCTIONS)}"
            )
        if source.count("+") > _MOST_SUMS:
            raise InvalidValue(f"it has more than {_MOST_SUMS} plus signs")
        self.arguments: list[str] = self.program.variables()
        self.field_paths: list[str] = [*self.arguments, *_FIELD_PATH.findall(code)]


compiled = functools.lru_cache(maxsize=20_000)(Condition)


def first_match(rows: Sequence[Row], arguments: Mapping[str, Any]) -> Row | None:
    """Return the first row whose condition is true for the arguments, or None.

    A condition that cannot be evaluated raises an error, so that a later row does not answer
    instead.
    """
    import cel

    conditions = [compiled(row.when) for row in rows]
    used = {name for condition in conditions for name in condition.arguments}
    context = cel.Context({name: value for name, value in arguments.items() if name in used})
    for row, condition in zip(rows, conditions, strict=True):
        try:
            result = condition.program.execute(context)
        except Exception as error:
            why = f"there is no {error}" if isinstance(error, KeyError) else str(error)[:300]
            raise InvalidRow(
                row.name, "when", f"The rule `{row.name}` cannot be evaluated: {why}"
            ) from None
        if not isinstance(result, bool):
            raise InvalidRow(
                row.name,
                "when",
                f"The rule `{row.name}` gives a {type(result).__name__}, not true or false.",
            )
        if result:
            return row
    return None


def check_names(names: Iterable[str]) -> None:
    """Refuse rows that share a name."""
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InvalidRow(name, "name", f"{count} rules are named `{name}`.")


def check_conditions(rows: Sequence[Row], input_schema: Mapping[str, Any]) -> None:
    """Refuse rows that share a name, or whose condition is invalid or reads an unknown field."""
    check_names(row.name for row in rows)
    for row in rows:
        with checking_condition(row):
            for field_path in compiled(row.when).field_paths:
                if not _has_field(input_schema, field_path.split("."), input_schema):
                    raise InvalidValue(f"the input has no `{field_path}`")


@contextmanager
def checking_condition(row: Row) -> Iterator[None]:
    """Turn an `InvalidValue` that says what is wrong into an error that names the row."""
    try:
        yield
    except InvalidValue as error:
        message = f"The condition of `{row.name}` is refused: {error}."
        raise InvalidRow(row.name, "when", message) from None


def _has_field(schema: Any, names: Sequence[str], root: Mapping[str, Any]) -> bool:
    """Whether a value with this JSON Schema can have the nested field that `names` leads to."""
    if not names or not isinstance(schema, dict):
        return True
    if reference := schema.get("$ref"):
        return _has_field(root.get("$defs", {}).get(reference.rpartition("/")[2]), names, root)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return any(_has_field(option, names, root) for option in options)
    if "properties" in schema:
        return names[0] in schema["properties"] and _has_field(
            schema["properties"][names[0]], names[1:], root
        )
    return bool(schema.get("type", "object") == "object")
