"""Read one task, or one of its steps, in full: attempts, revisions, side effects and usage."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice, pairwise
from typing import Any

from django.db.models import Count, QuerySet, Sum

from resilience import step_paths
from resilience.access.actors import Actor
from resilience.access.masking import masked
from resilience.archive.restoring import was_archived
from resilience.authoring.json_schemas import stored_json
from resilience.db import queries
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.models import AuditEntry, Checkpoint, Effect, Failure, ModelCall, Task, Worker
from resilience.db.queries import by_id
from resilience.db.records.checkpoints import Record, Verdict, verify
from resilience.db.records.task_signatures import SignedTask
from resilience.diagnosis.failure_list import FailureView, failure_views
from resilience.json_diff import differences
from resilience.monitoring.effect_list import EffectView, effect_views
from resilience.monitoring.feedback import FeedbackView, feedback_on
from resilience.monitoring.task_list import TaskSummary, find_run, find_task, summarise
from resilience.repair.redo_degraded import DegradationView, degradations_of, with_fresh_values
from resilience.statuses import MOVING, CheckpointState, EffectState, Status
from resilience.tasks import runs
from resilience.tasks.checkpoints import inputs_of, records, resolve_step
from resilience.tasks.transitions import waits_for_resume
from resilience.validation import storable

# Larger outputs are read one step at a time.
INLINE_OUTPUT_BYTES = 64 * 1024
# Enough for a sleep's wake-up time, which the waterfall draws.
_TIMESTAMP_BYTES = 40
_STEP_STATUS: dict[str, str] = {
    CheckpointState.DONE: "succeeded",
    CheckpointState.FAILED: "failed",
    CheckpointState.VOID: "queued",
    CheckpointState.STALE_EDIT: "held",
}
_USAGE_SUMS = {
    "calls": Count("id"),
    "read": Sum("input_tokens", default=0),
    "written": Sum("output_tokens", default=0),
    "paid": Sum("cost"),
}
_REVISIONS_SHOWN = 20
_CHANGES_SHOWN = 10


@dataclass(frozen=True)
class Usage:
    """The calls, tokens and cost of requests to models, even if an answer was not kept."""

    calls: int
    input_tokens: int
    output_tokens: int
    # Covers only the models that have a price. Null if none has.
    cost: float | None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        costs = [one.cost for one in (self, other) if one.cost is not None]
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            sum(costs) if costs else None,
        )


NO_USAGE = Usage(0, 0, 0, None)


@dataclass(frozen=True)
class Attempt:
    """One try at running a step."""

    number: int
    outcome: str
    started_at: datetime
    ended_at: datetime | None
    # After a failure: when its backoff ended.
    retry_at: datetime | None = None


@dataclass
class Step:
    """One step of a task, with its latest output and all its attempts."""

    path: str
    # One of a task's statuses, `undone`, or `unreached` if the last pass did not use the step.
    status: str = "queued"
    kind: str = ""
    name: str = ""
    version: str = ""
    revision: int = 0
    edited_by: str = ""
    degraded: bool = False
    size: int = 0
    output: Any = None
    output_omitted: bool = False
    # The name of the fallback that gave its output.
    fallback: str = ""
    usage: Usage | None = None
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def tries(self) -> int:
        """How many attempts failed, or followed one that failed. A plain rerun is not one."""
        outcomes = ["", *(one.outcome for one in self.attempts)]
        return sum(
            one != "edited" and "failed" in (before, one) for before, one in pairwise(outcomes)
        )

    @property
    def runs(self) -> int:
        """How many times the step has run and succeeded."""
        return sum(one.outcome == "succeeded" for one in self.attempts)


@dataclass(frozen=True)
class Change:
    """An entry of the audit log about a task."""

    actor: str
    action: str
    target: str
    reason: str
    created_at: datetime


@dataclass(frozen=True)
class TaskDetail(TaskSummary):
    """A task with its input, output, steps and history."""

    input: Any
    output: Any
    # Whether the input and the output match the task's signature.
    verified: bool
    # Whether it is held until someone resumes it, and not for an answer in the inbox.
    waits_for_resume: bool
    worker: str | None
    steps: list[Step]
    effects: list[EffectView]
    failures: list[FailureView]
    failure_count: int
    usage: Usage
    degradations: list[DegradationView]
    feedback: FeedbackView | None
    changes: list[Change]
    forks: list[str]
    # The ids of its other runs. Each is null if there is no such run, or if it has been deleted.
    previous_run: str | None
    next_run: str | None
    latest_run: str | None


def show_run(actor: Actor, task_id: str | int, run: int | None = None) -> TaskDetail:
    """Return the task's run with this number, or its latest run, as `show_task` does."""
    return show_task(actor, find_run(actor, task_id, run).pk, latest_run=run is None)


def show_task(
    actor: Actor, task_id: str | int, *, step_outputs: bool = True, latest_run: bool = False
) -> TaskDetail:
    """Return a task in full, masked for the actor.

    With `step_outputs=False`, the values of steps and side effects are left out, except tiny
    outputs. With `latest_run`, a task that has continued as new is followed to that run.
    """
    task = find_task(actor, task_id, latest_run=latest_run)
    # Read the whole row again, so that the status and the output come from the same moment.
    latest = runs.latest_run(task.pk).first() if latest_run else None
    task = latest or by_id(Task.objects.all(), "task", task.pk)
    worker = Worker.objects.filter(id=task.worker_id).first() if task.worker_id else None
    failures = Failure.objects.filter(task_id=task.pk)
    effects = effect_views(Effect.objects.filter(task_id=task.pk), in_full=step_outputs)
    entries = AuditEntry.objects.filter(task_id=task.pk).order_by("id")
    usage, degradations = usage_by_path(task.pk), degradations_of(task)
    steps = _steps(task, worker, effects, INLINE_OUTPUT_BYTES if step_outputs else _TIMESTAMP_BYTES)
    fallbacks = {one.path: one.rule for one in degradations}
    for step in steps if usage or fallbacks else ():
        step.usage, step.fallback = usage.get(step.path), fallbacks.get(step.path, "")
    forks = Task.objects.filter(forked_from=task.pk).order_by("id").values_list("id", flat=True)
    detail = TaskDetail(
        **vars(summarise([task])[0]),
        input=stored_json(task.input),
        output=stored_json(task.output),
        verified=SignedTask.of(task).covers(task.input, task.output),
        waits_for_resume=waits_for_resume(task),
        worker=f"{worker.host}, process {worker.pid}" if worker else None,
        effects=effects,
        steps=steps,
        failures=failure_views(failures),
        failure_count=failures.count(),
        usage=usage.get("", NO_USAGE),
        degradations=with_fresh_values(degradations),
        feedback=feedback_on(task),
        changes=[Change(*row) for row in entries.values_list(*Change.__annotations__)],
        forks=[str(number) for number in forks],
        previous_run=_text(runs.id_of_run(task, task.run - 1)),
        next_run=_text(runs.id_of_run(task, task.run + 1)),
        latest_run=_text(task.first_run_id and runs.latest_id(task.pk)),
    )
    if task.ended_at and was_archived(task.pk):
        return show_task(actor, task_id, step_outputs=step_outputs, latest_run=latest_run)
    refreshes = [int(one.refresh_task) for one in detail.degradations if one.refresh_task]
    return masked(actor, detail, [task.pk, *refreshes])


def _text(task_id: int | None) -> str | None:
    return str(task_id) if task_id else None


def _steps(
    task: Task, worker: Worker | None, effects: list[EffectView], largest_output: int
) -> list[Step]:
    """Build the task's steps from its failures, checkpoints, side effects and running attempts."""
    steps: dict[str, Step] = {}

    def at(path: str) -> Step:
        return steps.get(path) or steps.setdefault(path, Step(path))

    unfinished = "waiting" if task.status in (*MOVING, Status.HELD) else task.status
    failures = Failure.objects.filter(task_id=task.pk, attempt__gt=0).order_by("id")
    columns = ("path", "name", "revision", "attempt", "started_at", "created_at", "retry_at")
    failed_at: dict[str, int] = {}
    for path, name, revision, number, *times in failures.values_list(*columns):
        at(path).attempts.append(Attempt(number, "failed", *times))
        at(path).name, failed_at[path] = name, revision
    checkpoints = (
        Checkpoint.objects.filter(task_id=task.pk)
        .exclude(path=step_paths.INPUT)
        .exclude(kind=step_paths.ORDER)
        .order_by("revision")
    )
    for record in records(checkpoints, with_input=False, output_up_to=largest_output):
        _apply_checkpoint(at(record.path), record, has_failure=record.path in failed_at)
    for path, revision in failed_at.items():
        if revision > at(path).revision:
            at(path).status = unfinished
    for effect in effects:
        _apply_effect(at(effect.path), effect)
    for path in json.loads(task.unreached):
        at(path).status = "unreached"
    if task.step and task.status in (Status.WAITING, Status.HELD):
        at(task.step).status = task.status
    for path, number, began in worker.in_flight.get(str(task.pk), ()) if worker else ():
        step, started_at = at(path), datetime.fromisoformat(began)
        # The heartbeat's list may be half a second behind the checkpoints.
        if all(attempt.started_at < started_at for attempt in step.attempts):
            step.attempts.append(Attempt(number, "running", started_at, None))
            step.status = "running"
    for path in list(steps):
        for parent in step_paths.ancestors(path):
            if parent not in steps:
                is_branch = parent.rpartition("/")[2].startswith(("parallel[", "parallel#"))
                steps[parent] = Step(parent, unfinished, kind="branch" if is_branch else "")
    return _in_order(steps)


def _apply_checkpoint(step: Step, record: Record, *, has_failure: bool) -> None:
    """Update a step from one revision of its checkpoint."""
    step.status = _STEP_STATUS.get(record.state, "failed")
    step.kind, step.name, step.version = record.kind, record.name, record.version
    step.revision, step.size, step.degraded = record.revision, record.size, bool(record.degraded)
    step.edited_by = record.author if record.is_edit else ""
    has_output = record.state in (CheckpointState.DONE, CheckpointState.STALE_EDIT)
    step.output = stored_json(record.output) if has_output else None
    step.output_omitted = has_output and not record.output
    if record.state == CheckpointState.DONE:
        outcome = "edited" if record.is_edit else "succeeded"
        if not (record.is_edit or record.attempt):
            # This revision is a schema migration, not an attempt.
            return
    elif record.state == CheckpointState.FAILED and not has_failure:
        outcome = "failed"
    else:
        return
    step.attempts.append(Attempt(record.attempt, outcome, record.started_at, record.created_at))


def _apply_effect(step: Step, effect: EffectView) -> None:
    """Update a step from its ledger entry, because a side effect has no checkpoint."""
    step.kind, step.name = "tool", effect.name
    if effect.state == EffectState.DONE:
        step.status = "undone" if effect.is_undone else "succeeded"
        step.output = effect.output
        step.attempts.append(Attempt(effect.sends, "succeeded", effect.sent_at, effect.ended_at))
    elif effect.state == EffectState.SENT:
        step.status = "running"
        step.attempts.append(Attempt(effect.sends, "running", effect.sent_at, None))
    elif effect.state == EffectState.UNKNOWN:
        step.status = "held"


def _in_order(steps: dict[str, Step]) -> list[Step]:
    """Sort steps by first start, each followed by the steps inside it. Branches are left out."""
    never, began = now(), dict[str, datetime]()
    for path, step in steps.items():
        step.attempts.sort(key=lambda attempt: attempt.started_at)
        first = step.attempts[0].started_at if step.attempts else never
        for place in (path, *step_paths.ancestors(path)):
            began[place] = min(began.get(place, never), first)

    def position(step: Step) -> list[tuple[datetime, str]]:
        return [
            (began[place], place) for place in (*step_paths.ancestors(step.path)[::-1], step.path)
        ]

    return sorted((step for step in steps.values() if step.kind != "branch"), key=position)


def usage_of(calls: QuerySet[ModelCall]) -> Usage:
    """Return the total usage of these model calls."""
    return Usage(*calls.aggregate(**_USAGE_SUMS).values())


def usage_by_path(task_id: int) -> dict[str, Usage]:
    """Return the model usage of each step, including the steps inside it.

    The usage of the whole task is under the empty path.
    """
    found: dict[str, Usage] = {}
    for path, *sums in (
        ModelCall.objects.filter(task_id=task_id).values_list("path").annotate(**_USAGE_SUMS)
    ):
        for place in {path, *step_paths.ancestors(path), ""}:
            found[place] = found.get(place, NO_USAGE) + Usage(*sums)
    return found


@dataclass(frozen=True)
class Revision:
    """One version of a step's checkpoint. A rerun or an edit adds a new revision."""

    revision: int
    state: str
    kind: str
    name: str
    version: str
    schema_version: int
    author: str
    reason: str
    degraded_reason: str
    # The parameters, model and experiment arm that it ran with, and the fallbacks that answered.
    details: dict[str, Any]
    input: Any
    output: Any
    # The fields of the input that differ from the revision before: why it ran again.
    input_changes: list[str]
    input_hash: str
    output_hash: str
    trace_id: str
    key_id: str
    signature: str
    # Why the revision cannot be trusted. Empty if its hash and signature are valid.
    problem: str
    created_at: datetime


@dataclass(frozen=True)
class StepDetail:
    """One step with its revisions, side effects, failures and model usage."""

    task: str
    path: str
    # Newest first.
    revisions: list[Revision]
    # Its own side effect, or those of the tools that it called.
    effects: list[EffectView]
    failures: list[FailureView]
    # Covers the model calls of this step and of the steps inside it.
    usage: Usage


def show_step(actor: Actor, task_id: str | int, step: str) -> StepDetail:
    """Return a step in full, given its path or an ending that only its path has."""
    task = find_task(actor, task_id)
    checkpoints = Checkpoint.objects.filter(task_id=task.pk)
    failures = Failure.objects.filter(task_id=task.pk).exclude(path="")
    path = storable(step)
    effects = Effect.objects.filter(task_id=task.pk)
    inside = queries.within(path)
    if not (checkpoints.filter(path=path).exists() or effects.filter(inside).exists()):
        others = (failures.values_list("path"), effects.values_list("path"))
        path = resolve_step(
            task.pk, step, sorted(checkpoints.values_list("path", flat=True).union(*others))
        )
        inside = queries.within(path)
    newest = list(records(checkpoints.filter(path=path).order_by("-revision")[:_REVISIONS_SHOWN]))
    shown: list[Revision] = []
    earlier_input: Any = None
    for record, given in reversed(list(zip(newest, inputs_of(newest), strict=True))):
        arguments = None if record.state == CheckpointState.VOID else given
        changed = differences(earlier_input, arguments) if earlier_input and arguments else ()
        shown.insert(
            0,
            _revision_view(
                record, arguments, [one.field for one in islice(changed, _CHANGES_SHOWN)]
            ),
        )
        earlier_input = arguments or earlier_input
    detail = StepDetail(
        str(task.pk),
        path,
        shown,
        effect_views(effects.filter(inside)),
        failure_views(failures.filter(path=path)),
        usage_of(ModelCall.objects.filter(inside, task_id=task.pk)),
    )
    return masked(actor, detail, [task.pk])


def _revision_view(record: Record, arguments: Any, input_changes: list[str]) -> Revision:
    verdict = verify(keyring(), record)
    shared = {k: v for k, v in record._asdict().items() if k in Revision.__annotations__}
    shared.update(
        details=stored_json(record.details) or {},
        input=arguments,
        output=stored_json(record.output),
    )
    return Revision(
        **shared,
        degraded_reason=record.degraded,
        input_changes=input_changes,
        problem="" if verdict is Verdict.VALID else verdict.value,
    )
