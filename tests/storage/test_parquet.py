"""The archive's file format keeps every value, and never reads damage as data."""

from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import duckdb
import pytest

from resilience.archive import parquet
from resilience.db.records.checkpoints import Record
from resilience.errors import Missing

ODD_TEXTS = [
    "",
    "null",
    "a\0b",
    "\\u0000 \\ \" ' \r\n\t\x01\x7f",
    "e\u0301 \u00e9 \u2028 \ufeff \uffff \U0010ffff \U0001f469\u200d\U0001f4bb",
    "2027-01-04T10:00:00Z",
    " 007 ",
]


def row(number, text, **changes):
    by_type = {str: text, int: 2**63 - 1, datetime: datetime(1969, 12, 31, 1, 2, 3, 999_999, UTC)}
    values = {name: by_type[kind] for name, kind in Record.__annotations__.items()}
    values |= {"task_id": number, "name": "score", "created_at": datetime.max.replace(tzinfo=UTC)}
    return (number, *Record(**values | changes))


def odd_rows():
    rows = [row(number, text) for number, text in enumerate(ODD_TEXTS, 1)]
    return [*rows, row(9, "hashed", output_hash=sha256(b"hashed").hexdigest())]


def encoded(rows):
    [batch] = parquet.by_agent(rows).values()
    with parquet.new_cursor() as cursor:
        parquet.load(cursor, batch)
        return parquet.encode(cursor, batch)


def written_by_pyarrow(version):
    """`odd_rows`, as the archive stored them in that version of its format."""
    return Path(__file__).with_name(f"archive_format_{version}.parquet").read_bytes()


def test_every_value_comes_back_unchanged():
    rows = [*odd_rows(), row(10, "large", input='é"' * 7_000_000)]
    assert parquet.decode("key", encoded(rows), range(11)) == rows


def test_only_the_tasks_asked_for_are_read():
    content = encoded(odd_rows())
    for wanted in ([], [3], [2, 3], [1, 4, 9]):
        assert [one[1] for one in parquet.decode("key", content, wanted)] == wanted


def test_files_with_page_checksums_are_read_whole():
    assert parquet.decode("key", written_by_pyarrow(2), range(10)) == odd_rows()
    without_follows = [(*one[:-1], "") for one in odd_rows()]
    assert parquet.decode("key", written_by_pyarrow(1), range(10)) == without_follows


def test_a_file_is_plain_parquet_with_its_format_label(tmp_path):
    (file := tmp_path / "a.parquet").write_bytes(encoded(odd_rows()))
    with duckdb.connect() as other:
        labels = dict(other.sql(f"SELECT key, value FROM parquet_kv_metadata('{file}')").fetchall())
        assert labels[b"format"] == b"resilience.archive.2"
        assert other.sql(f"SELECT output FROM '{file}' WHERE id = 3").fetchall() == [("a\0b",)]


def test_a_change_to_any_byte_of_a_file_is_reported():
    content = encoded(odd_rows())
    for n, byte in enumerate(content):
        with pytest.raises(Missing, match="key is damaged"):
            parquet.decode("key", content[:n] + bytes([byte ^ 1]) + content[n + 1 :], range(10))


def test_a_changed_value_in_a_file_with_page_checksums_is_reported():
    content = written_by_pyarrow(1)
    changed = content.replace(b"hashed", b"hushed", 1)
    assert changed != content
    with pytest.raises(Missing, match="key is damaged"):
        parquet.decode("key", changed, range(10))


def test_duckdb_cannot_write_to_the_disk(tmp_path):
    with parquet.new_cursor() as cursor, pytest.raises(duckdb.PermissionException):
        cursor.execute(f"COPY (SELECT 1) TO '{tmp_path}/copy.csv'")


def test_a_footer_that_runs_past_the_end_of_the_file_is_reported():
    content = bytearray(written_by_pyarrow(2))
    # This bit makes DuckDB look for more of the footer after the file's last byte.
    content[-9] ^= 8
    with pytest.raises(Missing, match="key is damaged"):
        parquet.decode("key", bytes(content), range(10))
