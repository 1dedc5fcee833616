"""List and show incidents, each with the tasks that it blocks and the next action to take."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from urllib.parse import quote

from django.db.models import Count, Exists, Max, OuterRef, Q, QuerySet

from resilience.access.actors import Actor, Role
from resilience.access.masking import masked
from resilience.db.database import now, timestamp
from resilience.db.models import (
    BulkJob,
    Dependency,
    Drill,
    Failure,
    FailureGroup,
    Incident,
    IncidentTask,
    Task,
)
from resilience.db.queries import LARGEST_PAGE, by_id, newest
from resilience.dependencies.breakers import BreakerState, Condition
from resilience.dependencies.shared_state import parse_condition
from resilience.diagnosis.causes import CAUSE_DEFAULTS, Cause
from resilience.diagnosis.counting import catch_up
from resilience.diagnosis.fingerprints import GroupState
from resilience.errors import Forbidden
from resilience.monitoring.incident_history import Event, History
from resilience.monitoring.incident_tracking import blocked_tasks, review_incidents
from resilience.statuses import Status
from resilience.validation import check_choice, check_count, parse_id

STATES = ("open", "over")
_GROUPS_SHOWN = 5
# The advice for an incident whose tasks stopped with no failure.
_NO_FAILURE = "Read why each task stopped. Then edit, resume or cancel it."


class ActionKind(StrEnum):
    """The kinds of next action for an incident."""

    STOP_DRILL = auto()
    RELEASE = auto()
    WATCH_JOB = auto()
    ANSWER = auto()
    INSPECT = auto()
    EDIT = auto()
    RESUME = auto()
    WAIT = auto()


@dataclass(frozen=True)
class NextAction:
    """What an operator should do next about an incident."""

    kind: ActionKind
    advice: str
    # A button's text, and the path in the console that it opens.
    label: str
    link: str


@dataclass(frozen=True)
class IncidentView:
    """One incident, as a list shows it."""

    id: str
    # `open` or `over`.
    state: str
    # One of these two is empty.
    dependency: str
    step: str
    # A failure's cause, or `paused` if an operator has paused the dependency. It is `held` or
    # `failed` for tasks that stopped with no failure.
    cause: str
    # The drill that caused it, if one did.
    drill: str | None
    # Whether operators have muted every failure group that blocks its tasks.
    is_muted: bool
    has_open_breaker: bool
    # The tasks that it blocks now. The task filter `incident` finds them.
    tasks: int
    failed: int
    held: int
    waiting: int
    # How many of those tasks a resume applies to.
    resumable: int
    # The failure group that has blocked the most tasks, and an error from that group. With no
    # group, the message is the reason why one of the tasks stopped.
    group: str | None
    message: str
    # Null if it blocks nothing now.
    next_action: NextAction | None
    began_at: datetime
    ended_at: datetime | None

    @property
    def subject(self) -> str:
        """The name of the dependency or the step."""
        return self.dependency or self.step

    @property
    def by_status(self) -> dict[str, int]:
        """The tasks that it blocks, for each status that has any."""
        counts = {Status.FAILED: self.failed, Status.HELD: self.held, Status.WAITING: self.waiting}
        return {status.value: count for status, count in counts.items() if count}

    @property
    def tone(self) -> str:
        """The name of the colour that pages give it, which is that of its worst status."""
        if self.ended_at:
            return "resolved"
        if self.drill or self.is_muted:
            return "stopped"
        return next(iter(self.by_status), Status.WAITING.value)

    @property
    def title(self) -> str:
        return f"{self.subject}: {self.cause.replace('_', ' ')}"


@dataclass(frozen=True)
class IncidentPage:
    """One page of incidents."""

    results: list[IncidentView]
    # Pass it as `before` for the next page.
    next: str | None


@dataclass(frozen=True)
class IncidentError:
    """An error from one of an incident's failure groups."""

    group: str
    message: str


@dataclass(frozen=True)
class IncidentDetail(IncidentView):
    """An incident with its history."""

    # Every task that it has blocked, by its status now. The task filter `affected_by` finds them.
    affected: dict[str, int]
    # Its most common errors, the most common first.
    errors: list[IncidentError]
    # The changes just before it began, the latest first.
    changes_before: list[Event]
    # What the engine has done about it, in sentences.
    engine_actions: list[str]
    # The oldest first.
    timeline: list[Event]


class _Tasks:
    """The counts of some of an incident's tasks."""

    def __init__(self) -> None:
        self.by_status = Counter[str]()
        self.asking = 0
        self.by_group = Counter[int | None]()
        # The latest failure of each group.
        self.failures: dict[int, int] = {}
        # The latest task that has stopped with no failure, or 0.
        self.without_failure = 0

    @property
    def resumable(self) -> int:
        return self.by_status[Status.FAILED] + self.by_status[Status.HELD] - self.asking

    def common_failures(self, count: int) -> list[int]:
        """Return the id of one failure from each of the groups that have the most tasks."""
        groups = sorted(self.failures, key=lambda group: (-self.by_group[group], -group))
        return [self.failures[group] for group in groups[:count]]


@dataclass(frozen=True)
class _Counted:
    """An incident's row with the counts of its tasks."""

    row: Incident
    blocked: _Tasks
    is_muted: bool = False

    @property
    def harm(self) -> tuple[float, ...]:
        """A sort key. Real incidents come before drills, and then more tasks before fewer."""
        is_real, total = self.row.drill_id is None, self.blocked.by_status.total()
        stopped = total - self.blocked.by_status[Status.WAITING]
        return (
            not self.is_muted,
            is_real,
            total,
            stopped,
            self.row.began_at.timestamp(),
            self.row.pk,
        )


@dataclass(frozen=True)
class WorstIncidents:
    """The most harmful open incidents that are not muted, and how many others are open."""

    shown: list[IncidentView]
    more: int


def list_incidents(
    actor: Actor, *, state: str = "open", before: str = "", limit: int = 50
) -> IncidentPage:
    """Return a page of the `open` incidents by harm, or of those that are `over`, newest first.

    A token that is limited to some workflows sees only their tasks, and the incidents of those.
    """
    state = check_choice("state", state, STATES)
    _catch_up(actor)
    if state == "over":
        over = _visible(actor).filter(ended_at__isnull=False)
        found, cursor = newest(over, before, limit)
        return IncidentPage(_views(actor, [_Counted(one, _Tasks()) for one in found]), cursor)
    # The order of open incidents changes, so their cursor is a position and not an id.
    start = parse_id("cursor", before) if before else 0
    end, ranked = start + check_count("limit", limit, 1, LARGEST_PAGE), _by_harm(actor)
    return IncidentPage(_views(actor, ranked[start:end]), str(end) if ranked[end:] else None)


def worst_incidents(actor: Actor, limit: int) -> WorstIncidents:
    _catch_up(actor)
    ranked = _by_harm(actor)
    shown = [one for one in ranked[:limit] if not one.is_muted]
    return WorstIncidents(_views(actor, shown), len(ranked) - len(shown))


def show_incident(actor: Actor, incident_id: str | int) -> IncidentDetail:
    """Return an incident with its history, masked for the actor."""
    _catch_up(actor)
    row = by_id(Incident.objects.all(), "incident", incident_id)
    if not _visible(actor).filter(id=row.pk).exists():
        raise Forbidden(f"Incident {row.pk} has no task that {actor.name} may access.")
    [view] = _views(actor, _counted(actor, [row]))
    ever = _count(actor, IncidentTask.objects.filter(incident=row))[row.pk]
    errors = _samples(actor, ever.common_failures(_GROUPS_SHOWN)).values()
    history = History(actor, row, ever.failures.keys())
    return IncidentDetail(
        **vars(view),
        affected=dict(ever.by_status.most_common()),
        errors=[IncidentError(one.group, one.message) for one in errors if one.group],
        changes_before=history.changes_before(),
        engine_actions=history.engine_actions(),
        timeline=history.timeline(),
    )


def _catch_up(actor: Actor) -> None:
    actor.require_role(Role.VIEWER)
    catch_up()
    review_incidents()


def _visible(actor: Actor) -> QuerySet[Incident]:
    own = IncidentTask.objects.filter(actor.in_scope("task__workflow"), incident=OuterRef("id"))
    return Incident.objects.filter(Exists(own) if actor.workflows else Q())


def _by_harm(actor: Actor) -> list[_Counted]:
    counted = _counted(actor, list(_visible(actor).filter(ended_at=None)))
    return sorted(counted, key=lambda one: one.harm, reverse=True)


def _counted(actor: Actor, rows: list[Incident]) -> list[_Counted]:
    members = blocked_tasks().filter(actor.in_scope("task__workflow"), incident__in=rows)
    blocked = _count(actor, members)
    asking = members.filter(task__status=Status.HELD, task__asks=True)
    for incident, count in asking.values_list("incident_id").annotate(count=Count("*")):
        blocked[incident].asking = count
    muted = set(FailureGroup.objects.filter(state=GroupState.MUTED).values_list("id", flat=True))

    def is_muted(row: Incident) -> bool:
        own = blocked[row.pk].by_group.keys()
        return bool(own) and own <= muted and not row.has_open_breaker

    return [_Counted(row, blocked[row.pk], is_muted(row)) for row in rows]


def _count(actor: Actor, members: QuerySet[IncidentTask]) -> defaultdict[int, _Tasks]:
    """Count these rows' tasks, by incident."""
    found = defaultdict[int, _Tasks](_Tasks)
    kinds = members.filter(actor.in_scope("task__workflow")).values_list(
        "incident_id", "group_id", "task__status"
    )
    for incident, group, status, count, failure, task in kinds.annotate(
        count=Count("*"), latest=Max("failure_id"), latest_task=Max("task_id")
    ):
        tasks = found[incident]
        tasks.by_status[status] += count
        tasks.by_group[group] += count
        if group:
            tasks.failures[group] = max(failure, tasks.failures.get(group, 0))
        elif status in (Status.FAILED, Status.HELD):
            tasks.without_failure = max(task, tasks.without_failure)
    return found


@dataclass(frozen=True)
class _Sample:
    """The parts of a failure, or of a task that stopped with none, that an incident shows."""

    id: str
    task: str
    group: str | None
    message: str
    advice: str


def _samples(actor: Actor, failure_ids: list[int]) -> dict[int, _Sample]:
    """Return these failures, masked, in the given order."""
    # A parent's failure may be that of a child whose workflow is outside the actor's scope.
    failures = Failure.objects.filter(actor.in_scope("task__workflow"))
    rows = failures.only("task", "group", "error_type", "message", "advice").in_bulk(failure_ids)
    samples = [
        _Sample(str(n), str(f.task_id), str(f.group_id), f.message or f.error_type, f.advice)
        for n in failure_ids
        if (f := rows.get(n))
    ]
    return {int(s.id): s for s in masked(actor, samples, {f.task_id for f in rows.values()})}


def _reasons(actor: Actor, task_ids: list[int]) -> dict[int, _Sample]:
    """Return, masked, why each of these tasks has stopped."""
    rows = Task.objects.filter(id__in=task_ids).values_list("id", "reason")
    samples = [_Sample(str(n), str(n), None, reason, "") for n, reason in rows]
    return {int(one.id): one for one in masked(actor, samples, task_ids)}


def _views(actor: Actor, incidents: list[_Counted]) -> list[IncidentView]:
    if not incidents:
        return []
    # An incident that blocks no task now shows an error of a task that it has blocked.
    past = [one.row for one in incidents if not one.blocked.by_status]
    earlier = _count(actor, IncidentTask.objects.filter(incident__in=past))
    chosen = {
        one.row.pk: failure
        for one in incidents
        for failure in earlier.get(one.row.pk, one.blocked).common_failures(1)
    }
    samples, advisor = _samples(actor, list(chosen.values())), _Advisor()
    reasons = _reasons(actor, [n for one in incidents if (n := one.blocked.without_failure)])

    def sample_of(one: _Counted) -> _Sample | None:
        return samples.get(chosen.get(one.row.pk, 0)) or reasons.get(one.blocked.without_failure)

    return [_view(one, sample_of(one), advisor) for one in incidents]


def _view(one: _Counted, sample: _Sample | None, advisor: "_Advisor") -> IncidentView:
    row, counts = one.row, one.blocked.by_status
    is_blocking = bool(counts) or row.has_open_breaker
    return IncidentView(
        id=str(row.pk),
        state="over" if row.ended_at else "open",
        dependency=row.dependency,
        step=row.step,
        cause=row.cause,
        drill=str(row.drill_id) if row.drill_id else None,
        is_muted=one.is_muted,
        has_open_breaker=row.has_open_breaker,
        tasks=counts.total(),
        failed=counts[Status.FAILED],
        held=counts[Status.HELD],
        waiting=counts[Status.WAITING],
        resumable=one.blocked.resumable,
        group=sample.group if sample else None,
        message=sample.message if sample else "",
        next_action=advisor.next_action(row, one.blocked, sample) if is_blocking else None,
        began_at=row.began_at,
        ended_at=row.ended_at,
    )


class _Advisor:
    """Chooses the next action for incidents, from the drills, breakers and bulk jobs of now."""

    def __init__(self) -> None:
        self._drills = set(Drill.objects.filter(ends_at__gt=now()).values_list("id", flat=True))
        self._conditions = dict(Dependency.objects.values_list("name", "condition"))
        running = BulkJob.objects.filter(state="running").values_list("id", "filters")
        self._jobs = {json.loads(filters).get("incident"): job for job, filters in running}

    def next_action(self, row: Incident, tasks: _Tasks, sample: _Sample | None) -> NextAction:
        """Return the first action that applies. Whatever would defeat a resume comes before it."""
        text = self._conditions.get(row.dependency)
        condition = parse_condition(text) if text else Condition()
        if row.drill_id in self._drills:
            advice = "A drill injects this fault. Stop the drill, or wait until it ends."
            link = f"/drills/{row.drill_id}/"
            return NextAction(ActionKind.STOP_DRILL, advice, "Open the drill", link)
        if condition.forced == BreakerState.OPEN:
            advice = (
                f"An operator has paused `{row.dependency}`, so it gets no calls. "
                "Release it when it is ready. Waiting tasks then continue by themselves."
            )
            return NextAction(ActionKind.RELEASE, advice, "Release", _dependency_link(row))
        if job := self._jobs.get(str(row.pk)):
            advice = f"Bulk job {job} is working on these tasks."
            return NextAction(ActionKind.WATCH_JOB, advice, "Watch the job", f"/bulk/{job}/")
        if tasks.resumable:
            return _repair(row, tasks, sample)
        if tasks.asking:
            advice = "These tasks continue when someone answers their items in the inbox."
            return NextAction(ActionKind.ANSWER, advice, "Open the inbox", "/inbox/")
        if not row.has_open_breaker:
            advice = "The waiting tasks continue by themselves."
            link = f"/tasks/?incident={row.pk}"
            return NextAction(ActionKind.WAIT, advice, "See the tasks", link)
        tasks_do = "fail" if condition.is_given_up(timestamp()) else "wait or use a fallback"
        advice = (
            f"Check the service behind `{row.dependency}`. The breaker closes by itself when a "
            f"call succeeds again. Until then, tasks {tasks_do}."
        )
        return NextAction(ActionKind.WAIT, advice, "See the breaker", _dependency_link(row))


def _repair(row: Incident, tasks: _Tasks, sample: _Sample | None) -> NextAction:
    """Return the next action for an incident that has failed or held tasks."""
    if row.cause in (Status.FAILED, Status.HELD):
        link = f"/tasks/?incident={row.pk}"
        return NextAction(ActionKind.INSPECT, _NO_FAILURE, "See the tasks", link)
    advice = sample.advice if sample and sample.advice else CAUSE_DEFAULTS[Cause(row.cause)].advice
    if row.drill_id:
        advice = "The drill has ended. Resume the tasks that it stopped."
    elif sample and tasks.resumable == 1 and row.cause in (Cause.BAD_INPUT, Cause.BAD_REQUEST):
        return NextAction(ActionKind.EDIT, advice, "Open the task", f"/tasks/{sample.task}/")
    link = f"/bulk/new/?action=resume&incident={row.pk}"
    return NextAction(ActionKind.RESUME, advice, "Resume all…", link)


def _dependency_link(row: Incident) -> str:
    return f"/dependencies/#dependency-{quote(row.dependency, safe='')}"
