"""List, filter and show single failures, and count them by facet and over time."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from django.db.models import Q, QuerySet, Sum

from resilience.access.actors import Actor, Role
from resilience.access.masking import masked
from resilience.db.database import timestamp
from resilience.db.models import Failure, FailureCount, FailurePattern
from resilience.db.queries import by_id, newest
from resilience.diagnosis.causes import CAUSE_DEFAULTS, Action, Category, Cause, Impact, category_of
from resilience.diagnosis.counting import Impacts, catch_up
from resilience.diagnosis.group_selection import ALL, STATES, in_state, searched_groups
from resilience.monitoring.query_parameters import FailureFilter
from resilience.time_windows import HOUR, Window, window_named
from resilience.validation import check_choice, check_label, parse_id

FACETS = ("cause", "category", "impact", "dependency", "agent", "tool", "model", "pattern")
_CHOICES: dict[str, Iterable[str]] = {
    "cause": Cause,
    "category": Category,
    "impact": Impact,
    "state": STATES,
}
_VALUES_SHOWN = 12

FAILURES_SHOWN = 200


@dataclass(frozen=True)
class FacetValue:
    """One value of a facet, such as one cause or one agent, with its number of failures."""

    value: str
    count: int


@dataclass(frozen=True)
class FailureView:
    """One failure with its diagnosis, as the pages and the API show it."""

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
    # Whether that pattern has been deleted since.
    pattern_is_deleted: bool
    cause: str
    kind: str
    category: str
    impact: str
    # The action that the diagnosis asked for, and the action that the engine took.
    wanted: str
    action: str
    advice: str
    retry_at: datetime | None
    created_at: datetime


@dataclass(frozen=True)
class FailurePage:
    """One page of a list of failures."""

    results: list[FailureView]
    # Pass it as `before` for the next page.
    next: str | None


def read_filter(filters: dict[str, str]) -> FailureFilter:
    """Validate the filter fields that a user gave, and return them as a `FailureFilter`."""
    given = {k: check_label(k, text).strip() for k, text in filters.items() if text.strip()}
    for name in given.keys() & _CHOICES:
        given[name] = check_choice(name, given[name], _CHOICES[name])
    return FailureFilter(**given)


def facet_values(wanted: FailureFilter) -> dict[str, str]:
    """Return the facets that the filter sets, each with its chosen value."""
    return wanted.model_dump(include=set(FACETS), exclude_defaults=True)


def counts_in(window: Window | None) -> QuerySet[FailureCount]:
    """Return the rows of failure counts within the window, or for all time if it is None."""
    counts = FailureCount.objects.filter(count__gt=0, seconds=window.grain if window else HOUR)
    return counts.filter(start__gte=window.start(timestamp())) if window else counts


def window_of(wanted: FailureFilter) -> Window | None:
    """Return the filter's time window, or None if it has none."""
    return window_named(wanted.window) if wanted.window else None


def matching_counts(actor: Actor, wanted: FailureFilter) -> QuerySet[FailureCount]:
    """Return the rows of failure counts that match the filter."""
    return counts_in(window_of(wanted)).filter(_in_groups(actor, wanted), **facet_values(wanted))


def _in_groups(actor: Actor, wanted: FailureFilter) -> Q:
    """Return the condition that a row's group has the filter's state and matches its search."""
    if not wanted.search and wanted.state in ("", ALL):
        return Q()
    return Q(group__in=in_state(searched_groups(actor, wanted.search), wanted.state))


def count_failures(actor: Actor, **filters: str) -> int:
    """Return the number of matching failures. `filters` are the fields of `FailureFilter`."""
    actor.require(Role.VIEWER)
    counts = matching_counts(actor, read_filter(filters))
    return int(counts.aggregate(total=Sum("count", default=0))["total"])


def list_facets(actor: Actor, **filters: str) -> dict[str, list[FacetValue]]:
    """Return the most common values of each facet, with their numbers of failures.

    A facet's counts ignore its own filter, so they show what choosing another value would give.
    """
    actor.require(Role.VIEWER)
    wanted = read_filter(filters)
    chosen = facet_values(wanted)
    counts = counts_in(window_of(wanted)).filter(_in_groups(actor, wanted))
    sums: dict[str, Counter[str]] = {name: Counter() for name in FACETS}
    for row in counts.values(*FACETS).annotate(total=Sum("count")):
        unmet = {name for name, value in chosen.items() if row[name] != value}
        for name in FACETS:
            if row[name] and unmet <= {name}:
                sums[name][row[name]] += int(row["total"])
    return {
        name: [FacetValue(*one) for one in _commonest(sums[name], chosen.get(name))]
        for name in FACETS
    }


def over_time(counts: QuerySet[FailureCount], window: Window, by: str) -> dict[object, list[int]]:
    """Return the counts in each period of the window, oldest first, for each value of `by`."""
    start, series = window.start(timestamp()), dict[object, list[int]]()
    rows = counts.filter(seconds=window.grain, start__gte=start).values_list(by, "start")
    for key, moment, total in rows.annotate(Sum("count")):
        period = min((moment - start) // window.seconds, window.periods - 1)
        series.setdefault(key, [0] * window.periods)[period] += int(total)
    return series


def _commonest(counts: Counter[str], chosen: str | None) -> list[tuple[str, int]]:
    shown = dict(sorted(counts.items(), key=lambda one: (-one[1], one[0]))[:_VALUES_SHOWN])
    return list({**shown, **({chosen: counts[chosen]} if chosen else {})}.items())


def list_failures(
    actor: Actor,
    *,
    before: str = "",
    limit: int = 50,
    task: str = "",
    group: str = "",
    action: str = "",
    **filters: str,
) -> FailurePage:
    """Return a page of failures, newest first. `filters` are the fields of `FailureFilter`."""
    actor.require(Role.VIEWER)
    catch_up()
    failures = _matching(actor, read_filter(filters))
    if action:
        failures = failures.filter(action=check_choice("action", action, Action))
    if task:
        failures = failures.filter(task_id=parse_id("task", task))
    if group:
        failures = failures.filter(group_id=parse_id("group", group))
    found, cursor = newest(failures, before, limit)
    return masked(actor, FailurePage(describe(found), cursor), {one.task_id for one in found})


def _matching(actor: Actor, wanted: FailureFilter) -> QuerySet[Failure]:
    chosen, window = facet_values(wanted), window_of(wanted)
    failures = Failure.objects.filter(**{k: v for k, v in chosen.items() if k != "category"})
    if window:
        failures = failures.filter(
            created_at__gte=datetime.fromtimestamp(window.start(timestamp()), UTC)
        )
    if wanted.category:
        # Only the counts store the category, which follows from the cause, tool and model.
        kinds = counts_in(window).filter(**chosen).values_list("cause", "tool", "model").distinct()
        alike = (Q(cause=cause, tool=tool, model=model) for cause, tool, model in kinds)
        failures = failures.filter(Q(Q(id=0), *alike, _connector=Q.OR))
    return failures.filter(_in_groups(actor, wanted))


def show_failure(actor: Actor, failure_id: str | int) -> FailureView:
    actor.require(Role.VIEWER)
    failure = find_failure(failure_id)
    return masked(actor, describe([failure])[0], [failure.task_id])


def find_failure(failure_id: str | int) -> Failure:
    return by_id(Failure.objects.all(), "failure", failure_id)


def failure_views(failures: QuerySet[Failure]) -> list[FailureView]:
    """Return unmasked views of the latest of these failures, oldest first."""
    return describe(list(failures.order_by("-id")[:FAILURES_SHOWN]))[::-1]


def describe(failures: list[Failure]) -> list[FailureView]:
    """Return an unmasked view of each failure, with its current impact."""
    impacts = Impacts(failures)
    names = {one.pattern for one in failures} - {""}
    deleted = names - set(
        FailurePattern.objects.filter(name__in=names).values_list("name", flat=True)
    )
    return [_view(one, impacts.of(one), one.pattern in deleted) for one in failures]


def _view(one: Failure, impact: Impact, pattern_is_deleted: bool) -> FailureView:
    cause = Cause(one.cause)
    fields = {
        name: value for name, value in vars(one).items() if name in FailureView.__annotations__
    }
    fields.update(
        id=str(one.pk),
        task=str(one.task_id),
        group=str(one.group_id) if one.group_id else None,
        latency_ms=round((one.created_at - one.started_at).total_seconds() * 1_000, 1),
        kind=CAUSE_DEFAULTS[cause].kind.value,
        category=category_of(cause, tool=one.tool, model=one.model).value,
        impact=impact.value,
        pattern_is_deleted=pattern_is_deleted,
        wanted=one.wanted or one.action,
        advice=one.advice or CAUSE_DEFAULTS[cause].advice,
    )
    return FailureView(**fields)
