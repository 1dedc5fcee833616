"""Operators' operations on an objective's target: set it for a scope, or reset it."""

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.db import connections
from resilience.db.live_updates import announce_other
from resilience.db.models import Target
from resilience.errors import InvalidValue
from resilience.slos.dashboards import check_scope
from resilience.slos.objectives import LONGEST_DAYS, OBJECTIVES, TargetSpec, is_edge
from resilience.slos.rollups import TargetLookup
from resilience.validation import check_choice, check_count, check_seconds


def set_target(
    actor: Actor,
    objective: str,
    *,
    scope: str = "",
    target: float | None,
    days: int | None = None,
    seconds: float | None = None,
    reason: str = "",
) -> None:
    """Set an objective's target for a scope.

    A target of None turns the objective off. `days` and `seconds` keep their values unless they are
    given.
    """
    actor.require(Role.OPERATOR)
    objective, scope = check_choice("objective", objective, OBJECTIVES), check_scope(scope)
    before = TargetLookup().of(scope, objective)
    if target is not None and not 0.01 <= target <= 0.99999:
        raise InvalidValue("The target must be a share from 1% to 99.999%.")
    if seconds is not None and before.seconds is None:
        raise InvalidValue(f"`{objective}` does not measure a duration, so it takes no seconds.")
    if seconds is not None and not is_edge(check_seconds("duration", seconds)):
        raise InvalidValue("Give the seconds to two significant digits, such as 7.5 or 120.")
    days = before.days if days is None else check_count("window in days", days, 1, LONGEST_DAYS)
    after = TargetSpec(target, days, seconds or before.seconds)
    with connections.atomic():
        Target.objects.update_or_create(scope=scope, objective=objective, defaults=after._asdict())
        _audit_change(actor, "set target", scope, objective, before, reason)


def reset_target(actor: Actor, objective: str, *, scope: str = "", reason: str = "") -> None:
    """Remove a scope's own target for an objective, so that the scope inherits its target again."""
    actor.require(Role.OPERATOR)
    objective, scope = check_choice("objective", objective, OBJECTIVES), check_scope(scope)
    before = TargetLookup().of(scope, objective)
    with connections.atomic():
        if Target.objects.filter(scope=scope, objective=objective).delete()[0]:
            _audit_change(actor, "reset target", scope, objective, before, reason)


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
