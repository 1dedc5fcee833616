"""An incident's history: what changed before it, what the engine did, and its timeline."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from django.db.models import Count, Max, Min, Q, QuerySet
from django.utils.http import urlencode

from resilience.access.actors import Actor
from resilience.access.masking import masked
from resilience.authoring.json_schemas import stored_json
from resilience.db.database import now
from resilience.db.models import (
    AlertCondition,
    AuditEntry,
    Definition,
    Drill,
    Failover,
    Failure,
    FailureCount,
    FailureGroup,
    Incident,
    IncidentTask,
    KeyChange,
)
from resilience.diagnosis.causes import NOT_CALLED, Action
from resilience.monitoring.incident_tracking import PAUSED
from resilience.statuses import Status
from resilience.time_windows import HOUR

# How long before an incident a change counts as "just before".
JUST_BEFORE = timedelta(hours=6)

_CHANGES_SHOWN = 12
_CHANGES_READ = 200
_NAMES_SHOWN = 4
# Workers that publish new versions within this time belong to one deploy.
_ONE_DEPLOY = timedelta(minutes=1)
# The first word of the audit log's target, for the settings that affect how tasks run.
_SETTINGS = ("agent", "rule", "pattern", "dependency", "experiment", "workflow", "schedule")
_KEY_ACTIONS = ("rotate key", "restore")
_TASK_ACTIONS = {
    "resume": "resumed",
    "cancel": "cancelled",
    "pause": "paused",
    "roll back": "rolled back",
    "edit": "edited",
    "rewind": "rewound",
    "rerun": "reran a step of",
    "fork": "forked",
}
_ENGINE_DID = {
    Action.RETRY: "It retried a failed attempt {}.",
    Action.REPAIR: "It got new credentials and tried again {}.",
    Action.REPLAY_UPSTREAM: "It ran an earlier step again {}, to get a better input.",
    Action.FALLBACK: "It turned to a fallback {}.",
    Action.SKIP: "It skipped an optional step {}.",
    Action.HOLD: "It held a task for a person {}.",
    Action.FAIL: "It gave up on a step {}, because no retry or fallback could help.",
}


@dataclass(frozen=True)
class Event:
    """One thing that happened before or during an incident."""

    at: datetime
    # `incident`, `breaker`, `drill`, `alert`, `tasks`, `deploy`, `key` or `change`.
    kind: str
    text: str
    # A path in the console, or empty.
    link: str = ""
    # For a changed setting: the reason that was given, and the setting before and after.
    reason: str = ""
    before: Any = None
    after: Any = None
    # Whether a deploy or a change names one of the incident's dependencies, steps or patterns.
    is_related: bool = False


class History:
    """Reads one incident's history, as one actor may see it.

    A token that is limited to some workflows may not read the audit log, the alerts or the
    definitions of other workflows. It gets only the incident's own events and its own tasks.
    """

    def __init__(self, actor: Actor, incident: Incident, group_ids: Collection[int]) -> None:
        self._actor, self._incident, self._group_ids = actor, incident, group_ids
        self._until = incident.ended_at or now()

    def changes_before(self) -> list[Event]:
        """Return the deploys and changes just before the incident last began, the latest first."""
        if self._actor.workflows:
            return []
        onset, started_at = self._incident.onset_at, self._incident.worker_started_at
        events = self._changes(onset - JUST_BEFORE, onset)
        if started_at and started_at > onset - JUST_BEFORE:
            text = "A worker started, and so loaded its code and settings."
            events.append(Event(started_at, "deploy", text, "/workers/"))
        return _most_relevant(events)

    def engine_actions(self) -> list[str]:
        """Return sentences that say how the engine has responded to the incident's failures."""
        actions, refused = Counter[str](), 0
        for row in self._failures:
            actions[row["action"]] += row["count"]
            refused += row["count"] * (row["error_type"] == NOT_CALLED)
        did = [text.format(_times(n)) for one, text in _ENGINE_DID.items() if (n := actions[one])]
        if refused:
            did.append(f"It held back a call {_times(refused)}, because the breaker was open.")
        if self._incident.breaker_opened_at and self._incident.cause != PAUSED:
            did.insert(0, f"It opened the breaker of `{self._incident.dependency}`.")
        if self._incident.cause == Status.HELD:
            did.append("It holds the tasks until a person acts.")
        elif self._incident.dependency and self._members().filter(failure_id=None).exists():
            did.append("It queued tasks for the breaker. A queued task uses no slot or attempt.")
        return did

    def timeline(self) -> list[Event]:
        """Return what has happened since the incident began, the oldest first."""
        events = list(self._own_events())
        if not self._actor.workflows:
            changes = _most_relevant(self._changes(self._incident.onset_at, self._until))
            events += [*changes, *self._drill(), *self._alerts(), *self._task_actions()]
        return sorted(events, key=lambda one: one.at)

    def _members(self) -> QuerySet[IncidentTask]:
        in_scope = self._actor.in_scope("task__workflow")
        return IncidentTask.objects.filter(in_scope, incident=self._incident)

    @cached_property
    def _failures(self) -> list[dict[str, Any]]:
        """The counts of the incident's failures, including those that tasks recovered from."""
        one = self._incident
        if one.cause == PAUSED:
            alike, named = Q(error_type=NOT_CALLED), Q()
        else:
            alike, named = Q(cause=one.cause), Q(name=one.step) if one.step else Q()
        # Failures have an index by group, and none by time or dependency.
        counted = FailureCount.objects.filter(
            seconds=HOUR, start__gt=one.began_at.timestamp() - HOUR, dependency=one.dependency
        )
        recent = FailureGroup.objects.filter(alike, named, id__in=counted.values("group"))
        failures = Failure.objects.filter(
            alike,
            self._actor.in_scope("task__workflow"),
            group__in={*self._group_ids, *recent.values_list("id", flat=True)},
            dependency=one.dependency,
            drill_id=one.drill_id,
            created_at__range=(one.began_at, self._until),
        )
        kinds = failures.values("action", "error_type", "name", "agent", "pattern", "group_id")
        return [dict(row) for row in kinds.annotate(count=Count("*"), last=Max("created_at"))]

    @cached_property
    def _names(self) -> set[str]:
        """The names of the dependency, steps, patterns and workflows that the incident involves."""
        named = {row[column] for row in self._failures for column in ("name", "agent", "pattern")}
        workflows = self._members().values_list("task__workflow", flat=True).distinct()
        return {self._incident.dependency, self._incident.step, *named, *workflows} - {""}

    def _own_events(self) -> Iterator[Event]:
        one, name = self._incident, self._incident.dependency or self._incident.step
        is_pause = one.cause == PAUSED
        what = {PAUSED: "was paused", Status.HELD.value: "was held"}.get(one.cause, "failed")
        yield Event(one.began_at, "incident", f"The incident began when `{name}` {what}.")
        if one.onset_at > one.began_at:
            yield Event(one.onset_at, "incident", "It began again after a quiet period.")
        if one.breaker_opened_at and not is_pause:
            yield Event(one.breaker_opened_at, "breaker", f"The breaker of `{name}` opened.")
        if one.breaker_closed_at:
            yield Event(one.breaker_closed_at, "breaker", f"The breaker of `{name}` closed.")
        if (count := sum(row["count"] for row in self._failures)) > 1 and not is_pause:
            which = "last" if one.ended_at else "latest"
            last_at = max(row["last"] for row in self._failures)
            yield Event(last_at, "incident", f"The {which} of its {count:,} failures happened.")
        if one.ended_at:
            yield Event(one.ended_at, "incident", "The incident ended. It blocks no task any more.")

    def _drill(self) -> Iterator[Event]:
        for drill in Drill.objects.filter(id=self._incident.drill_id or 0):
            link, what = f"/drills/{drill.pk}/", f"drill {drill.pk} on `{drill.target}`"
            yield Event(drill.started_at, "drill", f"{drill.author} started {what}.", link)
            if drill.ends_at <= now():
                yield Event(drill.ends_at, "drill", f"Drill {drill.pk} ended.", link)

    def _alerts(self) -> Iterator[Event]:
        keys = {f"group:{row['group_id']}" for row in self._failures}
        if self._incident.breaker_opened_at:
            keys.add(f"dependency:{self._incident.dependency}")
        period = (self._incident.began_at, self._until)
        conditions = AlertCondition.objects.filter(
            key__in=keys, alert__isnull=False, began_at__range=period
        )
        first = conditions.values_list("alert_id").annotate(at=Min("began_at")).order_by("at")
        for alert, at in first[:_CHANGES_SHOWN]:
            yield Event(at, "alert", f"Alert {alert} reported it.", "/alerts/?state=all")

    def _task_actions(self) -> Iterator[Event]:
        entries = AuditEntry.objects.filter(
            task_id__in=self._members().values("task_id"),
            action__in=_TASK_ACTIONS,
            created_at__range=(self._incident.began_at, self._until),
        )
        by_person = entries.values_list("actor", "action").annotate(
            tasks=Count("task_id", distinct=True), at=Min("created_at")
        )
        for who, action, tasks, at in by_person.order_by("at")[:_CHANGES_READ]:
            text = f"{who} {_TASK_ACTIONS[action]} {tasks:,} of its tasks."
            yield Event(at, "tasks", text, _audit_link(who=who, action=action))

    def _changes(self, start: datetime, end: datetime) -> list[Event]:
        failovers = Failover.objects.filter(noticed_at__gte=start, noticed_at__lt=end)
        return [
            *self._deploys(start, end),
            *self._changed_keys(start, end),
            *self._changed_settings(start, end),
            *(Event(one.noticed_at, "change", one.describe()) for one in failovers),
        ]

    def _deploys(self, start: datetime, end: datetime) -> Iterator[Event]:
        new = Definition.objects.filter(first_published_at__gte=start, first_published_at__lt=end)
        deploys, began = defaultdict[datetime, list[tuple[str, str]]](list), start - _ONE_DEPLOY
        for at, name, version in new.order_by("first_published_at").values_list(
            "first_published_at", "name", "version"
        ):
            began = at if at and at - began >= _ONE_DEPLOY else began
            deploys[began].append((name, version))
        for at, versions in deploys.items():
            versions.sort(key=lambda one: (one[0] not in self._names, one))
            named = ", ".join(f"`{name}` version {v}" for name, v in versions[:_NAMES_SHOWN])
            more = f", and {n:,} more" if (n := len(versions[_NAMES_SHOWN:])) else ""
            text = f"A deploy added {named}{more}."
            yield Event(at, "deploy", text, is_related=versions[0][0] in self._names)

    def _changed_keys(self, start: datetime, end: datetime) -> Iterator[Event]:
        """Yield the latest change of each key, since a short-lived token changes very often."""
        changes = KeyChange.objects.filter(used_at__gte=start, used_at__lt=end)
        by_key = changes.values("dependency", "model", "variable").annotate(
            count=Count("*"), latest=Max("id")
        )
        counts = {row["latest"]: row["count"] for row in by_key}
        for one in KeyChange.objects.filter(id__in=counts):
            owner = f"the model `{one.model}`" if one.model else f"`{one.dependency}`"
            source = f" in `${one.variable}`" if one.variable else ""
            what = "was removed" if one.is_missing else "changed"
            text = f"The API key of {owner}{source} {what}."
            if counts[one.pk] > 1:
                text += f" That was the last of {counts[one.pk]:,} changes."
            yield Event(one.used_at, "key", text, is_related=one.dependency in self._names)

    def _changed_settings(self, start: datetime, end: datetime) -> list[Event]:
        about = Q(*(Q(target__startswith=f"{kind} ") for kind in _SETTINGS), _connector=Q.OR)
        entries = AuditEntry.objects.filter(
            about | Q(action__in=_KEY_ACTIONS),
            task_id=None,
            created_at__gte=start,
            created_at__lt=end,
        )
        events = []
        for one in entries.order_by("-created_at")[:_CHANGES_READ]:
            name = one.target.partition(" ")[2]
            what = f"`{one.target}`" if one.target else "the system"
            events.append(
                Event(
                    one.created_at,
                    "change",
                    f"{one.actor} changed {what} ({one.action}).",
                    _audit_link(who=one.actor, action=one.action),
                    one.reason,
                    stored_json(one.before),
                    stored_json(one.after),
                    # A rule's target is its agent's name and then its own.
                    is_related=not self._names.isdisjoint((name, name.partition(" ")[0])),
                )
            )
        return masked(self._actor, events, [])


def _most_relevant(events: list[Event]) -> list[Event]:
    """Return the events to show, the latest first. Related events are the last to be left out."""
    kept = sorted(events, key=lambda one: (one.is_related, one.at), reverse=True)[:_CHANGES_SHOWN]
    return sorted(kept, key=lambda one: one.at, reverse=True)


def _audit_link(**filters: str) -> str:
    return f"/audit/?{urlencode(filters)}"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
