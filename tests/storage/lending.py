"""A small workflow with something of every kind, and ways to look at what is stored."""

import contextlib
import itertools
import re
import subprocess
import tempfile
from pathlib import Path

import duckdb
import pytest
from django.db import connection
from pydantic import BaseModel

from resilience import TaskError, agent, workflow
from resilience.archive.checkpoint_search import list_checkpoints
from resilience.archive.lifecycle import run_lifecycle
from resilience.db import object_store
from resilience.db.config import config
from resilience.db.models import Checkpoint, Task
from resilience.db.object_store import Folder
from resilience.tasks import checkpoints
from tests.support import ADMIN, OPERATOR, Local


class Score(BaseModel):
    name: str
    credit_score: int


class Lender:
    def __init__(self):
        self.calls, self.is_broken = [], False

        @agent(version="7")
        def score(name: str, points: int) -> Score:
            self.calls.append("score")
            return Score(name=name, credit_score=points)

        @agent(attempts=1)
        def decide(found: Score) -> str:
            self.calls.append("decide")
            if self.is_broken:
                raise ValueError(f"cannot judge {found.name}")
            return "yes" if found.credit_score >= 600 else "no"

        @workflow
        def lend(name: str, points: int) -> str:
            return decide(score(name, points))

        self.flow, self.score = lend, score

    def task(self, name="Ann", points=700, *, fails=False, **options):
        self.is_broken = fails
        task = ran(self.flow, name, points, **options)
        self.is_broken = False
        return task


def ran(flow, *arguments, **options):
    task = Local(flow, *arguments, **options)
    with contextlib.suppress(TaskError):
        task.run()
    return task


def archive(cold=None):
    run = run_lifecycle(ADMIN, warm_after=0, cold_after=cold)
    assert not run.problem
    return run


def rows_of(task):
    return list(checkpoints.records(Checkpoint.objects.filter(task_id=task.id).order_by("id")))


def is_archived(task):
    return Task.objects.get(id=task.id).bundle_id is not None


def found(actor=OPERATOR, **filters):
    return [(one.task, one.path) for one in list_checkpoints(actor, **filters).results]


def stored_files(s3=None):
    """By key, every version that exists, whether or not the database knows of it."""
    if s3 is None:
        root = Path(object_store.place().address)
        files = (one for one in root.rglob("*") if one.is_file())
        return {
            str(one.relative_to(root)): one.read_bytes() for one in files if one.name != "README"
        }
    stored = {}
    for one in s3.list_object_versions(Bucket=s3.bucket).get("Versions", ()):
        place = {"Bucket": s3.bucket, "Key": one["Key"], "VersionId": one["VersionId"]}
        if one["StorageClass"] in ("GLACIER", "DEEP_ARCHIVE"):
            s3.restore_object(**place, RestoreRequest={"Days": 1})
        if not one["Key"].endswith("README"):
            key = one["Key"].split("/", 2)[2]
            stored[key if key not in stored else f"{key} again"] = s3.get_object(**place)[
                "Body"
            ].read()
    return stored


def _decoded(content):
    """Every value in a Parquet file, read without the archive's own code."""
    with tempfile.NamedTemporaryFile() as file, duckdb.connect() as reader:
        Path(file.name).write_bytes(content)
        rows = reader.sql(f"SELECT COLUMNS(*)::VARCHAR FROM read_parquet('{file.name}')").fetchall()
    return repr(rows).encode()


def places_with(marker, s3=None):
    """Every table, Redis key, database file and decoded archive file in which the text is."""
    contents = {}
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {table}")
            contents[table] = repr(cursor.fetchall()).encode()
    for key, content in stored_files(s3).items():
        is_table = ".parquet" in key and not key.endswith(".part")
        decoded = _decoded(content) if is_table else b""
        contents[key] = key.encode() + content + decoded
    if config().embedded:
        # Closing a file of SQLite's in this process would drop the locks that it holds on it.
        files = list(config().home.glob("*.sqlite3*"))
        listed = subprocess.run(["grep", "-lF", marker, *files], capture_output=True, text=True)
        contents |= {Path(name).name: marker.encode() for name in listed.stdout.split()}
    else:
        import redis

        with redis.Redis.from_url(config().redis_url) as client:
            reads = {"string": ["GET"], "set": ["SMEMBERS"], "hash": ["HGETALL"]}
            reads |= {"list": ["LRANGE", 0, -1], "zset": ["ZRANGE", 0, -1]}
            for kind, (command, *span) in reads.items():
                for key in client.scan_iter(_type=kind):
                    held = client.execute_command(command, key, *span)
                    contents[f"redis {key.decode()}"] = key + repr(held).encode()
    return {place for place, content in contents.items() if marker.encode() in content}


class Crash(BaseException):
    pass


@contextlib.contextmanager
def crashing_after(number, tables):
    """Crash after that many writes to the archive's folder, or to a table whose name begins so."""
    writes = itertools.count()

    def fragile(work):
        def run(*arguments):
            result = work(*arguments)
            if next(writes) == number:
                raise Crash
            return result

        return run

    def statement(execute, sql, *rest):
        matters = re.match(rf'(INSERT|UPDATE|DELETE)[ A-Z]*"resilience_({tables})', sql)
        return (fragile(execute) if matters else execute)(sql, *rest)

    with pytest.MonkeyPatch.context() as patch, connection.execute_wrapper(statement):
        for name in ("put", "remove"):
            patch.setattr(Folder, name, fragile(getattr(Folder, name)))
        yield
