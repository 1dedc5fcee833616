"""Copy the whole database to a file as of one moment, and back into an empty one."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from resilience.policy.errors import Conflict, SetupError
from resilience.store.config import config
from resilience.store.database import behind_pooler


def file_name() -> str:
    return "database.sqlite3" if config().embedded else "database.pgdump"


def dump(file: Path) -> None:
    if config().embedded:
        _copy(config().sqlite_path, file)
    else:
        _run("pg_dump", "--format=custom", f"--file={file}")


def check_empty() -> None:
    if config().embedded:
        is_used = config().sqlite_path.exists()
    else:
        import psycopg

        behind_pooler()
        with psycopg.connect(**config().postgres) as connection:
            is_used = connection.execute("SELECT to_regclass('django_migrations')").fetchone() != (
                None,
            )
    if is_used:
        raise Conflict(f"{config().describe()} is in use. Restore into a new, empty database.")


def load(file: Path) -> None:
    if config().embedded:
        config().make_home()
        _copy(file, config().sqlite_path)
    else:
        _run("pg_restore", "--single-transaction", "--no-owner", "--no-privileges", str(file))


def _copy(source: Path, target: Path) -> None:
    try:
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)
    except sqlite3.Error as error:
        raise SetupError(f"{source} cannot be copied: {error}.") from None


def _run(program: str, *arguments: str) -> None:
    from psycopg.conninfo import make_conninfo

    if not shutil.which(program):
        raise SetupError(f"`{program}` is not installed. It comes with PostgreSQL's client.")
    settings = dict(config().postgres)
    # Not as an argument, which other users of the host can read.
    secret = {"PGPASSWORD": settings.pop("password")} if "password" in settings else {}
    done = subprocess.run(
        [program, "--no-password", f"--dbname={make_conninfo(**settings)}", *arguments],
        env=os.environ | secret,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SetupError(f"`{program}` failed: {done.stderr.strip()}")
