"""Run a tool with a side effect as a step."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from resilience import step_paths
from resilience.authoring.contracts import Arguments
from resilience.authoring.definitions import registry
from resilience.authoring.tools import Tool
from resilience.authoring.values import Encoded
from resilience.db.records.ledger import Entry
from resilience.diagnosis.causes import NO_FALLBACK_ACTIONS, Action
from resilience.engine import human_input
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.effects.delivery import Delivery
from resilience.engine.effects.reconciliation import remember_tool
from resilience.engine.fallbacks.planning import plan_for
from resilience.engine.fallbacks.running import answer_by_force, give_up, is_forced
from resilience.engine.signals import Hold
from resilience.engine.state.history import NO_ATTEMPTS, RetryState
from resilience.engine.state.step_scope import Call, StepScope
from resilience.engine.state.stored_inputs import hash_in_ledger
from resilience.errors import InvalidValue
from resilience.hashing import json_object
from resilience.redaction import clean
from resilience.statuses import CheckpointState, EffectState, QuestionKind


def run_effect(scope: StepScope, tool: Tool[..., Any], path: str, arguments: Arguments) -> Any:
    """Return the tool's recorded result, or send the effect. A fallback may answer instead."""
    ledger = scope.ledger
    remember_tool(scope.task.claim.id, path, tool)
    checkpoint = StepCheckpoint(
        scope, path, tool.kind, tool.name, arguments, tool.version, tool.schema_version
    )
    # An effect that this task did has no checkpoint. One that failed or was borrowed has.
    if (saved := checkpoint.replay(tool.contract.output)) is not None:
        return saved.value
    call = Call(scope, tool, path, arguments, plan_for(scope, tool, arguments)[0])
    known_as = hash_in_ledger(scope, path, tool.name, arguments.hash, arguments)
    was_replaced = bool(tool.fallbacks) and ledger.was_replaced_by_fallback(tool.name, known_as)
    adopted = ledger.adopt(scope, path, tool.name, known_as)
    entry = adopted or ledger.draft(
        path, "tool", tool.name, arguments.hash, json_object(arguments.texts)
    )
    delivery = Delivery(call, tool, entry, checkpoint=checkpoint)
    if entry.state == EffectState.NOT_DONE and tool.fallbacks:
        has_borrowed = checkpoint.revision > 1 and _has_borrowed_inside(scope, path)
        if was_replaced or has_borrowed or ledger.begun_inside(path):
            return _stay_with_fallback(call, checkpoint, delivery)
        if is_forced(call) and delivery.may_be_replaced():
            return answer_by_force(call, checkpoint).value
    done = delivery.complete()
    if isinstance(done, RetryState):
        if (
            call.plan.fallbacks
            and done.wanted not in NO_FALLBACK_ACTIONS
            and not delivery.may_be_replaced()
        ):
            done = done._replace(wanted=Action.FAIL)
        return give_up(call, checkpoint, done).value
    if done.key != delivery.entry.key:
        return _use_borrowed(checkpoint, tool, done)
    problem = done.problem
    if not problem:
        try:
            return tool.contract.output.decode(done.output)
        except InvalidValue as error:
            problem = clean(str(error))
    prompt = f"`{path}` happened, but its result cannot be used. {problem}"
    raise human_input.hold_for(scope, QuestionKind.UNREADABLE, done, prompt)


def _stay_with_fallback(call: Call, checkpoint: StepCheckpoint, delivery: Delivery) -> Any:
    """Go on with a fallback that may have acted. The tool must now never be sent."""
    scope = call.scope
    with closing(scope.branch(scope.path)) as within:
        if not delivery.may_be_replaced():
            # What it has done may be the very reason for the refusal, so that is still adopted.
            within.inherited = within.inherited._replace(refused_at=call.path)
        call, earlier = call._replace(scope=within), scope.history.gave_up.get(call.path)
        if earlier is None:
            return answer_by_force(call, checkpoint).value
        return give_up(call, checkpoint, NO_ATTEMPTS.after(earlier)).value


def _has_borrowed_inside(scope: StepScope, path: str) -> bool:
    """Whether a step inside `path` reused another task's effect by its business key.

    Such an effect is not in this task's ledger.
    """
    inside = (r for r in list(scope.history.latest.values()) if step_paths.is_inside(r.path, path))
    tools = (
        registry.find("tool", record.name)
        for record in inside
        if record.kind == "tool" and record.state != CheckpointState.FAILED
    )
    return any(isinstance(tool, Tool) and tool.business_key for tool in tools)


def _use_borrowed(checkpoint: StepCheckpoint, tool: Tool[..., Any], holder: Entry) -> Any:
    source = (
        f"`{checkpoint.path}` was already done for {holder.business_key} by task {holder.task_id}"
    )
    try:
        output = Encoded(holder.output, tool.contract.output.decode(holder.output))
    except InvalidValue as error:
        raise Hold(f"{source}, but: {clean(str(error))}", checkpoint.path) from None
    return checkpoint.save(output)
