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
from resilience.hashing import short_digest
from resilience.repair.edit_validation import checked_input
from resilience.tasks.cron import check_cron, check_zone, in_words, next_due
from resilience.validation import check_label, check_name, check_version, errors_at, storable
from resilience.workflows.workflow_actions import find_workflow

_INPUT_SHOWN = 500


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
    # What a save gives as `based_on`. It is a hash of the input too, so a viewer does not get it.
    version: str


def list_schedules(actor: Actor, workflow: str = "") -> list[ScheduleView]:
    actor.require(Role.VIEWER)
    found = list(
        Schedule.objects.filter(**{"workflow": storable(workflow)} if workflow else {}).order_by(
            "name"
        )
    )
    return masked(
        actor, [_view(actor, one) for one in found], [one.last_task_id or 0 for one in found]
    )


def show_schedule(actor: Actor, name: str) -> ScheduleView:
    actor.require(Role.VIEWER)
    schedule = _find(name)
    return masked(actor, _view(actor, schedule), [schedule.last_task_id or 0])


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
    based_on: str | None = None,
) -> None:
    """Create a schedule, or replace the one with this name unless `must_be_new` is set.

    With `based_on`, the save is refused unless the schedule still has that version.
    """
    actor.require(Role.OPERATOR)
    check_name(name)
    with errors_at("cron"):
        cron = check_cron(cron, now())
    with errors_at("zone"):
        zone = check_zone(zone)
    fields = {
        "workflow": workflow,
        "input": checked_input(find_workflow(actor, workflow), {} if input is None else input),
        "cron": cron,
        "zone": zone,
        "subject": check_label("subject", subject) if subject else None,
        "overlaps": overlaps,
    }
    if len(str(fields["input"])) > limits.SETTING_BYTES:
        raise InvalidValue(
            f"A schedule's input may have up to {limits.SETTING_BYTES // 2**20} MiB."
        )
    with connections.atomic():
        if Schedule.objects.exclude(name=name).count() >= limits.SCHEDULES:
            raise Conflict(f"There may be up to {limits.SCHEDULES:,} schedules. Remove one first.")
        if based_on is not None:
            _lock(name, based_on)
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


def switch_schedule(
    actor: Actor, name: str, enabled: bool, reason: str = "", based_on: str | None = None
) -> None:
    """Enable or disable a schedule."""
    actor.require(Role.OPERATOR)
    with connections.atomic():
        schedule = _lock(name, based_on)
        _store(actor, schedule, _settings(schedule), reason, enabled=enabled)


def remove_schedule(actor: Actor, name: str, reason: str = "", based_on: str | None = None) -> None:
    """Remove a schedule. The tasks that it started are kept."""
    actor.require(Role.OPERATOR)
    with connections.atomic():
        schedule = _lock(name, based_on)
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


def _lock(name: str, based_on: str | None) -> Schedule:
    """Lock a schedule for a change that is based on this version of it."""
    one = _find(name, lock=True)
    subject = f" for the subject `{one.subject}`" if one.subject else ""
    check_version(
        based_on,
        _version(one),
        f"`{name}` is now {'on' if one.next_at else 'off'}. It runs at `{one.cron}` in {one.zone}"
        f"{subject}, with the input `{one.input[:_INPUT_SHOWN]}`. "
        f"Its tasks {'may' if one.overlaps else 'do not'} overlap.",
    )
    return one


def _version(one: Schedule) -> str:
    return short_digest(_settings(one))


def _settings(one: Schedule) -> dict[str, Any]:
    fields = {
        name: getattr(one, name) for name in ("workflow", "cron", "zone", "subject", "overlaps")
    }
    return {**fields, "input": json.loads(one.input), "enabled": one.next_at is not None}


def _view(actor: Actor, one: Schedule) -> ScheduleView:
    return ScheduleView(
        **_settings(one),
        name=one.name,
        in_words=in_words(one.cron, now()),
        next_at=one.next_at,
        last_task=str(one.last_task_id) if one.last_task_id else None,
        version=_version(one) if actor.may(Role.OPERATOR) else "",
    )
