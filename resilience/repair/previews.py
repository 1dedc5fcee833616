"""Show the changes of an action as a plan, and check that a confirmed plan still holds.

An action computes its changes again under the task's lock, and calls `confirm` before it writes.
"""

from collections.abc import Sequence

from resilience import step_paths
from resilience.access.actors import Actor
from resilience.access.masking import masked
from resilience.db.models import Checkpoint
from resilience.db.records.checkpoints import Record
from resilience.errors import InvalidValue
from resilience.monitoring.data_lineage import Lineage
from resilience.monitoring.task_list import find_task
from resilience.repair import edits_at_risk, effect_outcomes
from resilience.repair.edits_at_risk import Action
from resilience.repair.effect_outcomes import Outcomes
from resilience.repair.planning import Changes
from resilience.repair.plans import (
    SHOWN,
    ApprovedEdit,
    Outcome,
    Plan,
    PlannedStep,
    PlannedTask,
    check_unchanged,
    make_version,
)
from resilience.statuses import MOVING, CheckpointState, Status
from resilience.tasks import checkpoints
from resilience.validation import check_choice

_CHILD_KINDS = ("workflow", "start")
_HELD_IF_CHANGED = (
    "If the task now calls a side effect with other arguments than those that it sent, it is held "
    "until a person keeps or undoes the one that was sent."
)
_CHILD_IS = {
    Outcome.KEPT: "This child does not run again, unless its input changes.",
    Outcome.SENT_AGAIN: "A new child task runs in its place.",
    Outcome.UNDONE: "This child is rolled back too. If it has side effects, it ends as cancelled.",
}


def preview(
    actor: Actor,
    task_id: str | int,
    action: str,
    steps: Sequence[str] = (),
    *,
    repeat_effects: bool = False,
) -> Plan:
    """Return the plan of an action, masked for the actor, and change nothing.

    A rerun takes one or more `steps`. A rewind and a fork take one. An edit's plan comes with
    the edit's own preview.
    """
    action = Action(check_choice("action", action, [one for one in Action if one != Action.EDIT]))
    names_steps = action in (Action.RERUN, Action.REWIND, Action.FORK)
    task = find_task(actor, task_id, latest_run=not names_steps)
    changes = Changes(action, task, locks=False)
    if action in (Action.REWIND, Action.FORK) and len(steps) != 1:
        raise InvalidValue(f"A {action} needs one step. Use `@input` for the start of the task.")
    if action is Action.RERUN and not steps:
        raise InvalidValue("A rerun needs a step to run again.")
    match action:
        case Action.RESUME:
            changes.resume()
        case Action.RERUN:
            changes.rerun(steps)
        case Action.REDO:
            changes.redo()
        case Action.CANCEL:
            changes.cancel()
        case Action.ROLLBACK:
            changes.roll_back()
        case Action.REWIND:
            changes.rewind(steps[0])
        case Action.FORK:
            changes.fork(steps[0], repeat_effects=repeat_effects)
    return masked(actor, plan_of(changes), [task.pk])


def preview_rewind_and_fork(
    actor: Actor, task_id: str | int, step: str, *, repeat_effects: bool = False
) -> tuple[Plan, Plan]:
    """Return the two plans that `preview` would, but read the task's steps only once."""
    task = find_task(actor, task_id)
    rewind = Changes(Action.REWIND, task, locks=False).rewind(step)
    fork = rewind.alternative(Action.FORK).fork(step, repeat_effects=repeat_effects)
    return masked(actor, plan_of(rewind), [task.pk]), masked(actor, plan_of(fork), [task.pk])


def plan_of(changes: Changes) -> Plan:
    """Return the changes as operators read them."""
    outcomes = _outcomes(changes)
    steps, tasks, groups = _steps(changes), _tasks(changes, outcomes), outcomes.groups()
    keeps = any(group.outcome is Outcome.KEPT for group in groups)
    may_differ = keeps and bool(changes.changed) and changes.action != Action.FORK
    return Plan(
        version=_version(changes, outcomes),
        action=changes.action,
        task=str(changes.task.pk),
        refusal=str(changes.refusal or ""),
        notes=changes.notes + [_HELD_IF_CHANGED] * may_differ,
        steps=_step_views(changes, steps[:SHOWN]),
        step_count=len(steps),
        tasks=tasks[:SHOWN],
        task_count=len(tasks),
        outcomes=groups,
        approved_edits=[
            ApprovedEdit(str(one.task_id), one.path) for one in sorted(changes.at_risk)[:SHOWN]
        ],
    )


def confirm(changes: Changes, actor: Actor, version: str | None) -> None:
    """Raise an error unless the actor may apply these changes. `version` is a plan's."""
    if changes.refusal:
        raise changes.refusal
    check_version(changes, version)
    edits_at_risk.check_may_discard(actor, changes.at_risk, changes.step or step_paths.INPUT)


def check_version(changes: Changes, version: str | None) -> None:
    """Raise `PlanChanged` if a version is given, and its plan is no longer this one."""
    if version is not None:
        check_unchanged(version, _version(changes, _outcomes(changes)))


def _outcomes(changes: Changes) -> Outcomes:
    """Return what happens to the side effects that were sent earlier."""
    return changes.forecast() if changes.forecast else _after_restart(changes)


def _steps(changes: Changes) -> list[tuple[Record, bool]]:
    """Return the steps that run again, each with whether that is certain."""
    certain = [*(step for step, _ in changes.voided.values()), *changes.left_out]
    unlisted = (*_CHILD_KINDS, step_paths.ORDER)
    found = {step[:2]: (step, True) for step in certain if step.kind not in unlisted}
    listed = {step[:2] for step in certain}
    for task, paths in changes.changed.values():
        if task is changes.task and changes.action in (Action.REWIND, Action.FORK):
            continue
        order = changes.order(task)
        for step in order.after(min(paths, key=order.ended)) if paths else ():
            if step[:2] not in listed:
                found[step[:2]] = step, False
    return list(found.values())


def _step_views(changes: Changes, steps: list[tuple[Record, bool]]) -> list[PlannedStep]:
    using: set[tuple[int, str]] = set()
    if changes.edited:
        lineage, task_id = Lineage(), changes.task.pk
        lineage.note(changes.step, changes.edited[1])
        own = [step.path for step, _ in steps if step.task_id == task_id]
        stored = Checkpoint.objects.filter(task_id=task_id, path__in=own)
        records = list(checkpoints.records(checkpoints.only_latest(stored), output_up_to=0))
        inputs = zip(records, checkpoints.inputs_of(records), strict=True)
        using = {one[:2] for one, given in inputs if lineage.sources(given)}
        using |= {(task_id, path) for path in step_paths.ancestors(changes.step)}
    return [
        PlannedStep(
            str(one.task_id),
            one.path,
            is_certain,
            uses_it=one[:2] in using,
            edited_by=one.author if one.is_edit else "",
        )
        for one, is_certain in steps
    ]


def _tasks(changes: Changes, outcomes: Outcomes) -> list[PlannedTask]:
    only_closes = changes.action in (Action.CANCEL, Action.ROLLBACK, Action.RESUME)
    found = {
        child.id: PlannedTask(str(child.id), child.workflow, _CHILD_IS[verdict.outcome])
        for child, verdict in outcomes.children.items()
        if child.id != changes.task.pk and not (only_closes and verdict.outcome is Outcome.KEPT)
    }
    own = {
        number: PlannedTask(str(number), one.task.workflow, one.what)
        for number, one in changes.relatives.items()
    }
    return [*own.values(), *(one for number, one in found.items() if number not in own)]


def _version(changes: Changes, outcomes: Outcomes) -> str:
    request = (changes.action, changes.task.pk, *changes.options)
    if changes.may_go_on:
        # It may also continue as new before the action is confirmed.
        return make_version((request[0], changes.task.first_run_id or request[1], *request[2:]))
    # A step that has finished since the preview changes nothing that cannot be run again.
    return make_version(
        request,
        "moving" if changes.task.status in MOVING else changes.task.status,
        outcomes.ids(),
        tasks=[one.task for one in _tasks(changes, outcomes)],
        edited_steps=[step[:3] for step, _ in _steps(changes) if step.is_edit],
        approved_edits=changes.at_risk,
    )


def _after_restart(changes: Changes) -> Outcomes:
    tasks = {changes.task.pk: changes.task, **changes.restarted}
    tasks |= {number: task for number, (task, _) in changes.held.items()}
    replaced = [step for step, _ in changes.voided.values()]
    replaced += [changes.edited[0]] if changes.edited else []
    # A task that succeeded did so without its undone effects, unless a failed step now works.
    resending = {number for number, task in tasks.items() if task.status != Status.SUCCEEDED}
    resending |= {step.task_id for step in replaced if step.state == CheckpointState.FAILED}
    only = {}
    for task, paths in changes.changed.values():
        order = changes.order(task)
        is_edit = changes.edited is not None and task is changes.task
        first = [min(paths, key=order.ended)] if paths else []
        only[task.pk] = {
            number
            for path in (paths if len(paths) <= SHOWN else first)
            for number in order.effects_from(path, with_its_own=not is_edit).values_list(
                "id", flat=True
            )
        }
    return effect_outcomes.when_restarted(tasks, resending, only)
