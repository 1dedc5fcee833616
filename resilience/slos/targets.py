"""Operators' operations on an objective's target: set it for a scope, or reset it."""

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.db import connections
from resilience.db.live_updates import announce_other
from resilience.db.models import Setting, Target
from resilience.errors import InvalidValue
from resilience.slos.dashboards import check_scope
from resilience.slos.objectives import LONGEST_DAYS, OBJECTIVES, TargetSpec, is_edge
from resilience.slos.rollups import TargetLookup
from resilience.validation import check_choice, check_count, check_seconds, check_version


def set_target(
    actor: Actor,
    objective: str,
    *,
    scope: str = "",
    target: float | None,
    days: int | None = None,
    seconds: float | None = None,
    reason: str = "",
    based_on: str | None = None,
) -> TargetSpec:
    """Set an objective's target for a scope, and return it.

    A target of None turns the objective off. `days` and `seconds` keep their values unless they are
    given.
    """
    actor.require(Role.OPERATOR)
    objective, scope = check_choice("objective", objective, OBJECTIVES), check_scope(scope)
    if target is not None and not 0.01 <= target <= 0.99999:
        raise InvalidValue("The target must be a share from 1% to 99.999%.").at("target")
    if seconds is not None and OBJECTIVES[objective].default.seconds is None:
        problem = f"`{objective}` does not measure a duration, so it takes no seconds."
        raise InvalidValue(problem).at("seconds")
    if seconds is not None and not is_edge(check_seconds("seconds", seconds)):
        problem = "Give the seconds to two significant digits, such as 7.5 or 120."
        raise InvalidValue(problem).at("seconds")
    if days is not None:
        check_count("days", days, 1, LONGEST_DAYS)
    with connections.atomic():
        before = _lock(scope, objective, based_on)
        after = TargetSpec(target, days or before.days, seconds or before.seconds)
        Target.objects.update_or_create(scope=scope, objective=objective, defaults=after._asdict())
        _audit_change(actor, "set target", scope, objective, before, reason)
    return after


def reset_target(
    actor: Actor, objective: str, *, scope: str = "", reason: str = "", based_on: str | None = None
) -> TargetSpec:
    """Remove a scope's own target for an objective, and return the one that it then inherits."""
    actor.require(Role.OPERATOR)
    objective, scope = check_choice("objective", objective, OBJECTIVES), check_scope(scope)
    with connections.atomic():
        before = _lock(scope, objective, based_on)
        if Target.objects.filter(scope=scope, objective=objective).delete()[0]:
            _audit_change(actor, "reset target", scope, objective, before, reason)
        return TargetLookup().of(scope, objective)


def _lock(scope: str, objective: str, based_on: str | None) -> TargetSpec:
    """Lock the targets, check the version, and return the target that applies now."""
    # One row locks them all, because an inherited target has no row of its own.
    Setting.write("changing targets", "")
    targets = TargetLookup()
    current = targets.of(scope, objective)
    now_has = f"{OBJECTIVES[objective].title} now has {current.describe()}."
    check_version(based_on, targets.version_of(scope, objective), now_has)
    return current


def _audit_change(
    actor: Actor, action: str, scope: str, objective: str, before: TargetSpec, reason: str
) -> None:
    after, target = TargetLookup().of(scope, objective), f"objective {objective} {scope}"
    audit(
        actor,
        action,
        target=target,
        reason=check_reason(reason),
        before=before._asdict(),
        after=after._asdict(),
    )
    connections.on_commit(announce_other)
