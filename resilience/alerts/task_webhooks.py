"""Put tasks' endings in the outbox, for the destinations that follow their workflows."""

from collections.abc import Collection
from datetime import timedelta

from pydantic_core import to_json

from resilience.db.database import now
from resilience.db.models import Delivery, Destination, Task

EVERY_WORKFLOW = "*"
# A delivery's row is what stops a second one, so it outlasts the time in which one is made.
_TOLD_WITHIN = timedelta(days=7)
_KEPT = _TOLD_WITHIN + timedelta(days=1)


def post_endings(task_ids: Collection[int]) -> None:
    """In the transaction that measures them, which every ending passes through."""
    if not (task_ids and (followers := list(Destination.objects.exclude(workflows="")))):
        return
    moment = now()
    ended = Task.objects.filter(id__in=task_ids, ended_at__gt=moment - _TOLD_WITHIN)
    rows = ended.values("id", "workflow", "status", "key", "subject", "degraded", "ended_at")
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
            and task["ended_at"] >= one.created_at  # type: ignore[operator]
        ),
        ignore_conflicts=True,
    )


def prune_endings() -> None:
    Delivery.objects.filter(alert=None, created_at__lt=now() - _KEPT).delete()


def _payload(task: dict[str, object]) -> str:
    data = {**task, "id": str(task["id"]), "degraded": bool(task["degraded"])}
    news = {"type": f"task.{task['status']}", "timestamp": task["ended_at"], "data": data}
    return to_json(news).decode()
