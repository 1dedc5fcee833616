"""Look for every sign of trouble. Causes come before what they cause, so that they lead."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from datetime import timedelta
from functools import cached_property

from django.db import InterfaceError, InternalError, OperationalError
from django.db.models import Count, Q
from django.utils.http import urlencode

from resilience.alerts.incidents import ANYTHING, BURN, PAGE, TICKET, Seen
from resilience.db.connections import connection
from resilience.db.database import now
from resilience.db.failovers import latest_failover
from resilience.db.models import (
    AlertCondition,
    Definition,
    Dependency,
    Failover,
    Failure,
    FailureGroup,
    RuleWarning,
    Task,
)
from resilience.dependencies.shared_state import parse_condition
from resilience.diagnosis.causes import WORKER_LOST, Cause
from resilience.diagnosis.counting import file_failures
from resilience.diagnosis.grouping import GroupState
from resilience.errors import StoreUnavailable
from resilience.slos import dashboards
from resilience.slos.objectives import BURN_RULES
from resilience.statuses import Status
from resilience.tasks.results import served_workflows

logger = logging.getLogger(__name__)

# Long enough for a restart of the only worker.
NO_WORKER_SECONDS = 30.0
# A group's sign ends once it has been quiet for this long.
_QUIET = timedelta(minutes=2)
# A bug or a forgery does not mend itself, and may take a while to be met again.
_QUIET_WHEN_GRAVE = timedelta(hours=1)
_DAMAGE = ("DamagedCheckpoint", "DamagedEffect", "DamagedTask", "UnknownKey")
_FAILURES_READ = 2_000
_MOST_GROUPS = 100
_FAILOVER_SHOWN = timedelta(hours=24)
_WORKERS = frozenset({"workers"})


class ConditionFinder:
    """`holding` has the keys of the signs that held at the last look."""

    def __init__(self, holding: Collection[str]) -> None:
        self._holding = holding
        # Those of them that this look could not check.
        self.unknown: set[str] = set()

    def look(self) -> list[Seen]:
        # Before `_met` is read, or a group that another process has just filed seems unrelated.
        groups = self._check("group:", self._groups)
        return [
            *self._check("failover:", self._failovers),
            *self._check("workers", self._workers),
            *self._check("dependency:", self._breakers),
            *groups,
            *self._check("rule:", self._guards),
            *self._check("held:", self._held),
            *self._check("burn:", self._burns),
        ]

    def _check(self, prefix: str, find: Callable[[], Iterator[Seen]]) -> list[Seen]:
        """One check that fails must not keep the others' pages from going out."""
        found: list[Seen] = []
        try:
            found.extend(find())
        except (StoreUnavailable, OperationalError, InterfaceError, InternalError) as error:
            # A statement that timed out is one check's trouble, but an outage is everyone's.
            if connection.connection is None or not connection.is_usable():
                raise
            logger.warning("The alerts of `%s` could not be checked. %s", prefix, error)
        except Exception:
            logger.exception("The alerts of `%s` could not be checked.", prefix)
        else:
            return found
        self.unknown.update(key for key in self._holding if key.startswith(prefix))
        return found

    @cached_property
    def _met(self) -> dict[str, set[str]]:
        """By dependency or group: the dependencies, agents and workflows of its failures."""
        found: dict[str, set[str]] = defaultdict(set)
        latest = list(
            Failure.objects.order_by("-id").values_list(
                "task_id", "group_id", "dependency", "agent", "tool", "created_at"
            )[:_FAILURES_READ]
        )
        recent = [row for row in latest if row[5] > now() - _QUIET_WHEN_GRAVE]
        workflows = dict(
            Task.objects.filter(id__in={row[0] for row in recent}).values_list("id", "workflow")
        )
        for task_id, group, dependency, agent, tool, _ in recent:
            named = (
                ("dependency", dependency),
                ("agent", agent),
                ("agent", tool),
                ("workflow", workflows.get(task_id)),
            )
            for source in (f"group:{group}", f"dependency:{dependency}"):
                found[source].update(f"{kind}:{name}" for kind, name in named if name)
        return found

    def _failovers(self) -> Iterator[Seen]:
        if not latest_failover():
            return
        is_over = ~Q(alert__acknowledged_by="") | Q(began_at__lt=now() - _FAILOVER_SHOWN)
        signs = AlertCondition.objects.filter(is_over | Q(ended_at__isnull=False), kind="failover")
        over = set(signs.values_list("key", flat=True))
        for one in Failover.objects.order_by("id"):
            if (key := f"failover:{one.pk}") not in over:
                # A crash alone loses nothing that was committed.
                severity = TICKET if one.kind == Failover.CRASH else PAGE
                message = f"{one.describe()} {_what_is_lost(one)}"
                yield Seen(key, "failover", severity, message, "/tasks/", frozenset({key}))

    def _workers(self) -> Iterator[Seen]:
        if not served_workflows() and (
            names := set(Definition.objects.filter(kind="workflow").values_list("name", flat=True))
        ):
            stopped = frozenset(f"workflow:{name}" for name in names)
            yield Seen(
                "workers",
                "no_worker",
                PAGE,
                "No worker is alive, so no task moves.",
                "/workers/",
                _WORKERS,
                stopped,
                NO_WORKER_SECONDS,
            )

    def _breakers(self) -> Iterator[Seen]:
        for name, text in Dependency.objects.values_list("name", "condition"):
            # One that an operator has forced open is no news.
            if (condition := parse_condition(text)).opened_at is not None and not condition.forced:
                key, message = (
                    f"dependency:{name}",
                    f"The breaker of `{name}` is open ({condition.last_cause}).",
                )
                yield Seen(
                    key,
                    "breaker",
                    PAGE,
                    message,
                    "/dependencies/",
                    frozenset({key}),
                    frozenset(self._met[key]),
                )

    def _groups(self) -> Iterator[Seen]:
        file_failures()
        is_grave = Q(cause=Cause.BUG) | Q(error_type__in=_DAMAGE)
        recent = Q(last_seen_at__gt=now() - _QUIET) | Q(
            is_grave, last_seen_at__gt=now() - _QUIET_WHEN_GRAVE
        )
        groups = FailureGroup.objects.filter(recent, state=GroupState.OPEN).order_by("-latest_id")
        # Apart, so that a storm of lesser failures crowds out no page.
        grave, lesser = groups.filter(is_grave), groups.exclude(is_grave)
        for group in (*grave[:_MOST_GROUPS], *lesser[:_MOST_GROUPS]):
            key, link, what = (
                f"group:{group.pk}",
                f"/failures/{group.pk}/",
                f"`{group.name}` ({group.error_type}, {group.cause})",
            )
            if group.error_type in _DAMAGE:
                yield Seen(
                    key,
                    "signature",
                    PAGE,
                    f"A signature was refused in {what}.",
                    link,
                    frozenset({"signatures"}),
                    frozenset(self._met[key]),
                )
            elif group.cause == Cause.BUG:
                own = frozenset({f"bug in {group.name}"})
                yield Seen(
                    key,
                    "logic_error",
                    PAGE,
                    f"A logic error in {what}.",
                    link,
                    own,
                    frozenset(self._met[key]),
                )
            elif (
                key in self._holding or (group.reopened_at or group.first_seen_at) > now() - _QUIET
            ):
                met = frozenset(self._met[key])
                # Two failures in one workflow need not have one cause.
                close = frozenset(one for one in met if not one.startswith("workflow:"))
                follows = _WORKERS if group.error_type == WORKER_LOST else close | {key}
                kind, news = (
                    ("returning_group", "has come back")
                    if group.reopened_at
                    else ("new_group", "is new")
                )
                yield Seen(key, kind, TICKET, f"A failure of {what} {news}.", link, follows, met)

    def _guards(self) -> Iterator[Seen]:
        for agent, rule, message in RuleWarning.objects.filter(resolved_at=None).values_list(
            "agent", "rule", "message"
        ):
            yield Seen(
                f"rule:{agent} {rule}",
                "guard",
                TICKET,
                message,
                f"/agents/{agent}/",
                frozenset({f"agent:{agent}"}),
            )

    def _held(self) -> Iterator[Seen]:
        by_the_engine = Task.objects.filter(~Q(step="") | Q(crashes__gt=0), status=Status.HELD)
        held = by_the_engine.filter(is_paused=False).values_list("workflow")
        for name, count in held.annotate(count=Count("*")):
            message = f"`{name}` has {count:,} task{'s' * (count > 1)} held for a person."
            link = "/tasks/?" + urlencode({"status": "held", "workflow": name})
            yield Seen(
                f"held:{name}", "held", TICKET, message, link, frozenset({f"workflow:{name}"})
            )

    def _burns(self) -> Iterator[Seen]:
        # The narrowest scope first, since it says most about where to look.
        for one in reversed(dashboards.statuses(None)):
            is_wide = not one.scope.startswith(("agent:", "workflow:"))
            for standing in one.objectives:
                firing = (
                    (rule, burn)
                    for rule, burn in zip(BURN_RULES, standing.burns, strict=True)
                    if burn.is_firing
                )
                for rule, burn in firing:
                    speed = f"{burn.long_rate:.1f} times as fast as it may ({rule.name} burn)"
                    yield Seen(
                        f"burn:{standing.objective} {one.scope} {rule.name}",
                        BURN,
                        rule.severity,
                        f"{standing.title} of `{one.scope}` uses its error budget {speed}.",
                        "/slos/?" + urlencode({"scope": one.scope, "window": "24h"}),
                        frozenset({ANYTHING if is_wide else one.scope, one.scope}),
                        self._around(one.scope),
                        lingers=rule.short,
                    )

    def _around(self, scope: str) -> frozenset[str]:
        """An agent's burn is also that of the workflows in which it has been failing."""
        if not scope.startswith("agent:"):
            return frozenset()
        return frozenset(
            one
            for source, met in self._met.items()
            if source.startswith("group:") and scope in met
            for one in met
        )


def _what_is_lost(failover: Failover) -> str:
    if failover.kind == Failover.CRASH:
        return "A crash loses nothing. A copy lacks whatever was written after it was made."
    kept = failover.last_write_at
    since = f"after {kept:%Y-%m-%d %H:%M:%S} UTC" if kept else "last"
    return (
        f"What was written {since} may be lost, such as tasks after number "
        f"{failover.last_task_id} and the records of side effects."
    )
