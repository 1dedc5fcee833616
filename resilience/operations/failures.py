"""Read failures: what happened, what was made of it, and what it came to."""

from dataclasses import dataclass
from datetime import UTC, datetime

from django.db.models import Q, QuerySet

from resilience.operations.actors import Actor, Role
from resilience.operations.facets import (
    counts_in,
    facet_values,
    read_filter,
    searched_groups,
    window_of,
)
from resilience.operations.masking import masked
from resilience.operations.paging import by_id, newest
from resilience.policy.checks import check_choice, check_label, parse_id
from resilience.policy.diagnosis import NATURES, Action, Cause, Impact, category_of
from resilience.policy.filters import FailureFilter
from resilience.store.database import timestamp
from resilience.store.failure_counts import catch_up
from resilience.store.impacts import Impacts
from resilience.store.models import Failure

FAILURES_SHOWN = 200


@dataclass(frozen=True)
class FailureView:
    id: str
    task: str
    group: str | None
    path: str
    attempt: int
    # The attempt was not charged to the step's budget.
    waived: bool
    name: str
    version: str
    agent: str
    agent_version: str
    tool: str
    model: str
    dependency: str
    tokens: int
    latency_ms: float
    error_type: str
    message: str
    http_status: int | None
    input: str
    response: str
    traceback: str
    trace_id: str
    pattern: str
    cause: str
    kind: str
    category: str
    impact: str
    # What the diagnosis asked for, and what was possible.
    wanted: str
    action: str
    advice: str
    retry_at: datetime | None
    created_at: datetime


@dataclass(frozen=True)
class FailurePage:
    results: list[FailureView]
    # Pass it as `before` for the next page.
    next: str | None


def list_failures(
    actor: Actor,
    *,
    before: str = "",
    limit: int = 50,
    task: str = "",
    group: str = "",
    action: str = "",
    pattern: str = "",
    **filters: str,
) -> FailurePage:
    """Newest first. `filters` are the fields of `FailureFilter`."""
    actor.require(Role.VIEWER)
    catch_up()
    failures = _matching(actor, read_filter(filters))
    if action:
        failures = failures.filter(action=check_choice("action", action, Action))
    if pattern:
        failures = failures.filter(pattern=check_label("pattern", pattern))
    if task:
        failures = failures.filter(task_id=parse_id("task", task))
    if group:
        failures = failures.filter(group_id=parse_id("group", group))
    found, following = newest(failures, before, limit)
    return masked(actor, FailurePage(describe(found), following), {one.task_id for one in found})


def _matching(actor: Actor, wanted: FailureFilter) -> QuerySet[Failure]:
    chosen, window = facet_values(wanted), window_of(wanted)
    failures = Failure.objects.filter(**{k: v for k, v in chosen.items() if k != "category"})
    if window:
        failures = failures.filter(
            created_at__gte=datetime.fromtimestamp(window.start(timestamp()), UTC)
        )
    if wanted.category:
        # It follows from these three, and is stored only with the counts.
        kinds = counts_in(window).filter(**chosen).values_list("cause", "tool", "model").distinct()
        alike = (Q(cause=cause, tool=tool, model=model) for cause, tool, model in kinds)
        failures = failures.filter(Q(Q(id=0), *alike, _connector=Q.OR))
    if wanted.search:
        failures = failures.filter(group__in=searched_groups(actor, wanted.search))
    return failures


def show_failure(actor: Actor, failure_id: str | int) -> FailureView:
    actor.require(Role.VIEWER)
    failure = find_failure(failure_id)
    return masked(actor, describe([failure])[0], [failure.task_id])


def find_failure(failure_id: str | int) -> Failure:
    return by_id(Failure.objects.all(), "failure", failure_id)


def failure_views(failures: QuerySet[Failure]) -> list[FailureView]:
    """The latest ones, oldest first."""
    return describe(list(failures.order_by("-id")[:FAILURES_SHOWN]))[::-1]


def describe(failures: list[Failure]) -> list[FailureView]:
    impacts = Impacts(failures)
    return [_view(one, impacts.of(one)) for one in failures]


def _view(one: Failure, impact: Impact) -> FailureView:
    cause = Cause(one.cause)
    fields = {
        name: value for name, value in vars(one).items() if name in FailureView.__annotations__
    }
    fields.update(
        id=str(one.pk),
        task=str(one.task_id),
        group=str(one.group_id) if one.group_id else None,
        latency_ms=round((one.created_at - one.started_at).total_seconds() * 1_000, 1),
        kind=NATURES[cause].kind.value,
        category=category_of(cause, tool=one.tool, model=one.model).value,
        impact=impact.value,
        wanted=one.wanted or one.action,
        advice=one.advice or NATURES[cause].advice,
    )
    return FailureView(**fields)
