"""The archive's file format: write checkpoint rows as Parquet and read them back, with DuckDB.

DuckDB is given no access to the disk. Its files are byte strings in this process's memory, so it
leaves no copy of users' data behind. Rows go in as JSON, which is over 100 times faster than
passing them as parameters.

DuckDB neither writes nor checks Parquet's page checksums, and may read a flipped bit as other data.
So a file's footer holds a CRC-32 of the rest of the file, which is checked before each read. A file
that 0.3.0 wrote has page checksums instead, and this module checks those itself.
"""

import io
import uuid
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any, NamedTuple

import duckdb
from fsspec import AbstractFileSystem
from pydantic_core import to_json

from resilience import step_paths
from resilience.db.database import Row
from resilience.db.per_process import per_process
from resilience.db.records.checkpoints import Record
from resilience.errors import ArchiveUnavailable, Missing

Cursor = duckdb.DuckDBPyConnection

FORMAT = "resilience.archive.2"
# A row is a checkpoint's id, followed by its `Record`.
_COLUMNS: dict[str, type] = {"id": int, **Record.__annotations__}
_PATH, _KIND, _NAME, _OUTPUT, _HASH = map(
    list(_COLUMNS).index, ("path", "kind", "name", "output", "output_hash")
)
_TIMES = [n for n, kind in enumerate(_COLUMNS.values()) if kind is datetime]
# Times cross to and from DuckDB as microseconds, since it needs pytz to return a datetime.
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_FROM_TEXT = {int: "{}::BIGINT", str: "{}", datetime: "make_timestamptz({}::BIGINT)"}
# Opening one task decodes one row group of each file. Larger groups compress little better.
_GROUP_BYTES = 8 * 1024 * 1024
# Level 12 takes three times as long, for files that are 2% smaller.
_ZSTD_LEVEL = 6
_PROTOCOL = "resilience-memory"

_CHECKSUM_LABEL = b"resilience.crc32:"
_CHECKSUM_DIGITS = 8
# A file is written with this value in its metadata, and `_with_checksum` then replaces the zeros.
_BLANK_CHECKSUM = _CHECKSUM_LABEL.decode() + "0" * _CHECKSUM_DIGITS

_MAGIC = b"PAR1"
# The types of Thrift's compact protocol that a page header uses, and two of its fields.
_BOOLEANS, _INTEGERS, _BINARY, _STRUCT = (1, 2), (4, 5, 6), 8, 12
_PAGE_SIZE, _PAGE_CRC = 3, 4

_files: dict[str, bytes] = {}


@dataclass
class Batch:
    """Checkpoint rows that wait to be written to one file, each as a line of JSON."""

    lines: list[bytes] = field(default_factory=list)
    # About how many bytes the rows' values have.
    size: int = 0


class Contents(NamedTuple):
    """What the database records about the checkpoints in one file."""

    rows: int
    first_id: int
    last_id: int
    names: list[str]


def by_agent(rows: Iterable[Row]) -> dict[str, Batch]:
    """Return the rows as a batch for each agent.

    A model call goes with its agent, whose output mostly repeats the model's answer. To save
    space, an output's hash is left null if it can be computed from the output.
    """
    batches = defaultdict[str, Batch](Batch)
    for row in rows:
        values, agent = list(row), row[_NAME]
        if row[_KIND] == "model":
            agent = step_paths.name_of(step_paths.parent_of(row[_PATH]) or row[_PATH])
        if row[_HASH] == _hash_of(row[_OUTPUT]):
            values[_HASH] = None
        for n in _TIMES:
            values[n] = (row[n] - _EPOCH) // _MICROSECOND
        line, batch = to_json(values), batches[agent]
        batch.lines.append(line)
        batch.size += len(line) - line.count(b'\\"')
    return batches


def new_cursor() -> Cursor:
    """Return a DuckDB cursor for one thread. Its temporary tables go when it is closed."""
    return _engine().cursor()


@contextmanager
def json_rows(lines: Sequence[bytes]) -> Iterator[str]:
    """Make lines of JSON readable by DuckDB during the block, and give the SQL that reads them.

    Each line is an array. It becomes one row, whose one column, `cells`, is a list of texts.
    """
    # DuckDB allocates a multiple of this size, and refuses a line that is longer.
    longest = max(max(map(len, lines)) + 1, 2**20)
    with _in_memory(b"\n".join(lines)) as path:
        yield (
            f"read_json('{path}', format = 'newline_delimited', records = false, "
            f"columns = {{cells: 'VARCHAR[]'}}, maximum_object_size = {longest})"
        )


def load(cursor: Cursor, batch: Batch) -> Contents:
    """Put a batch into the cursor's table `checkpoints`, sorted by task, and describe it."""
    columns = ", ".join(
        _FROM_TEXT[kind].format(f"cells[{n}]") + f' AS "{name}"'
        for n, (name, kind) in enumerate(_COLUMNS.items(), 1)
    )
    with json_rows(batch.lines) as source:
        cursor.execute(
            f"CREATE TEMP TABLE checkpoints AS SELECT {columns} FROM {source} ORDER BY task_id, id"
        )
    [(rows, first_id, last_id, names)] = cursor.execute(
        "SELECT count(*), min(id), max(id), list(DISTINCT name) FROM checkpoints"
    ).fetchall()
    return Contents(rows, first_id, last_id, sorted(names))


def encode(cursor: Cursor, batch: Batch) -> bytes:
    """Return a batch that `load` has loaded as a Parquet file, checked to hold the same rows."""
    group_rows = max(len(batch.lines) * _GROUP_BYTES // batch.size, 1)
    with _in_memory(b"") as path:
        cursor.execute(f"""
            COPY checkpoints TO '{path}' (
                FORMAT parquet, PARQUET_VERSION v2, ROW_GROUP_SIZE {group_rows},
                COMPRESSION zstd, COMPRESSION_LEVEL {_ZSTD_LEVEL}, WRITE_BLOOM_FILTER false,
                KV_METADATA {{format: '{FORMAT}', checksum: '{_BLANK_CHECKSUM}'}},
                USE_TMP_FILE false
            )""")
        differs = " OR ".join(f'a."{name}" IS DISTINCT FROM b."{name}"' for name in _COLUMNS)
        both = f"checkpoints a POSITIONAL JOIN read_parquet('{path}') b"
        if cursor.execute(f"SELECT 1 FROM {both} WHERE {differs} LIMIT 1").fetchall():
            raise ArchiveUnavailable("A new archive file does not hold the rows it was given.")
        return _with_checksum(_files[path])


def check(key: str, content: bytes) -> None:
    """Raise `Missing`, which names the file by `key`, if a file does not match its checksums."""
    if not _is_intact(content):
        raise _damaged(key)


@contextmanager
def opened(key: str, content: bytes) -> Iterator[str]:
    """Yield SQL for the table in a Parquet file. Raise `Missing` if the file is damaged."""
    check(key, content)
    try:
        with _in_memory(content) as path:
            yield f"read_parquet('{path}')"
    except (duckdb.Error, EOFError, UnicodeDecodeError):
        raise _damaged(key) from None


def decode(key: str, content: bytes, task_ids: Collection[int]) -> list[Row]:
    """Return these tasks' rows from a Parquet file, exactly as `by_agent` was given them."""
    times = select_list(name for name, kind in _COLUMNS.items() if kind is datetime)
    with new_cursor() as cursor, opened(key, content) as source:
        found = cursor.execute(
            f"SELECT * REPLACE ({times}) FROM {source} WHERE {of_tasks(task_ids)}"
        ).fetchall()
        names = [column[0] for column in cursor.description]
    # The format `resilience.archive.1` lacks the last column, `follows`.
    absent = [] if "follows" in names else [""]
    if names + ["follows"] * len(absent) != list(_COLUMNS):
        raise _damaged(key)
    rows = []
    for row in found:
        values = [*row, *absent]
        if row[_HASH] is None:
            values[_HASH] = _hash_of(row[_OUTPUT])
        for n in _TIMES:
            values[n] = to_datetime(row[n])
        rows.append(tuple(values))
    return rows


def select_list(names: Iterable[str]) -> str:
    """Return SQL that selects these columns, with each time as a number for `to_datetime`."""
    return ", ".join(
        f'epoch_us("{name}") AS "{name}"' if _COLUMNS[name] is datetime else f'"{name}"'
        for name in names
    )


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


def of_tasks(task_ids: Collection[int]) -> str:
    """Return an SQL condition for these tasks' rows. Its range lets DuckDB skip row groups."""
    if not task_ids:
        return "false"
    first, last = min(task_ids), max(task_ids)
    in_range = f"task_id BETWEEN {first:d} AND {last:d}"
    if len(set(task_ids)) == last - first + 1:
        return in_range
    listed = ",".join(f"{n:d}" for n in task_ids)
    return f"{in_range} AND task_id IN (SELECT unnest('[{listed}]'::BIGINT[]))"


def _hash_of(output: str) -> str:
    return sha256(output.encode()).hexdigest()


def _damaged(key: str) -> Missing:
    return Missing(f"The archive's file {key} is damaged. Restore it from a backup.")


def _with_checksum(content: bytes) -> bytes:
    """Return a new file with its checksum in place of `_BLANK_CHECKSUM`."""
    start = content.rindex(_BLANK_CHECKSUM.encode()) + len(_CHECKSUM_LABEL)
    return content[:start] + _checksum(content, start) + content[start + _CHECKSUM_DIGITS :]


def _is_intact(content: bytes) -> bool:
    """Whether a file matches its checksum, or each of its pages matches its own."""
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    if footer <= len(_MAGIC) or not (content.startswith(_MAGIC) and content.endswith(_MAGIC)):
        return False
    if (label := content.rfind(_CHECKSUM_LABEL, footer)) >= 0:
        start = label + len(_CHECKSUM_LABEL)
        return content[start : start + _CHECKSUM_DIGITS] == _checksum(content, start)
    try:
        return _pages_are_intact(memoryview(content)[:footer])
    except (LookupError, ValueError, RecursionError):
        return False


def _checksum(content: bytes, start: int) -> bytes:
    """Return the CRC-32 of all but the digits at `start`, in hexadecimal."""
    view = memoryview(content)
    return b"%08x" % zlib.crc32(view[start + _CHECKSUM_DIGITS :], zlib.crc32(view[:start]))


def _pages_are_intact(content: memoryview) -> bool:
    position = len(_MAGIC)
    while position < len(content):
        header, start = _read_struct(content, position)
        position = start + header[_PAGE_SIZE]
        if position < start or zlib.crc32(content[start:position]) != header[_PAGE_CRC] % 2**32:
            return False
    return position == len(content)


def _read_struct(content: memoryview, position: int) -> tuple[dict[int, int], int]:
    """Return the integer fields of a Thrift struct by number, and the position after it."""
    fields, number = {}, 0
    while header := content[position]:
        number, kind, position = number + (header >> 4), header & 15, position + 1
        if kind in _INTEGERS:
            zigzag, position = _read_varint(content, position)
            fields[number] = (zigzag >> 1) ^ -(zigzag & 1)
        elif kind == _BINARY:
            length, position = _read_varint(content, position)
            position += length
        elif kind == _STRUCT:
            _, position = _read_struct(content, position)
        elif kind not in _BOOLEANS:
            raise ValueError(f"A page header has no field of type {kind}.")
    return fields, position + 1


def _read_varint(content: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for n in range(10):
        value |= (content[position + n] & 127) << 7 * n
        if content[position + n] < 128:
            return value, position + n + 1
    raise ValueError("A number is too long.")


@contextmanager
def _in_memory(content: bytes) -> Iterator[str]:
    """Yield a path at which DuckDB can read these bytes, or write others."""
    path = f"{_PROTOCOL}://files/{uuid.uuid4().hex}"
    _files[path] = content
    try:
        yield path
    finally:
        del _files[path]


class _StoredFile(io.BytesIO):
    """A file that DuckDB is reading. A damaged footer could make it read past the end for ever."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._size = len(content)

    def seek(self, position: int, whence: int = io.SEEK_SET, /) -> int:
        if position > self._size:
            raise EOFError
        return super().seek(position, whence)


class _NewFile(io.BytesIO):
    """A file that DuckDB is writing, whose bytes are kept when it is closed."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path

    def close(self) -> None:
        if not self.closed and self._path in _files:
            _files[self._path] = self.getvalue()
        super().close()


class _MemoryFiles(AbstractFileSystem):  # type: ignore[misc]
    """The file system through which DuckDB reaches the files of `_in_memory`."""

    protocol = _PROTOCOL

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        if path not in _files:
            raise FileNotFoundError(path)
        return {"name": path, "size": len(_files[path]), "type": "file"}

    def modified(self, path: str) -> datetime:
        return _EPOCH

    def _open(self, path: str, mode: str = "rb", **options: Any) -> io.BytesIO:
        return _StoredFile(_files[path]) if mode == "rb" else _NewFile(path)


@per_process
def _engine() -> Cursor:
    # Each query runs in its caller's thread, and callers read several files at once.
    engine = duckdb.connect(
        config={
            "threads": 1,
            "temp_directory": "",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
        }
    )
    engine.register_filesystem(_MemoryFiles())
    engine.execute(f"SET allowed_directories = ['{_PROTOCOL}://files/']")
    engine.execute("SET enable_external_access = false")
    return engine
