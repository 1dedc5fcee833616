"""Assign traffic to an experiment's arms, measure the arms, and stop a harmful experiment."""

import json
import logging
from dataclasses import asdict, replace
from typing import Any

from django.db.models import (
    Case,
    Count,
    Exists,
    F,
    FloatField,
    Func,
    OuterRef,
    Q,
    Subquery,
    Sum,
    When,
)
from django.db.models.functions import Coalesce
from pydantic import TypeAdapter

from resilience.db.database import database, now
from resilience.db.models import (
    Assignment,
    AuditEntry,
    Experiment,
    Failure,
    ModelCall,
)
from resilience.fallback_rules import experiment_statistics, rule_store
from resilience.fallback_rules.experiment_statistics import (
    ExperimentOutcome,
    ExperimentResults,
    Metric,
    Sample,
)
from resilience.fallback_rules.first_outcomes import with_first_outcomes
from resilience.fallback_rules.rule_store import RunningExperiment
from resilience.fallback_rules.rules import is_in_share
from resilience.hashing import short_digest
from resilience.statuses import Status

_ASSIGN = """
    INSERT INTO resilience_assignment (experiment_id, unit, is_candidate, task_id)
    VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING is_candidate"""
_READ_ARM = "SELECT is_candidate FROM resilience_assignment WHERE experiment_id = $1 AND unit = $2"
logger = logging.getLogger(__name__)


def is_candidate(experiment: RunningExperiment, unit: object, task_id: int | None) -> bool:
    """Whether `unit`, a subject or a task, is in the experiment's candidate arm.

    The first call for a unit stores its arm, and the task that will be measured. Without a task,
    it stores nothing.
    """
    key = (experiment.id, short_digest(unit))
    chosen = is_in_share(experiment.share, "experiment", *key)
    assigned = task_id and database().execute(_ASSIGN, (*key, chosen, task_id))
    stored = assigned or database().execute(_READ_ARM, key)
    return bool(stored[0][0]) if stored else chosen


class _Seconds(Func):
    template = "EXTRACT(EPOCH FROM %(expressions)s)"
    output_field = FloatField()

    def as_sqlite(self, compiler: Any, connection: Any, **_: Any) -> Any:
        return self.as_sql(compiler, connection, template="(%(expressions)s) / 1e6")


def results_of(experiment: Experiment) -> ExperimentResults:
    """Return a running experiment's results so far, or the final results of one that has ended."""
    if experiment.final_results:
        return TypeAdapter(ExperimentResults).validate_json(experiment.final_results)
    results = _measure(experiment)
    if experiment.state == "running":
        return results
    # It ended before final results were stored. An automatic stop still tells its verdict.
    stops = AuditEntry.objects.filter(task_id=None, target=f"experiment {experiment.pk}")
    if stops.filter(actor=rule_store.AUTOMATIC_ACTOR).exists():
        results = replace(results, outcome=ExperimentOutcome.HARMFUL, verdict=experiment.ended_for)
    unset = Experiment.objects.filter(id=experiment.pk, final_results="")
    unset.update(final_results=json.dumps(asdict(results)))
    return results


def _measure(experiment: Experiment) -> ExperimentResults:
    """Compare the experiment's arms on the first outcomes of their tasks.

    A task that was cancelled, or met a drill's fault, says nothing about its arm and is left out.
    """
    has_ended = Q(status__in=(Status.SUCCEEDED, Status.FAILED))
    until_first_outcome = Q(
        task_id=OuterRef("task_id"), created_at__lte=Coalesce(OuterRef("first_ended_at"), now())
    )
    calls = ModelCall.objects.filter(until_first_outcome).values("task_id")
    paid = Subquery(calls.annotate(paid=Sum("cost")).values("paid"))
    values = {
        Metric.SUCCESS: Case(When(status=Status.SUCCEEDED, then=1.0), When(has_ended, then=0.0)),
        Metric.SATISFACTION: Case(When(accepted=True, then=1.0), When(accepted=False, then=0.0)),
        Metric.LATENCY: Case(When(has_ended, then=_Seconds(F("ended_at") - F("task__created_at")))),
        Metric.COST: Case(When(has_ended, then=Coalesce(paid, 0.0))),
    }
    sums: dict[str, Any] = {}
    for metric, value in values.items():
        squares = value if metric in experiment_statistics.RATES else value * value
        sums |= {
            f"{metric}_0": Count(value),
            f"{metric}_1": Sum(value),
            f"{metric}_2": Sum(squares),
        }
    assigned = Assignment.objects.filter(experiment=experiment)
    drilled = Failure.objects.filter(until_first_outcome, drill_id__isnull=False)
    measured = with_first_outcomes(assigned.filter(~Exists(drilled)))
    rows = measured.values("is_candidate").annotate(**sums)
    by_arm: dict[bool, Any] = {row["is_candidate"]: row for row in rows}
    arms = [by_arm.get(arm, {}) for arm in (False, True)]

    def sample(arm: Any, metric: Metric) -> Sample:
        size, total, squares = (arm.get(f"{metric}_{n}") or 0 for n in range(3))
        return Sample(size, float(total), float(squares))

    samples = {metric: (sample(arms[0], metric), sample(arms[1], metric)) for metric in values}
    sizes = dict(assigned.values_list("is_candidate").annotate(Count("id")))
    units = (sizes.get(False, 0), sizes.get(True, 0))
    return experiment_statistics.evaluate(Metric(experiment.goal), experiment.share, units, samples)


def stop_harmful_experiments() -> None:
    """Stop each running experiment whose candidate clearly lowers success or satisfaction."""
    for experiment in Experiment.objects.filter(state="running"):
        if (results := _measure(experiment)).outcome is ExperimentOutcome.HARMFUL:
            _stop(experiment, results)


def stop_broken_experiment(experiment_id: int, rule: str, problem: str) -> None:
    """Stop an experiment because one of the agent's rules has `problem` in the candidate arm."""
    for experiment in Experiment.objects.filter(id=experiment_id, state="running"):
        verdict = f"The candidate breaks the fallback `{rule}`: {problem}."
        results = _measure(experiment)
        _stop(experiment, replace(results, outcome=ExperimentOutcome.BROKEN, verdict=verdict))


def _stop(experiment: Experiment, results: ExperimentResults) -> None:
    logger.warning("Stopping experiment %s. %s", experiment.pk, results.verdict)
    with rule_store.changing_controls():
        end_experiment(experiment, "stopped", results, rule_store.AUTOMATIC_ACTOR, results.verdict)


def end_experiment(
    experiment: Experiment, state: str, results: ExperimentResults, author: str, reason: str
) -> None:
    """Mark an experiment as stopped or promoted, store its final results, and audit that.

    Call it inside `changing_controls`.
    """
    ended = {
        "state": state,
        "ended_at": experiment.ended_at or now(),
        "ended_for": reason,
        "final_results": experiment.final_results or json.dumps(asdict(results)),
    }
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
