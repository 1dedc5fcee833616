"""The fallbacks and settings that apply to one call of a step."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeVar

from resilience.authoring.fallbacks import Fallback, Fidelity, Skip
from resilience.authoring.steps import Step
from resilience.diagnosis.causes import OUTAGES, Diagnosis
from resilience.fallback_rules.rule_store import DEFAULT_CONTROLS
from resilience.fallback_rules.rule_warnings import counters
from resilience.fallback_rules.rules import Controls

K = TypeVar("K", bound=Fallback)


@dataclass(slots=True)
class FallbackPlan:
    """The result of the code's declarations and the operators' settings, for one call."""

    # The step that declares the fallbacks. For a call to a model, the agent that makes it.
    owner: Step[..., Any] | None = None
    controls: Controls = DEFAULT_CONTROLS
    # The fallbacks that may answer this call.
    fallbacks: list[Fallback] = field(default_factory=list)
    # The experiment in whose candidate arm the call is.
    candidate_of: int | None = None
    # The layer that is to answer without the step being tried.
    forced: str = ""
    # The level of fidelity that the output is cut down to.
    fidelity: int | None = None
    model: str = ""
    # The model that the call would have used, when an operator has forced a lighter one.
    model_passed_over: str = ""
    # On an outage another model is tried, and not the same one again.
    has_other_models: bool = False
    remembers: bool = False
    # For its checkpoint: the parameters, the model and the arm that it ran with.
    details: dict[str, Any] = field(default_factory=dict)

    def find(self, kind: type[K]) -> K | None:
        """Return the available fallback of one kind, if there is one."""
        return next((one for one in self.fallbacks if isinstance(one, kind)), None)

    def count(self, event: str, rule: str = "") -> None:
        """Count a call of the owner, or an event of one of its rules, under the call's arm."""
        assert self.owner is not None
        counters().add(self.owner.name, event, rule, self.candidate_of)

    def steps_down_for(self, found: Diagnosis) -> bool:
        """Whether this failure moves the step to another model, in place of a retry."""
        is_covered = self.controls.rule("ladder").covers(found.cause, found.pattern)
        return self.has_other_models and found.cause in OUTAGES and is_covered

    @property
    def covers_outages(self) -> bool:
        """Whether some fallback can answer when the step's own code cannot run at all."""
        return any(not isinstance(one, Fidelity) for one in self.fallbacks)

    @property
    def has_substitutes(self) -> bool:
        """Whether some fallback gives an answer, and does not merely skip the step."""
        return any(not isinstance(one, Skip) for one in self.fallbacks)

    @property
    def wanted_fields(self) -> frozenset[str] | None:
        """The fields of the output that the present level of fidelity keeps."""
        declared = self.find(Fidelity)
        return declared.levels.fields[self.fidelity - 1] if declared and self.fidelity else None


NO_PLAN = FallbackPlan()
