"""Measure the tasks that have changed: read their histories, and update the rollups.

Histories are read with plain SQL, because the ORM takes longer for a row than its step took.
"""

import time
from collections import Counter
from datetime import datetime, timedelta

from django.db.models import Exists, F, Max, OuterRef, Q, QuerySet
from django.db.models.functions import Least
from pydantic_core import from_json, to_json

from resilience import step_paths
from resilience.alerts.task_webhooks import queue_task_webhooks
from resilience.archive.restoring import queue_restore
from resilience.authoring.degradations import FORCED
from resilience.db import connections
from resilience.db.database import database, now
from resilience.db.live_updates import announce_other
from resilience.db.models import Drill, Failure, Measurement, ObjectiveEvent, Setting, Task
from resilience.slos.objectives import OBJECTIVES
from resilience.slos.rollups import Additions, TargetLookup, teams_by_scope
from resilience.slos.task_counts import EVERYTHING, Counts, TaskCounts
from resilience.slos.task_history import (
    ModelUsage,
    Output,
    PastFailure,
    Rating,
    TaskHistory,
    TaskRow,
    UsedFallback,
)
from resilience.statuses import ENDED, MOVING, Status
from resilience.worker.maintenance import is_being_done

_OF_TASKS = "task_id = ANY($1::bigint[])"
_TASKS = """
    SELECT id, workflow, status, degraded <> '', unreached, trace_id, traceparent, created_at,
        due_at, ended_at, step
    FROM resilience_task WHERE id = ANY($1::bigint[])"""
# A revision that a migration wrote is not a step.
_CHECKPOINTS = f"""
    SELECT task_id, path, kind, name, state, degraded <> '', author <> '', started_at, created_at
    FROM resilience_checkpoint
    WHERE {_OF_TASKS} AND NOT (state = 'done' AND attempt = 0 AND author = '')"""
_EFFECTS = f"""
    SELECT task_id, path, kind, name, state, FALSE, FALSE, sent_at, ended_at
    FROM resilience_effect WHERE {_OF_TASKS} AND kind = 'tool' AND state = 'done'"""
_FAILURES = f"""
    SELECT task_id, path, name, agent, tool, model, error_type, cause, attempt,
        retry_at IS NOT NULL AND attempt > 0 AND action IN ('retry', 'repair'),
        started_at, created_at, drill_id
    FROM resilience_failure WHERE {_OF_TASKS} ORDER BY created_at, id"""
_MODEL_CALLS = f"""
    SELECT task_id, path, name, provider, model, input_tokens, output_tokens, started_at, created_at
    FROM resilience_modelcall WHERE {_OF_TASKS}"""
_RESTARTS = f"SELECT task_id, created_at FROM resilience_restart WHERE {_OF_TASKS}"
_RATINGS = f"""
    SELECT task_id, degraded_at, degraded_accepted FROM resilience_feedback
    WHERE {_OF_TASKS} AND degraded_at IS NOT NULL"""
_DRILL_WAITS = f"""
    SELECT task_id, path, created_at, drill_id FROM resilience_drillwait
    WHERE {_OF_TASKS} ORDER BY created_at, id"""
_DEGRADATIONS = f"""
    SELECT task_id, details FROM resilience_checkpoint
    WHERE {_OF_TASKS} AND degraded <> '' AND details <> ''"""
# The children that a drill has affected, and those whose own children it may have affected.
_DRILLED_CHILDREN = """
    SELECT id, parent_id FROM resilience_task AS child WHERE parent_id = ANY($1::bigint[]) AND (
        EXISTS (SELECT 1 FROM resilience_failure WHERE task_id = child.id AND drill_id IS NOT NULL)
        OR EXISTS (SELECT 1 FROM resilience_drillwait WHERE task_id = child.id)
        OR EXISTS (SELECT 1 FROM resilience_task WHERE parent_id = child.id))"""
# A breaker that a drill has opened can affect the tasks that start this long after the drill.
_AFTER_A_DRILL = timedelta(hours=1)

EXPORTING_SPANS = "export spans"
_BATCH = 200
# Measuring reads a task's whole history. So a long task that keeps waking is measured less often as
# it grows, and each of its steps costs the same.
_LONG_HISTORY = 200
_PAUSE_FOR_A_STEP = timedelta(milliseconds=50)
# By long task: when this process last measured it, and when it next may.
_paced: dict[int, tuple[datetime, datetime]] = {}
# Spans are kept for an exporter that was alive this recently.
_EXPORTER_ALIVE_SECONDS = 3_600
_OBJECTIVE_OF = {name: objective for objective, one in OBJECTIVES.items() for name in one.marked_by}


def read_task_histories(task_ids: list[int]) -> list[TaskHistory]:
    """Return the history of each of these tasks that exists."""
    execute = database().execute
    found = {row[0]: TaskHistory(TaskRow._make(row)) for row in execute(_TASKS, (task_ids,))}
    ids = (list(found),)
    for row in (*execute(_CHECKPOINTS, ids), *execute(_EFFECTS, ids)):
        found[row[0]].outputs.append(Output._make(row[1:]))
    for row in execute(_FAILURES, ids):
        found[row[0]].failures.append(PastFailure._make(row[1:]))
    for row in execute(_MODEL_CALLS, ids):
        found[row[0]].model_calls.append(ModelUsage._make(row[1:]))
    for task_id, moment in execute(_RESTARTS, ids):
        found[task_id].restarts.append(moment)
    for task_id, moment, accepted in execute(_RATINGS, ids):
        found[task_id].rating = Rating(moment, bool(accepted))
    for task_id, path, at, drill_id in execute(_DRILL_WAITS, ids):
        wait = PastFailure(
            path, step_paths.name_of(path), "", "", "", "", "", 0, True, at, at, drill_id
        )
        found[task_id].drill_waits.append(wait)
    for history in found.values():
        history.outputs.sort(key=lambda one: one.created_at)
    return list(found.values())


def _add_drill_details(histories: list[TaskHistory]) -> dict[int, datetime]:
    """Add the fallbacks of the tasks that drills affected, and the children that they affected.

    Returns the time at which each of those drills ends.
    """
    by_id, execute = {one.run.id: one for one in histories}, database().execute
    since = min((one.run.created_at for one in histories), default=now()) - _AFTER_A_DRILL
    drill_ids = {mark.drill_id for one in histories for mark in one.drill_marks}
    drills = Drill.objects.filter(Q(id__in=drill_ids) | Q(ends_at__gt=since))
    if not (ends := dict(drills.values_list("id", "ends_at"))):
        return ends
    for task_id, details in execute(_DEGRADATIONS, ([n for n in by_id if by_id[n].drill_marks],)):
        by_id[task_id].fallbacks += [
            UsedFallback(one["path"], one["agent"], one["rule"])
            for one in from_json(details).get("degradations", ())
            if one["cause"] != FORCED
        ]
    ended = [one.run.id for one in histories if one.run.status in ENDED]
    if parent_ids := dict[int, int](execute(_DRILLED_CHILDREN, (ended,))):
        _add_drill_details(children := read_task_histories(list(parent_ids)))
        for child in (one for one in children if one.drill_marks or one.drilled_children):
            by_id[parent_ids[child.run.id]].drilled_children.append(child)
    return ends


def unmeasured() -> QuerySet[Task]:
    """Return the tasks that have changed since they were last measured."""
    return Task.objects.filter(~Q(measured_epoch=F("epoch")))


def is_exporting() -> bool:
    """Whether any process has exported spans recently."""
    return is_being_done(EXPORTING_SPANS, _EXPORTER_ALIVE_SECONDS)


def measure_again(task_id: int) -> None:
    """Mark a task for measuring after a change that leaves its epoch as it is.

    Each call writes a different mark, so that a measurement in progress cannot miss the change.
    """
    Task.objects.filter(id=task_id).update(measured_epoch=Least("measured_epoch", 0) - 1)


def measure_tasks(*, seconds: float = float("inf")) -> None:
    """Measure the tasks that have changed, newest first. No new batch starts after `seconds`."""
    # A healthy task's steps can wait until its pass ends. A failure cannot.
    is_due = ~Q(status=Status.RUNNING) | Exists(Failure.objects.filter(task_id=OuterRef("id")))
    stop_at, waiting = time.monotonic() + seconds, unmeasured().filter(is_due).order_by("-id")
    columns = ("id", "epoch", "measured_epoch", "status")
    rows = list(waiting.values_list(*columns)[:_BATCH])
    while rows:
        paced = _measured_lately([row[0] for row in rows if row[3] in MOVING])
        if marks := {row[0]: row[1:3] for row in rows if row[0] not in paced}:
            _mark({task_id: marks[task_id] for task_id in _measure(list(marks))})
        if len(rows) < _BATCH or time.monotonic() > stop_at:
            return
        rows = list(waiting.filter(id__lt=rows[-1][0]).values_list(*columns)[:_BATCH])


def _measured_lately(task_ids: list[int]) -> set[int]:
    """Return those of these tasks that are long, and have had no failure since a recent measure."""
    moment = now()
    for task_id, (_, next_at) in list(_paced.items()):
        if next_at <= moment:
            _paced.pop(task_id, None)
    measured_at = {n: times[0] for n in task_ids if (times := _paced.get(n))}
    failures = Failure.objects.filter(task_id__in=list(measured_at)).values_list("task_id")
    failed_at = failures.annotate(last=Max("created_at"))
    return measured_at.keys() - {n for n, last in failed_at if last >= measured_at[n]}


def _measure(task_ids: list[int]) -> list[int]:
    """Measure the tasks, and return the ids of those that need no measuring until they change."""
    stored = Measurement.objects.filter(task_id__in=task_ids)
    # Read the revisions before the histories. If a revision is the same at the write, nobody has
    # stored a newer measurement.
    earlier = {row[0]: row[1:] for row in stored.values_list("task_id", "revision", "counts")}
    teams, grace = teams_by_scope(), TargetLookup().of(EVERYTHING, "recovery").seconds or 0
    read_at = now()
    drill_ends = _add_drill_details(histories := read_task_histories(task_ids))
    for one in histories:
        if one.run.status in MOVING and len(one.outputs) >= _LONG_HISTORY:
            _paced[one.run.id] = read_at, read_at + len(one.outputs) * _PAUSE_FOR_A_STEP
    measures = [(one.run, TaskCounts(one, teams, now(), grace, drill_ends)) for one in histories]
    is_traced = is_exporting()
    with connections.atomic():
        # This write locks a row, so that only one process writes rollups at a time.
        Setting.write("measuring", "")
        revisions = dict(stored.values_list("task_id", "revision"))
        # If a task has been archived or erased, only part of its history may have been read.
        bundle_ids = dict(Task.objects.filter(id__in=task_ids).values_list("id", "bundle_id"))
        queue_restore(task_id for task_id, bundle_id in bundle_ids.items() if bundle_id)
        additions, rows, finished, changed = Additions(), [], [], {}
        for run, measure in measures:
            revision, old_text = earlier.get(run.id, (0, "[]"))
            if revisions.get(run.id, 0) != revision or bundle_ids.get(run.id, 0) is not None:
                continue
            text = to_json([(*place, +named) for place, named in measure.counts.items()]).decode()
            if text != old_text:
                old = {
                    (minute, scopes): Counter(named)
                    for minute, scopes, named in from_json(old_text)
                }
                additions.replace(old, measure.counts)
                changed[run.id] = measure.counts
            has_spans = is_traced and run.status in ENDED
            rows.append(
                Measurement(
                    task_id=run.id, revision=revision + 1, counts=text, is_untraced=has_spans
                )
            )
            if not (measure.is_pending or run.status == Status.RUNNING):
                finished.append(run.id)
        Measurement.objects.bulk_create(
            rows,
            update_conflicts=True,
            unique_fields=["task"],
            update_fields=["revision", "counts", "is_untraced"],
        )
        queue_task_webhooks([run.id for run, _ in measures if run.status in ENDED])
        if changed:
            additions.write()
            ObjectiveEvent.objects.filter(task_id__in=changed.keys() & earlier.keys()).delete()
            ObjectiveEvent.objects.bulk_create(
                one for item in changed.items() for one in _events(*item)
            )
            connections.on_commit(announce_other)
    return finished


def _events(task_id: int, counts: Counts) -> list[ObjectiveEvent]:
    """Return the rows that link a task to the chart points that it counts in."""
    keys = {
        (objective, scope, minute)
        for (minute, scopes), named in counts.items()
        for name in named
        if (objective := _OBJECTIVE_OF.get(name.partition(":")[0]))
        for scope in scopes.split()
    }
    return [ObjectiveEvent(task_id=task_id, objective=o, scope=s, minute=m) for o, s, m in keys]


def _mark(epochs_read: dict[int, tuple[int, int]]) -> None:
    """Mark the tasks as measured, unless they have changed or are locked.

    This is a separate transaction that waits for no lock. A task that it skips is measured again.
    """
    with connections.atomic():
        free = Task.objects.select_for_update(skip_locked=True).filter(id__in=list(epochs_read))
        same = [
            n
            for n, *marks in free.values_list("id", "epoch", "measured_epoch")
            if tuple(marks) == epochs_read[n]
        ]
        Task.objects.filter(id__in=same).update(measured_epoch=F("epoch"))
