"""For `resilience check`: whether contracts can hold, and whether fallbacks exist and work."""

import json
from collections.abc import Iterator
from typing import Any

from resilience.authoring.contracts import Arguments
from resilience.authoring.fallbacks import Fallback, Ladder, Substitute, Table
from resilience.authoring.registry import registry
from resilience.authoring.steps import Agent, Step
from resilience.authoring.tools import Tool
from resilience.engine.cleaning import clean
from resilience.integrations.llm.settings import find_model
from resilience.policy import marks, tables
from resilience.policy.errors import NoAnswer
from resilience.store.controls import controls_in_force


def broken_contracts() -> Iterator[str]:
    """It runs no agent, so it calls no model."""
    for code in registry.all():
        for side in (code.contract.input, code.contract.output):
            for name in sorted(marks.marked_names(side.schema(), "writeOnly")):
                yield f"{side.label} cannot be stored: {f'`{name}`' if name else 'it'} is a secret."
        if not isinstance(code, Step):
            continue
        for number, example in enumerate(code.examples, 1):
            try:
                code.check_input(code.contract.bind((), example))
            except Exception as error:
                yield clean(f"Example {number} of `{code.name}` is refused: {error}")


def without_fallback() -> list[str]:
    steps = [one for one in registry.all() if isinstance(one, Step)]
    substitutes = {
        f.step.name for step in steps for f in step.fallbacks if isinstance(f, Substitute)
    }
    return sorted(
        s.name
        for s in steps
        if isinstance(s, Agent) and not s.fallbacks and s.name not in substitutes
    )


def rehearse() -> Iterator[tuple[bool, str]]:
    """Each fallback on each of its step's examples, outside any task, so with no side effect."""
    for step in (one for one in registry.all() if isinstance(one, Step)):
        for fallback in step.fallbacks:
            label = f"{step.name}, {fallback.name}"
            try:
                yield True, f"{label}: {_rehearse(step, fallback)}"
            except Exception as error:
                yield False, clean(f"{label}: {type(error).__name__}: {error}")


def _rehearse(step: Step[..., Any], fallback: Fallback) -> str:
    if isinstance(fallback, Ladder):
        return f"its models are {', '.join(find_model(name).model for name in fallback.models)}"
    if not isinstance(fallback, Substitute | Table):
        return "it fits the types, and has nothing to run"
    if (
        isinstance(fallback, Substitute)
        and isinstance(fallback.step, Tool)
        and not fallback.step.read_only
    ):
        return "not run, because it is a side effect"
    if not step.examples:
        return "not run, because the step has no `examples`"
    answered = sum(_answers(step, fallback, step.contract.bind((), one)) for one in step.examples)
    return f"it answers {answered} of {len(step.examples)} examples"


def _answers(step: Step[..., Any], fallback: Substitute | Table, arguments: Arguments) -> bool:
    if isinstance(fallback, Table):
        edited = controls_in_force().get().of(step.name).rule(fallback.name).rows
        row = tables.first_match(
            fallback.rows if edited is None else edited, step.contract.as_json(arguments)
        )
        return bool(row and step.accept(json.loads(json.dumps(row.then)), arguments))
    try:
        args, kwargs = step.contract.for_substitute(arguments, fallback.step.contract)
        return bool(step.accept(fallback.step(*args, **kwargs), arguments))
    except NoAnswer:
        return False
