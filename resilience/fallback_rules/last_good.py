"""Record and find a step's last good output, for the `last_good` fallback.

A pointer to the output's checkpoint is written in the background, so it is only a hint.
"""

from contextlib import suppress
from datetime import datetime
from functools import partial

from resilience.archive.restoring import archived_records
from resilience.db.connections import off_thread
from resilience.db.database import database
from resilience.db.per_process import Batcher, per_process
from resilience.db.records.checkpoints import Record
from resilience.db.statements import columns
from resilience.errors import ArchiveUnavailable, Restoring
from resilience.tasks.stored_values import StoredValues

_WRITE_POINTER = """
    INSERT INTO resilience_lastgood ("key", task_id, path)
    SELECT $1, $2, $3 WHERE EXISTS (SELECT 1 FROM resilience_task WHERE id = $2 FOR SHARE)
    ON CONFLICT ("key") DO UPDATE SET task_id = $2, path = $3 RETURNING task_id"""
_READ_POINTER = """
    SELECT g.task_id, g.path, t.bundle_id, t.ended_at, t.touched_at
    FROM resilience_lastgood g JOIN resilience_task t ON t.id = g.task_id
    WHERE g."key" = $1 AND COALESCE(t.subject, '') = $2"""
_READ = f"""
    SELECT {columns(Record)} FROM resilience_checkpoint
    WHERE task_id = $1 AND path = $2 ORDER BY revision DESC LIMIT 1"""

# A pointer to a good output: its time, its key, its task's id and its step's path.
Pointer = tuple[float, str, int, str]


def _write_pointers(pointers: set[Pointer]) -> None:
    for key, location in {key: location for _, key, *location in sorted(pointers)}.items():
        database().execute(_WRITE_POINTER, (key, *location))


@per_process
def pointer_writer() -> Batcher[Pointer]:
    """Return this process's background writer of pointers to last good outputs."""
    return Batcher("last good values", _write_pointers, 0.2)


def find(key: str, subject: str | None, name: str, oldest: datetime) -> Record | None:
    """Return the checkpoint of the last good output for this key and subject, or None.

    It returns the latest revision, so that an operator's correction or discard applies. The archive
    is read only for a task that has ended or been touched since `oldest`.
    """
    for task_id, path, bundle_id, *times in database().execute(_READ_POINTER, (key, subject or "")):
        found = [Record(*row) for row in database().execute(_READ, (task_id, path))]
        # A fallback does not wait for the archive.
        with suppress(ArchiveUnavailable, Restoring):
            if bundle_id and any(moment and moment >= oldest for moment in times):
                archived = off_thread(partial(archived_records, [task_id], name))
                found = [record for record in archived if record.path == path]
            return StoredValues(query=off_thread).with_output(found[-1]) if found else None
    return None
