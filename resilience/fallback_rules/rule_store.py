"""Store and cache operators' controls: levels, rules, experiments, drills and workflow pauses."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

from resilience.db import connections
from resilience.db.cached_settings import Snapshot, note_change
from resilience.db.database import database, now
from resilience.db.live_updates import announce_other
from resilience.db.models import AgentSwitch, AuditEntry, FallbackRule, Setting
from resilience.db.per_process import per_process
from resilience.fallback_rules.rules import Candidate, Controls, Rule, Switch

DEFAULT_CONTROLS = Controls()
# The stored name of the actor in the audit log, for automatic pauses and stops.
AUTOMATIC_ACTOR = "the guard"

_READ_RULES = "SELECT agent, name, definition FROM resilience_fallbackrule"
_READ_SWITCHES = "SELECT agent, definition FROM resilience_agentswitch"
_READ_EXPERIMENTS = (
    "SELECT agent, id, share, candidate FROM resilience_experiment WHERE state = 'running'"
)
_READ_DRILLS = "SELECT kind, target, fault, share, ends_at FROM resilience_drill WHERE ends_at > $1"
_READ_PAUSES = "SELECT workflow FROM resilience_workflowpause"


class RunningExperiment(NamedTuple):
    """A running experiment, with the complete settings of its candidate arm."""

    id: int
    share: float
    candidate: Controls


class RunningDrill(NamedTuple):
    """A running drill: which fault to inject into which calls, and until when."""

    kind: str
    target: str
    fault: str
    share: float
    ends_at: datetime


class InForce(NamedTuple):
    """All the controls that operators have set, as one process has cached them."""

    controls: dict[str, Controls]
    experiments: dict[str, RunningExperiment]
    drills: list[RunningDrill]
    paused_workflows: frozenset[str]

    def of(self, agent: str) -> Controls:
        """Return an agent's controls, or the defaults if nobody has changed them."""
        return self.controls.get(agent, DEFAULT_CONTROLS)


def _read() -> InForce:
    execute = database().execute
    parts: dict[str, dict[str, Any]] = defaultdict(lambda: {"rules": {}})
    for agent, name, text in execute(_READ_RULES):
        parts[agent]["rules"][name] = Rule.model_validate_json(text)
    for agent, text in execute(_READ_SWITCHES):
        parts[agent]["switch"] = Switch.model_validate_json(text)
    controls = {agent: Controls(**fields) for agent, fields in parts.items()}
    experiments = {
        agent: RunningExperiment(
            number,
            share,
            controls.get(agent, DEFAULT_CONTROLS).with_candidate(
                Candidate.model_validate_json(text)
            ),
        )
        for agent, number, share, text in execute(_READ_EXPERIMENTS)
    }
    drills = [RunningDrill(*row) for row in execute(_READ_DRILLS, (now(),))]
    paused = frozenset(name for (name,) in execute(_READ_PAUSES))
    return InForce(controls, experiments, drills, paused)


@per_process
def controls_in_force() -> Snapshot[InForce]:
    """Return this process's cached copy of the controls."""
    return Snapshot(Setting.CONTROLS, _read)


@contextmanager
def changing_controls() -> Iterator[None]:
    """Open a transaction for changing controls. Every process reloads them after it commits."""
    with connections.atomic():
        note_change(Setting.CONTROLS)
        yield
        connections.on_commit(announce_other)


def rule_row(agent: str, name: str) -> FallbackRule:
    """Return a rule's stored row, or an unsaved row with the defaults."""
    found = FallbackRule.objects.filter(agent=agent, name=name).first()
    return found or FallbackRule(agent=agent, name=name, definition="{}", revision=0)


def switch_row(agent: str) -> AgentSwitch:
    """Return the row with an agent's level and parameters, or an unsaved row with the defaults."""
    found = AgentSwitch.objects.filter(agent=agent).first()
    return found or AgentSwitch(agent=agent, definition="{}", revision=0)


def stored_controls(agent: str) -> Controls:
    """Read an agent's controls through the ORM, and so inside the caller's transaction."""
    rows = FallbackRule.objects.filter(agent=agent).values_list("name", "definition")
    rules = {name: Rule.model_validate_json(text) for name, text in rows}
    return Controls(switch=Switch.model_validate_json(switch_row(agent).definition), rules=rules)


def target_of(agent: str, rule: str = "") -> str:
    """Return the name under which the audit log records changes to an agent or one of its rules."""
    return f"rule {agent} {rule}" if rule else f"agent {agent}"


def write(
    row: FallbackRule | AgentSwitch, value: Rule | Switch, author: str, action: str, reason: str
) -> None:
    """Save and audit a rule or a switch if it has changed. Call it inside `changing_controls`."""
    text = value.model_dump_json(exclude_defaults=True)
    if text != row.definition:
        target = target_of(row.agent, row.name if isinstance(row, FallbackRule) else "")
        AuditEntry.objects.create(
            actor=author,
            action=action,
            target=target,
            reason=reason,
            before=row.definition,
            after=text,
        )
        row.definition, row.revision, row.changed_at = text, row.revision + 1, now()
        row.save()
