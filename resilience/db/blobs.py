"""Blobs: large values and files, stored under their SHA-256 for as long as a task holds them.

Blobs go to the archive. If the hosts share no archive, a file's bytes go to the database.

A writer records its hold before it touches the blob's row, and a remover looks for holds while it
has that row locked. So either the remover sees the hold, or the writer stores the content again.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from hashlib import sha256

from django.db import IntegrityError
from django.db.models import Exists, OuterRef, Q

from resilience import hashing, limits
from resilience.db import connections
from resilience.db.config import config
from resilience.db.connections import connection, off_thread
from resilience.db.database import now
from resilience.db.models import Blob, BlobPart, BlobUse, Effect, Proposal, Question, Schedule, Task
from resilience.db.object_store import objects
from resilience.errors import ArchiveUnavailable, InvalidValue, Missing, NotFound

logger = logging.getLogger(__name__)

# What keeps a blob: a task's id, the identity of a task that has no id yet, or nothing.
Holder = int | str | None

_KEEP_UNCLAIMED_FOR = timedelta(days=1)
# The most that one statement writes, so that the driver never copies a whole large file.
_PART_BYTES = 4 * 1024 * 1024
# These columns may name a file that no checkpoint of their task names.
_OTHER_VALUES = ((Question, "value"), (Proposal, "output"), (Effect, "output"))


def key_of(digest: str) -> str:
    """Return the key in the archive of the blob with this hash."""
    return f"values/{digest[:2]}/{digest}"


def offload(text: str, holder: Holder) -> str:
    """Return what the database should store for JSON text: the text, or a blob's name.

    Large text is moved to the archive. The holder also keeps any files that the text names.
    """
    hold_files(text, holder)
    if len(text) <= limits.INLINE_VALUE_CHARACTERS or not config().shares_archive:
        return text
    try:
        if connection.in_atomic_block:
            return _name_if_stored(text, holder)
        return hashing.VALUE_PREFIX + put(text.encode(), holder)
    except ArchiveUnavailable as error:
        logger.warning("A large value stays in the database. %s", error)
        return text


def hold_files(text: str, holder: Holder) -> None:
    """Record that the holder uses the files that the JSON text names, so that they are kept."""
    if files := hashing.files_in(text):
        known = set(Blob.objects.filter(digest__in=files).values_list("digest", flat=True))
        if isinstance(holder, str) and files - known:
            raise InvalidValue("The input names a file that is not stored. Store it again.")
        _hold(known, holder)


def offload_for_engine(text: str, holder: Holder) -> str:
    """Do `offload` for a thread that must keep no connection.

    A small value costs almost nothing.
    """
    if len(text) <= limits.INLINE_VALUE_CHARACTERS and hashing.FILE_PREFIX not in text:
        return text
    return off_thread(lambda: offload(text, holder))


def fetch(stored: str, *, or_name: bool = False) -> str:
    """Return the JSON text of a stored value, reading it from the archive if it was offloaded.

    With `or_name`, a lost value is returned as its name, which no hash will match.
    """
    if (digest := hashing.value_named_by(stored)) is None:
        return stored
    try:
        return get(digest).decode()
    except Missing:
        if or_name:
            return stored
        raise


def put(content: bytes, holder: Holder) -> str:
    """Store the content as a blob that the holder keeps, and return its SHA-256."""
    digest, is_shared = sha256(content).hexdigest(), config().shares_archive
    (_put_in_archive if is_shared else _put_in_database)(digest, content, holder)
    if isinstance(holder, int) and not Task.objects.filter(id=holder).exists():
        # The task was erased meanwhile, and its erasure may be over.
        BlobUse.objects.filter(task_id=holder).delete()
        Blob.objects.bulk_create([Blob(digest, len(content), is_shared)], ignore_conflicts=True)
        _remove(digest)
    return digest


def get(digest: str) -> bytes:
    """Read a blob from the archive. Raise `Missing` if it is gone or does not match its hash."""
    content = objects().get(key_of(digest))
    if sha256(content).hexdigest() != digest:
        raise Missing(f"{objects().address}/{key_of(digest)} does not match its hash.")
    return content


def read_file(digest: str) -> bytes:
    """Return the bytes of a stored file, from the database or from the archive."""
    if (blob := Blob.objects.filter(digest=digest).first()) is None:
        raise NotFound(f"No file with the hash {digest} is stored. It may have been erased.")
    parts = BlobPart.objects.filter(blob=blob).order_by("number")
    ids = parts.values_list("id", flat=True)
    content = b"".join(one.content for n in ids for one in parts.filter(id=n))
    if sha256(content).hexdigest() == digest:
        return content
    if not blob.is_in_archive:
        raise Missing(f"The file {digest} in the database does not match its hash.")
    content = get(digest)
    if not config().shares_archive:
        # The file is only on this host's disk. Copy it for the other hosts, unless it was erased.
        with suppress(IntegrityError):
            _write_parts(digest, content)
    return content


def files_beside_checkpoints(chosen: Q) -> Iterator[tuple[int, str]]:
    """Yield the task id and hash of each file that an answer, proposed edit or effect names."""
    for model, column in _OTHER_VALUES:
        naming = model._default_manager.filter(
            chosen, **{f"{column}__contains": hashing.FILE_PREFIX}
        )
        for task_id, text in naming.values_list("task_id", column):
            yield from ((task_id, digest) for digest in hashing.files_in(text))


def forget_uploads(digests: Iterable[str]) -> None:
    """Stop keeping these uploaded files for the day in which a task could still claim them."""
    BlobUse.objects.filter(digest__in=list(digests), task_id=0, identity="").delete()


def forget_unclaimed() -> None:
    """Turn holds by identity into holds by task id, and drop day-old holds that have no task."""
    early = BlobUse.objects.filter(task_id=0)
    for use in early.exclude(identity=""):
        for task_id in Task.objects.filter(identity=use.identity).values_list("id", flat=True):
            _hold([use.digest], task_id)
            use.delete()
    orphans = BlobUse.objects.exclude(Exists(Task.objects.filter(id=OuterRef("task_id"))))
    orphans.filter(created_at__lt=now() - _KEEP_UNCLAIMED_FOR).delete()


def remove_unheld() -> int:
    """Delete the blobs that no task or schedule uses, and return how many were deleted."""
    inputs = Schedule.objects.filter(input__contains=hashing.FILE_PREFIX).values_list("input")
    scheduled = {digest for (text,) in inputs for digest in hashing.files_in(text)}
    unheld = Blob.objects.exclude(Exists(BlobUse.objects.filter(digest=OuterRef("digest"))))
    unused = set(unheld.values_list("digest", flat=True)) - scheduled
    for task_id, digest in files_beside_checkpoints(Q()) if unused else ():
        if digest in unused:
            _hold([digest], task_id)
    return sum(map(_remove, unused))


def _put_in_archive(digest: str, content: bytes, holder: Holder) -> None:
    place = objects(to_write=True)
    _record(Blob(digest, len(content), is_in_archive=True), holder, "is_in_archive")
    try:
        get(digest)
    except Missing:
        place.put(key_of(digest), content)


def _put_in_database(digest: str, content: bytes, holder: Holder) -> None:
    _record(Blob(digest, len(content), is_in_archive=False), holder)
    _write_parts(digest, content)


def _write_parts(digest: str, content: bytes) -> None:
    for number, start in enumerate(range(0, len(content), _PART_BYTES)):
        BlobPart.objects.bulk_create(
            [BlobPart(blob_id=digest, number=number, content=content[start : start + _PART_BYTES])],
            update_conflicts=True,
            unique_fields=["blob", "number"],
            update_fields=["content"],
        )


def _record(blob: Blob, holder: Holder, *changing: str) -> None:
    _hold([blob.digest], holder)
    Blob.objects.bulk_create(
        [blob], update_conflicts=True, unique_fields=["digest"], update_fields=["size", *changing]
    )


def _name_if_stored(text: str, holder: Holder) -> str:
    """Return the name of the text's blob if that is already stored, or else the text.

    A transaction must store no new blob, since a rollback would leave a file with no row.
    """
    digest = sha256(text.encode()).hexdigest()
    if not Blob.objects.select_for_update().filter(digest=digest, is_in_archive=True).first():
        return text
    get(digest)
    _hold([digest], holder)
    return hashing.VALUE_PREFIX + digest


def _hold(digests: Iterable[str], holder: Holder) -> None:
    task_id, identity = (holder, "") if isinstance(holder, int) else (0, holder or "")
    BlobUse.objects.bulk_create(
        [BlobUse(digest=d, task_id=task_id, identity=identity, created_at=now()) for d in digests],
        update_conflicts=True,
        unique_fields=["digest", "task_id", "identity"],
        update_fields=["created_at"],
    )


def _remove(digest: str) -> bool:
    with connections.atomic(uses_archive=True):
        blob = Blob.objects.select_for_update().filter(digest=digest).first()
        if blob is None or BlobUse.objects.filter(digest=digest).exists():
            return False
        if blob.is_in_archive:
            objects().remove(key_of(digest))
        blob.delete()
    return True
