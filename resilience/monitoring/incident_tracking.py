"""Assign blocked tasks to incidents, and open and end those incidents.

A maintenance job does this, and so does each read of the incidents. A running step does nothing
for it. A task leaves its incident by itself, because whatever moves the task changes its epoch.
"""

from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from django.db.models import Exists, F, Max, Min, OuterRef, Q, QuerySet

from resilience import step_paths
from resilience.db import connections
from resilience.db.database import now
from resilience.db.live_updates import announce_other
from resilience.db.models import (
    AuditEntry,
    Dependency,
    Failure,
    Incident,
    IncidentTask,
    Setting,
    Task,
    Waiter,
    Worker,
)
from resilience.dependencies.breakers import Condition
from resilience.dependencies.operator_controls import FORCE_BREAKER, audit_target
from resilience.dependencies.shared_state import parse_condition
from resilience.diagnosis.causes import NOT_CALLED, OUTAGES
from resilience.diagnosis.counting import group_new_failures
from resilience.diagnosis.stopped_tasks import SINCE_RESUMED, stopping_failures
from resilience.statuses import Status

# The cause of an incident in which an operator has paused a healthy dependency.
PAUSED = "paused"

# An incident that returns within this time is reopened, as when resumed tasks fail again.
_REOPENS_WITHIN = timedelta(minutes=10)
# An open incident that blocks a task after this long without one has begun again.
_QUIET = timedelta(hours=1)
# A task that waits less than this for a retry is not blocked.
_LONG_RETRY_WAIT = timedelta(seconds=30)
# A task's ending may be committed this long after its `ended_at`. Only the job sees a later one.
_COMMIT_DELAY = timedelta(minutes=1)
_BATCH, _BATCH_FOR_A_READ = 500, 100
_RECENT_FAILURES = 2_000
_LOCK, _COMPLETE_UNTIL = "incidents reviewed", "incidents complete until"
_TASK_COLUMNS = ("workflow", "epoch", "status", "step", "ended_at")
_FAILURE_COLUMNS = ("task", "group", "dependency", "name", "cause", "drill_id", "created_at")


class _Key(NamedTuple):
    """The fields that tell one open incident from another."""

    dependency: str
    step: str
    cause: str
    drill_id: int | None

    @classmethod
    def of(cls, failure: Failure) -> "_Key":
        step = "" if failure.dependency else failure.name
        return cls(failure.dependency, step, failure.cause, failure.drill_id)

    @classmethod
    def without_failure(cls, task: Task) -> "_Key":
        """Return the key for a task that no failure has stopped. Its status is the cause."""
        return cls("", step_paths.name_of(task.step) or task.workflow, task.status, None)


def blocked_tasks() -> QuerySet[IncidentTask]:
    """Return a row for each task that an open incident blocks now."""
    return IncidentTask.objects.filter(
        incident__in=Incident.objects.filter(ended_at=None),
        epoch=F("task__epoch"),
        task__status__in=(Status.FAILED, Status.HELD, Status.WAITING),
        task__is_paused=False,
    )


def blocked_by_incident(incident_id: int) -> Q:
    """Return the condition for the tasks that an incident blocks now."""
    return Q(id__in=blocked_tasks().filter(incident_id=incident_id).values("task_id"))


def affected_by_incident(incident_id: int) -> Q:
    """Return the condition for the tasks that an incident blocks, or has blocked."""
    return Q(id__in=IncidentTask.objects.filter(incident_id=incident_id).values("task_id"))


def review_all_incidents() -> None:
    """Bring the incidents up to date, however many tasks have stopped since the last review."""
    began_at = now()
    while _review(Q(status=Status.FAILED), _BATCH):
        pass
    Setting.write(_COMPLETE_UNTIL, began_at.isoformat())


def review_incidents() -> None:
    """Bring the incidents up to date for a read. It leaves a large backlog to the job."""
    failed = Q(status=Status.FAILED)
    if complete_until := Setting.read(_COMPLETE_UNTIL):
        failed &= Q(ended_at__gte=datetime.fromisoformat(complete_until) - _COMMIT_DELAY)
    _review(failed, _BATCH_FOR_A_READ)


def _review(failed: Q, batch: int) -> bool:
    """Review the breakers and one batch of tasks, and return whether more tasks are left."""
    breakers = _open_breakers()
    stopped, retrying = _unassigned_stopped(failed)[:batch], _unassigned_retrying()[:batch]
    if not (stopped or retrying or _breakers_differ(breakers) or _finished().exists()):
        return False
    group_new_failures()
    with connections.atomic():
        # This locks the row, so that one process at a time opens and ends incidents.
        Setting.write(_LOCK, now().isoformat())
        changes = _follow_breakers(_open_breakers())
        # Read the tasks again, since another process may have assigned them meanwhile.
        tasks = Task.objects.filter(_is_unassigned(), id__in=[*stopped, *retrying])
        assigned = _assign(list(tasks.only(*_TASK_COLUMNS)))
        if changes + assigned + _finished().update(ended_at=now()):
            connections.on_commit(announce_other)
    return assigned > 0 and batch in (len(stopped), len(retrying))


def _is_unassigned() -> Q:
    return ~Q(Exists(IncidentTask.objects.filter(task=OuterRef("id"), epoch=OuterRef("epoch"))))


def _unassigned_stopped(failed: Q) -> list[int]:
    # An operator who has paused or rolled back a task has already decided what happens to it.
    # A rollback that is held still needs a person.
    needs_a_person = failed & Q(undo_all=False) | Q(status=Status.HELD)
    stopped = Task.objects.filter(_is_unassigned(), needs_a_person, is_paused=False)
    # With an order or a limit in the query, the planner may read every task by its id.
    return sorted(stopped.values_list("id", flat=True))


def _unassigned_retrying() -> list[int]:
    retries = Failure.objects.filter(
        judged_at_epoch__isnull=False,
        retry_at__gt=now(),
        retry_at__gte=F("created_at") + _LONG_RETRY_WAIT,
    )
    waiting = Task.objects.filter(
        _is_unassigned(), status=Status.WAITING, id__in=retries.values("task_id")
    )
    return sorted(waiting.values_list("id", flat=True))


def _finished() -> QuerySet[Incident]:
    """Return the open incidents that block no task and have no open breaker."""
    # A subquery with a limit stops at its first row, where a join would read them all.
    first = blocked_tasks().filter(incident=OuterRef("id")).values("id")[:1]
    open_incidents = Incident.objects.filter(ended_at=None).exclude(Incident.BREAKER_IS_OPEN)
    return open_incidents.alias(first=first).filter(first__isnull=True)


def _open(key: _Key, first_at: datetime, last_at: datetime) -> Incident:
    """Return the open incident of a key, which blocked tasks from `first_at` to `last_at`."""
    incident = Incident.objects.filter(**key._asdict()).order_by("id").last()
    if incident is None or (incident.ended_at and first_at > incident.ended_at + _REOPENS_WITHIN):
        incident = Incident(**key._asdict(), began_at=first_at, last_blocked_at=last_at)
    is_quiet = first_at > incident.last_blocked_at + _QUIET and not incident.has_open_breaker
    if incident.pk is None or is_quiet:
        earlier = Worker.objects.filter(started_at__lt=first_at)
        incident.onset_at = first_at
        incident.worker_started_at = earlier.aggregate(last=Max("started_at"))["last"]
    incident.last_blocked_at, incident.ended_at = max(incident.last_blocked_at, last_at), None
    incident.save()
    return incident


def _save(rows: list[IncidentTask]) -> None:
    IncidentTask.objects.bulk_create(
        rows,
        batch_size=_BATCH,
        update_conflicts=True,
        unique_fields=["incident", "task"],
        update_fields=["epoch", "group_id", "failure_id"],
    )


# Tasks that have stopped, or wait for a retry.


def _assign(tasks: list[Task]) -> int:
    """Put each task in its incident, and return how many tasks were recorded."""
    waiting = {task.pk for task in tasks if task.status == Status.WAITING}
    failures = _stopped_by({task.pk for task in tasks} - waiting) | _last_attempts(waiting)
    rows, by_key = [], defaultdict[_Key, list[tuple[Task, Failure]]](list)
    without_failure = defaultdict[_Key, list[Task]](list)
    for task in tasks:
        failure = failures.get(task.pk)
        if failure and failure.group_id:
            by_key[_Key.of(failure)].append((task, failure))
        elif not failure and task.status in (Status.FAILED, Status.HELD):
            without_failure[_Key.without_failure(task)].append(task)
    for key, alike in without_failure.items():
        times = [task.ended_at or now() for task in alike]
        incident = _open(key, min(times), max(times))
        rows += [IncidentTask(incident=incident, task=task, epoch=task.epoch) for task in alike]
    for key, members in by_key.items():
        blocking = [failure for _, failure in members]
        incident = _open(key, _first_attempt_at(blocking), max(f.created_at for f in blocking))
        rows += [
            IncidentTask(
                incident=incident,
                task=task,
                epoch=task.epoch,
                group_id=failure.group_id,
                failure_id=failure.pk,
            )
            for task, failure in members
        ]
    _save(rows)
    return len(rows)


def _stopped_by(task_ids: Collection[int]) -> dict[int, Failure]:
    """Return the failure that stopped each task. A parent takes that of its failed child."""
    if not task_ids:
        return {}
    own = stopping_failures().filter(task_id__in=task_ids).only(*_FAILURE_COLUMNS)
    found = {failure.task_id: failure for failure in own}
    steps = dict(Task.objects.filter(id__in={*task_ids} - found.keys()).values_list("id", "step"))
    children = Task.objects.filter(parent_id__in=steps, status=Status.FAILED)
    parents = {
        child: parent
        for child, parent, path in children.values_list("id", "parent_id", "parent_path")
        if parent and (not steps[parent] or step_paths.is_within(path, steps[parent]))
    }
    return found | {parents[child]: failure for child, failure in _stopped_by(parents).items()}


def _last_attempts(task_ids: Collection[int]) -> dict[int, Failure]:
    attempts = Failure.objects.filter(task_id__in=task_ids, attempt__gt=0).order_by("id")
    return {failure.task_id: failure for failure in attempts.only(*_FAILURE_COLUMNS)}


def _first_attempt_at(failures: list[Failure]) -> datetime:
    """Return when the retries that led to the earliest of these similar failures began."""
    first = min(failures, key=lambda one: one.created_at)
    attempts = Failure.objects.filter(
        SINCE_RESUMED,
        task_id=first.task_id,
        name=first.name,
        cause=first.cause,
        drill_id=first.drill_id,
        created_at__gt=first.created_at - _QUIET,
    )
    return attempts.aggregate(at=Min("created_at"))["at"] or first.created_at


# Tasks that wait for an open breaker.


class _Breaker(NamedTuple):
    """A dependency whose breaker is open."""

    name: str
    condition: Condition
    # The drill whose faults the breaker has counted.
    drill_id: int | None

    def key(self, incident: Incident | None) -> _Key:
        """Return the key of its incident. So far, it has belonged to `incident`."""
        if self.condition.opened_at is None or not self.condition.last_cause:
            return _Key(self.name, "", PAUSED, None)
        if incident and incident.cause != PAUSED and incident.drill_id == self.drill_id:
            # Probes may fail in different ways, but it is still one outage.
            return _key_of(incident)
        return _Key(self.name, "", self.condition.last_cause, self.drill_id)


def _open_breakers() -> dict[str, _Breaker]:
    stored = Dependency.objects.values_list("name", "condition", "drill_id")
    breakers = (_Breaker(name, parse_condition(text), drill) for name, text, drill in stored)
    return {one.name: one for one in breakers if one.condition.is_open}


def _breaker_incidents() -> dict[str, Incident]:
    """Return the incident that each dependency's open breaker belonged to at the last review."""
    incidents = Incident.objects.filter(Incident.BREAKER_IS_OPEN, ended_at=None)
    return {one.dependency: one for one in incidents}


def _breakers_differ(breakers: dict[str, _Breaker]) -> bool:
    """Whether a breaker has changed since the last review, or more tasks wait for one."""
    incidents = _breaker_incidents()
    return incidents.keys() != breakers.keys() or any(
        breakers[name].key(incident) != _key_of(incident) or _new_waiters(incident).exists()
        for name, incident in incidents.items()
    )


def _follow_breakers(breakers: dict[str, _Breaker]) -> int:
    """Give each open breaker an incident with its waiting tasks, and count the changes."""
    changes, before, current = 0, _breaker_incidents(), []
    for name, breaker in breakers.items():
        incident = before.get(name)
        key = breaker.key(incident)
        if incident is None or key != _key_of(incident):
            incident, changes = _open_for_breaker(key, breaker.condition), changes + 1
        current.append(incident.pk)
        waiters = _new_waiters(incident)
        joining = [
            IncidentTask(incident=incident, task_id=number, epoch=epoch)
            for number, epoch in waiters.values_list("id", "epoch")
        ]
        if joining:
            earlier = IncidentTask.objects.filter(task__in=waiters, incident__dependency=name)
            earlier.update(epoch=None)
            _save(joining)
            Incident.objects.filter(id=incident.pk).update(last_blocked_at=now())
        changes += len(joining)
    closed = [one.pk for one in before.values() if one.pk not in current]
    return changes + Incident.objects.filter(id__in=closed).update(breaker_closed_at=now())


def _key_of(incident: Incident) -> _Key:
    return _Key(incident.dependency, incident.step, incident.cause, incident.drill_id)


def _open_for_breaker(key: _Key, condition: Condition) -> Incident:
    if condition.opened_at is None:
        forced = AuditEntry.objects.filter(
            task_id=None, target=audit_target(key.dependency), action=FORCE_BREAKER
        )
        last = forced.aggregate(at=Max("created_at"))["at"]
        # The entry is written after the change, so the last one may be the earlier release.
        is_current = last and last.timestamp() > condition.closed_at + 1
        first_at = opened_at = last if is_current else now()
    else:
        opened_at = datetime.fromtimestamp(condition.opened_at, UTC)
        recent = Failure.objects.order_by("-id").values("id")[:_RECENT_FAILURES]
        in_a_row = Failure.objects.filter(
            id__in=recent,
            dependency=key.dependency,
            drill_id=key.drill_id,
            cause__in=OUTAGES,
            created_at__gt=opened_at - _QUIET,
        ).exclude(error_type=NOT_CALLED)
        times = in_a_row.order_by("-id").values_list("created_at", flat=True)
        first_at = min([opened_at, *times[: condition.failures]])
    incident = _open(key, first_at, opened_at)
    incident.breaker_opened_at, incident.breaker_closed_at = opened_at, None
    incident.save()
    return incident


def _new_waiters(incident: Incident) -> QuerySet[Task]:
    members = IncidentTask.objects.filter(
        incident=incident, task=OuterRef("id"), epoch=OuterRef("epoch")
    )
    waiters = Waiter.objects.filter(dependency=incident.dependency).values("task_id")
    return Task.objects.filter(~Exists(members), id__in=waiters, status=Status.WAITING)
