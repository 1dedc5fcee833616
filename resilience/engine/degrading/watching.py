"""Periodic duties: the guard on each rule, and the end of an experiment that does harm."""

import json
import logging
from contextlib import suppress

from django.db import IntegrityError

from resilience.policy import guard
from resilience.policy.controls import Rule
from resilience.policy.experiments import Outcome
from resilience.store import controls, experiments, transaction
from resilience.store.changes import announce_other
from resilience.store.database import now
from resilience.store.models import AuditEntry, Concern, Experiment, Tally
from resilience.store.tallies import counts_since, this_minute

logger = logging.getLogger(__name__)

GUARD = "the guard"
_KEPT_MINUTES = 2 * 24 * 60


def guard_rules() -> None:
    in_force, window_start = (
        controls.controls_in_force().get(),
        this_minute() - guard.WINDOW_MINUTES,
    )
    concerns = {
        (agent, name): concern
        for (agent, name), counts in counts_since(window_start).items()
        if name and (concern := guard.judge(in_force.of(agent).rule(name), counts))
    }
    raised = {(one.agent, one.rule): one for one in Concern.objects.filter(resolved_at=None)}
    for (agent, name), concern in concerns.items():
        if concern.pauses and not in_force.of(agent).rule(name).paused:
            _pause(agent, name, window_start)
        if (agent, name) not in raised:
            _raise_concern(agent, name, f"The fallback `{name}` of `{agent}`: {concern.message}.")
    for (agent, name), row in raised.items():
        # A paused rule fires no more, but still needs a person.
        if (agent, name) not in concerns and not in_force.of(agent).rule(name).paused:
            Concern.objects.filter(id=row.pk).update(resolved_at=now())
            announce_other()
    if (old := Tally.objects.filter(minute__lt=this_minute() - _KEPT_MINUTES)).exists():
        old.delete()


def stop_harmful_experiments() -> None:
    for experiment in Experiment.objects.filter(state="running"):
        reading = experiments.measure(experiment)
        if reading.outcome is Outcome.HARMFUL:
            logger.warning("Stopping experiment %s. %s", experiment.pk, reading.verdict)
            with controls.changing_controls():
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
    row = controls.rule_row(agent, name)
    rule = Rule.model_validate_json(row.definition)
    was_paused = AuditEntry.objects.filter(
        task_id=None, target=controls.target_of(agent, name), actor=GUARD
    )
    since = int(row.changed_at.timestamp() // 60) + 1 if was_paused.exists() else window_start
    counts = counts_since(max(since, window_start), agent).get((agent, name), guard.Counts())
    if (concern := guard.judge(rule, counts)) and concern.pauses:
        with controls.changing_controls():
            if (latest := controls.rule_row(agent, name)).revision == row.revision:
                paused = rule.model_copy(update={"paused": concern.message})
                controls.write(latest, paused, GUARD, "pause", concern.message)


def _raise_concern(agent: str, name: str, message: str) -> None:
    # Another worker may have raised it a moment ago.
    with suppress(IntegrityError), transaction.atomic():
        Concern.objects.create(agent=agent, rule=name, message=message, opened_at=now())
        logger.warning("%s", message)
    announce_other()
