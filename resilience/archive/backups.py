"""Back up the database and the archive as of one moment, and restore them into an empty store."""

import os
import shutil
import sqlite3
import subprocess
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from django.contrib.auth.models import User
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit
from resilience.access.revocation import end_sessions
from resilience.db import blobs, connections, failovers, setup
from resilience.db.config import config
from resilience.db.database import behind_pooler, now
from resilience.db.keyring import keyring_path, read_keyring, refresh_keyring
from resilience.db.locks import exclusive
from resilience.db.models import (
    Blob,
    BulkJob,
    Bundle,
    BundleFile,
    RestoreRequest,
    Schedule,
    Setting,
    SignInLink,
    Worker,
)
from resilience.db.object_store import (
    INSTALLATION,
    MARKER,
    Folder,
    object_store_of,
    objects,
    write_atomically,
)
from resilience.errors import Conflict, InvalidValue, Missing, Restoring, SetupError
from resilience.tasks.cron import next_due
from resilience.tasks.transitions import hold_unfinished

Progress = Callable[[int, int], object]

_MANIFEST = "backup.json"


@dataclass(frozen=True)
class Backup:
    """A backup's manifest: when it was taken, the key that it needs, and the files that it has."""

    taken_at: datetime
    installation: str
    key_id: str
    # The archive's files, each with its storage class.
    files: dict[str, str]
    # The files that were in deep storage, or were already missing.
    not_copied: list[str]


def back_up(actor: Actor, folder: Path, progress: Progress) -> Backup:
    """Copy the database and the archive into an empty folder, while tasks keep running.

    The keyring is left out, so that a stolen backup cannot be used to forge signatures.
    """
    actor.require(Role.ADMIN)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InvalidValue(f"{folder} is not empty. Give each backup a folder of its own.")
    except OSError as error:
        raise InvalidValue(f"The backup's folder cannot be used: {error}") from None
    source, copy, taken_at = objects(), Folder(folder / "archive"), now()
    # Nothing leaves the archive under this lock, so every file that the dump names is there.
    with exclusive("archive"):
        _dump_database(folder / _dump_name())
        live = BundleFile.objects.filter(bundle__state=Bundle.LIVE)
        files = dict(live.values_list("key", "bundle__storage_class"))
        values = Blob.objects.filter(is_in_archive=True).values_list("digest", flat=True)
        files |= {blobs.key_of(digest): "" for digest in values}
        files |= {MARKER: ""} if source.exists(MARKER) else {}
        not_copied = []
        for number, key in enumerate(files, 1):
            try:
                copy.put(key, source.get(key))
            except (Restoring, Missing):
                not_copied.append(key)
            progress(number, len(files))
    left_out = set(not_copied)
    copied = {key: kind for key, kind in files.items() if key not in left_out}
    installation = Setting.read(INSTALLATION) or ""
    backup = Backup(taken_at, installation, refresh_keyring().key_id, copied, not_copied)
    # The manifest is written last, so that an interrupted backup cannot look complete.
    write_atomically(folder / _MANIFEST, to_json(backup, indent=1))
    audit(actor, "back up", after={"files": len(copied)})
    return backup


def restore(actor: Actor, folder: Path, progress: Progress) -> int:
    """Restore a backup into an empty database, and return how many unfinished tasks are now held.

    Nothing else may be running meanwhile.
    """
    actor.require(Role.ADMIN)
    backup = _read_manifest(folder)
    if not (keyring_path().exists() and read_keyring().knows(backup.key_id)):
        raise SetupError(f"First put the keyring that has key {backup.key_id} at {keyring_path()}.")
    if backup.files.keys() - {MARKER} and not config().shares_archive:
        raise SetupError(
            "This backup has archived files. Set RESILIENCE_ARCHIVE to a folder or a bucket that "
            "all hosts reach."
        )
    _check_database_empty()
    copy, target = Folder(folder / "archive"), object_store_of(backup.installation)
    for number, (key, storage_class) in enumerate(backup.files.items(), 1):
        if not target.exists(key):
            target.put(key, copy.get(key), storage_class)
        progress(number, len(backup.files))
    began_at = now()
    _load_database(folder / _dump_name())
    setup.migrate()
    failovers.note_restore(backup.taken_at, began_at)
    return _stop_everything(actor, backup)


def _read_manifest(folder: Path) -> Backup:
    try:
        backup = TypeAdapter(Backup).validate_json((folder / _MANIFEST).read_bytes())
    except (OSError, ValidationError):
        raise InvalidValue(
            f"{folder} is not a complete backup: {_MANIFEST} cannot be read."
        ) from None
    if any(
        Path(key).is_absolute() or ".." in Path(key).parts
        for key in (*backup.files, backup.installation)
    ):
        raise InvalidValue(f"{_MANIFEST} names a file outside the archive.")
    if not (folder / _dump_name()).exists():
        raise InvalidValue(
            f"{folder} has no {_dump_name()}. A SQLite backup can be restored only into SQLite, "
            "and a PostgreSQL backup only into PostgreSQL."
        )
    return backup


def _stop_everything(actor: Actor, backup: Backup) -> int:
    """Hold the unfinished tasks, stop bulk jobs and end sessions. Return how many tasks are held.

    Work that was running at the backup may have continued since, and sent side effects that the
    restored ledger lacks.
    """
    reason = (
        f"Restored from a backup of {backup.taken_at:%Y-%m-%d %H:%M} UTC. It may have sent effects "
        "since then. Check that, then resume or cancel it."
    )
    with connections.atomic():
        Worker.objects.all().delete()
        RestoreRequest.objects.all().delete()
        # The backup cannot tell which links and sessions were ended after it was taken.
        SignInLink.objects.all().delete()
        for username in User.objects.values_list("username", flat=True):
            end_sessions(username)
        BulkJob.objects.filter(state="running").update(
            state="stopped", stopped_by=actor.name, ended_at=now()
        )
        for one in Schedule.objects.filter(next_at__isnull=False):
            Schedule.objects.filter(id=one.pk).update(next_at=next_due(one.cron, one.zone, now()))
        held = hold_unfinished(reason)
        audit(actor, "restore", after={"taken_at": backup.taken_at, "held": held})
    return held


def _dump_name() -> str:
    return "database.sqlite3" if config().embedded else "database.pgdump"


def _dump_database(file: Path) -> None:
    if config().embedded:
        _copy(config().sqlite_path, file)
    else:
        _run("pg_dump", "--format=custom", f"--file={file}")


def _check_database_empty() -> None:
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


def _load_database(file: Path) -> None:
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
    # The password is not an argument, because other users of the host can read arguments.
    secret = {"PGPASSWORD": settings.pop("password")} if "password" in settings else {}
    done = subprocess.run(
        [program, "--no-password", f"--dbname={make_conninfo(**settings)}", *arguments],
        env=os.environ | secret,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SetupError(f"`{program}` failed: {done.stderr.strip()}")
