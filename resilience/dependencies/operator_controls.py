"""What operators do with dependencies: list them, force their breakers and change their limits."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from django.db.models import Count

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.access.masking import sees_everything
from resilience.authoring.dependencies import checked_limits
from resilience.db.database import timestamp
from resilience.db.live_updates import announce_other
from resilience.db.models import Dependency, Waiter
from resilience.dependencies import breakers
from resilience.dependencies.breakers import BreakerState, Condition
from resilience.dependencies.shared_state import condition_of, parse_condition
from resilience.errors import NotFound
from resilience.hashing import short_digest
from resilience.statuses import MOVING
from resilience.validation import check_choice, check_version, storable

MODES = ("auto", BreakerState.OPEN.value, BreakerState.CLOSED.value)
# The action under which the audit log records a change of mode.
FORCE_BREAKER = "force breaker"


@dataclass(frozen=True)
class DependencyView:
    """A dependency's breaker, limits and queue, as operators see them."""

    name: str
    breaker: str
    # `auto`, or the state that an operator has forced.
    mode: str
    failures_in_a_row: int
    opens_after: int
    last_failure: str
    opened_at: datetime | None
    probe_at: datetime | None
    waiting: int
    # Counted only under a limit of concurrency.
    running: int
    rate: float | None
    concurrency: int | None
    # An operator's limits, which replace the code's.
    set_rate: float | None
    set_concurrency: int | None
    declared_rate: float | None
    declared_concurrency: int | None
    repairs: int
    # Pass it as `based_on` when you set the limits, so that you replace nobody's change.
    limits_version: str

    @property
    def declared_limits(self) -> str:
        return describe_limits(self.declared_rate, self.declared_concurrency)


def describe_limits(rate: float | None, concurrency: int | None) -> str:
    """Say in words what a rate and a concurrency allow."""
    pace = f"at most {rate:g} calls per second" if rate else "no limit on calls per second"
    at_once = (
        f"at most {concurrency:,} calls at once" if concurrency else "no limit on calls at once"
    )
    return f"{pace}, and {at_once}"


def list_dependencies(actor: Actor) -> list[DependencyView]:
    """List the dependencies, with those whose breakers are open first."""
    actor.require(Role.VIEWER)
    waiters = Waiter.objects.filter(task__status__in=MOVING)
    waiting = dict(waiters.values_list("dependency").annotate(Count("id")))
    stored = Dependency.objects.values_list("name", "condition")
    conditions = {name: parse_condition(text) for name, text in stored}
    if not sees_everything(actor):
        # Nothing says which task a failure's text is from, and so what is sensitive in it.
        conditions = {n: one._replace(last_failure=one.last_cause) for n, one in conditions.items()}
    views = [_view(name, one, waiting.get(name, 0)) for name, one in conditions.items()]
    return sorted(views, key=lambda view: (view.breaker == BreakerState.CLOSED, view.name))


def count_open_breakers(actor: Actor) -> int:
    actor.require(Role.VIEWER)
    conditions = Dependency.objects.values_list("condition", flat=True)
    return sum(parse_condition(text).is_open for text in conditions)


def force_breaker(actor: Actor, name: str, mode: str, reason: str = "") -> DependencyView:
    """Set a breaker to `open`, `closed` or `auto`.

    `open` stops all calls, probes too. `closed` lets every call through, even if calls keep
    failing.
    """
    actor.require(Role.OPERATOR)
    mode = check_choice("mode", mode, MODES)
    state = None if mode == "auto" else BreakerState(mode)
    return _change(
        actor, name, FORCE_BREAKER, reason, lambda old: breakers.force(old, timestamp(), state)
    )


def set_limits(
    actor: Actor,
    name: str,
    rate: float | None,
    concurrency: int | None,
    reason: str = "",
    based_on: str | None = None,
) -> DependencyView:
    """Override a dependency's rate and concurrency. None goes back to the code's limit."""
    actor.require(Role.OPERATOR)
    given = {"rate": rate, "concurrency": concurrency}
    limits = checked_limits({key: value for key, value in given.items() if value is not None})

    def rule(old: Condition) -> Condition:
        now_has = describe_limits(old.rate, old.concurrency)
        check_version(based_on, _limits_version(old), f"`{name}` now has {now_has}.")
        changed = old._replace(
            set_rate=limits.get("rate"), set_concurrency=limits.get("concurrency")
        )
        # Times that were reserved at a slower rate must not delay calls at the faster one.
        return changed._replace(
            next_call_at=min(old.next_call_at, timestamp() + 1 / (changed.rate or 1))
        )

    return _change(actor, name, "set limits", reason, rule)


def audit_target(name: str) -> str:
    """Return the name under which the audit log records changes to a dependency."""
    return f"dependency {name}"


def _change(
    actor: Actor, name: str, action: str, reason: str, rule: Callable[[Condition], Condition]
) -> DependencyView:
    reason = check_reason(reason)
    if not Dependency.objects.filter(name=storable(name)).exists():
        raise NotFound(f"No worker has declared a dependency `{storable(name)[:200]}`.")
    shared = condition_of(name)
    shared.view(within=0)
    before, after = shared.change(lambda old: (new := rule(old), (_settings(old), _settings(new))))
    if before != after:
        audit(actor, action, target=audit_target(name), reason=reason, before=before, after=after)
        announce_other()
    return next(view for view in list_dependencies(actor) if view.name == name)


def _limits_version(one: Condition) -> str:
    return short_digest(one.set_rate, one.set_concurrency)


def _settings(one: Condition) -> str:
    return json.dumps(
        {"mode": one.forced or "auto", "rate": one.set_rate, "concurrency": one.set_concurrency}
    )


def _view(name: str, one: Condition, waiting: int) -> DependencyView:
    def moment(seconds: float | None) -> datetime | None:
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC)

    return DependencyView(
        name=name,
        breaker=one.state(timestamp()).value,
        mode=one.forced or "auto",
        failures_in_a_row=one.failures,
        opens_after=one.declared.opens_after,
        last_failure=one.last_failure,
        opened_at=moment(one.opened_at),
        probe_at=moment(one.probe_at if one.is_open and not one.forced else None),
        waiting=waiting,
        running=sum(one.running.values()),
        rate=one.rate,
        concurrency=one.concurrency,
        set_rate=one.set_rate,
        set_concurrency=one.set_concurrency,
        declared_rate=one.declared.rate,
        declared_concurrency=one.declared.concurrency,
        repairs=one.repairs,
        limits_version=_limits_version(one),
    )
