"""Periodic duties: the guard on each rule, and the end of an experiment that does harm."""

import json
import logging
from contextlib import suppress

from django.db import IntegrityError

from resilience.db import connections
from resilience.db.database import now
from resilience.db.live_updates import announce_other
from resilience.db.models import AuditEntry, Experiment, RuleCounter, RuleWarning
from resilience.fallback_rules import experiment_arms, rule_store, rules
from resilience.fallback_rules.experiment_statistics import Outcome
from resilience.fallback_rules.rule_counters import counts_since, this_minute
from resilience.fallback_rules.rules import Rule

logger = logging.getLogger(__name__)

GUARD = "the guard"
_KEPT_MINUTES = 2 * 24 * 60


def guard_rules() -> None:
    in_force, window_start = (
        rule_store.controls_in_force().get(),
        this_minute() - rules.WINDOW_MINUTES,
    )
    concerns = {
        (agent, name): concern
        for (agent, name), counts in counts_since(window_start).items()
        if name and (concern := rules.judge(in_force.of(agent).rule(name), counts))
    }
    raised = {(one.agent, one.rule): one for one in RuleWarning.objects.filter(resolved_at=None)}
    for (agent, name), concern in concerns.items():
        if concern.pauses and not in_force.of(agent).rule(name).paused:
            _pause(agent, name, window_start)
        if (agent, name) not in raised:
            _raise_concern(agent, name, f"The fallback `{name}` of `{agent}`: {concern.message}.")
    for (agent, name), row in raised.items():
        # A paused rule fires no more, but still needs a person.
        if (agent, name) not in concerns and not in_force.of(agent).rule(name).paused:
            RuleWarning.objects.filter(id=row.pk).update(resolved_at=now())
            announce_other()
    if (old := RuleCounter.objects.filter(minute__lt=this_minute() - _KEPT_MINUTES)).exists():
        old.delete()


def stop_harmful_experiments() -> None:
    for experiment in Experiment.objects.filter(state="running"):
        reading = experiment_arms.measure(experiment)
        if reading.outcome is Outcome.HARMFUL:
            logger.warning("Stopping experiment %s. %s", experiment.pk, reading.verdict)
            with rule_store.changing_controls():
                end_experiment(experiment, "stopped", GUARD, reading.verdict)


def end_experiment(experiment: Experiment, state: str, author: str, reason: str) -> None:
    """Inside `changing_controls`."""
    ended = {"state": state, "ended_at": experiment.ended_at or now(), "ended_for": reason}
    if Experiment.objects.filter(id=experiment.pk, state=experiment.state).update(**ended):
        target = f"experiment {experiment.pk}"
        AuditEntry.objects.create(
            actor=author,
            action=f"mark {state}",
            target=target,
            reason=reason,
            before=json.dumps({"state": experiment.state}),
            after=json.dumps({"state": state}),
        )


def _pause(agent: str, name: str, window_start: int) -> None:
    """One that an operator has let go on is paused only for what it has done since."""
    row = rule_store.rule_row(agent, name)
    rule = Rule.model_validate_json(row.definition)
    was_paused = AuditEntry.objects.filter(
        task_id=None, target=rule_store.target_of(agent, name), actor=GUARD
    )
    since = int(row.changed_at.timestamp() // 60) + 1 if was_paused.exists() else window_start
    counts = counts_since(max(since, window_start), agent).get((agent, name), rules.Counts())
    if (concern := rules.judge(rule, counts)) and concern.pauses:
        with rule_store.changing_controls():
            if (latest := rule_store.rule_row(agent, name)).revision == row.revision:
                paused = rule.model_copy(update={"paused": concern.message})
                rule_store.write(latest, paused, GUARD, "pause", concern.message)


def _raise_concern(agent: str, name: str, message: str) -> None:
    # Another worker may have raised it a moment ago.
    with suppress(IntegrityError), connections.atomic():
        RuleWarning.objects.create(agent=agent, rule=name, message=message, opened_at=now())
        logger.warning("%s", message)
    announce_other()
