"""Take one side effect from its intent, through its retries, to a known outcome."""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack
from typing import Any

from resilience.authoring.tools import Tool
from resilience.db.database import now
from resilience.db.records.ledger import Entry
from resilience.diagnosis.causes import Action
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.effects import reconciliation, sending
from resilience.engine.effects.permission import Again, Request, Reuse, Send, may_send
from resilience.engine.recovery.dependency_limiter import Permit, admitted
from resilience.engine.recovery.failed_attempts import Attempt, respond
from resilience.engine.state.history import NO_ATTEMPTS, RetryState
from resilience.engine.state.step_scope import Call
from resilience.statuses import EffectState


class Delivery:
    """The attempts of one effect: a tool's call at `checkpoint`, or the undo of `undoes`.

    `entry` is an entry of the ledger, or a draft that is stored with the first send.
    """

    def __init__(
        self,
        call: Call,
        tool: Tool[..., Any],
        entry: Entry,
        *,
        checkpoint: StepCheckpoint | None = None,
        undoes: Entry | None = None,
    ) -> None:
        self._call = call
        self._scope = call.scope
        self._ledger = call.scope.ledger
        self._tool = tool
        self._entry = entry
        self._checkpoint = checkpoint
        self._undoes = undoes

    @property
    def entry(self) -> Entry:
        return self._ledger.entries.get(self._entry.key, self._entry)

    def complete(self) -> Entry | RetryState:
        """Send the effect until it is done, and return its entry.

        That may be another task's entry, which holds the same business key. Returns the retry state
        instead if the effect surely did not happen and will not be tried again.
        """
        while (entry := self.entry).state != EffectState.DONE:
            request = self._request()
            if request.attempt.retry_state.is_over:
                if not entry.awaits_outcome:
                    return request.attempt.retry_state
                reconciliation.reconcile(self._scope, self._tool, entry.key)
                continue
            with ExitStack() as admission:
                decision = may_send(request, lambda: admission.enter_context(self._admitted()))
                if isinstance(decision, Send):
                    self._send(request.attempt, *decision)
            if isinstance(decision, Reuse):
                return decision.done
            if isinstance(decision, Again):
                self._entry = decision.entry
            else:
                self._respond(request.attempt, decision.permit)
        return entry

    def may_be_replaced(self) -> bool:
        """Whether a fallback may act in the tool's place."""
        while isinstance(decision := may_send(self._request(), None), Again):
            self._entry = decision.entry
        return isinstance(decision, Send)

    def _request(self) -> Request:
        revision = self._checkpoint.revision if self._checkpoint else 0
        place = (self._counted_under or self._entry.path, revision)
        retry_state = self._scope.history.attempts.get(place, NO_ATTEMPTS)
        attempt = Attempt(self._call, revision, retry_state, now(), self._counted_under)
        return Request(self._tool, self.entry, attempt, self._checkpoint, self._undoes)

    @property
    def _counted_under(self) -> str:
        """The key under which attempts are counted. One path may see several effects."""
        if self._undoes:
            return f"undo {self._undoes.key}"
        return self._entry.key if self._entry.key in self._ledger.entries else ""

    def _admitted(self) -> AbstractContextManager[Permit]:
        scope, path = self._scope, self._entry.path
        may_wait = not (self._may_degrade and scope.could_do_without(self._call.plan, path))
        return admitted(scope, self._tool, path, may_wait=may_wait)

    def _send(self, attempt: Attempt, intent: Entry, permit: Permit) -> None:
        self._entry = intent
        if permit.limiter:
            permit.limiter.count_attempt(attempt.number)
        error = sending.send(self._scope, self._tool, intent, attempt.number)
        permit.succeeded = error is None or self.entry.state == EffectState.DONE
        if error is not None and not permit.succeeded:
            permit.diagnosed = attempt.diagnose(error)

    @property
    def _may_degrade(self) -> bool:
        """Whether a fallback may answer. None may for an unknown outcome, or for an undo."""
        return self._undoes is None and not self.entry.awaits_outcome

    def _respond(self, attempt: Attempt, permit: Permit) -> None:
        if (diagnosed := permit.refusal or permit.diagnosed) is None:
            return
        tool, attempt.effect = self._tool, self._counted_under
        if (entry := self.entry).awaits_outcome:
            if (
                permit.refusal
                and diagnosed.diagnosis.is_outage
                and now() < entry.lands_by_at + reconciliation.PATIENCE
            ):
                # Its guard could not be asked, so nothing was sent and no attempt is spent.
                attempt.record(
                    diagnosed, Action.RETRY, reconciliation.next_look(entry), waived=True
                )
                return
            # The ledger's rules come before the pattern's.
            if tool.idempotent and permit.diagnosed:
                # Sending the same key again is how an idempotent tool learns its outcome.
                if diagnosed.diagnosis.action is not Action.REPAIR:
                    diagnosed = diagnosed.with_action(Action.RETRY)
            elif diagnosed.diagnosis.action in (Action.HOLD, Action.REPLAY_UPSTREAM):
                diagnosed = diagnosed.with_action(Action.FAIL)
            attempt.may_have_happened = True
        respond(attempt, diagnosed, permit, may_degrade=self._may_degrade)
