"""The actions that a bulk job can apply to many tasks, and the dry run that previews one."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import Count, Max, Q, QuerySet

from resilience.access.actors import Actor, Role
from resilience.db.models import Definition, Effect, Task
from resilience.dependencies.breakers import BreakerState
from resilience.dependencies.operator_controls import list_dependencies
from resilience.errors import InvalidValue
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.monitoring.task_list import TaskSummary, matching_tasks, newest_summaries
from resilience.repair import redo_degraded, rewind, task_actions
from resilience.statuses import Status
from resilience.tasks import transitions
from resilience.validation import check_choice

Filters = Mapping[str, str]

_SAMPLES = 10
_NOT_SENT_AGAIN = (
    "None of these side effects is sent again. "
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
    ),
    "pause": BulkAction(
        "Pause",
        transitions.PAUSABLE,
        "queued, running or waiting",
        "These side effects stay as they are.",
        _ignoring_filters(task_actions.pause_task),
    ),
    "cancel": BulkAction(
        "Cancel",
        transitions.CANCELLABLE,
        "neither succeeded nor cancelled",
        "Side effects inside an unfinished saga are undone. A cancelled task cannot be resumed.",
        _ignoring_filters(task_actions.cancel_task),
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
        Q(status=Status.SUCCEEDED) & ~Q(degraded=""),
        "succeeded but degraded",
        _NOT_SENT_AGAIN,
        _ignoring_filters(redo_degraded.redo_or_refuse),
    ),
    "rerun": BulkAction(
        "Rerun",
        transitions.CHANGEABLE,
        "not cancelled",
        _NOT_SENT_AGAIN,
        _rerun,
    ),
}


@dataclass(frozen=True)
class DryRun:
    """A preview of which tasks and side effects a bulk job would touch."""

    action: str
    matching: int
    # How many of the matching tasks the action applies to.
    count: int
    by_status: dict[str, int]
    by_workflow: dict[str, int]
    # Counts, by tool, of those tasks' side effects that may be in effect.
    effects: dict[str, int]
    # What the action does to those side effects, in words.
    about_effects: str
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


def dry_run(actor: Actor, action: str, filters: Filters) -> DryRun:
    """Preview a bulk job without changing anything."""
    action = check_choice("action", action, ACTIONS)
    matching, applies_to = chosen_tasks(actor, action, filters), ACTIONS[action].applies_to
    up_to = Task.objects.aggregate(last=Max("id", default=0))["last"]
    counts = matching.values_list("status", "workflow").annotate(
        total=Count("*"), eligible=Count("id", filter=applies_to)
    )
    by_status, by_workflow, total = Counter[str](), Counter[str](), 0
    for status, workflow, count, eligible in counts:
        by_status[status] += eligible
        by_workflow[workflow] += eligible
        total += count
    tasks = matching.filter(applies_to)
    sent = Effect.objects.filter(Effect.MAY_BE_IN_EFFECT, task__in=tasks.values("id"), kind="tool")
    return DryRun(
        action=action,
        matching=total,
        count=by_status.total(),
        by_status=dict(+by_status),
        by_workflow=dict((+by_workflow).most_common()),
        effects=dict(
            sent.values_list("name").annotate(count=Count("*")).order_by("-count", "name")
        ),
        about_effects=ACTIONS[action].effects,
        warnings=_warnings(actor, action, filters, set(+by_workflow)),
        samples=newest_summaries(tasks, _SAMPLES) if by_status.total() else [],
        up_to=str(up_to),
    )


def _warnings(actor: Actor, action: str, filters: Filters, workflows: set[str]) -> list[str]:
    if action in ("pause", "cancel"):
        return []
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
