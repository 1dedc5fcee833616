"""Export a task for an auditor."""

from django.db.models import Sum

from resilience import limits
from resilience.access.actors import Actor
from resilience.access.audit import audit
from resilience.archive import export_format
from resilience.db.database import now
from resilience.db.keyring import refresh_keyring
from resilience.db.models import AuditEntry, Checkpoint, Task
from resilience.db.records import deltas
from resilience.db.records.task_records import read_tasks
from resilience.errors import Conflict
from resilience.repair.task_actions import locked_task
from resilience.tasks.checkpoints import stored_records

_TASK_COLUMNS = (
    "id",
    "workflow",
    "key",
    "subject",
    "trace_id",
    "status",
    "reason",
    "degraded",
    "input",
    "output",
    "parent_id",
    "forked_from",
    "run",
    "first_run_id",
    "continued",
    "created_at",
    "ended_at",
    "identity",
    "signature",
)
_AUDIT_COLUMNS = ("actor", "action", "target", "reason", "before", "after", "created_at")


def export_task(actor: Actor, task_id: str | int) -> bytes:
    """Return a task with its checkpoints, side effects and audit entries, as a signed JSON file.

    Nothing in the file is masked, so only an operator may export. The task is locked meanwhile, so
    that the file shows one moment's state.
    """
    with locked_task(actor, task_id, signs=True) as task:
        own = {"task_id": task.pk}
        checkpoints = Checkpoint.objects.filter(**own).order_by("id")
        whole = checkpoints.exclude(output__startswith=deltas.PREFIX)
        if whole.aggregate(size=Sum("size", default=0))["size"] > limits.EXPORT_BYTES:
            raise Conflict(
                f"Task {task.pk} is too large to export. "
                f"An export may have at most {limits.EXPORT_BYTES // 2**20} MiB."
            )
        [stored] = read_tasks([task.pk])
        parts = {
            "exported_at": now(),
            "task": Task.objects.filter(id=task.pk).values(*_TASK_COLUMNS).get(),
            "checkpoints": [one._asdict() for one in stored_records(checkpoints)],
            "effects": [one._asdict() for one in stored.entries],
            "answers": [one._asdict() for one in stored.answers],
            "children": stored.children,
            "changes": list(
                AuditEntry.objects.filter(**own).order_by("id").values(*_AUDIT_COLUMNS)
            ),
        }
        audit(actor, "export", task_id=task.pk)
    return export_format.signed_export(refresh_keyring(), **parts)
