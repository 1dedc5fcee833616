"""Operators' operations on groups of similar failures: list, show, mute and resolve them."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Count, QuerySet, Sum

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.access.masking import masked
from resilience.db import connections
from resilience.db.database import now
from resilience.db.live_updates import announce_other
from resilience.db.models import Failure, FailureCount, FailureGroup
from resilience.db.queries import by_id, newest
from resilience.diagnosis.causes import CAUSE_DEFAULTS, Cause, Diagnosis
from resilience.diagnosis.counting import catch_up
from resilience.diagnosis.failure_list import (
    FailureView,
    counts_in,
    describe,
    facet_values,
    over_time,
    read_filter,
    window_of,
)
from resilience.diagnosis.fingerprints import GroupState
from resilience.diagnosis.group_selection import (
    ALL,
    STATES,
    UNMATCHED,
    diagnose_again,
    in_state,
    searched_groups,
    symptoms_of_record,
)
from resilience.diagnosis.matching import explain_match
from resilience.diagnosis.pattern_store import patterns_in_force
from resilience.monitoring.query_parameters import FailureFilter
from resilience.monitoring.task_list import count_by_status, matching_tasks
from resilience.time_windows import WINDOWS
from resilience.validation import check_choice, check_version

_SAMPLES = 10


@dataclass(frozen=True)
class Group:
    """A group of similar failures, as a list shows it."""

    id: str
    state: str
    name: str
    error_type: str
    message: str
    cause: str
    pattern: str
    count: int
    # How many of them match the filter.
    matching: int
    # The number of failures in each of the last 24 hours, oldest first.
    hourly: list[int]
    # The same for each period of the requested window, counting only failures that match the
    # filter.
    recent: list[int]
    # A summary of what is failing, and what to do about it.
    sentence: str
    latest_failure: str
    first_seen_at: datetime
    last_seen_at: datetime
    reopened_at: datetime | None


@dataclass(frozen=True)
class GroupPage:
    """One page of a list of failure groups."""

    results: list[Group]
    # Pass it as `before` for the next page.
    next: str | None


@dataclass(frozen=True)
class GroupDetail(Group):
    """A failure group with sample failures and the tasks that it affects."""

    # The newest first.
    samples: list[FailureView]
    tasks_by_status: dict[str, int]
    # The number of tasks that this failure stops now, and that can be resumed.
    blocked_tasks: int
    # The reasons why the group's pattern matches the latest sample.
    evidence: list[str]
    # The pattern that would diagnose the latest sample today. Empty if there is none.
    current_pattern: str


def list_groups(
    actor: Actor, *, state: str = "", before: str = "", limit: int = 50, **filters: str
) -> GroupPage:
    """Return a page of failure groups, with the most recent failure first.

    `filters` are the fields of `FailureFilter`. `state` is a group's state, `all`, or `unmatched`
    for the open groups that no pattern explains. It is `open` by default.
    """
    actor.require(Role.VIEWER)
    wanted = read_filter({**filters, "state": state.strip() or GroupState.OPEN})
    catch_up()
    groups = in_state(_matching(actor, wanted), wanted.state)
    found, cursor = newest(groups, before, limit, by="latest_id")
    return GroupPage(summarise_groups(actor, found, wanted), cursor)


def count_groups(actor: Actor, **filters: str) -> dict[str, int]:
    """Count the matching groups for each of the `STATES`. A `state` filter is ignored."""
    actor.require(Role.VIEWER)
    groups = _matching(actor, read_filter(filters))
    counts = dict(groups.values_list("state").annotate(Count("id")))
    counts |= {ALL: sum(counts.values()), UNMATCHED: in_state(groups, UNMATCHED).count()}
    return {str(state): counts.get(state, 0) for state in STATES}


def stopped_by(group_id: str) -> dict[str, str]:
    """Return the filter for the tasks that a group's failure stops now, and that can be resumed."""
    return {"group": group_id, "stopped": "true", "resumable": "true"}


def show_group(actor: Actor, group_id: str | int) -> GroupDetail:
    actor.require(Role.VIEWER)
    catch_up()
    group = by_id(FailureGroup.objects.all(), "group", group_id)
    samples = list(Failure.objects.filter(group=group).order_by("-id")[:_SAMPLES])
    by_status = count_by_status(actor, group=str(group.pk))
    today = diagnose_again([one.pk for one in samples[:1]])
    detail = GroupDetail(
        **vars(summarise_groups(actor, [group], FailureFilter())[0]),
        samples=describe(samples),
        tasks_by_status={status: count for status, count in by_status.items() if count},
        blocked_tasks=matching_tasks(actor, **stopped_by(str(group.pk))).count(),
        current_pattern=next((one.pattern for one in today.values()), ""),
        evidence=_evidence(samples[0]) if samples else [],
    )
    return masked(actor, detail, [one.task_id for one in samples])


def set_group_state(
    actor: Actor, group_id: str | int, state: str, reason: str = "", *, based_on: str | None = None
) -> None:
    """Mark a group as open, muted or resolved.

    A resolved group opens again when its failure returns. A muted group stays muted. `based_on`
    is the state that the caller saw.
    """
    actor.require(Role.OPERATOR)
    state, reason = check_choice("state", state, GroupState), check_reason(reason)
    with connections.atomic():
        group = by_id(FailureGroup.objects.select_for_update(), "group", group_id)
        if group.state != state:
            check_version(based_on, group.state, f"The group is now {group.state}.")
            before, after = {"state": group.state}, {"state": state}
            group.state, group.reopened_at = state, None
            group.resolved_at = now() if state == GroupState.RESOLVED else None
            group.save()
            audit(
                actor,
                f"mark {state}",
                target=f"group {group.pk}",
                reason=reason,
                before=before,
                after=after,
            )
            connections.on_commit(announce_other)


def _matching(actor: Actor, wanted: FailureFilter) -> QuerySet[FailureGroup]:
    groups, chosen = searched_groups(actor, wanted.search), facet_values(wanted)
    if chosen or wanted.window:
        return groups.filter(id__in=counts_in(window_of(wanted)).filter(**chosen).values("group"))
    return groups


def _evidence(failure: Failure) -> list[str]:
    library = patterns_in_force().get(within=0)
    pattern = next((one for one in library.patterns if one.name == failure.pattern), None)
    return explain_match(pattern, symptoms_of_record(failure)) if pattern else []


def summarise_groups(
    actor: Actor, groups: list[FailureGroup], wanted: FailureFilter
) -> list[Group]:
    """Return the groups as a list shows them, with counts over time and masked for the actor."""
    counts = FailureCount.objects.filter(group__in=[group.pk for group in groups])
    day, window = WINDOWS["24h"], window_of(wanted) or WINDOWS["24h"]
    hourly = recent = over_time(counts, day, "group")
    if (chosen := facet_values(wanted)) or window != day:
        recent = over_time(counts.filter(**chosen), window, "group")
    last_hour = over_time(counts, WINDOWS["1h"], "group")
    latest = Failure.objects.only("task", "advice").in_bulk([group.latest_id for group in groups])
    matching = {group.pk: group.count for group in groups}
    if chosen or wanted.window:
        rows = counts_in(window_of(wanted)).filter(group__in=list(matching), **chosen)
        matching = dict(rows.values_list("group").annotate(Sum("count")))
    today = diagnose_again([one.latest_id for one in groups if one.cause == Cause.UNKNOWN])
    views = []
    for group in groups:
        spans = [
            ("hour", sum(last_hour.get(group.pk, ()))),
            (day.words, sum(hourly.get(group.pk, ()))),
        ]
        advice = latest[group.latest_id].advice if group.latest_id in latest else ""
        if (found := today.get(group.latest_id)) and found.pattern not in ("", group.pattern):
            advice = _about_new_pattern(found)
        views.append(
            Group(
                id=str(group.pk),
                matching=int(matching.get(group.pk, 0)),
                hourly=hourly.get(group.pk, [0] * day.periods),
                recent=recent.get(group.pk, [0] * window.periods),
                sentence=_sentence(group, spans, advice),
                latest_failure=str(group.latest_id),
                **{
                    k: v for k, v in vars(group).items() if k in Group.__annotations__ and k != "id"
                },
            )
        )
    return masked(actor, views, [one.task_id for one in latest.values()])


def _about_new_pattern(found: Diagnosis) -> str:
    cause, action = (one.replace("_", " ") for one in (found.cause, found.action))
    return (
        f"The pattern `{found.pattern}` now matches this failure. "
        f"Next time, the cause will be {cause} and the action will be {action}."
    )


def _sentence(group: FailureGroup, spans: list[tuple[str, int]], advice: str) -> str:
    when, count = next(((f" in the last {w}", n) for w, n in spans if n), ("", group.count))
    times = "once" if count == 1 else f"{count:,} times"
    what = group.message.rstrip(".") or group.error_type
    advice = advice or CAUSE_DEFAULTS[Cause(group.cause)].advice
    return f"`{group.name}` failed {times}{when}: {what}. {advice}"
