"""The report of a drill: what fell back, what failed or waited, and how fast it recovered."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Count

from resilience.access.actors import Actor, Role
from resilience.alerts import acknowledging
from resilience.db.database import now
from resilience.db.models import AuditEntry, Dependency, Drill, ObjectiveEvent
from resilience.db.queries import by_id, newest
from resilience.dependencies.shared_state import parse_condition
from resilience.fallback_rules.drill_breakers import was_opened_by_failures
from resilience.slos import dashboards, rollups
from resilience.slos.drill_counts import Outcome, drill_scope
from resilience.slos.objectives import OBJECTIVES, Sums, TargetSpec, buckets, percentile
from resilience.slos.task_counts import EVERYTHING
from resilience.time_windows import DAY, MINUTE

# The longest period that a point can name, which is about three years.
_EVER_SINCE_SECONDS = 99_999_999


@dataclass(frozen=True)
class DrillSummary:
    """One drill, with the number of tasks that it affected."""

    id: str
    # `agent` or `dependency`.
    kind: str
    target: str
    fault: str
    share: float
    author: str
    started_at: datetime
    ends_at: datetime
    # `running`, `recovering` while a task waits or a breaker is open because of it, or `finished`.
    state: str
    faults: int
    tasks: int
    # The tasks by outcome: `recovered`, `fell_back`, `caught`, `waiting`, `held`, `failed` and
    # `cancelled`.
    outcomes: dict[str, int]
    # The dependencies whose breakers it has opened, and that are still open.
    open_breakers: list[str]


@dataclass(frozen=True)
class DrillPage:
    """One page of drills, the newest first."""

    results: list[DrillSummary]
    # Pass it as `before` for the next page.
    next: str | None


@dataclass(frozen=True)
class DrilledStep:
    """What a drill did to the calls of one agent, tool or workflow."""

    name: str
    faults: int
    # The calls that a breaker refused, and those that waited for it, while the drill had it open.
    refusals: int
    waits: int
    # The other failures that followed, such as an error that the code raised over a fault.
    others: int


@dataclass(frozen=True)
class DrillFallback:
    """How many calls one fallback answered because of a drill."""

    agent: str
    rule: str
    answers: int


@dataclass(frozen=True)
class DrillRecovery:
    """How fast a drill's tasks recovered. Each task counts once, with its slowest step."""

    # The tasks whose steps all got an answer, and their times from the first fault to the answer.
    tasks: int
    p50_seconds: float | None
    p95_seconds: float | None
    longest_seconds: float | None
    # The time limit of the `recovery` objective, and how many tasks recovered within it.
    limit_seconds: float | None
    within_limit: int
    # The time from the drill's end until the last recovery. Null if none came after the end.
    after_end_seconds: float | None


@dataclass(frozen=True)
class DrillTasks:
    """The stored tasks with one outcome. A task that has been deleted is not among them."""

    count: int
    # The value of the `point` filter that lists them.
    point: str


@dataclass(frozen=True)
class DrillReport:
    """Everything that one drill did."""

    drill: DrillSummary
    reason: str
    # The tasks that waited for a breaker that the drill had opened, whatever their outcome.
    waited: int
    recovery: DrillRecovery
    steps: list[DrilledStep]
    fallbacks: list[DrillFallback]
    stored_tasks: dict[str, DrillTasks]
    alerts: list[acknowledging.AlertView]


def list_summaries(actor: Actor, *, before: str = "", limit: int = 50) -> DrillPage:
    """Return a page of all drills, whether they are running or have ended."""
    actor.require(Role.VIEWER)
    dashboards.catch_up()
    drills, cursor = newest(Drill.objects.all(), before, limit)
    sums, open_breakers = _read_sums(drills), _open_breakers()
    return DrillPage([_summary(one, sums, open_breakers) for one in drills], cursor)


def show_report(actor: Actor, drill_id: str | int) -> DrillReport:
    """Return a drill's report. It changes for as long as the drill's tasks do."""
    actor.require(Role.VIEWER)
    drill = by_id(Drill.objects.all(), "drill", drill_id)
    dashboards.catch_up()
    sums = _read_sums([drill])
    own = sums[drill_scope(drill.pk)]
    started = AuditEntry.objects.filter(task_id=None, target=f"drill {drill.pk}", action="start")
    by_kind = [_by_name(own, kind) for kind in ("faults", "refusals", "waits", "others")]
    return DrillReport(
        drill=_summary(drill, sums, _open_breakers()),
        reason=started.values_list("reason", flat=True).last() or "",
        waited=own.get("waited", 0),
        recovery=_recovery(own),
        steps=[
            DrilledStep(name, *(counts[name] for counts in by_kind))
            for name, _ in sum(by_kind, Counter[str]()).most_common()
        ],
        fallbacks=[
            DrillFallback(name.partition(" ")[0], name.partition(" ")[2], count)
            for name, count in _by_name(own, "fallback").most_common()
        ],
        stored_tasks=_stored_tasks(drill),
        alerts=acknowledging.alerts_of_drill(actor, drill.pk),
    )


def _read_sums(drills: list[Drill]) -> dict[str, Sums]:
    scopes = [drill_scope(one.pk, outcome) for one in drills for outcome in ("", *Outcome)]
    read = rollups.read(DAY, 0, scopes)
    return {scope: rollups.summed(read[scope]) for scope in scopes}


def _open_breakers() -> dict[int | None, list[str]]:
    """Return, by drill, the dependencies whose breakers are open because of it."""
    found = defaultdict(list)
    for one in Dependency.objects.filter(drill_id__isnull=False).order_by("name"):
        if was_opened_by_failures(parse_condition(one.condition)):
            found[one.drill_id].append(one.name)
    return found


def _summary(
    drill: Drill, sums: dict[str, Sums], open_breakers: dict[int | None, list[str]]
) -> DrillSummary:
    outcomes = {
        one.value: OBJECTIVES["recovery"]
        .share(sums[drill_scope(drill.pk, one)], TargetSpec(None))
        .events
        for one in Outcome
    }
    still_open = open_breakers.get(drill.pk, [])
    after_end = "recovering" if still_open or outcomes[Outcome.WAITING] else "finished"
    return DrillSummary(
        id=str(drill.pk),
        kind=drill.kind,
        target=drill.target,
        fault=drill.fault,
        share=drill.share,
        author=drill.author,
        started_at=drill.started_at,
        ends_at=drill.ends_at,
        state="running" if now() < drill.ends_at else after_end,
        faults=_by_name(sums[drill_scope(drill.pk)], "faults").total(),
        tasks=sum(outcomes.values()),
        outcomes=outcomes,
        open_breakers=still_open,
    )


def _by_name(sums: Sums, kind: str) -> Counter[str]:
    named = ((*key.partition(":"), count) for key, count in sorted(sums.items()))
    return Counter({name: count for its_kind, _, name, count in named if its_kind == kind})


def _recovery(sums: Sums) -> DrillRecovery:
    times, spec = buckets(sums, "recovery"), rollups.TargetLookup().of(EVERYTHING, "recovery")
    return DrillRecovery(
        tasks=sum(times.values()),
        p50_seconds=percentile(times, 0.5),
        p95_seconds=percentile(times, 0.95),
        longest_seconds=percentile(times, 1),
        limit_seconds=spec.seconds,
        within_limit=OBJECTIVES["recovery"].share(sums, spec).good,
        after_end_seconds=percentile(buckets(sums, "late"), 1),
    )


def _stored_tasks(drill: Drill) -> dict[str, DrillTasks]:
    scopes = {one.value: drill_scope(drill.pk, one) for one in Outcome}
    events = ObjectiveEvent.objects.filter(objective="recovery", scope__in=scopes.values())
    counts = dict(events.values_list("scope").annotate(count=Count("*")))
    # A minute earlier, because an event is stored under the start of its minute.
    start = int(drill.started_at.timestamp()) - MINUTE
    return {
        outcome: DrillTasks(
            counts.get(scope, 0),
            dashboards.name_point("recovery", scope, start, _EVER_SINCE_SECONDS),
        )
        for outcome, scope in scopes.items()
    }
