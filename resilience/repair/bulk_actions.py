"""The actions that a bulk job can apply to many tasks, and the dry run that plans one.

A job that names a dry run acts on no other task, and skips a task that has changed since.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import Count, Max, Q, QuerySet

from resilience.access.actors import Actor, Role
from resilience.db.models import Definition, Effect, Task
from resilience.db.queries import among
from resilience.dependencies.breakers import BreakerState
from resilience.dependencies.operator_controls import list_dependencies
from resilience.errors import InvalidValue
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.monitoring.task_list import TaskSummary, matching_tasks, newest_summaries
from resilience.repair import bulk_plans, effect_outcomes, redo_degraded, rewind, task_actions
from resilience.repair.bulk_plans import Listing
from resilience.repair.effect_outcomes import Outcomes
from resilience.repair.planning import with_descendants
from resilience.repair.plans import EffectGroup, Outcome, check_unchanged, make_version
from resilience.statuses import MOVING, Status, UndoState
from resilience.tasks import transitions
from resilience.validation import check_choice

Filters = Mapping[str, str]

_SAMPLES = 10
_CONSEQUENCES = (Outcome.UNDONE, Outcome.SENT_AGAIN)
_STILL_IN_PROGRESS = (
    "Some tasks are still in progress. The job skips one that stops, starts a child, or sends a "
    "side effect inside a saga before the job reaches it. To stop them all, pause them first."
)
_NOT_SENT_AGAIN = (
    "These side effects are not sent again, unless they are listed below. "
    "If a task now makes a different call, it is held until a person decides."
)


class BulkAction(NamedTuple):
    """One action that a bulk job can apply, with the tasks that it applies to."""

    title: str
    applies_to: Q
    # `applies_to` in words, such as "failed or cancelled".
    which: str
    # What happens to the tasks' side effects, in words.
    effects: str
    apply: Callable[[Actor, int, str, Filters], None]
    # Applies the action to a batch of tasks, which are already locked and match `applies_to`.
    apply_together: Callable[[Actor, Sequence[Task], str], None] | None = None
    # Whether it runs tasks again, and so would repeat side effects that were rolled back.
    restarts: bool = False
    # Whether it undoes and runs nothing, so that it is safe for a task that has changed.
    is_harmless: bool = False
    # Whether it acts on the latest run of a task that has continued as new since it was chosen.
    follows_runs: bool = False


def _ignoring_filters(
    operation: Callable[[Actor, int, str], None],
) -> Callable[[Actor, int, str, Filters], None]:
    return lambda actor, task_id, reason, _: operation(actor, task_id, reason)


def _rerun(actor: Actor, task_id: int, reason: str, filters: Filters) -> None:
    rewind.rerun_outputs(actor, task_id, filters["agent"], filters.get("version", ""), reason)


ACTIONS = {
    "resume": BulkAction(
        "Resume",
        transitions.RESUMABLE,
        "failed, or held with nothing in the inbox",
        _NOT_SENT_AGAIN,
        _ignoring_filters(task_actions.resume_task),
        task_actions.resume_locked,
        restarts=True,
    ),
    "pause": BulkAction(
        "Pause",
        transitions.PAUSABLE,
        "queued, running or waiting",
        "These side effects stay as they are.",
        _ignoring_filters(task_actions.pause_task),
        is_harmless=True,
        follows_runs=True,
    ),
    "cancel": BulkAction(
        "Cancel",
        transitions.CANCELLABLE,
        "neither succeeded nor cancelled",
        "Side effects inside an unfinished saga are undone. A cancelled task cannot be resumed.",
        _ignoring_filters(task_actions.cancel_task),
        follows_runs=True,
    ),
    "rollback": BulkAction(
        "Roll back",
        transitions.CAN_ROLL_BACK,
        "failed or cancelled",
        "Each side effect whose tool has an undo is undone, in child tasks too.",
        _ignoring_filters(task_actions.roll_back_task),
    ),
    "redo": BulkAction(
        "Redo",
        Q(status=Status.SUCCEEDED, continued=False) & ~Q(degraded=""),
        "succeeded but degraded",
        _NOT_SENT_AGAIN,
        _ignoring_filters(redo_degraded.redo_or_refuse),
        restarts=True,
    ),
    "rerun": BulkAction(
        "Rerun",
        transitions.CHANGEABLE,
        "neither cancelled nor continued as new",
        _NOT_SENT_AGAIN,
        _rerun,
        restarts=True,
    ),
}


@dataclass(frozen=True)
class DryRun:
    """The plan of a bulk job: the tasks and side effects that it would touch."""

    # Send this as `plan` to start the job. It then acts only on the tasks that are counted here.
    version: str
    action: str
    matching: int
    # How many of the matching tasks the action applies to.
    count: int
    # How many more were left out because they, or a parent or child, were rolled back.
    rolled_back: int
    by_status: dict[str, int]
    by_workflow: dict[str, int]
    # Counts, by tool, of the side effects that may be in effect, in child tasks too.
    effects: dict[str, int]
    # What the action does to those side effects, in words.
    about_effects: str
    # The side effects that it undoes or sends again. For a rollback, also those that stay.
    outcomes: list[EffectGroup]
    # How many parents and children it affects, besides the tasks that are counted.
    relatives: int
    warnings: list[str]
    samples: list[TaskSummary]
    # The newest task id. A job that is started with it leaves out tasks created after the dry run.
    up_to: str


def chosen_tasks(actor: Actor, action: str, filters: Filters) -> QuerySet[Task]:
    """Return the tasks that match a bulk job's filters, even if the action does not apply."""
    actor.require(Role.OPERATOR)
    if action == "rerun" and not filters.get("agent", "").strip():
        raise InvalidValue("A rerun needs the agent filter. Name the agent that should run again.")
    return matching_tasks(actor, **filters)


class Selection(NamedTuple):
    """The tasks that a bulk job would act on now."""

    # By id, in ascending order: each task's status and workflow.
    tasks: dict[int, tuple[str, str]]
    rolled_back: int
    states: dict[int, bulk_plans.TaskState]


def select(action: str, matching: QuerySet[Task], *, include_rolled_back: bool) -> Selection:
    """Return those of the matching tasks that the action applies to."""
    eligible = matching.filter(ACTIONS[action].applies_to)
    rows = sorted(eligible.values_list("id", "root_id", "workflow", *bulk_plans.STATE_COLUMNS))
    left_out: set[int] = set()
    if ACTIONS[action].restarts and not include_rolled_back:
        left_out = _rolled_back({row[1] or row[0] for row in rows})
    tasks, states = {}, {}
    for number, root, workflow, status, epoch, worker_id in rows:
        if (root or number) not in left_out:
            tasks[number] = status, workflow
            states[number] = bulk_plans.state_of(status, epoch, worker_id)
    return Selection(tasks, len(rows) - len(tasks), states)


def dry_run(
    actor: Actor, action: str, filters: Filters, *, include_rolled_back: bool = False
) -> DryRun:
    """Plan a bulk job without changing any task."""
    action = check_choice("action", action, ACTIONS)
    matching = chosen_tasks(actor, action, filters)
    up_to = Task.objects.aggregate(last=Max("id", default=0))["last"]
    # The states are read before the forecast, so a task that changes in between counts as changed.
    tasks, rolled_back, states = select(action, matching, include_rolled_back=include_rolled_back)
    by_workflow = Counter(workflow for _, workflow in tasks.values())
    family = with_descendants(tasks)
    affected, outcomes = _forecast(action, tasks, family)
    sent = Effect.objects.filter(Effect.MAY_BE_IN_EFFECT, task__in=among(family), kind="tool")
    newest = Task.objects.filter(id__in=list(tasks)[-_SAMPLES:])
    listing = bulk_plans.listing_of(states, affected, outcomes)
    version = _version(_request(action, filters, include_rolled_back), listing, action, outcomes)
    if tasks:
        bulk_plans.remember(version, listing)
    # This saves running a slow filter, such as that of a failure group, a second time.
    applies_to_all = action == "resume" and filters.get("resumable") == "true"
    return DryRun(
        version=version,
        action=action,
        matching=len(tasks) + rolled_back if applies_to_all else matching.count(),
        count=len(tasks),
        rolled_back=rolled_back,
        by_status=dict(Counter(status for status, _ in tasks.values())),
        by_workflow=dict(by_workflow.most_common()),
        effects=dict(
            sent.values_list("name").annotate(count=Count("*")).order_by("-count", "name")
        ),
        about_effects=ACTIONS[action].effects,
        outcomes=outcomes.groups(Outcome if action == "rollback" else _CONSEQUENCES),
        relatives=len(affected - tasks.keys()),
        warnings=_warnings(actor, action, filters, tasks),
        samples=newest_summaries(newest, _SAMPLES) if tasks else [],
        up_to=str(up_to),
    )


def confirmed_tasks(
    version: str, action: str, filters: Filters, *, include_rolled_back: bool
) -> list[int]:
    """Return the ids of the tasks that a dry run listed.

    Raises `PlanChanged` if acting on them would now undo or repeat other side effects.
    """
    listing = bulk_plans.recently_shown(version)
    rows = Task.objects.filter(ACTIONS[action].applies_to, id__in=among(listing.tasks))
    tasks = select(action, rows, include_rolled_back=include_rolled_back).tasks
    outcomes = _forecast(action, tasks, with_descendants(tasks))[1]
    request = _request(action, filters, include_rolled_back)
    check_unchanged(version, _version(request, listing, action, outcomes))
    return list(listing.tasks)


def why_not_as_planned(version: str, action: str, task_ids: Collection[int]) -> str:
    """Say why acting on some of a dry run's tasks would do more than it listed, or return "".

    The caller has locked the tasks.
    """
    if ACTIONS[action].is_harmless:
        return ""
    family = with_descendants(task_ids)
    if descendants := family.difference(task_ids):
        # A child that is running must send nothing between this check and the action.
        children = Task.objects.filter(id__in=among(descendants))
        list(task_actions.locked(children).values_list("id"))
        family = with_descendants(task_ids)
    affected, outcomes = _forecast(action, task_ids, family)
    current = bulk_plans.listing_of(bulk_plans.states_of(task_ids), affected, outcomes)
    listing = bulk_plans.stored(version)
    if later := [number for number in task_ids if number not in listing.tasks]:
        listing = listing.with_later_runs(later)
    return listing.why_not_covered(current)


def _request(action: str, filters: Filters, include_rolled_back: bool) -> list[object]:
    return [action, sorted(one for one in filters.items() if one[1].strip()), include_rolled_back]


def _version(request: object, listing: Listing, action: str, outcomes: Outcomes) -> str:
    # Tasks go on running until they are paused or cancelled, so their side effects may change.
    state = "" if action in ("pause", "cancel") else "listed"
    return make_version([request, listing.text], state, outcomes.ids(_CONSEQUENCES))


def _rolled_back(roots: set[int]) -> set[int]:
    """Return the roots of the task trees in which an operator has rolled back a failed task."""
    rolled_back, listed = Task.objects.filter(status=Status.FAILED, undo_all=True), among(roots)
    children = rolled_back.filter(root_id__in=listed).values_list("root_id", flat=True)
    own = rolled_back.filter(id__in=listed).values_list("id", flat=True)
    return {*own, *filter(None, children)}


def _forecast(action: str, tasks: Collection[int], family: set[int]) -> tuple[set[int], Outcomes]:
    """Return the tasks that the action affects, and what it does to their side effects.

    `family` is the tasks with their descendants. No checkpoint is read from the archive, and the
    rules are applied only to tasks that can have something to undo or to send again.
    """
    if action == "pause":
        return set(tasks), Outcomes()
    if action == "rollback":
        outcomes = effect_outcomes.when_closed(tasks, tasks)
        return {*tasks, *(one.task_id for one in outcomes.having(Outcome.UNDONE))}, outcomes
    if action == "cancel":
        rows = Task.objects.filter(transitions.CANCELLABLE, id__in=among(family))
        cancelled = dict(rows.values_list("id", "undo_all"))
        rolled_back = {number for number, undo_all in cancelled.items() if undo_all}
        in_sagas = _having(cancelled, Effect.MAY_BE_IN_EFFECT & ~Q(sagas="[]"))
        return set(cancelled), effect_outcomes.when_closed(
            in_sagas | rolled_back, rolled_back, cancelled
        )
    restarted = _restarted_with(action, tasks)
    # A task that succeeded did so without its undone effects. A redo retries its failed steps.
    rows = Task.objects.filter(id__in=among(_having(restarted, Q(fate=UndoState.UNDONE))))
    rows = rows.filter(closing="")
    resending = rows if action == "redo" else rows.exclude(status=Status.SUCCEEDED)
    ids = set(resending.values_list("id", flat=True))
    return restarted, effect_outcomes.when_restarted(ids, ids, {})


def _having(task_ids: Collection[int], condition: Q) -> set[int]:
    """Return those of the tasks that have an entry in the ledger that meets the condition."""
    entries = Effect.objects.filter(condition, task_id__in=among(task_ids))
    return set(entries.values_list("task_id", flat=True))


def _restarted_with(action: str, tasks: Collection[int]) -> set[int]:
    """Return the tasks, with the parents and children that may run again along with them."""
    failed = Q(status=Status.FAILED)
    above = failed if action == "resume" else transitions.CHANGEABLE & Q(undo_all=False)
    below = failed | ACTIONS["redo"].applies_to if action == "redo" else failed
    found = level = set(tasks)
    while level:
        listed = among(level)
        children = Task.objects.filter(below, parent_id__in=listed)
        parent_ids = Task.objects.filter(id__in=listed, parent_id__isnull=False).values("parent_id")
        parents = Task.objects.filter(above, id__in=parent_ids)
        level = {n for rows in (children, parents) for n in rows.values_list("id", flat=True)}
        level -= found
        found = found | level
    return found


def _warnings(
    actor: Actor, action: str, filters: Filters, tasks: dict[int, tuple[str, str]]
) -> list[str]:
    if action == "cancel" and any(status in MOVING for status, _ in tasks.values()):
        return [_STILL_IN_PROGRESS]
    if action in ("pause", "cancel"):
        return []
    workflows = {workflow for _, workflow in tasks.values()}
    paused = sorted(workflows & controls_in_force().get(within=0).paused_workflows)
    found = [f"`{name}` is paused, so its tasks will wait in the queue." for name in paused]
    unavailable = (one for one in list_dependencies(actor) if one.breaker != BreakerState.CLOSED)
    found += [
        f"The breaker of `{one.name}` is open, so calls to it wait or fall back."
        for one in unavailable
    ]
    if action == "rerun":
        agent = filters["agent"]
        latest = Definition.latest("agent", agent) or Definition.latest("tool", agent)
        if latest and latest.version == filters.get("version"):
            found.append(
                f"Version {latest.version} of `{agent}` is still the newest. Deploy the fix first."
            )
    return found
