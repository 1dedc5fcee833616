"""Back up the database and the archive as of one moment, and restore them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from django.contrib.auth.models import User
from django.db.models import F
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from resilience.operations.actors import Actor, Role
from resilience.operations.ending_access import end_sessions
from resilience.operations.recording import audit
from resilience.policy.cron import next_due
from resilience.policy.errors import InvalidValue, Missing, Restoring, SetupError
from resilience.policy.statuses import Status
from resilience.store import blobs, dumps, failovers, setup, transaction
from resilience.store.config import config
from resilience.store.database import now
from resilience.store.disk import write_whole
from resilience.store.keyring import keyring_path, read_keyring, refresh_keyring
from resilience.store.locks import exclusive
from resilience.store.models import (
    Blob,
    BulkJob,
    Bundle,
    BundleFile,
    Recall,
    Schedule,
    Setting,
    SignInLink,
    Task,
    Worker,
)
from resilience.store.objects import INSTALLATION, MARKER, objects, place_of
from resilience.store.objects.folder import Folder

Progress = Callable[[int, int], object]

_MANIFEST = "backup.json"


@dataclass(frozen=True)
class Backup:
    taken_at: datetime
    installation: str
    key_id: str
    # The archive's files, each with its storage class.
    files: dict[str, str]
    # Those that were in deep storage, or were missing already.
    not_copied: list[str]


def back_up(actor: Actor, folder: Path, progress: Progress) -> Backup:
    """Tasks run on meanwhile. The keyring is left out, so that a stolen backup forges nothing."""
    actor.require(Role.ADMIN)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InvalidValue(f"{folder} is not empty. Give each backup a folder of its own.")
    except OSError as error:
        raise InvalidValue(f"The backup's folder cannot be used: {error}") from None
    source, copy, taken_at = objects(), Folder(folder / "archive"), now()
    # While this is held, nothing leaves the archive. So it has all that the dump names.
    with exclusive("archive"):
        dumps.dump(folder / dumps.file_name())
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
    # Last, so that a backup that was cut off cannot pass for a whole one.
    write_whole(folder / _MANIFEST, to_json(backup, indent=1))
    audit(actor, "back up", after={"files": len(copied)})
    return backup


def restore(actor: Actor, folder: Path, progress: Progress) -> int:
    """Into an empty database, with nothing else running. Returns how many tasks it has held."""
    actor.require(Role.ADMIN)
    backup = _read_manifest(folder)
    if not (keyring_path().exists() and read_keyring().knows(backup.key_id)):
        raise SetupError(f"First put the keyring that has key {backup.key_id} at {keyring_path()}.")
    if backup.files.keys() - {MARKER} and not config().shares_archive:
        raise SetupError(
            "This backup has archived files. Set RESILIENCE_ARCHIVE to a folder or a bucket that "
            "all hosts reach."
        )
    dumps.check_empty()
    copy, target = Folder(folder / "archive"), place_of(backup.installation)
    for number, (key, storage_class) in enumerate(backup.files.items(), 1):
        if not target.exists(key):
            target.put(key, copy.get(key), storage_class)
        progress(number, len(backup.files))
    began_at = now()
    dumps.load(folder / dumps.file_name())
    setup.migrate()
    failovers.note_restore(backup.taken_at, began_at)
    return _stop_everything(actor, backup)


def _read_manifest(folder: Path) -> Backup:
    try:
        backup = TypeAdapter(Backup).validate_json((folder / _MANIFEST).read_bytes())
    except (OSError, ValidationError):
        raise InvalidValue(f"{folder} is not a whole backup: {_MANIFEST} cannot be read.") from None
    if any(
        Path(key).is_absolute() or ".." in Path(key).parts
        for key in (*backup.files, backup.installation)
    ):
        raise InvalidValue(f"{_MANIFEST} names a file outside the archive.")
    if not (folder / dumps.file_name()).exists():
        raise InvalidValue(
            f"{folder} has no {dumps.file_name()}. It is of the other kind of store."
        )
    return backup


def _stop_everything(actor: Actor, backup: Backup) -> int:
    """Whatever was going then may have gone on since, and sent effects that this ledger lacks."""
    reason = (
        f"Restored from a backup of {backup.taken_at:%Y-%m-%d %H:%M} UTC. It may have sent effects "
        "since then. Check that, then resume or cancel it."
    )
    with transaction.atomic():
        Worker.objects.all().delete()
        Recall.objects.all().delete()
        # The backup does not know which of these were ended after it.
        SignInLink.objects.all().delete()
        for username in User.objects.values_list("username", flat=True):
            end_sessions(username)
        BulkJob.objects.filter(state="running").update(
            state="stopped", stopped_by=actor.name, ended_at=now()
        )
        for one in Schedule.objects.filter(next_at__isnull=False):
            Schedule.objects.filter(id=one.pk).update(next_at=next_due(one.cron, one.zone, now()))
        held = Task.objects.filter(ended_at=None).update(
            status=Status.HELD,
            reason=reason,
            asks=False,
            wake_at=None,
            worker_id=None,
            epoch=F("epoch") + 1,
        )
        audit(actor, "restore", after={"taken_at": backup.taken_at, "held": held})
    return held
