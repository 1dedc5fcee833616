"""Inject a fault in place of a call, for a drill or a test."""

import random
from dataclasses import replace
from typing import Any

from resilience.authoring.steps import Step
from resilience.db.config import config
from resilience.db.database import database, now
from resilience.diagnosis.causes import CAUSE_DEFAULTS, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.errors import StepFailed
from resilience.fallback_rules.rule_store import RunningDrill, controls_in_force

FAULTS = (
    *(Cause.RATE_LIMIT, Cause.OVERLOADED, Cause.TIMEOUT, Cause.CONNECTION, Cause.QUOTA, Cause.AUTH),
    *(Cause.CONTEXT_OVERFLOW, Cause.CONTENT_FILTER, Cause.MODEL_UNAVAILABLE),
    *(Cause.BAD_OUTPUT, Cause.CONTRACT),
)

# The faults that a test injects, which no other process sees. They are handled as real ones.
in_this_process: list[RunningDrill] = []

_FIND_RUNNING = """
    SELECT id FROM resilience_drill
    WHERE kind = $1 AND target = $2 AND fault = $3 AND share = $4 AND ends_at > $5 ORDER BY id"""


def is_from_drill(failure: StepFailed) -> bool:
    """Whether a drill injected the step's failure, or a drill's fault led to it."""
    return failure.drill_id is not None


def injected(step: Step[..., Any]) -> DiagnosedFailure | None:
    """Return the fault that a running drill puts in place of this call, if any."""
    stored = controls_in_force().get().drills
    if not (stored or in_this_process):
        return None
    # An agent's other models are its fallback, so a drill on the agent spares them.
    own = ("agent", step.name if step.kind != "model" and not step.ladder_model else "")
    targets = (own, ("dependency", step.dependency.name if step.dependency else ""))
    for drill in (*in_this_process, *(stored if config().allows_drills else ())):
        if drill[:2] in targets and now() < drill.ends_at and random.random() < drill.share:
            if drill in in_this_process:
                return _fault_of(drill)
            # The cached copy may be of a drill that was stopped a moment ago.
            if running := database().execute(_FIND_RUNNING, (*drill[:4], now())):
                return replace(_fault_of(drill), drill_id=running[0][0])
    return None


def _fault_of(drill: RunningDrill) -> DiagnosedFailure:
    cause, message = Cause(drill.fault), f"A drill on `{drill.target}` injected {drill.fault}."
    return DiagnosedFailure.known("InjectedFault", message, cause, CAUSE_DEFAULTS[cause].action)
