"""Work out which fallbacks, model and parameters apply to one call of a step."""

from __future__ import annotations

import contextlib
import re
from typing import Any

from resilience.authoring.contracts import Arguments, by_name
from resilience.authoring.fallbacks import Fallback, Fidelity, Ladder, LastGood, Route
from resilience.authoring.steps import Step
from resilience.db.database import now
from resilience.diagnosis.causes import Action
from resilience.engine.state.fallback_plan import NO_PLAN, FallbackPlan
from resilience.engine.state.step_scope import StepScope
from resilience.errors import InvalidValue
from resilience.fallback_rules import running_experiments
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.fallback_rules.rules import is_in_share
from resilience.fallback_rules.settings_in_effect import SettingsInEffect, settings_in_effect
from resilience.value_notes import plain_json


def plan_for(
    scope: StepScope, step: Step[..., Any], arguments: Arguments
) -> tuple[FallbackPlan, Arguments]:
    """Return a call's plan, and its arguments with the operators' parameters added.

    The arguments keep their hash, so that a changed parameter runs no finished step again.
    """
    if step.kind == "model":
        return _for_model(scope, step), arguments
    if not (step.fallbacks or step.ladder_model or step.contract.tunables):
        return NO_PLAN, arguments
    step.check_fallbacks()
    plan = FallbackPlan(step)
    _choose_arm(scope, step, plan)
    arguments = _tuned(step, plan, arguments)
    if ladder_model := step.ladder_model:
        plan.model, plan.has_other_models = ladder_model.model, not ladder_model.is_last
    elif step.fallbacks:
        _choose_fallbacks(scope, step, plan, arguments)
    if plan.model:
        plan.details["model"] = plan.model
    return plan, arguments


def _for_model(scope: StepScope, step: Step[..., Any]) -> FallbackPlan:
    """Return the plan for a call to a model.

    An answer of the agent's own type is cut down here, so that the agent's code still sees it.
    """
    inherited = scope.inherited.plan
    if inherited.owner is None:
        return NO_PLAN
    is_agents_type = getattr(step, "answer_type", None) is inherited.owner.contract.output_type
    rescues: list[Fallback] = [
        one for one in inherited.fallbacks if isinstance(one, Fidelity) and is_agents_type
    ]
    return FallbackPlan(
        inherited.owner,
        inherited.controls,
        rescues,
        inherited.candidate_of,
        has_other_models=inherited.has_other_models,
    )


def _choose_arm(scope: StepScope, step: Step[..., Any], plan: FallbackPlan) -> None:
    task, in_force = scope.task, scope.task.persist(controls_in_force().get)
    plan.controls = in_force.of(step.name)
    if (experiment := in_force.experiments.get(step.name)) and not task.is_refresh:
        if experiment.id not in task.arms:
            task.arms[experiment.id] = task.persist(
                lambda: running_experiments.is_candidate(
                    experiment, task.traffic_unit, None if task.is_dry else task.claim.id
                )
            )
        if task.arms[experiment.id]:
            plan.controls, plan.candidate_of = experiment.candidate, experiment.id
        arm = "candidate" if task.arms[experiment.id] else "control"
        plan.details.update(experiment=str(experiment.id), arm=arm)


def _tuned(step: Step[..., Any], plan: FallbackPlan, arguments: Arguments) -> Arguments:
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
                texts[name], values[name] = codec.encode(codec.read(settings[name]))
    plan.details["parameters"] = {name: plain_json(texts[name]) for name in contract.tunables}
    return arguments._replace(texts=texts, values=values)


def _choose_fallbacks(
    scope: StepScope, step: Step[..., Any], plan: FallbackPlan, arguments: Arguments
) -> None:
    task = scope.task

    def includes_call(rule: str, share: float) -> bool:
        return is_in_share(share, step.name, rule, task.traffic_unit)

    settings: SettingsInEffect[Fallback] = (
        SettingsInEffect("off", [])
        if task.is_refresh
        else settings_in_effect(step.fallbacks, plan.controls, now(), includes_call)
    )
    plan.fallbacks, plan.fidelity = settings.fallbacks, settings.fidelity
    plan.forced = settings.level if settings.skips_own_code else ""
    plan.remembers = any(isinstance(one, LastGood) for one in step.fallbacks)
    plan.count("calls")
    for one in step.fallbacks:
        if isinstance(one, Ladder):
            plan.model = one.start
            try:
                plan.model = _routed(step, one, arguments) if one in plan.fallbacks else one.start
            except Exception as error:
                # Any model is a safe choice, so the call goes on.
                place = {"name": f"{step.name}.{one.name}", "agent": step.name}
                scope.history.record_failure(task.diagnose(error), Action.SKIP, **place)
    if ladder := plan.find(Ladder):
        plan.has_other_models = not settings.uses_lightest_model
        if settings.uses_lightest_model:
            # The operator wants the heavier models left alone.
            plan.fallbacks.remove(ladder)
            if plan.model != ladder.models[0]:
                plan.model, plan.model_passed_over = ladder.models[0], plan.model


def _routed(step: Step[..., Any], ladder: Ladder, arguments: Arguments) -> str:
    def fits(route: Route) -> bool:
        if callable(route):
            given = step.contract.with_defaults(step.contract.reread(arguments.texts)).arguments
            return bool(route(**by_name(route, given, skip=0) or {}))
        said = " ".join(_strings(plain_json(text)) for text in arguments.texts.values()).casefold()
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
