"""Starts the tasks of schedules that are due. Many workers may do this at the same time."""

import contextlib
import logging
from collections.abc import Callable
from datetime import datetime

from resilience.authoring.workflows import StartOptions
from resilience.db.database import now
from resilience.db.live_updates import announce_other
from resilience.db.models import Definition, Schedule
from resilience.errors import InvalidValue, KeyConflict
from resilience.hashing import members
from resilience.statuses import MOVING
from resilience.tasks import runs, starting
from resilience.tasks.cron import next_due

logger = logging.getLogger(__name__)

_BATCH = 100


def start_due(notify: Callable[[str], None]) -> None:
    """Start a task for each schedule that is due, and set the schedule's next time.

    A schedule that was due several times while no worker ran starts only one task.
    """
    moment = now()
    for schedule in Schedule.objects.filter(next_at__lte=moment).order_by("next_at")[:_BATCH]:
        assert schedule.next_at is not None
        changes: dict[str, object] = {"next_at": next_due(schedule.cron, schedule.zone, moment)}
        last_is_open = (
            runs.latest_run(schedule.last_task_id or 0).filter(status__in=MOVING).exists()
        )
        if schedule.overlaps or not last_is_open:
            # A conflict means that another worker started this run, and the input then changed.
            with contextlib.suppress(KeyConflict):
                try:
                    changes["last_task_id"] = _start(schedule, schedule.next_at, notify)
                except InvalidValue as refusal:
                    logger.error("Schedule %s skips a run. %s", schedule.name, refusal)
        Schedule.objects.filter(id=schedule.pk, next_at=schedule.next_at).update(**changes)
        announce_other()


def _start(schedule: Schedule, due_at: datetime, notify: Callable[[str], None]) -> int:
    definition = Definition.latest("workflow", schedule.workflow)
    options = StartOptions(
        # The key names the scheduled run, so a repeated start finds the same task.
        key=f"schedule {schedule.name} {due_at:%Y-%m-%dT%H:%M:%SZ}",
        subject=schedule.subject,
        deadline=definition.deadline_seconds if definition else None,
    )
    texts = members(schedule.input)
    return starting.create(starting.describe(schedule.workflow, texts, options), notify)[0]
