"""The checks that find alert conditions, such as an open breaker or a burning error budget."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from datetime import timedelta
from functools import cached_property

from django.db import InterfaceError, InternalError, OperationalError
from django.db.models import OuterRef, Q, Subquery
from django.utils.http import urlencode

from resilience.alerts.grouping import ANYTHING, BURN, PAGE, TICKET, ActiveCondition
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
from resilience.diagnosis.causes import WORKER_LOST, Action, Cause
from resilience.diagnosis.counting import group_new_failures
from resilience.diagnosis.fingerprints import GroupState
from resilience.errors import StoreUnavailable
from resilience.fallback_rules.drill_breakers import was_opened_by_failures
from resilience.slos import dashboards
from resilience.slos.objectives import BURN_RULES
from resilience.statuses import Status
from resilience.tasks.results import served_workflows

logger = logging.getLogger(__name__)

# Long enough for a restart of the only worker.
NO_WORKER_SECONDS = 30.0
# A failure group's condition ends once the group has had no failure for this long.
_QUIET = timedelta(minutes=2)
# A bug or a tampered record does not fix itself, and may not cause another failure soon.
_QUIET_WHEN_SEVERE = timedelta(hours=1)
_INTEGRITY_ERRORS = ("DamagedCheckpoint", "DamagedEffect", "DamagedTask", "UnknownKey")
_FAILURES_READ = 2_000
_MOST_GROUPS = 100
_FAILOVER_SHOWN = timedelta(hours=24)
_WORKERS = frozenset({"workers"})


class ConditionFinder:
    """Runs every check once, to find the alert conditions that are active now.

    `active_keys` has the keys of the conditions that were active at the previous review.
    """

    def __init__(self, active_keys: Collection[str]) -> None:
        self._active_keys = active_keys
        # The previously active conditions whose check failed this time. They stay active.
        self.unchecked: set[str] = set()

    def find_all(self) -> list[ActiveCondition]:
        """Return the active conditions.

        Causes come before their effects, so that a cause gives the alert its title.
        """
        # Check groups before `_failure_topics` is cached. Otherwise a group that another process
        # has just created would seem unrelated to everything.
        groups = self._check("group:", self._groups)
        return [
            *self._check("failover:", self._failovers),
            *self._check("workers", self._workers),
            *self._check("dependency:", self._breakers),
            *groups,
            *self._check("rule:", self._rule_warnings),
            *self._check("held:", self._held),
            *self._check("burn:", self._burns),
        ]

    def _check(
        self, prefix: str, find: Callable[[], Iterator[ActiveCondition]]
    ) -> list[ActiveCondition]:
        """Run one check and log its error, so that one broken check does not block other alerts."""
        found: list[ActiveCondition] = []
        try:
            found.extend(find())
        except (StoreUnavailable, OperationalError, InterfaceError, InternalError) as error:
            # A statement that timed out affects only this check, but a lost connection affects all.
            if connection.connection is None or not connection.is_usable():
                raise
            logger.warning("The check for `%s` alert conditions failed. %s", prefix, error)
        except Exception:
            logger.exception("The check for `%s` alert conditions failed.", prefix)
        else:
            return found
        self.unchecked.update(key for key in self._active_keys if key.startswith(prefix))
        return found

    @cached_property
    def _failure_topics(self) -> dict[str, set[str]]:
        """The topics of recent real failures, by dependency or group."""
        found: dict[str, set[str]] = defaultdict(set)
        latest = list(
            Failure.objects.order_by("-id").values_list(
                "task_id", "group_id", "dependency", "agent", "tool", "created_at", "drill_id"
            )[:_FAILURES_READ]
        )
        recent = [row for row in latest if row[5] > now() - _QUIET_WHEN_SEVERE and not row[6]]
        workflows = dict(
            Task.objects.filter(id__in={row[0] for row in recent}).values_list("id", "workflow")
        )
        for task_id, group, dependency, agent, tool, *_ in recent:
            named = (
                ("dependency", dependency),
                ("agent", agent),
                ("agent", tool),
                ("workflow", workflows.get(task_id)),
            )
            for source in (f"group:{group}", f"dependency:{dependency}"):
                found[source].update(f"{kind}:{name}" for kind, name in named if name)
        return found

    def _failovers(self) -> Iterator[ActiveCondition]:
        if not latest_failover():
            return
        is_over = ~Q(alert__acknowledged_by="") | Q(began_at__lt=now() - _FAILOVER_SHOWN)
        conditions = AlertCondition.objects.filter(
            is_over | Q(ended_at__isnull=False), kind="failover"
        )
        over = set(conditions.values_list("key", flat=True))
        for one in Failover.objects.order_by("id"):
            if (key := f"failover:{one.pk}") not in over:
                # A crash alone loses nothing that was committed.
                severity = TICKET if one.kind == Failover.CRASH else PAGE
                message = f"{one.describe()} {_describe_data_loss(one)}"
                yield ActiveCondition(
                    key, "failover", severity, message, "/tasks/", frozenset({key})
                )

    def _workers(self) -> Iterator[ActiveCondition]:
        if not served_workflows() and (
            names := set(Definition.objects.filter(kind="workflow").values_list("name", flat=True))
        ):
            stopped = frozenset(f"workflow:{name}" for name in names)
            yield ActiveCondition(
                "workers",
                "no_worker",
                PAGE,
                "No worker is alive, so no task can run.",
                "/workers/",
                _WORKERS,
                stopped,
                NO_WORKER_SECONDS,
            )

    def _breakers(self) -> Iterator[ActiveCondition]:
        for name, text, drill_id in Dependency.objects.values_list("name", "condition", "drill_id"):
            if was_opened_by_failures(condition := parse_condition(text)):
                key, message = (
                    f"dependency:{name}",
                    f"The breaker of `{name}` is open ({condition.last_cause}), "
                    "so calls to it are blocked.",
                )
                yield ActiveCondition(
                    key,
                    "breaker",
                    PAGE,
                    message,
                    "/dependencies/",
                    frozenset({key}),
                    frozenset(self._failure_topics[key]),
                ).caused_by(drill_id)

    def _groups(self) -> Iterator[ActiveCondition]:
        group_new_failures()
        is_severe = Q(cause=Cause.BUG) | Q(error_type__in=_INTEGRITY_ERRORS)
        recent = Q(last_seen_at__gt=now() - _QUIET) | Q(
            is_severe, last_seen_at__gt=now() - _QUIET_WHEN_SEVERE
        )
        groups = FailureGroup.objects.filter(recent, state=GroupState.OPEN).order_by("-latest_id")
        # Limit each kind separately, so that a flood of minor failures cannot hide a page.
        severe, minor = groups.filter(is_severe), groups.exclude(is_severe)
        found = [*severe[:_MOST_GROUPS], *minor[:_MOST_GROUPS]]
        # A drill's failures have messages of their own, so no group has both kinds.
        latest = Failure.objects.filter(id__in=[group.latest_id for group in found])
        drill_ids = dict(latest.values_list("id", "drill_id"))
        for group in found:
            if condition := self._of_group(group):
                yield condition.caused_by(drill_ids.get(group.latest_id))

    def _of_group(self, group: FailureGroup) -> ActiveCondition | None:
        key, link, what = (
            f"group:{group.pk}",
            f"/failures/{group.pk}/",
            f"`{group.name}` ({group.error_type}, {group.cause})",
        )
        if group.error_type in _INTEGRITY_ERRORS:
            return ActiveCondition(
                key,
                "signature",
                PAGE,
                f"A signature check failed in {what}. Run `resilience verify`.",
                link,
                frozenset({"signatures"}),
                frozenset(self._failure_topics[key]),
            )
        if group.cause == Cause.BUG:
            own = frozenset({f"bug in {group.name}"})
            return ActiveCondition(
                key,
                "logic_error",
                PAGE,
                f"There is a logic error in {what}. The code needs a fix.",
                link,
                own,
                frozenset(self._failure_topics[key]),
            )
        if (
            any(one.partition(" ")[0] == key for one in self._active_keys)
            or (group.reopened_at or group.first_seen_at) > now() - _QUIET
        ):
            topics = frozenset(self._failure_topics[key])
            # Two failures in one workflow need not have one cause.
            specific = frozenset(one for one in topics if not one.startswith("workflow:"))
            joins = _WORKERS if group.error_type == WORKER_LOST else specific | {key}
            kind, headline = (
                ("returning_group", "A resolved failure has come back")
                if group.reopened_at
                else ("new_group", "There is a new kind of failure")
            )
            return ActiveCondition(key, kind, TICKET, f"{headline} in {what}.", link, joins, topics)
        return None

    def _rule_warnings(self) -> Iterator[ActiveCondition]:
        for agent, rule, message in RuleWarning.objects.filter(resolved_at=None).values_list(
            "agent", "rule", "message"
        ):
            yield ActiveCondition(
                f"rule:{agent} {rule}",
                "guard",
                TICKET,
                message,
                f"/agents/{agent}/",
                frozenset({f"agent:{agent}"}),
            )

    def _held(self) -> Iterator[ActiveCondition]:
        by_the_engine = Task.objects.filter(~Q(step="") | Q(crashes__gt=0), status=Status.HELD)
        at_its_step = Failure.objects.filter(
            task=OuterRef("id"), path=OuterRef("step"), repairs=OuterRef("repairs")
        )
        holds = at_its_step.filter(action=Action.HOLD).order_by("-id").values("drill_id")
        held = by_the_engine.filter(is_paused=False).annotate(drill=Subquery(holds[:1]))
        counts = Counter(held.values_list("workflow", "drill"))
        for (name, drill_id), count in counts.items():
            message = f"`{name}` has {count:,} task{'s' * (count > 1)} held for a person."
            link = "/tasks/?" + urlencode({"status": "held", "workflow": name})
            yield ActiveCondition(
                f"held:{name}", "held", TICKET, message, link, frozenset({f"workflow:{name}"})
            ).caused_by(drill_id)

    def _burns(self) -> Iterator[ActiveCondition]:
        # The narrowest scope first, since it says most about where to look.
        for one in reversed(dashboards.statuses(None)):
            is_wide = not one.scope.startswith(("agent:", "workflow:"))
            for status in one.objectives:
                firing = (
                    (rule, burn)
                    for rule, burn in zip(BURN_RULES, status.burns, strict=True)
                    if burn.is_firing
                )
                for rule, burn in firing:
                    speed = f"{burn.long_rate:.1f} times as fast as allowed ({rule.name} burn)"
                    yield ActiveCondition(
                        f"burn:{status.objective} {one.scope} {rule.name}",
                        BURN,
                        rule.severity,
                        f"{status.title} of `{one.scope}` is using its error budget {speed}.",
                        "/slos/?" + urlencode({"scope": one.scope, "window": "24h"}),
                        frozenset({ANYTHING if is_wide else one.scope, one.scope}),
                        self._related_topics(one.scope),
                        linger_seconds=rule.short,
                    )

    def _related_topics(self, scope: str) -> frozenset[str]:
        """Return the topics of the failure groups in which an agent has recently failed.

        An agent's burn also explains the burn of the workflows in which it has been failing.
        """
        if not scope.startswith("agent:"):
            return frozenset()
        return frozenset(
            one
            for source, topics in self._failure_topics.items()
            if source.startswith("group:") and scope in topics
            for one in topics
        )


def _describe_data_loss(failover: Failover) -> str:
    if failover.kind == Failover.CRASH:
        return (
            "A crash loses no data. If this database is a copy, "
            "it lacks whatever was written after the copy was made."
        )
    last_write_at = failover.last_write_at
    data = (
        f"Data written after {last_write_at:%Y-%m-%d %H:%M:%S} UTC"
        if last_write_at
        else "The latest data"
    )
    return (
        f"{data} may be lost, such as tasks after number "
        f"{failover.last_task_id} and the records of side effects."
    )
