"""Add indexes with which the overview, incidents and dry runs read few rows of large tables."""

from django.db import migrations
from django.db.models import Index, Q


def _add(model: str, name: str, fields: str, condition: Q | None = None) -> migrations.AddIndex:
    return migrations.AddIndex(model, Index(fields=fields.split(), condition=condition, name=name))


class Migration(migrations.Migration):
    dependencies = [("resilience", "0022_first_outcomes_and_keys")]

    operations = [
        migrations.RemoveIndex("task", "task_ended_at"),
        _add("task", "task_ended_at", "ended_at status", Q(ended_at__isnull=False)),
        _add("task", "task_degraded", "status ended_at", ~Q(degraded="")),
        _add("task", "task_rolled_back", "id", Q(undo_all=True)),
        _add(
            "task",
            "task_stopped",
            "id status asks is_paused step refilled_at epoch worker_id root_id workflow",
            Q(status__in=("failed", "held")),
        ),
        migrations.RemoveIndex("failure", "failure_group"),
        _add("failure", "failure_group", "group id task"),
        _add(
            "failure",
            "failure_stopping",
            "task id group path created_at",
            Q(impact__in=("blocking", "")),
        ),
        _add("effect", "effect_undone", "task", Q(fate="undone")),
        _add("auditentry", "audit_action", "action", ~Q(action="start")),
    ]
