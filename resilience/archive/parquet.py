"""The archive's file format: convert checkpoint rows to Arrow tables and Parquet, and back."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from hashlib import sha256
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from resilience import step_paths
from resilience.db.database import Row
from resilience.db.records.checkpoints import Record
from resilience.errors import Missing

_TYPES = {int: pa.int64(), str: pa.string(), datetime: pa.timestamp("us", "UTC")}
SCHEMA = pa.schema(
    [("id", pa.int64()), *((name, _TYPES[kind]) for name, kind in Record.__annotations__.items())],
    metadata={"format": "resilience.archive.2"},
)
_OUTPUT, _HASH = SCHEMA.names.index("output"), SCHEMA.names.index("output_hash")
_INCREASING = ["id", "task_id", "started_at", "created_at", "size"]
_RANDOM = ["signature", "input_hash", "trace_id", "follows"]
_TEXTS = ["output", "input"]
# Opening one task decodes one row group of each file. Larger groups compress little better.
_GROUP_BYTES = 8 * 1024 * 1024
_TEXT_LEVEL = 12


def table_of(rows: Sequence[Row]) -> Any:
    """Return an Arrow table of rows that each hold a checkpoint's id and then its `Record`.

    To save space, an output's hash is left null if it can be computed from the output.
    """
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
    columns[_HASH] = [
        None if sha256(output.encode()).hexdigest() == stored else stored
        for output, stored in zip(columns[_OUTPUT], columns[_HASH], strict=True)
    ]
    return pa.table(columns, schema=SCHEMA)


def rows_of(table: Any) -> list[Row]:
    """Return the rows that `table_of` was given, with the output hashes filled in again."""
    columns = [column.to_pylist() for column in table.columns]
    columns[_HASH] = [
        sha256(output.encode()).hexdigest() if stored is None else stored
        for output, stored in zip(columns[_OUTPUT], columns[_HASH], strict=True)
    ]
    return list(zip(*columns, strict=True))


def by_agent(tables: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Yield each agent's name with a table of its checkpoints, sorted by task.

    A model call goes with its agent, whose output mostly repeats the model's answer.
    """
    whole = pa.concat_tables(tables)
    paths = pc.unique(pc.filter(whole["path"], is_model := pc.equal(whole["kind"], "model")))
    callers = [step_paths.name_of(step_paths.parent_of(path) or path) for path in paths.to_pylist()]
    of_models = pa.array(callers, pa.string()).take(pc.index_in(whole["path"], paths))
    agents = pc.if_else(is_model, of_models, whole["name"])
    for agent in pc.unique(agents).to_pylist():
        own = whole.filter(pc.equal(agents, agent))
        yield agent, own.sort_by([("task_id", "ascending"), ("id", "ascending")])


def names_in(table: Any) -> list[str]:
    """Return the distinct step names in a table, sorted."""
    return sorted(pc.unique(table["name"]).to_pylist())


def keep_equal(table: Any, equal: Mapping[str, str]) -> Any:
    """Return the rows in which each column named in `equal` has the value given for it."""
    for column, text in equal.items():
        table = table.filter(pc.equal(table[column], text))
    return table


def release_memory() -> None:
    """Give the memory that Arrow no longer uses back to the operating system."""
    pa.default_memory_pool().release_unused()


def id_range(table: Any) -> tuple[int, int]:
    """Return the lowest and the highest checkpoint id in a table."""
    found = pc.min_max(table["id"]).as_py()
    return found["min"], found["max"]


def encode(table: Any) -> bytes:
    """Return a table as the bytes of a compressed Parquet file, with a checksum on each page."""
    encodings = dict.fromkeys(_INCREASING, "DELTA_BINARY_PACKED")
    encodings |= dict.fromkeys((*_RANDOM, *_TEXTS), "DELTA_LENGTH_BYTE_ARRAY")
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=max(table.num_rows * _GROUP_BYTES // table.nbytes, 1),
        compression="zstd",
        compression_level={name: _TEXT_LEVEL if name in _TEXTS else 1 for name in SCHEMA.names},
        use_dictionary=[name for name in SCHEMA.names if name not in encodings],
        column_encoding=encodings,
        data_page_size=_GROUP_BYTES,
        write_statistics=["id", "task_id", "created_at"],
        write_page_checksum=True,
    )
    return bytes(sink.getvalue())


def decode(
    key: str,
    content: bytes,
    columns: list[str] | None = None,
    task_ids: Collection[int] | None = None,
) -> Any:
    """Return the table in a Parquet file, or only some of its columns or tasks.

    Raises `Missing`, which names the file by `key`, if the file is damaged.
    """
    with _reporting_damage(key):
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        if task_ids is None:
            return file.read(columns, use_threads=False)
        bounds = (
            file.metadata.row_group(n).column(1).statistics for n in range(file.num_row_groups)
        )
        groups = [
            number
            for number, one in enumerate(bounds)
            if any(map(range(one.min, one.max + 1).__contains__, task_ids))
        ]
        table = file.read_row_groups(groups, columns, use_threads=False)
        if columns is None and "follows" not in table.column_names:
            # The format `resilience.archive.1` has no column `follows`.
            table = pa.table([*table.columns, pa.repeat("", table.num_rows)], schema=SCHEMA)
        return table.filter(pc.is_in(table["task_id"], pa.array(task_ids, pa.int64())))


@contextmanager
def _reporting_damage(key: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError):
        raise Missing(f"The archive's file {key} is damaged. Restore it from a backup.") from None
