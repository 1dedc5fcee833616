"""Maintenance jobs that warn about or pause fallback rules, and stop harmful experiments."""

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


_KEPT_MINUTES = 2 * 24 * 60


def guard_rules() -> None:
    """Open and resolve rule warnings from the recent counts, and pause the rules that call for it.

    It also deletes old counters.
    """
    in_force, window_start = (
        rule_store.controls_in_force().get(),
        this_minute() - rules.WINDOW_MINUTES,
    )
    warnings = {
        (agent, name): warning
        for (agent, name), counts in counts_since(window_start).items()
        if name and (warning := rules.warning_for(in_force.of(agent).rule(name), counts))
    }
    already_open = {
        (one.agent, one.rule): one for one in RuleWarning.objects.filter(resolved_at=None)
    }
    for (agent, name), warning in warnings.items():
        if warning.pauses and not in_force.of(agent).rule(name).paused:
            _pause(agent, name, window_start)
        if (agent, name) not in already_open:
            _open_warning(agent, name, f"The fallback `{name}` of `{agent}`: {warning.message}.")
    for (agent, name), row in already_open.items():
        # A paused rule no longer fires, but its warning stays open until a person acts.
        if (agent, name) not in warnings and not in_force.of(agent).rule(name).paused:
            RuleWarning.objects.filter(id=row.pk).update(resolved_at=now())
            announce_other()
    if (old := RuleCounter.objects.filter(minute__lt=this_minute() - _KEPT_MINUTES)).exists():
        old.delete()


def stop_harmful_experiments() -> None:
    """Stop each running experiment whose candidate clearly lowers success or satisfaction."""
    for experiment in Experiment.objects.filter(state="running"):
        reading = experiment_arms.measure(experiment)
        if reading.outcome is Outcome.HARMFUL:
            logger.warning("Stopping experiment %s. %s", experiment.pk, reading.verdict)
            with rule_store.changing_controls():
                end_experiment(experiment, "stopped", rule_store.AUTOMATIC_ACTOR, reading.verdict)


def end_experiment(experiment: Experiment, state: str, author: str, reason: str) -> None:
    """Mark an experiment as stopped or promoted, and audit that.

    Call it inside `changing_controls`.
    """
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
    """Pause a rule if its counts still call for it.

    If an operator has resumed the rule after an earlier pause, only the calls since then count.
    """
    row = rule_store.rule_row(agent, name)
    rule = Rule.model_validate_json(row.definition)
    was_paused = AuditEntry.objects.filter(
        task_id=None, target=rule_store.target_of(agent, name), actor=rule_store.AUTOMATIC_ACTOR
    )
    since = int(row.changed_at.timestamp() // 60) + 1 if was_paused.exists() else window_start
    counts = counts_since(max(since, window_start), agent).get((agent, name), rules.Counts())
    if (warning := rules.warning_for(rule, counts)) and warning.pauses:
        with rule_store.changing_controls():
            if (latest := rule_store.rule_row(agent, name)).revision == row.revision:
                paused = rule.model_copy(update={"paused": warning.message})
                rule_store.write(
                    latest, paused, rule_store.AUTOMATIC_ACTOR, "pause", warning.message
                )


def _open_warning(agent: str, name: str, message: str) -> None:
    # Another worker may have raised it a moment ago.
    with suppress(IntegrityError), connections.atomic():
        RuleWarning.objects.create(agent=agent, rule=name, message=message, opened_at=now())
        logger.warning("%s", message)
    announce_other()
