"""Which tasks are meant. A list, its export and a bulk job all read a filter in the same way."""

import re
from datetime import UTC, datetime, timedelta

from django.db.models import Q, QuerySet

from resilience.operations import revisions
from resilience.operations.actors import Actor, Role
from resilience.operations.masking import unless_masked
from resilience.policy.checks import check_choice, check_label, parse_duration, parse_id
from resilience.policy.diagnosis import Impact
from resilience.policy.errors import InvalidValue
from resilience.policy.filters import TaskFilter
from resilience.policy.objectives import OBJECTIVES
from resilience.policy.statuses import CheckpointState, Status
from resilience.policy.traces import parse_parent
from resilience.store.archive.outlines import has_output_of
from resilience.store.database import now
from resilience.store.goals import teams_by_scope
from resilience.store.models import BulkItem, Checkpoint, Failure, ObjectiveEvent, Task

_POINT = re.compile(r"(\w+) (\S+) ([0-9]{1,10}) ([0-9]{1,8})")


def matching_tasks(actor: Actor, **filters: str) -> QuerySet[Task]:
    actor.require_role(Role.VIEWER)
    wanted = TaskFilter(
        **{name: check_label(name, text) for name, text in filters.items() if text.strip()}
    )
    tasks = Task.objects.filter(actor.in_scope("workflow"))
    if wanted.workflow:
        tasks = tasks.filter(workflow=wanted.workflow)
    for name, text in wanted.model_dump(include={"subject", "key"}, exclude_defaults=True).items():
        tasks = tasks.filter(unless_masked(actor, text, Q(**{name: text})))
    if wanted.status:
        tasks = tasks.filter(status=check_choice("status", wanted.status, Status))
    if wanted.degraded:
        is_degraded = check_choice("degraded filter", wanted.degraded, ("true", "false")) == "true"
        tasks = tasks.exclude(degraded="") if is_degraded else tasks.filter(degraded="")
    if wanted.since:
        tasks = tasks.filter(created_at__gt=now() - timedelta(seconds=parse_duration(wanted.since)))
    if wanted.parent:
        tasks = tasks.filter(parent_id=parse_id("task", wanted.parent))
    if wanted.job:
        items = BulkItem.objects.filter(job_id=parse_id("job", wanted.job))
        tasks = tasks.filter(id__in=items.values("task_id"))
    if wanted.point:
        tasks = tasks.filter(_behind(wanted.point))
    if wanted.group or wanted.dependency or wanted.impact:
        tasks = tasks.filter(id__in=_failures(wanted).values("task_id"))
    if wanted.agent or wanted.version:
        made = made_by(wanted.agent, wanted.version).values("task_id")
        archived = Task.objects.filter(has_output_of(wanted.agent, wanted.version)).values("id")
        tasks = tasks.filter(id__in=made.union(archived, all=True))
    return tasks.filter(_named(actor, wanted.search.strip())) if wanted.search else tasks


def made_by(agent: str, version: str) -> QuerySet[Checkpoint]:
    """The outputs of an agent or a tool that still stand, and that nobody has edited."""
    if not agent:
        raise InvalidValue("A version needs the agent that it is of.")
    made = Checkpoint.objects.filter(
        name=agent, kind__in=("agent", "tool"), state=CheckpointState.DONE, author=""
    )
    return revisions.only_latest(made.filter(version=version) if version else made)


def _failures(wanted: TaskFilter) -> QuerySet[Failure]:
    failures = Failure.objects.all()
    if wanted.group:
        failures = failures.filter(group_id=parse_id("group", wanted.group))
    if wanted.impact:
        failures = failures.filter(impact=check_choice("impact", wanted.impact, Impact))
    return failures.filter(dependency=wanted.dependency) if wanted.dependency else failures


def _behind(point: str) -> Q:
    """A point is an objective, a scope, and a period's start and length in seconds."""
    if not (found := _POINT.fullmatch(point)) or found[1] not in OBJECTIVES:
        raise InvalidValue("That is not a point of a chart.")
    objective, scope, start, end = found[1], found[2], int(found[3]), int(found[3]) + int(found[4])
    if OBJECTIVES[objective].marked_by:
        events = ObjectiveEvent.objects.filter(
            objective=objective, scope=scope, minute__gte=start, minute__lt=end
        )
        return Q(id__in=events.values("task_id"))
    since, until = (datetime.fromtimestamp(moment, UTC) for moment in (start, end))
    kind, _, name = scope.partition(":")
    if kind == "agent":
        steps = Checkpoint.objects.filter(name=name, created_at__gte=since, created_at__lt=until)
        # An archived task keeps no times of its steps, so it counts if it was going at the time.
        going = Task.objects.filter(has_output_of(name), ended_at__gte=since, created_at__lt=until)
        return Q(id__in=steps.values("task_id").union(going.values("id"), all=True))
    owned = (one.partition(":") for one, team in teams_by_scope().items() if team == name)
    workflows = (
        [name]
        if kind == "workflow"
        else [one for its_kind, _, one in owned if its_kind == "workflow"]
    )
    return Q(ended_at__gte=since, ended_at__lt=until) & (Q(workflow__in=workflows) if name else Q())


def _named(actor: Actor, text: str) -> Q:
    header = parse_parent(text.lower())
    found = unless_masked(actor, text, Q(subject=text) | Q(key=text))
    found |= Q(trace_id=header.trace_id if header else text.lower())
    if (number := text.removeprefix("#")).isdecimal() and len(number) <= 18:
        found |= Q(id=int(number))
    return found
