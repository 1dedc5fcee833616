"""Create, list and remove schedules, which start a workflow at the times of a cron expression."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from resilience import limits
from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.access.masking import masked
from resilience.db import connections
from resilience.db.database import now
from resilience.db.live_updates import announce_other
from resilience.db.models import Schedule
from resilience.errors import Conflict, InvalidValue, NotFound
from resilience.repair.edit_validation import checked_input
from resilience.tasks.cron import check_cron, check_zone, in_words, next_due
from resilience.validation import check_label, check_name, storable
from resilience.workflows.workflow_actions import find_workflow


@dataclass(frozen=True)
class ScheduleView:
    """A schedule, with its next run and the last task that it started."""

    name: str
    workflow: str
    cron: str
    # Such as "At 09:00 on Monday through Friday".
    in_words: str
    zone: str
    input: Any
    subject: str | None
    overlaps: bool
    enabled: bool
    next_at: datetime | None
    last_task: str | None


def list_schedules(actor: Actor, workflow: str = "") -> list[ScheduleView]:
    actor.require(Role.VIEWER)
    found = list(
        Schedule.objects.filter(**{"workflow": storable(workflow)} if workflow else {}).order_by(
            "name"
        )
    )
    return masked(actor, [_view(one) for one in found], [one.last_task_id or 0 for one in found])


def show_schedule(actor: Actor, name: str) -> ScheduleView:
    actor.require(Role.VIEWER)
    schedule = _find(name)
    return masked(actor, _view(schedule), [schedule.last_task_id or 0])


def save_schedule(
    actor: Actor,
    name: str,
    *,
    workflow: str,
    cron: str,
    zone: str = "UTC",
    input: Any = None,
    subject: str | None = None,
    overlaps: bool = False,
    enabled: bool = True,
    reason: str = "",
    must_be_new: bool = False,
) -> None:
    """Create a schedule, or replace the one with this name unless `must_be_new` is set."""
    actor.require(Role.OPERATOR)
    fields = {
        "workflow": workflow,
        "input": checked_input(find_workflow(actor, workflow), {} if input is None else input),
        "cron": check_cron(cron, now()),
        "zone": check_zone(zone),
        "subject": check_label("subject", subject) if subject else None,
        "overlaps": overlaps,
    }
    if len(str(fields["input"])) > limits.SETTING_BYTES:
        raise InvalidValue(
            f"A schedule's input may have up to {limits.SETTING_BYTES // 2**20} MiB."
        )
    with connections.atomic():
        if Schedule.objects.exclude(name=check_name(name)).count() >= limits.SCHEDULES:
            raise Conflict(f"There may be up to {limits.SCHEDULES:,} schedules. Remove one first.")
        schedule, is_new = Schedule.objects.select_for_update().get_or_create(
            name=name, defaults=fields
        )
        if must_be_new and not is_new:
            raise Conflict(f"There is a schedule `{name}` already. Choose another name.")
        before = {} if is_new else _settings(schedule)
        if (schedule.cron, schedule.zone) != (fields["cron"], fields["zone"]):
            schedule.next_at = None
        vars(schedule).update(fields)
        _store(actor, schedule, before, reason, enabled=enabled)


def switch_schedule(actor: Actor, name: str, enabled: bool, reason: str = "") -> None:
    """Enable or disable a schedule."""
    actor.require(Role.OPERATOR)
    with connections.atomic():
        schedule = _find(name, lock=True)
        _store(actor, schedule, _settings(schedule), reason, enabled=enabled)


def remove_schedule(actor: Actor, name: str, reason: str = "") -> None:
    actor.require(Role.OPERATOR)
    with connections.atomic():
        schedule = _find(name, lock=True)
        audit(
            actor,
            "remove",
            target=f"schedule {name}",
            reason=check_reason(reason),
            before=_settings(schedule),
        )
        schedule.delete()
        connections.on_commit(announce_other)


def _store(
    actor: Actor, schedule: Schedule, before: dict[str, Any], reason: str, *, enabled: bool
) -> None:
    """Save a schedule with its next run, and record any change in the audit log."""
    # A scheduled run that is due and has not started yet stays due.
    due_at = schedule.next_at or next_due(schedule.cron, schedule.zone, now())
    schedule.next_at = due_at if enabled else None
    schedule.save()
    if (after := _settings(schedule)) != before:
        target, reason = f"schedule {schedule.name}", check_reason(reason)
        audit(actor, "save", target=target, reason=reason, before=before, after=after)
        connections.on_commit(announce_other)


def _find(name: str, *, lock: bool = False) -> Schedule:
    schedules = Schedule.objects.select_for_update() if lock else Schedule.objects.all()
    if found := schedules.filter(name=storable(name)).first():
        return found
    raise NotFound(f"There is no schedule `{storable(name)[:200]}`.")


def _settings(one: Schedule) -> dict[str, Any]:
    fields = {
        name: getattr(one, name) for name in ("workflow", "cron", "zone", "subject", "overlaps")
    }
    return {**fields, "input": json.loads(one.input), "enabled": one.next_at is not None}


def _view(one: Schedule) -> ScheduleView:
    return ScheduleView(
        **_settings(one),
        name=one.name,
        in_words=in_words(one.cron, now()),
        next_at=one.next_at,
        last_task=str(one.last_task_id) if one.last_task_id else None,
    )
