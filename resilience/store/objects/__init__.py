"""The archive's place: a folder or a bucket, in which this installation has a folder of its own."""

from pathlib import Path
from typing import Protocol

from resilience.policy.errors import ArchiveUnavailable
from resilience.store.config import config
from resilience.store.connections import off_thread
from resilience.store.objects.folder import Folder
from resilience.store.process import per_process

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
        from resilience.store.objects.bucket import Bucket

        return Bucket(f"{given}/{installation}")
    return Folder((Path(given) if given else config().home / "archive") / installation)


@per_process
def place() -> Objects:
    """Unchecked. See `objects`."""
    from resilience.store.models import Setting

    # Off this thread, which may be the engine's, or inside a transaction.
    return place_of(off_thread(lambda: Setting.objects.get(name=INSTALLATION).value))


def objects(*, to_write: bool = False) -> Objects:
    """The place, once it is known to be the one that the other hosts have written to."""
    from resilience.store.models import Blob, Bundle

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
