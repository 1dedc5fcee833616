"""Send a call to what runs its kind: an attempt, the ledger or a child task."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, cast

from resilience.authoring import marks
from resilience.authoring.contracts import Arguments
from resilience.authoring.durable import Durable
from resilience.authoring.runtime import Args, Kwargs
from resilience.authoring.steps import Agent, Step
from resilience.authoring.tools import Tool
from resilience.authoring.values import field_name
from resilience.authoring.workflows import Workflow
from resilience.engine.effects import inbox
from resilience.engine.effects.forward import run_effect
from resilience.engine.replay import children
from resilience.engine.replay.attempts import run_step
from resilience.engine.signals import Hold

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope


def bind(step: Durable[..., Any], args: Args, kwargs: Kwargs) -> Arguments:
    arguments = step.contract.bind(args, kwargs)
    return step.comparable(arguments) if isinstance(step, Tool) else arguments


def run(scope: Scope, step: Durable[..., Any], path: str, arguments: Arguments) -> Any:
    if isinstance(step, Tool) and not step.read_only:
        return run_effect(scope, step, path, arguments)
    if not isinstance(step, Step):
        return children.call_child(scope, cast(Workflow[..., Any], step), path, arguments)
    output = run_step(scope, step, path, arguments)
    if schema := step.contract.holding_schema:
        _hold_if_marked(schema, path, output.text)
    if (
        isinstance(step, Agent)
        and not step.rung
        and (step.review(output.value) if callable(step.review) else step.review)
    ):
        inbox.review(scope, step, path, output)
    return output.value


def _hold_if_marked(schema: marks.Schema, path: str, output: str) -> None:
    if found := marks.holding(schema, json.loads(output)):
        value = json.dumps(found.value, ensure_ascii=False)
        raise Hold(
            f"In the output of `{path}`, {field_name(found.place)} is {value}. "
            "The task goes on once someone edits that.",
            path,
        )
