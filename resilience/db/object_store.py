"""The object store that holds the archive's files: a folder, or an S3 bucket (see `s3.py`)."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from resilience.db.config import config
from resilience.db.connections import off_thread
from resilience.db.per_process import per_process
from resilience.errors import ArchiveUnavailable, Missing

INSTALLATION = "installation"
MARKER = "README"
_MARKER_TEXT = (
    b"Resilience Console keeps checkpoints here. Its database says which files are whose.\n"
)


class ObjectStore(Protocol):
    """An object store: content that is stored, read and removed by key."""

    address: str
    # Whether it has storage classes, as S3 does.
    has_classes: bool

    def put(self, key: str, content: bytes, storage_class: str = "") -> None:
        """Store the content durably. A crash leaves all of it or none."""

    def get(self, key: str) -> bytes:
        """Return the content. Raise `Missing`, or `Restoring` if it is in deep storage."""

    def exists(self, key: str) -> bool: ...

    def restore(self, key: str) -> bool:
        """Request an object from deep storage, and return whether it can be read now."""

    def remove(self, key: str) -> None:
        """Delete an object with all its versions. The object need not exist."""


# The stores in which the marker has been found.
_known: set[ObjectStore] = set()


def write_atomically(path: Path, content: bytes, *, replaces: bool = True) -> None:
    """Write a file atomically and durably, so that only its owner can read it.

    A crash may leave a temporary file, whose name begins with the file's name.
    """
    handle, temporary = tempfile.mkstemp(".part", f"{path.name}.", path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(handle)
        # Unlike a rename, a link never replaces the file of a process that got there first.
        with suppress(FileExistsError):
            (os.replace if replaces else os.link)(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Flush a folder's list of files to disk."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class Folder:
    """An object store in a folder on disk."""

    has_classes = False

    def __init__(self, root: Path) -> None:
        self._root = root
        self.address = str(root)

    def put(self, key: str, content: bytes, storage_class: str = "") -> None:
        path = self._root / key
        with self._translating_errors():
            new = [one for one in path.parents if not one.exists()]
            for folder in reversed(new):
                folder.mkdir(mode=0o700, exist_ok=True)
                sync_folder(folder.parent)
            write_atomically(path, content)

    def get(self, key: str) -> bytes:
        with self._translating_errors():
            try:
                return (self._root / key).read_bytes()
            except FileNotFoundError:
                raise Missing(f"{self.address}/{key} is missing.") from None

    def exists(self, key: str) -> bool:
        with self._translating_errors():
            return (self._root / key).exists()

    def restore(self, key: str) -> bool:
        return True

    def remove(self, key: str) -> None:
        path = self._root / key
        with self._translating_errors():
            # The pattern also finds any temporary file that a crash has left.
            found = list(path.parent.glob(f"{path.name}*"))
            for one in found:
                one.unlink(missing_ok=True)
            if found:
                sync_folder(path.parent)
        # Remove a partition's folders with its last file. The few folders of values stay in use.
        with contextlib.suppress(OSError):
            for folder in path.parents:
                if "=" not in folder.name or folder == self._root:
                    break
                folder.rmdir()

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ArchiveUnavailable(f"The archive cannot be used: {error}") from None


def object_store_of(installation: str) -> ObjectStore:
    """Return the object store of the installation with this id."""
    given = config().archive
    if given and given.startswith("s3://"):
        from resilience.db.s3 import Bucket

        return Bucket(f"{given}/{installation}")
    return Folder((Path(given) if given else config().home / "archive") / installation)


@per_process
def place() -> ObjectStore:
    """Return this installation's object store, without the check that `objects` makes."""
    from resilience.db.models import Setting

    # The query runs off this thread, which may be the engine's, or inside a transaction.
    return object_store_of(off_thread(lambda: Setting.objects.get(name=INSTALLATION).value))


def objects(*, to_write: bool = False) -> ObjectStore:
    """Return the object store, after checking that it is the one that the other hosts use."""
    from resilience.db.models import Blob, Bundle

    found, archived = place(), Blob.objects.filter(is_in_archive=True)
    if found in _known or found.exists(MARKER):
        _known.add(found)
    elif off_thread(lambda: archived.exists() or Bundle.objects.exists()):
        # Look again, since another process may have made the first write in between.
        if not found.exists(MARKER):
            raise ArchiveUnavailable(
                f"The archive is not at {found.address}. Set RESILIENCE_ARCHIVE to the folder or "
                "bucket that all hosts share, or copy the archive there."
            )
    elif to_write:
        found.put(MARKER, _MARKER_TEXT)
    return found
