"""Opening a task brings it back from the archive, and keeps it out for another day."""

from datetime import timedelta

from resilience.store.archive.reading import bring_back
from resilience.store.database import now
from resilience.store.models import Task

# So that a page that is read again and again writes once in a while.
_RECENT = timedelta(minutes=1)


def touch(task: Task) -> None:
    """Afterwards its checkpoints are in the database, and a move that is under way leaves them."""
    if task.ended_at is None:
        return
    if task.bundle_id or now() - (task.touched_at or task.ended_at) > _RECENT:
        Task.objects.filter(id=task.pk).update(touched_at=now())
        bring_back([task.pk])
        task.bundle_id, task.outline = None, ""


def was_archived(task_id: int) -> bool:
    """For after a reading that took no lock, since a touch protects only for the warm age."""
    return Task.objects.filter(id=task_id, bundle_id__isnull=False).exists()
