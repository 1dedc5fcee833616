"""Start and stop drills: a named fault, in a share of an agent's or a dependency's calls."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.db.config import config
from resilience.db.database import now
from resilience.db.models import Dependency, Drill
from resilience.db.queries import by_id
from resilience.engine.recovery.injected_faults import FAULTS
from resilience.errors import Forbidden, InvalidValue, NotFound
from resilience.fallback_rules.agent_list import find_definition
from resilience.fallback_rules.rule_store import changing_controls
from resilience.validation import check_choice, check_seconds, storable

LONGEST_SECONDS = 4 * 3600


@dataclass(frozen=True)
class DrillView:
    id: str
    kind: str
    target: str
    fault: str
    share: float
    author: str
    ends_at: datetime


def list_drills(actor: Actor) -> list[DrillView]:
    """Those that are running."""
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
    actor.require(Role.ADMIN)
    if not config().allows_drills:
        raise Forbidden(
            "Drills are off in production. Set RESILIENCE_DRILLS=1 here and on the workers."
        )
    kind, fault = (
        check_choice("kind", kind, ("agent", "dependency")),
        check_choice("fault", fault, FAULTS),
    )
    if not 0 < share <= 1 or check_seconds("drill's length", seconds) > LONGEST_SECONDS:
        raise InvalidValue(
            f"A drill takes up to 100% of the calls, for up to {LONGEST_SECONDS // 3600} hours."
        )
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


def stop_drill(actor: Actor, drill_id: str | int) -> None:
    """Whoever is on call may stop one."""
    actor.require(Role.OPERATOR)
    number = by_id(Drill.objects.all(), "drill", drill_id).pk
    with changing_controls():
        if Drill.objects.filter(id=number, ends_at__gt=now()).update(ends_at=now()):
            audit(
                actor,
                "stop",
                target=f"drill {number}",
                before={"running": True},
                after={"running": False},
            )
