"""Filter checkpoints by the fields of their outputs, with DuckDB.

The fields and values of a search are passed as parameters, never as SQL.
"""

import re
import zlib
from collections.abc import Sequence
from typing import Any

import duckdb
import pyarrow as pa

from resilience.archive.search_syntax import FieldTest
from resilience.db import blobs
from resilience.db.per_process import per_process
from resilience.hashing import VALUE_PREFIX

_MAX_FIELDS = 256
# JSON has one way to write these characters, and none is special in a regular expression.
_PLAIN = re.compile("[A-Za-z0-9_ @-]+")
# In this range a float cannot tell neighbouring whole numbers apart.
_EXACT = range(2**53, 2**126)
_IS_LARGE = f"starts_with(output, '{VALUE_PREFIX}')"
_HAS_OUTPUT = "state IN ('done', 'in_doubt')"
_OPERATORS = {name: name for name in ("=", "!=", "<", "<=", ">", ">=")}


def fields_of(table: Any) -> str | None:
    """Return the hashes of the outputs' top-level field names, which let a search skip a file.

    Returns None if there are too many names, or if an output is a large value stored elsewhere.
    """
    keys = "unnest(TRY(json_keys(output)))"
    found = _query(table, f"SELECT DISTINCT {keys} FROM given LIMIT {_MAX_FIELDS + 1}")
    if len(found) > _MAX_FIELDS or _query(table, f"SELECT 1 FROM given WHERE {_IS_LARGE} LIMIT 1"):
        return None
    return "".join(sorted(_field_hash(key) for (key,) in found))


def may_have(fields: str | None, tests: Sequence[FieldTest]) -> bool:
    """Whether a file may have every field that the tests name. `fields` is from `fields_of`."""
    names = (one.place[0] for one in tests if one.place)
    # A name of digits may be an index into a list.
    named = (name for name in names if isinstance(name, str) and not name.isdigit())
    return fields is None or all(_field_hash(name) in fields for name in named)


def outputs_table(rows: Sequence[tuple[int, str, str]]) -> Any:
    """Return a table for `matching`, from rows of an id, a state and an output."""
    return pa.table(list(zip(*rows, strict=True)), names=["id", "state", "output"])


def matching(table: Any, tests: Sequence[FieldTest]) -> Any:
    """Return the rows whose output passes every test."""
    condition, operands = _condition(tests)
    found = _query(
        table.append_column("place", pa.arange(0, table.num_rows)),
        f"SELECT place, CASE WHEN {_IS_LARGE} THEN output END FROM given "
        f"WHERE {_HAS_OUTPUT} AND ({_IS_LARGE} OR {condition})",
        operands,
    )
    places = [place for place, name in found if not name or _large_passes(name, tests)]
    return table.take(pa.array(places, pa.int64()))


def _large_passes(name: str, tests: Sequence[FieldTest]) -> bool:
    """Whether a large value passes every test. Each is tested alone, since it may be 32 MiB."""
    condition, operands = _condition(tests)
    one = pa.table({"output": [blobs.fetch(name, or_name=True)]})
    return bool(_query(one, f"SELECT 1 FROM given WHERE {condition}", operands))


def _condition(tests: Sequence[FieldTest]) -> tuple[str, list[Any]]:
    """Return the SQL condition for the tests, and its parameters."""
    parts, values = [], []
    for test in tests:
        steps = (str(part).replace("~", "~0").replace("/", "~1") for part in test.place)
        pointer = "".join(f"/{step}" for step in steps) or "$"
        comparison, operand = _comparison(test)
        parts.append(comparison.format("TRY(json_extract(output, ?))"))
        values += [pointer] * comparison.count("{0}") + [operand]
    patterns = [_prefilter(test) for test in tests]
    prefilters = " AND ".join(["regexp_matches(output, ?)"] * len(patterns))
    return f"CASE WHEN {prefilters} THEN {' AND '.join(parts)} END", [*patterns, *values]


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


def _query(table: Any, statement: str, values: Sequence[Any] = ()) -> list[Any]:
    with _engine().cursor() as cursor:
        cursor.register("given", table)
        return list(cursor.execute(statement, values).fetchall())


@per_process
def _engine() -> duckdb.DuckDBPyConnection:
    # DuckDB sees only the tables that it is given. Callers scan files in parallel, a thread each.
    return duckdb.connect(
        config={"enable_external_access": False, "threads": 1, "temp_directory": ""}
    )
