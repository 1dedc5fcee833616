"""Inject a fault in place of a call, for a drill or a test."""

import random
from typing import Any

from resilience.authoring.steps import Step
from resilience.db.config import config
from resilience.db.database import now
from resilience.diagnosis.causes import CAUSE_DEFAULTS, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.fallback_rules.rule_store import RunningDrill, controls_in_force

FAULTS = (
    *(Cause.RATE_LIMIT, Cause.OVERLOADED, Cause.TIMEOUT, Cause.CONNECTION, Cause.QUOTA, Cause.AUTH),
    *(Cause.CONTEXT_OVERFLOW, Cause.CONTENT_FILTER, Cause.MODEL_UNAVAILABLE),
    *(Cause.BAD_OUTPUT, Cause.CONTRACT),
)

# The drills of a test, which no other process sees.
in_this_process: list[RunningDrill] = []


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
            cause, message = (
                Cause(drill.fault),
                f"A drill on `{drill.target}` injected {drill.fault}.",
            )
            return DiagnosedFailure.known(
                "InjectedFault", message, cause, CAUSE_DEFAULTS[cause].action
            )
    return None
