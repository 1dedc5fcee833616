"""Counts of failures by agent, cause and the rest, and over time."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Q, QuerySet, Sum

from resilience.operations.actors import Actor, Role
from resilience.operations.masking import sees_everything
from resilience.policy.checks import check_choice, check_label
from resilience.policy.diagnosis import Category, Cause, Impact
from resilience.policy.filters import FailureFilter
from resilience.policy.windows import HOUR, Window, window_named
from resilience.store.database import timestamp
from resilience.store.models import FailureCount, FailureGroup

FACETS = ("cause", "category", "impact", "agent", "tool", "model")
_CHOICES = {"cause": Cause, "category": Category, "impact": Impact}
_VALUES_SHOWN = 12


@dataclass(frozen=True)
class FacetValue:
    value: str
    count: int


def read_filter(filters: dict[str, str]) -> FailureFilter:
    given = {k: check_label(k, text).strip() for k, text in filters.items() if text.strip()}
    for name in given.keys() & _CHOICES:
        given[name] = check_choice(name, given[name], _CHOICES[name])
    return FailureFilter(**given)


def facet_values(wanted: FailureFilter) -> dict[str, str]:
    return wanted.model_dump(include=set(FACETS), exclude_defaults=True)


def counts_in(window: Window | None) -> QuerySet[FailureCount]:
    counts = FailureCount.objects.filter(count__gt=0, seconds=window.grain if window else HOUR)
    return counts.filter(start__gte=window.start(timestamp())) if window else counts


def window_of(wanted: FailureFilter) -> Window | None:
    return window_named(wanted.window) if wanted.window else None


def searched_groups(actor: Actor, search: str) -> QuerySet[FailureGroup]:
    if not search:
        return FailureGroup.objects.all()
    # A search of messages would let a viewer guess at what is masked in them.
    fields = ["name", "error_type", "pattern", *["message"] * sees_everything(actor)]
    anywhere = (Q(**{f"{name}__icontains": search}) for name in fields)
    return FailureGroup.objects.filter(Q(*anywhere, _connector=Q.OR))


def list_facets(actor: Actor, **filters: str) -> dict[str, list[FacetValue]]:
    """Each is counted under the other filters, so that it shows what choosing otherwise gives."""
    actor.require(Role.VIEWER)
    wanted = read_filter(filters)
    counts, chosen = counts_in(window_of(wanted)), facet_values(wanted)
    if wanted.search:
        counts = counts.filter(group__in=searched_groups(actor, wanted.search))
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
    """For each value of `by`, a count for each period of the window, the oldest first."""
    start, series = window.start(timestamp()), dict[object, list[int]]()
    rows = counts.filter(seconds=window.grain, start__gte=start).values_list(by, "start")
    for key, moment, total in rows.annotate(Sum("count")):
        period = min((moment - start) // window.seconds, window.periods - 1)
        series.setdefault(key, [0] * window.periods)[period] += int(total)
    return series


def _commonest(counts: Counter[str], chosen: str | None) -> list[tuple[str, int]]:
    shown = dict(sorted(counts.items(), key=lambda one: (-one[1], one[0]))[:_VALUES_SHOWN])
    return list({**shown, **({chosen: counts[chosen]} if chosen else {})}.items())
