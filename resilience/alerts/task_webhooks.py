"""Queue a webhook when a task ends, for each destination that follows its workflow."""

from collections.abc import Collection
from datetime import timedelta

from pydantic_core import to_json

from resilience.db.database import now
from resilience.db.models import Delivery, Destination, Task

EVERY_WORKFLOW = "*"
# A delivery's row prevents a duplicate, so it is kept for longer than a webhook can be queued.
_QUEUED_WITHIN = timedelta(days=7)
_KEPT = _QUEUED_WITHIN + timedelta(days=1)


def queue_task_webhooks(task_ids: Collection[int]) -> None:
    """Queue the webhooks about these ended tasks.

    Call it in the transaction that measures the tasks, because every ended task is measured.
    """
    if not (task_ids and (followers := list(Destination.objects.exclude(workflows="")))):
        return
    moment = now()
    ended = Task.objects.filter(id__in=task_ids, ended_at__gt=moment - _QUEUED_WITHIN)
    columns = ("id", "first_run_id", "workflow", "status", "key", "subject", "degraded", "ended_at")
    rows = ended.filter(continued=False).values(*columns)
    Delivery.objects.bulk_create(
        (
            Delivery(
                task_id=task["id"],
                destination=one,
                event=str(task["ended_at"]),
                payload=_payload(dict(task)),
                state="pending",
                created_at=moment,
                next_at=moment,
            )
            for task in rows
            for one in followers
            if {task["workflow"], EVERY_WORKFLOW} & set(one.workflows.split())
            and task["ended_at"] >= one.created_at
        ),
        ignore_conflicts=True,
    )


def prune_task_webhooks() -> None:
    """Delete the old deliveries of webhooks about ended tasks."""
    Delivery.objects.filter(alert=None, created_at__lt=now() - _KEPT).delete()


def _payload(task: dict[str, object]) -> str:
    # The receiver knows the id that the start returned.
    task_id = task.pop("first_run_id") or task["id"]
    data = {**task, "id": str(task_id), "degraded": bool(task["degraded"])}
    message = {"type": f"task.{task['status']}", "timestamp": task["ended_at"], "data": data}
    return to_json(message).decode()
