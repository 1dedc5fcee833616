"""What can be done to many tasks at once, and what doing it would come to."""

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
from resilience.statuses import MOVING, Status
from resilience.tasks import transitions
from resilience.validation import check_choice

Filters = Mapping[str, str]

_SAMPLES = 10
_NOT_AGAIN = "None of these is sent again. A task whose call has changed is held for a person."


class BulkAction(NamedTuple):
    title: str
    applies_to: Q
    # Those tasks, and what becomes of their side effects, in words.
    which: str
    effects: str
    apply: Callable[[Actor, int, str, Filters], None]
    # The same for several, which are locked and which it applies to.
    apply_together: Callable[[Actor, Sequence[Task], str], None] | None = None


def _plain(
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
        _NOT_AGAIN,
        _plain(task_actions.resume_task),
        task_actions.resume_locked,
    ),
    "pause": BulkAction(
        "Pause",
        Q(status__in=MOVING),
        "queued, running or waiting",
        "They stay as they are.",
        _plain(task_actions.pause_task),
    ),
    "cancel": BulkAction(
        "Cancel",
        Q(status__in=(*MOVING, Status.HELD, Status.FAILED)) & ~Q(closing=Status.CANCELLED),
        "neither succeeded nor cancelled",
        "Those inside an unfinished saga are undone. A cancel is final.",
        _plain(task_actions.cancel_task),
    ),
    "rollback": BulkAction(
        "Roll back",
        Q(status__in=(Status.FAILED, Status.CANCELLED)),
        "failed or cancelled",
        "Each that has an undo is undone, and so are those of their children.",
        _plain(task_actions.roll_back_task),
    ),
    "redo": BulkAction(
        "Redo",
        Q(status=Status.SUCCEEDED) & ~Q(degraded=""),
        "succeeded but degraded",
        _NOT_AGAIN,
        _plain(redo_degraded.redo_or_refuse),
    ),
    "rerun": BulkAction(
        "Rerun", ~Q(status=Status.CANCELLED) & Q(closing=""), "not cancelled", _NOT_AGAIN, _rerun
    ),
}


@dataclass(frozen=True)
class DryRun:
    action: str
    matching: int
    # Of those, the ones that the action applies to.
    count: int
    by_status: dict[str, int]
    by_workflow: dict[str, int]
    # The side effects that stand in them, by tool, and what becomes of those.
    effects: dict[str, int]
    about_effects: str
    warnings: list[str]
    samples: list[TaskSummary]
    # Pass it when you start the job, so that no task created since is taken.
    up_to: str


def chosen_tasks(actor: Actor, action: str, filters: Filters) -> QuerySet[Task]:
    actor.require(Role.OPERATOR)
    if action == "rerun" and not filters.get("agent", "").strip():
        raise InvalidValue("A rerun needs the agent whose outputs are to be made again.")
    return matching_tasks(actor, **filters)


def dry_run(actor: Actor, action: str, filters: Filters) -> DryRun:
    action = check_choice("action", action, ACTIONS)
    matching, applies_to = chosen_tasks(actor, action, filters), ACTIONS[action].applies_to
    up_to = Task.objects.aggregate(last=Max("id", default=0))["last"]
    counts = matching.values_list("status", "workflow").annotate(
        every=Count("*"), fit=Count("id", filter=applies_to)
    )
    by_status, by_workflow, every = Counter[str](), Counter[str](), 0
    for status, workflow, all_of_them, fit in counts:
        by_status[status] += fit
        by_workflow[workflow] += fit
        every += all_of_them
    tasks = matching.filter(applies_to)
    sent = Effect.objects.filter(Effect.MAY_BE_IN_EFFECT, task__in=tasks.values("id"), kind="tool")
    return DryRun(
        action=action,
        matching=every,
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
    down = (one for one in list_dependencies(actor) if one.breaker != BreakerState.CLOSED)
    found += [
        f"The breaker of `{one.name}` is open, so calls to it wait or fall back." for one in down
    ]
    if action == "rerun":
        agent = filters["agent"]
        latest = Definition.latest("agent", agent) or Definition.latest("tool", agent)
        if latest and latest.version == filters.get("version"):
            found.append(
                f"Version {latest.version} of `{agent}` is still the newest. Deploy the fix first."
            )
    return found
