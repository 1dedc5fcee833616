"""Filter checkpoints by the fields of their outputs, with DuckDB.

The fields and values of a search are passed as parameters, never as SQL.
"""

import itertools
import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from resilience.archive import parquet
from resilience.archive.search_syntax import FieldTest
from resilience.json_diff import JsonPath
from resilience.tasks.stored_values import INDIRECT
from resilience.value_notes import VALUE, escaped

_MAX_FIELDS = 256
_ROWS_AT_ONCE = 100
# JSON has one way to write these characters, and none is special in a regular expression.
_PLAIN = re.compile("[A-Za-z0-9_ @-]+")
# In this range a float cannot tell neighbouring whole numbers apart.
_EXACT = range(2**53, 2**126)
_IS_LARGE = "({})".format(" OR ".join(f"starts_with(output, '{one}')" for one in INDIRECT))
_HAS_OUTPUT = "state IN ('done', 'in_doubt')"
_EXTRACT = "TRY(json_extract(output, ?))"
_WRAPPED_LISTS = 3
_OPERATORS = {name: name for name in ("=", "!=", "<", "<=", ">", ">=")}


def fields_of(cursor: parquet.Cursor) -> str | None:
    """Return the hashes of the outputs' top-level field names, which let a search skip a file.

    The outputs are those that `parquet.load` gave the cursor. Returns None if there are too many
    names, or if an output is a large value or a delta.
    """
    keys = "unnest(TRY(json_keys(output)))"
    names = f"SELECT DISTINCT {keys} FROM checkpoints LIMIT {_MAX_FIELDS + 1}"
    large = f"SELECT 1 FROM checkpoints WHERE {_IS_LARGE} LIMIT 1"
    found = cursor.execute(names).fetchall()
    if len(found) > _MAX_FIELDS or cursor.execute(large).fetchall():
        return None
    return "".join(sorted(_field_hash(key) for (key,) in found))


def may_have(fields: str | None, tests: Sequence[FieldTest]) -> bool:
    """Whether a file may have every field that the tests name. `fields` is from `fields_of`."""
    names = (one.place[0] for one in tests if one.place)
    # A name of digits may be an index into a list.
    named = (name for name in names if isinstance(name, str) and not name.isdigit())
    if fields is None or _field_hash(VALUE) in fields:
        return True
    return all(_field_hash(name) in fields for name in named)


def possible_outputs(
    rows: Sequence[tuple[int, str, str]], tests: Sequence[FieldTest]
) -> dict[int, str]:
    """Return, by id, the outputs that pass every test or that `passes` has yet to judge.

    Each row is an id, a state and an output.
    """
    condition, operands = _may_pass(tests)
    columns = "cells[1]::BIGINT AS id, cells[2] AS state, cells[3] AS output"
    with parquet.new_cursor() as cursor, parquet.json_rows(list(map(to_json, rows))) as source:
        found = cursor.execute(
            f"SELECT id FROM (SELECT {columns} FROM {source}) WHERE {condition}", operands
        ).fetchall()
    outputs = {row_id: output for row_id, _, output in rows}
    return {n: outputs[n] for (n,) in found}


class FileMatches:
    """The checkpoints of one archive file that may match a search. DuckDB holds them."""

    def __init__(
        self,
        key: str,
        content: bytes,
        columns: Sequence[str],
        equal: Mapping[str, str],
        tests: Sequence[FieldTest],
    ) -> None:
        self._cursor = parquet.new_cursor()
        condition, operands = _may_pass(tests) if tests else ("true", [])
        where = " AND ".join([*(f'"{column}" = ?' for column in equal), condition])
        selected = parquet.select_list([*columns, "output"] if tests else columns)
        with parquet.opened(key, content) as source:
            [(self.count,)] = self._cursor.execute(
                f"CREATE TEMP TABLE matches AS SELECT {selected} FROM {source} WHERE {where}",
                [*equal.values(), *operands],
            ).fetchall()

    def task_range(self) -> tuple[int, int]:
        """Return the lowest and the highest task id among the matches."""
        statement = "SELECT min(task_id), max(task_id) FROM matches"
        [(first, last)] = self._cursor.execute(statement).fetchall()
        return first, last

    def batches(
        self, task_ids: Collection[int] | None, after_id: int | None, is_ascending: bool
    ) -> Iterator[list[dict[str, Any]]]:
        """Yield the matches past `after_id` in the order of their ids, a few at a time.

        With `task_ids`, only those tasks' matches are yielded. This can be called only once.
        """
        past, order = (">", "ASC") if is_ascending else ("<", "DESC")
        where = "true" if task_ids is None else parquet.of_tasks(task_ids)
        if after_id is not None:
            where += f" AND id {past} {after_id:d}"
        with self._cursor as cursor:
            cursor.execute(f"SELECT * FROM matches WHERE {where} ORDER BY id {order}")
            names = [column[0] for column in cursor.description]
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                found = (dict(zip(names, row, strict=True)) for row in rows)
                yield [
                    one | {"created_at": parquet.to_datetime(one["created_at"])} for one in found
                ]


def _may_pass(tests: Sequence[FieldTest]) -> tuple[str, list[Any]]:
    """Return an SQL condition and its parameters, for outputs that pass or are large values."""
    condition, operands = _condition(tests)
    return f"{_HAS_OUTPUT} AND ({_IS_LARGE} OR {condition})", operands


def passes(output: str, tests: Sequence[FieldTest]) -> bool:
    """Whether one whole output passes every test. It is tested alone, since it may be 32 MiB."""
    condition, operands = _condition(tests)
    line = to_json([output])
    with parquet.new_cursor() as cursor, parquet.json_rows([line]) as source:
        statement = f"SELECT 1 FROM (SELECT cells[1] AS output FROM {source}) WHERE {condition}"
        return bool(cursor.execute(statement, operands).fetchall())


def _condition(tests: Sequence[FieldTest]) -> tuple[str, list[Any]]:
    """Return the SQL condition for the tests, and its parameters."""
    parts, values = [], []
    for test in tests:
        *wrapped, usual = _pointers(test.place)
        comparison, operand = _comparison(test)
        field = (
            f"CASE WHEN contains(output, '\"{VALUE}\"') "
            f"THEN coalesce({', '.join([_EXTRACT] * (len(wrapped) + 1))}) ELSE {_EXTRACT} END"
        )
        parts.append(comparison.format(field))
        values += [*wrapped, usual, usual] * comparison.count("{0}") + [operand]
    patterns = [_prefilter(test) for test in tests]
    prefilters = " AND ".join(["regexp_matches(output, ?)"] * len(patterns))
    return f"CASE WHEN {prefilters} THEN {' AND '.join(parts)} END", [*patterns, *values]


def _pointers(place: JsonPath) -> list[str]:
    """Return the JSON pointers at which a field may be stored, with the usual one last.

    A note may wrap the whole output, a list on the way, and the field itself.
    """
    steps = [escaped(str(part)).replace("~", "~0").replace("/", "~1") for part in place]
    lists = [number for number, step in enumerate(steps) if step.isdigit()][:_WRAPPED_LISTS]
    may_wrap = {0, *lists, len(steps)}
    choices = [
        [f"/{VALUE}{step}", step] if number in may_wrap else [step]
        for number, step in enumerate([*(f"/{step}" for step in steps), ""])
    ]
    return ["".join(chosen) or "$" for chosen in itertools.product(*choices)]


def _prefilter(test: FieldTest) -> str:
    """Return a regular expression that every matching output has. It costs less than parsing."""
    if isinstance(test.value, str) and test.operator in ("~", "=") and _PLAIN.fullmatch(test.value):
        return f"(?i){test.value}"
    name = str(test.place[-1]) if test.place else ""
    return f'"{name}"' if name.isidentifier() and _PLAIN.fullmatch(name) else ""


def _comparison(test: FieldTest) -> tuple[str, Any]:
    """Return the SQL template and the operand of one test.

    An absent field passes no test. A number or a text is compared only with its own type.
    """
    value = test.value
    if test.operator == "~":
        return "json_type({0}) = 'VARCHAR' AND contains(lower({0} ->> '$'), lower(?))", value
    operator = _OPERATORS[test.operator]
    if value is None or isinstance(value, bool):
        return f"{{0}}::VARCHAR {operator} ?", "null" if value is None else str(value).lower()
    if isinstance(value, str):
        return f"json_type({{0}}) = 'VARCHAR' AND ({{0}} ->> '$') {operator} ?", value
    kind = "HUGEINT" if isinstance(value, int) and abs(value) in _EXACT else "DOUBLE"
    return f"TRY_CAST({{0}}::VARCHAR AS {kind}) {operator} ?::{kind}", str(value)


def _field_hash(name: str) -> str:
    """Return a short hash of a field's name, since the name may itself be someone's data."""
    return f"{zlib.crc32(name.encode()):08x} "
