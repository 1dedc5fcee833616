"""Write a file so that a crash leaves all of it or none."""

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


def write_whole(path: Path, content: bytes, *, replaces: bool = True) -> None:
    """Only its owner can read it. A draft that a crash leaves has a name that begins with its."""
    handle, draft = tempfile.mkstemp(".part", f"{path.name}.", path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(handle)
        # Unlike a rename, a link never replaces the file of a process that got there first.
        with suppress(FileExistsError):
            (os.replace if replaces else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class Folder:
    has_classes = False

    def __init__(self, root: Path) -> None:
        self._root = root
        self.address = str(root)

    def put(self, key: str, content: bytes, storage_class: str = "") -> None:
        path = self._root / key
        with self._explained():
            new = [one for one in path.parents if not one.exists()]
            for folder in reversed(new):
                folder.mkdir(mode=0o700, exist_ok=True)
                sync_folder(folder.parent)
            write_whole(path, content)

    def get(self, key: str) -> bytes:
        with self._explained():
            try:
                return (self._root / key).read_bytes()
            except FileNotFoundError:
                raise Missing(f"{self.address}/{key} is missing.") from None

    def exists(self, key: str) -> bool:
        with self._explained():
            return (self._root / key).exists()

    def restore(self, key: str) -> bool:
        return True

    def remove(self, key: str) -> None:
        path = self._root / key
        with self._explained():
            # With any draft that a crash has left.
            found = list(path.parent.glob(f"{path.name}*"))
            for one in found:
                one.unlink(missing_ok=True)
            if found:
                sync_folder(path.parent)
        # A partition's folders go with its last file. Those of values are few, and in use.
        with contextlib.suppress(OSError):
            for folder in path.parents:
                if "=" not in folder.name or folder == self._root:
                    break
                folder.rmdir()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ArchiveUnavailable(f"The archive cannot be used: {error}") from None


INSTALLATION = "installation"
MARKER = "README"
_ABOUT = b"Resilience Console keeps checkpoints here. Its database says which files are whose.\n"


class Objects(Protocol):
    address: str
    has_classes: bool

    def put(self, key: str, content: bytes, storage_class: str = "") -> None:
        """All of it or none of it, and durably."""

    def get(self, key: str) -> bytes:
        """Raises `Missing`; or `Restoring`, for what has to be restored first."""

    def exists(self, key: str) -> bool: ...

    def restore(self, key: str) -> bool:
        """Ask for it from deep storage. Returns whether it can be read now."""

    def remove(self, key: str) -> None:
        """With all its versions. It need not exist."""


def place_of(installation: str) -> Objects:
    given = config().archive
    if given and given.startswith("s3://"):
        from resilience.db.s3 import Bucket

        return Bucket(f"{given}/{installation}")
    return Folder((Path(given) if given else config().home / "archive") / installation)


@per_process
def place() -> Objects:
    """Unchecked. See `objects`."""
    from resilience.db.models import Setting

    # Off this thread, which may be the engine's, or inside a transaction.
    return place_of(off_thread(lambda: Setting.objects.get(name=INSTALLATION).value))


def objects(*, to_write: bool = False) -> Objects:
    """The place, once it is known to be the one that the other hosts have written to."""
    from resilience.db.models import Blob, Bundle

    found, archived = place(), Blob.objects.filter(is_in_archive=True)
    if found in _known or found.exists(MARKER):
        _known.add(found)
    elif off_thread(lambda: archived.exists() or Bundle.objects.exists()):
        # Looked for again, since another process may have made the first write in between.
        if not found.exists(MARKER):
            raise ArchiveUnavailable(
                f"The archive is not at {found.address}. Set RESILIENCE_ARCHIVE to the folder or "
                "bucket that all hosts share, or copy the archive there."
            )
    elif to_write:
        found.put(MARKER, _ABOUT)
    return found


_known: set[Objects] = set()
