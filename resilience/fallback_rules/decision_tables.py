"""Decision tables. A condition is a CEL expression with no loops, so its cost is bounded."""

import functools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from resilience.errors import InvalidValue
from resilience.fallback_rules.rules import Row

_FUNCTIONS = ("size", "contains", "startsWith", "endsWith", "matches", "int", "double", "string")
_OPERATOR = re.compile(r"[^a-zA-Z]+|@in")
_TEXT = re.compile(r"""r?"(?:[^"\\]|\\.)*"|r?'(?:[^'\\]|\\.)*'""")
# Looked for in the whole source, since a string or a comment can be written to hide what follows.
_LOOP = re.compile(r"(?<![\w-])(all|exists\w*|map|filter|opt\w*Map|transform\w*)`?\s*(\(|//)")
# Each one can copy a whole list or text.
_MOST_SUMS = 10
_PLACE = re.compile(
    r"(?<![\w.\])])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+(?![\w.]*\s*\()|[A-Za-z_][\w.]*(?=\.\w+\s*\()"
)


class Condition:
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
        self.places: list[str] = [*self.arguments, *_PLACE.findall(code)]


compiled = functools.lru_cache(maxsize=20_000)(Condition)


def first_match(rows: Sequence[Row], arguments: Mapping[str, Any]) -> Row | None:
    """A condition that cannot be judged is an error. A later row must not answer in its place."""
    import cel

    conditions = [compiled(row.when) for row in rows]
    used = {name for condition in conditions for name in condition.arguments}
    context = cel.Context({name: value for name, value in arguments.items() if name in used})
    for row, condition in zip(rows, conditions, strict=True):
        try:
            verdict = condition.program.execute(context)
        except Exception as error:
            why = f"there is no {error}" if isinstance(error, KeyError) else str(error)[:300]
            raise InvalidValue(f"The rule `{row.name}` cannot be judged: {why}") from None
        if not isinstance(verdict, bool):
            raise InvalidValue(
                f"The rule `{row.name}` gives a {type(verdict).__name__}, not true or false."
            )
        if verdict:
            return row
    return None


def check_conditions(rows: Sequence[Row], input_schema: Mapping[str, Any]) -> None:
    for name, count in Counter(row.name for row in rows).most_common(1):
        if count > 1:
            raise InvalidValue(f"{count} rules are named `{name}`.")
    for row in rows:
        try:
            for place in compiled(row.when).places:
                if not _has(input_schema, place.split("."), input_schema):
                    raise InvalidValue(f"the input has no `{place}`")
        except InvalidValue as error:
            raise InvalidValue(f"The condition of `{row.name}` is refused: {error}.") from None


def _has(schema: Any, names: Sequence[str], root: Mapping[str, Any]) -> bool:
    if not names or not isinstance(schema, dict):
        return True
    if reference := schema.get("$ref"):
        return _has(root.get("$defs", {}).get(reference.rpartition("/")[2]), names, root)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return any(_has(option, names, root) for option in options)
    if "properties" in schema:
        return names[0] in schema["properties"] and _has(
            schema["properties"][names[0]], names[1:], root
        )
    return bool(schema.get("type", "object") == "object")
