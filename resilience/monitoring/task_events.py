"""Long polling for apps: wait for a task's result, or for its next events."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from resilience import limits
from resilience.access.actors import Actor, Role
from resilience.access.masking import masked, sees_everything
from resilience.access.value_masks import MASK
from resilience.authoring.json_schemas import stored_json
from resilience.db import live_updates
from resilience.db.connections import connection
from resilience.db.models import Event, Task
from resilience.db.records.task_signatures import SignedTask
from resilience.errors import InvalidValue
from resilience.monitoring.task_list import find_run, find_task_row, summarise
from resilience.statuses import MOVING, Status
from resilience.tasks import runs
from resilience.tasks.results import task_url
from resilience.validation import parse_id

_PAGE_SIZE = 500
# Live updates come at most ten times a second and can be lost, so a waiting request polls too.
_FIRST_POLL_SECONDS = 0.005
_LONGEST_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class TaskResult:
    """A task's status, with its output if it has succeeded."""

    status: str
    reason: str
    # Null unless the task has succeeded.
    output: Any
    degraded: bool
    url: str


@dataclass(frozen=True)
class EventView:
    """An event that a task sent with `emit`."""

    id: str
    # The number of the run that sent it.
    run: int
    path: str
    attempt: int
    # Counts from 0 in each attempt. A repeated number replaces that event and all that followed it.
    number: int
    data: Any
    created_at: datetime


@dataclass(frozen=True)
class EventPage:
    """A task's next events, the oldest first."""

    results: list[EventView]
    # The value of `after` that gives the next events.
    next: str
    # The task's status before the events were read. An empty page of an ended task is the last.
    status: str


def await_result(actor: Actor, task_id: str | int, wait: float = 0) -> TaskResult:
    """Return a task's result as soon as the task has ended or is held, or after `wait` seconds.

    The result is that of its latest run.
    """
    task = find_run(actor, task_id)
    if task.status in MOVING and wait:
        _wait_for(task.pk, wait, lambda: _status_of(task.pk) not in MOVING)
        task = find_run(actor, task_id)
    if task.first_run_id:
        asked = find_task_row(actor, task_id)
        runs.check_gives_result(asked.pk, asked.identity, task.identity, task.continued)
    [summary], row = summarise([task]), Task.objects.filter(id=task.pk, status=Status.SUCCEEDED)
    text = None
    if task.status == Status.SUCCEEDED:
        if (ended := row.defer("input").first()) is None:
            # An edit has just restarted the task.
            return await_result(actor, task_id, wait)
        text = ended.output or ""
        SignedTask.of(ended).check(output=text)
    found = TaskResult(
        task.status, summary.reason, stored_json(text), summary.degraded, task_url(task.pk)
    )
    return masked(actor, found, [task.pk])


def list_events(
    actor: Actor, task_id: str | int, *, after: str = "", status: str = "", wait: float = 0
) -> EventPage:
    """Return a task's events that follow the event `after`.

    If there are none, wait up to `wait` seconds for one, or for the task to leave `status`, which
    is the status that the caller last saw. The events of the task's later runs are included.
    """
    asked, task = find_task_row(actor, task_id), find_run(actor, task_id)
    later = _events_after(asked, parse_id("event", after or "0"))
    if wait and task.status in MOVING:
        seen = status or task.status
        _wait_for(task.pk, wait, lambda: later.exists() or _status_of(task.pk) != seen)
    status, found = _status_of(task.pk), list(later.order_by("id")[:_PAGE_SIZE])
    return EventPage(_views(actor, found), str(found[-1].pk) if found else after, status)


def _events_after(task: Task, after: int) -> QuerySet[Event]:
    """Return the later events of a run, and of the runs after it, even those still to come."""
    of_runs = Task.objects.filter(first_run_id=task.first_run_id or task.pk)
    last = Event.objects.filter(id=after, task__first_run_id=task.first_run_id or task.pk)
    # The runs before that of the last event have nothing more, and are not read.
    since = max(task.run, last.values_list("task__run", flat=True).first() or 0)
    ids = of_runs.filter(run__gte=since).values("id")
    own = Task.objects.filter(id=task.pk).values("id")
    return Event.objects.filter(task_id__in=ids.union(own, all=True), id__gt=after)


def latest_events(actor: Actor, task_id: str | int, count: int) -> list[EventView]:
    """Return a task's last `count` events, the oldest first."""
    newest = Event.objects.filter(task_id=find_task_row(actor, task_id).pk).order_by("-id")
    return _views(actor, list(newest[:count])[::-1])


def _views(actor: Actor, events: list[Event]) -> list[EventView]:
    # A sensitive value may be spread over many events, where masking would not find it.
    is_shown = not events or actor.may(Role.OPERATOR) or sees_everything(actor)
    senders = Task.objects.filter(id__in={one.task_id for one in events})
    numbers = dict(senders.values_list("id", "run"))
    views = [
        EventView(
            *(str(one.pk), numbers.get(one.task_id, 0), one.path, one.attempt, one.number),
            stored_json(one.data) if is_shown else MASK,
            one.created_at,
        )
        for one in events
    ]
    return views if is_shown else masked(actor, views, numbers)


def _status_of(task_id: int) -> str:
    return runs.latest_run(task_id).values_list("status", flat=True).first() or "erased"


def _wait_for(task_id: int, seconds: float, has_happened: Callable[[], bool]) -> None:
    if not 0 <= seconds <= limits.WAIT_SECONDS:
        raise InvalidValue(f"`wait` must be from 0 to {limits.WAIT_SECONDS} seconds.")
    began = time.monotonic()
    ends = began + seconds
    with live_updates.listening(task_id) as changed:
        while (
            not (has_happened() or live_updates.stopping.is_set())
            and (left := ends - time.monotonic()) > 0
        ):
            # There are far more waiting requests than connections.
            connection.close()
            changed.wait(
                min(
                    left,
                    _FIRST_POLL_SECONDS + (time.monotonic() - began) / 2,
                    _LONGEST_POLL_SECONDS,
                )
            )
            changed.clear()
