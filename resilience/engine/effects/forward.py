"""A step that calls a tool with a side effect."""

from __future__ import annotations

import json
import time
from contextlib import closing
from typing import TYPE_CHECKING, Any

from resilience.authoring.contracts import Arguments
from resilience.authoring.machines import identifier
from resilience.authoring.registry import registry
from resilience.authoring.tools import Tool
from resilience.authoring.values import Encoded
from resilience.engine.cleaning import clean
from resilience.engine.degrading.answers import Call
from resilience.engine.degrading.fallbacks import answer_by_force, give_up, is_forced
from resilience.engine.degrading.plans import plan_for
from resilience.engine.effects import inbox, reservations
from resilience.engine.effects.delivery import Delivery
from resilience.engine.effects.ledger import saga_paths
from resilience.engine.effects.reservations import Move
from resilience.engine.recovery.responses import check_entry
from resilience.engine.replay.history import NOTHING_SPENT, Spent
from resilience.engine.replay.slots import Slot
from resilience.engine.signals import Abort, Blocked, HandOver, Hold
from resilience.policy import paths
from resilience.policy.diagnosis import FINAL, Action, Cause
from resilience.policy.effects import EffectState, QuestionKind
from resilience.policy.errors import InvalidValue, StepFailed
from resilience.policy.fingerprints import json_object, short_digest
from resilience.policy.statuses import CheckpointState
from resilience.store.ledger import Entry

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope

# An agent's coroutines and threads cannot be set aside like branches, so they wait in place.
_SIBLINGS_SECONDS = 5.0
_APPROVED = "Approved by"


def run_effect(scope: Scope, tool: Tool[..., Any], path: str, arguments: Arguments) -> Any:
    ledger = scope.state.ledger
    slot = Slot(scope, path, tool.kind, tool.name, arguments, tool.version, tool.schema_version)
    # An effect that this task did has no checkpoint. One that failed or was borrowed has.
    if (saved := slot.replay(tool.contract.output)) is not None:
        return saved.value
    call = Call(scope, tool, path, arguments, plan_for(scope, tool, arguments)[0])
    was_replaced = bool(tool.fallbacks) and ledger.was_stood_in_for(tool.name, arguments.hash)
    adopted = ledger.adopt(scope, path, tool.name, arguments.hash)
    if adopted and scope.state.claim.twin_id and _is_unapproved(adopted):
        adopted = None
    entry = adopted or ledger.draft(
        path, "tool", tool.name, arguments.hash, json_object(arguments.texts)
    )
    delivery = _Forward(call, tool, entry, slot)
    if entry.state == EffectState.NOT_DONE and tool.fallbacks:
        has_borrowed = slot.revision > 1 and _has_borrowed_inside(scope, path)
        if was_replaced or has_borrowed or ledger.begun_inside(path):
            return _stay_with_fallback(call, slot, delivery)
        if is_forced(call) and delivery.may_be_replaced():
            return answer_by_force(call, slot).value
    done = delivery.complete()
    if isinstance(done, Spent):
        if call.plan.fallbacks and done.wanted not in FINAL and not delivery.may_be_replaced():
            done = done._replace(wanted=Action.FAIL)
        return give_up(call, slot, done).value
    if done.key != delivery.key:
        return _use_borrowed(slot, tool, done)
    problem = done.problem
    if not problem:
        try:
            return tool.contract.output.decode(done.output)
        except InvalidValue as error:
            problem = clean(str(error))
    prompt = f"`{path}` happened, but its result cannot be used. {problem}"
    raise inbox.hold_for(scope, QuestionKind.UNREADABLE, done, prompt)


def _is_unapproved(entry: Entry) -> bool:
    """It failed before the task had a twin, which may have sent the same since."""
    return entry.state == EffectState.NOT_DONE and not entry.reason.startswith(_APPROVED)


def _stay_with_fallback(call: Call, slot: Slot, delivery: _Forward) -> Any:
    """Its fallback has acted, or may have. The tool itself must now never be sent."""
    scope = call.scope
    with closing(scope.branch(scope.path)) as within:
        if not delivery.may_be_replaced():
            # What it has done may be the very reason for the refusal, so that is still adopted.
            within.around = within.around._replace(refused_at=call.path)
        call, earlier = call._replace(scope=within), scope.state.history.gave_up.get(call.path)
        if earlier is None:
            return answer_by_force(call, slot).value
        return give_up(call, slot, NOTHING_SPENT.after(earlier)).value


def _has_borrowed_inside(scope: Scope, path: str) -> bool:
    """An effect that another task did under the same business key is in no ledger of this one."""
    inside = (r for r in list(scope.state.history.latest.values()) if paths.is_inside(r.path, path))
    tools = (
        registry.find("tool", record.name)
        for record in inside
        if record.kind == "tool" and record.state != CheckpointState.FAILED
    )
    return any(isinstance(tool, Tool) and tool.business_key for tool in tools)


def check_may_begin(scope: Scope, path: str, arguments: str, input_hash: str) -> None:
    """No new effect starts while an earlier one is unaccounted for."""
    if scope.state.is_refresh:
        raise Abort(Cause.BUG, f"A refresh does no side effect, and `{path}` is one.", path)
    if refused := scope.around.refused_at:
        raise Hold(
            f"`{path}` would act for `{refused}`, whose guard or checks now refuse it.", path
        )
    ledger = scope.state.ledger
    ledger.retire_ghosts(saga_paths())
    give_up_at = time.monotonic() + _SIBLINGS_SECONDS
    while not ledger.is_clear:
        if not scope.has_concurrent_calls or scope.revoked or time.monotonic() > give_up_at:
            raise Blocked(path, arguments, input_hash)
        time.sleep(0.01)


def _use_borrowed(slot: Slot, tool: Tool[..., Any], holder: Entry) -> Any:
    if holder.is_erased:
        message = "it was already done under this business key, by a task that has been erased"
        slot.fail(StepFailed(slot.path, "AlreadyDone", message, Cause.CONFLICT.value, final=True))
    source = f"`{slot.path}` was already done for {holder.business_key} by task {holder.task_id}"
    try:
        output = Encoded(holder.output, tool.contract.output.decode(holder.output))
    except InvalidValue as error:
        raise Hold(f"{source}, but: {clean(str(error))}", slot.path) from None
    differs = holder.input_hash != slot.input_hash
    return slot.save(output, degraded=f"{source}, with other arguments." if differs else "")


class _Forward(Delivery):
    def __init__(self, call: Call, tool: Tool[..., Any], entry: Entry, slot: Slot) -> None:
        super().__init__(call, tool, entry, slot.revision)
        self._slot = slot
        self._is_approved = entry.key in self._ledger.entries

    @property
    def key(self) -> str:
        return self._entry.key

    def may_be_replaced(self) -> bool:
        """A fallback acts in the tool's place, so it needs the same checks, approval and guard."""
        if check_entry(self._next_attempt()):
            return False
        if not self._is_approved:
            self._await_approval()
            self._is_approved = True
        if self._ask_guard(self._next_attempt()) is not None:
            return False
        self._note_unsent()
        return True

    def _note_unsent(self) -> None:
        """So that the call finds what its fallback did, even once a deploy has moved it."""
        draft = self._entry
        if draft.key not in self._ledger.entries:
            self._ledger.claim(self._scope, draft.key, draft.path)
            if not self._ledger.store(draft.changed(), draft):
                raise HandOver

    def _prepare(self) -> Entry | None:
        entry = self._entry
        check_may_begin(self._scope, entry.path, entry.arguments, entry.input_hash)
        if self._tool.business_key:
            _, lock = self._business_key()
            if holder := reservations.borrow(self._scope, entry.path, lock):
                return holder
        if not self._is_approved:
            self._await_approval()
            self._is_approved = True
        return None

    def _await_approval(self) -> None:
        tool, entry = self._tool, self._entry
        needed = (
            tool.apply(tool.approval, entry.arguments) if callable(tool.approval) else tool.approval
        )
        twin = self._scope.state.claim.twin_id
        if not (needed or twin):
            return
        prompt = f"Approve `{tool.name}`?"
        if twin:
            prompt += f" After a fork, task {twin} may do the same, or may have done it."
        asked = inbox.approval(
            self._scope, self._slot, QuestionKind.APPROVAL, prompt, entry.arguments, tool.approver
        )
        shown = {k: json.dumps(v, ensure_ascii=False) for k, v in json.loads(asked.facts).items()}
        if tool.comparable(Arguments.of(shown)).hash != entry.input_hash:
            raise Hold(f"The approval of `{entry.path}` showed other arguments.", entry.path)
        # Its key is the approval's, so one approval allows one effect; and it sends what was shown.
        self._entry = entry._replace(
            key=asked.effect_key, arguments=asked.facts, reason=f"{_APPROVED} {asked.answered_by}."
        )

    def _reserve(self) -> dict[str, Any]:
        reserved = super()._reserve()
        if self._tool.business_key:
            reserved["business_key"], reserved["lock"] = self._business_key()
        return reserved

    def _business_key(self) -> tuple[str, str]:
        assert self._tool.business_key is not None
        value = self._tool.apply(self._tool.business_key, self._entry.arguments)
        label = identifier("business key", value)
        return label, short_digest(self._tool.name, label)

    def _move(self) -> Move | None:
        if (moves := self._tool.moves) is None:
            return None
        entity = moves.machine.entity(self._tool.apply(moves.entity, self._entry.arguments))
        return Move(entity, moves.machine.initial, moves.sources, moves.target)
