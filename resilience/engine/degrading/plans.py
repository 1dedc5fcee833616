"""What the code's declarations and the operators' settings come to, for one call of a step."""

from __future__ import annotations

import contextlib
import json
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from resilience.authoring.contracts import Arguments, by_name
from resilience.authoring.fallbacks import Fallback, Fidelity, Ladder, LastGood, Route, Skip
from resilience.authoring.steps import Step
from resilience.db.database import now
from resilience.diagnosis.causes import OUTAGES, Action, Diagnosis, Layer
from resilience.errors import InvalidValue
from resilience.fallback_rules import experiment_arms
from resilience.fallback_rules.rule_counters import counters
from resilience.fallback_rules.rule_store import USUAL, controls_in_force
from resilience.fallback_rules.rules import Controls, is_in_share

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope

K = TypeVar("K", bound=Fallback)


@dataclass(slots=True)
class Plan:
    # Whose fallbacks these are. For a call to a model, the agent that makes it.
    owner: Step[..., Any] | None = None
    controls: Controls = USUAL
    # Those in play.
    fallbacks: list[Fallback] = field(default_factory=list)
    # The layer that is to answer without the step being tried.
    forced: str = ""
    # The level that its output is cut down to.
    fidelity: int | None = None
    model: str = ""
    # The model that it would have had, when an operator has forced a lighter one.
    model_passed_over: str = ""
    # On an outage another model is tried, and not the same one again.
    has_other_models: bool = False
    remembers: bool = False
    # For its checkpoint: the parameters, the model and the arm that it ran with.
    details: dict[str, Any] = field(default_factory=dict)

    def find(self, kind: type[K]) -> K | None:
        return next((one for one in self.fallbacks if isinstance(one, kind)), None)

    def steps_down_for(self, found: Diagnosis) -> bool:
        is_covered = self.controls.rule("ladder").covers(found.cause, found.pattern)
        return self.has_other_models and found.cause in OUTAGES and is_covered

    @property
    def covers_outages(self) -> bool:
        return any(not isinstance(one, Fidelity) for one in self.fallbacks)

    @property
    def has_substitutes(self) -> bool:
        return any(not isinstance(one, Skip) for one in self.fallbacks)

    @property
    def wanted_fields(self) -> frozenset[str] | None:
        declared = self.find(Fidelity)
        return declared.levels.fields[self.fidelity - 1] if declared and self.fidelity else None


NO_PLAN = Plan()


def plan_for(scope: Scope, step: Step[..., Any], arguments: Arguments) -> tuple[Plan, Arguments]:
    """The arguments come back with the operators' parameters added, and their hash as it was."""
    if step.kind == "model":
        return _for_model(scope, step), arguments
    if not (step.fallbacks or step.rung or step.contract.tunables):
        return NO_PLAN, arguments
    step.check_fallbacks()
    plan = Plan(step)
    _choose_arm(scope, step, plan)
    arguments = _tuned(step, plan, arguments)
    if rung := step.rung:
        plan.model, plan.has_other_models = rung.model, not rung.is_last
    elif step.fallbacks:
        _choose_fallbacks(scope, step, plan, arguments)
    if plan.model:
        plan.details["model"] = plan.model
    return plan, arguments


def _for_model(scope: Scope, step: Step[..., Any]) -> Plan:
    """An answer of the agent's own type is rescued here, so that the agent's code still sees it."""
    around = scope.around.plan
    if around.owner is None:
        return NO_PLAN
    is_agents_type = getattr(step, "answer_type", None) is around.owner.contract.output_type
    rescues: list[Fallback] = [
        one for one in around.fallbacks if isinstance(one, Fidelity) and is_agents_type
    ]
    return Plan(around.owner, around.controls, rescues, has_other_models=around.has_other_models)


def _choose_arm(scope: Scope, step: Step[..., Any], plan: Plan) -> None:
    state, in_force = scope.state, scope.state.persist(controls_in_force().get)
    plan.controls = in_force.of(step.name)
    if (experiment := in_force.experiments.get(step.name)) and not state.is_refresh:
        if experiment.id not in state.arms:
            state.arms[experiment.id] = state.persist(
                lambda: experiment_arms.is_candidate(experiment, state.unit, state.claim.id)
            )
        if state.arms[experiment.id]:
            plan.controls = experiment.candidate
        arm = "candidate" if state.arms[experiment.id] else "control"
        plan.details.update(experiment=str(experiment.id), arm=arm)


def _tuned(step: Step[..., Any], plan: Plan, arguments: Arguments) -> Arguments:
    contract, settings = step.contract, plan.controls.switch.parameters
    if not contract.tunables:
        return arguments
    texts, values = dict(arguments.texts), dict(arguments.values)
    for name, default in contract.tunables.items():
        if name not in texts:
            codec = contract.codec_of(name)
            texts[name], values[name] = codec.encode(default)
            # A deploy may have narrowed the type since the operator set it.
            with contextlib.suppress(KeyError, InvalidValue):
                texts[name], values[name] = codec.encode(codec.decode(json.dumps(settings[name])))
    plan.details["parameters"] = {name: json.loads(texts[name]) for name in contract.tunables}
    return Arguments(texts, values, arguments.hash)


def _choose_fallbacks(scope: Scope, step: Step[..., Any], plan: Plan, arguments: Arguments) -> None:
    state, controls = scope.state, plan.controls
    setting = controls.switch.at(now())
    plan.remembers = any(isinstance(one, LastGood) for one in step.fallbacks)
    if setting.level != "off" and not state.is_refresh:
        plan.fallbacks = [
            one
            for one in step.fallbacks
            if (rule := controls.rule(one.name)).enabled and not rule.paused
            if one.layer == setting.level
            or is_in_share(rule.share, step.name, one.name, state.unit)
        ]
    counters().add(step.name, "calls")
    is_forced = any(one.layer == setting.level for one in plan.fallbacks)
    for one in step.fallbacks:
        if isinstance(one, Ladder):
            plan.model = one.start
            try:
                plan.model = _routed(step, one, arguments) if one in plan.fallbacks else one.start
            except Exception as error:
                # Any model is a safe choice, so the call goes on.
                place = {"name": f"{step.name}.{one.name}", "agent": step.name}
                state.record_failure(state.examine(error), Action.SKIP, **place)
    if fidelity := plan.find(Fidelity):
        level = setting.fidelity or (1 if is_forced and setting.level == "output" else None)
        plan.fidelity = level if level and level < len(fidelity.levels.fields) else None
    if ladder := plan.find(Ladder):
        plan.has_other_models = True
        if is_forced and setting.level == "capability" and plan.model != ladder.models[0]:
            plan.model, plan.model_passed_over = ladder.models[0], plan.model
    runs_its_own_code = {Layer.OUTPUT: fidelity, Layer.CAPABILITY: ladder}
    if is_forced and not runs_its_own_code.get(Layer(setting.level)):
        plan.forced = setting.level
    if is_forced and setting.level == "capability" and ladder:
        # The operator wants the heavier models left alone.
        plan.fallbacks.remove(ladder)
        plan.has_other_models = False


def _routed(step: Step[..., Any], ladder: Ladder, arguments: Arguments) -> str:
    def fits(route: Route) -> bool:
        if callable(route):
            given = step.contract.with_defaults(step.contract.reread(arguments.texts)).arguments
            return bool(route(**by_name(route, given, skip=0) or {}))
        said = " ".join(_strings(json.loads(text)) for text in arguments.texts.values()).casefold()
        # Whole words where the script has spaces; Chinese has none.
        return any(
            re.search(
                rf"(?<![a-z]){re.escape(word.casefold())}(?![a-z])"
                if word.isascii()
                else re.escape(word.casefold()),
                said,
            )
            for word in route
        )

    return next((model for model, route in ladder.routes.items() if fits(route)), ladder.start)


def _strings(value: Any) -> str:
    if isinstance(value, dict | list):
        return " ".join(map(_strings, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""
