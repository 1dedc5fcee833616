"""Start and stop drills, which inject a fault into some of an agent's or a dependency's calls."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.db.config import config
from resilience.db.database import now
from resilience.db.models import Dependency, Drill
from resilience.db.queries import by_id
from resilience.errors import Forbidden, InvalidValue, NotFound
from resilience.fallback_rules.agent_list import find_definition
from resilience.fallback_rules.drill_faults import FAULTS
from resilience.fallback_rules.rule_store import changing_controls
from resilience.validation import check_choice, check_seconds, storable

LONGEST_SECONDS = 4 * 3600


@dataclass(frozen=True)
class DrillView:
    """One running drill, as the pages and the API show it."""

    id: str
    kind: str
    target: str
    fault: str
    share: float
    author: str
    ends_at: datetime


def list_drills(actor: Actor) -> list[DrillView]:
    """Return the drills that are running."""
    actor.require(Role.VIEWER)
    running = Drill.objects.filter(ends_at__gt=now()).order_by("id")
    return [
        DrillView(str(number), *rest)
        for number, *rest in running.values_list(*DrillView.__annotations__)
    ]


def start_drill(
    actor: Actor,
    kind: str,
    target: str,
    fault: str,
    *,
    share: float = 1.0,
    seconds: float = 300,
    reason: str = "",
) -> str:
    """Start injecting `fault` into a share of the target's calls, and return the drill's id.

    `kind` says whether `target` names an `agent` or a `dependency`.
    """
    actor.require(Role.ADMIN)
    if not config().allows_drills:
        raise Forbidden(
            "Drills are off in production. Set RESILIENCE_DRILLS=1 here and on the workers."
        )
    kind, fault = (
        check_choice("kind", kind, ("agent", "dependency")),
        check_choice("fault", fault, FAULTS),
    )
    if not 0 < share <= 1:
        problem = "A drill's share must be above 0% and at most 100% of the calls."
        raise InvalidValue(problem).at("share")
    if check_seconds("drill's length", seconds) > LONGEST_SECONDS:
        raise InvalidValue(f"A drill can last up to {LONGEST_SECONDS // 3600} hours.")
    if kind == "agent":
        find_definition(target)
    elif not Dependency.objects.filter(name=storable(target)).exists():
        raise NotFound(f"No worker has declared a dependency `{storable(target)[:200]}`.")
    with changing_controls():
        when = {"started_at": now(), "ends_at": now() + timedelta(seconds=seconds)}
        drill = Drill.objects.create(
            kind=kind, target=target, fault=fault, share=share, author=actor.name, **when
        )
        after = {kind: target, "fault": fault, "share": share, "seconds": seconds}
        audit(actor, "start", target=f"drill {drill.pk}", reason=check_reason(reason), after=after)
    return str(drill.pk)


def stop_drill(actor: Actor, drill_id: str | int, reason: str = "") -> bool:
    """Stop a drill early, and return False if it had already ended.

    Any operator may stop one, although only an admin may start one.
    """
    actor.require(Role.OPERATOR)
    number, reason = by_id(Drill.objects.all(), "drill", drill_id).pk, check_reason(reason)
    with changing_controls():
        if stopped := Drill.objects.filter(id=number, ends_at__gt=now()).update(ends_at=now()):
            before, after = {"running": True}, {"running": False}
            audit(
                actor, "stop", target=f"drill {number}", reason=reason, before=before, after=after
            )
    return bool(stopped)
