"""See one effect through: from its intent, over its retries, to a known outcome."""

from __future__ import annotations

from abc import ABC, abstractmethod
from datetime import timedelta
from typing import Any

from resilience.authoring.tools import Tool
from resilience.engine.degrading import drills
from resilience.engine.degrading.answers import Call
from resilience.engine.effects import doubt, reservations, sending
from resilience.engine.effects.reservations import IllegalTransition, Move
from resilience.engine.failures import Finding
from resilience.engine.recovery.gates import Ticket, admitted
from resilience.engine.recovery.responses import Attempt, check_entry, respond
from resilience.engine.replay.history import NOTHING_SPENT, Spent
from resilience.policy.diagnosis import Action, Cause
from resilience.policy.effects import EffectState
from resilience.store.database import now
from resilience.store.ledger import Entry


class Delivery(ABC):
    """`entry` is an entry of the ledger, or a draft that is stored with the first send."""

    def __init__(self, call: Call, tool: Tool[..., Any], entry: Entry, revision: int) -> None:
        self._call = call
        self._scope = call.scope
        self._ledger = call.scope.state.ledger
        self._tool = tool
        self._entry = entry
        self._revision = revision

    def complete(self) -> Entry | Spent:
        """The done entry: this one, or the one that already holds its business key. Or what was
        spent on it, once it surely did not happen and will not be tried again."""
        while (entry := self._current).state != EffectState.DONE:
            spent = self._spent
            if entry.is_unsettled:
                entry = doubt.settle(self._scope, self._tool, entry.key, wanted=not spent.is_over)
                if entry.state == EffectState.DONE:
                    break
            if spent.is_over:
                return spent
            if spent.retry_at:
                reason = f"`{entry.path}` failed, and attempt {spent.attempts + 1} is next."
                self._scope.wait_until(spent.retry_at, reason, entry.path)
            self._scope.check_may_start()
            if not self._current.is_unsettled:
                if self._is_refused():
                    continue
                if borrowed := self._prepare():
                    return borrowed
            self._attempt()
        return entry

    @abstractmethod
    def _prepare(self) -> Entry | None:
        """Before a send that would be new to the target. May return another's entry to use."""

    @abstractmethod
    def _move(self) -> Move | None: ...

    def _reserve(self) -> dict[str, Any]:
        move = self._move()
        return reservations.next_move(self._scope, self._entry.path, move) if move else {}

    @property
    def _current(self) -> Entry:
        return self._ledger.entries.get(self._entry.key, self._entry)

    @property
    def _tally(self) -> str:
        """Attempts are counted by effect, since one path may see several in turn."""
        return self._entry.key if self._entry.key in self._ledger.entries else ""

    @property
    def _spent(self) -> Spent:
        place = (self._tally or self._entry.path, self._revision)
        return self._scope.state.history.attempts.get(place, NOTHING_SPENT)

    def _next_attempt(self) -> Attempt:
        return Attempt(self._call, self._revision, self._spent, now(), self._tally)

    def _is_refused(self) -> bool:
        """Ahead of an approval, so that nobody is asked about a call that cannot be made."""
        attempt = self._next_attempt()
        if ticket := check_entry(attempt):
            self._respond(attempt, ticket)
        return ticket is not None

    def _attempt(self) -> None:
        scope, tool, before = self._scope, self._tool, self._current
        if before.state == EffectState.DONE:
            return
        may_wait = not (self._may_degrade and scope.could_do_without(self._call.plan, before.path))
        with admitted(scope, tool, before.path, may_wait=may_wait) as ticket:
            attempt = self._next_attempt()
            if ticket.refusal is None:
                self._send(attempt, before, ticket)
        self._respond(attempt, ticket)

    def _send(self, attempt: Attempt, before: Entry, ticket: Ticket) -> None:
        try:
            reserved = {} if before.is_unsettled else self._reserve()
        except IllegalTransition as illegal:
            ticket.refusal = Finding.known("IllegalTransition", str(illegal), Cause.CONFLICT)
            return
        if refusal := self._ask_guard(attempt):
            ticket.refusal = refusal
            return
        if injected := self._scope.state.persist(lambda: drills.injected(self._tool)):
            ticket.finding = injected
            return
        moment = attempt.started_at = now()
        intent = before.changed(
            **reserved,
            state=EffectState.SENT.value,
            sends=before.sends + 1,
            doubted=before.doubted + before.is_unsettled,
            worker_id=self._scope.state.claim.worker_id,
            first_sent_at=before.first_sent_at if before.sends else moment,
            sent_at=moment,
            lands_by_at=moment + timedelta(seconds=self._tool.lands_within),
            ended_at=None,
        )
        self._scope.check_may_start()
        self._ledger.claim(self._scope, intent.key, intent.path)
        if not self._ledger.store(intent, before):
            # Someone else took the reservation or changed the entry: look again.
            self._scope.state.check_still_claimed()
            return
        if ticket.gate:
            ticket.gate.count_attempt(attempt.number)
        error = sending.send(self._scope, self._tool, intent, attempt.number)
        ticket.succeeded = error is None or self._current.state == EffectState.DONE
        if error is not None and not ticket.succeeded:
            ticket.finding = attempt.examine(error)

    def _ask_guard(self, attempt: Attempt) -> Finding | None:
        if (guard := self._tool.hooks.get("guard")) is None:
            return None
        allowed, error = sending.call_hook(self._scope, self._tool, guard, self._current)
        if error is not None:
            return attempt.examine(error)
        return None if allowed else Finding.known("Refused", "its guard refused it", Cause.CONFLICT)

    @property
    def _may_degrade(self) -> bool:
        """Nothing stands in for a call that may have happened, or for an undo."""
        return self._current.kind == "tool" and not self._current.is_unsettled

    def _respond(self, attempt: Attempt, ticket: Ticket) -> None:
        if (finding := ticket.refusal or ticket.finding) is None:
            return
        tool, attempt.effect = self._tool, self._tally
        if (entry := self._current).is_unsettled:
            if (
                ticket.refusal
                and finding.diagnosis.is_outage
                and now() < entry.lands_by_at + doubt.PATIENCE
            ):
                # Its guard could not be asked, so nothing was sent and no attempt is spent.
                attempt.record(finding, Action.RETRY, doubt.next_look(entry), waived=True)
                return
            # The ledger's rules come before the pattern's.
            if tool.idempotent and ticket.finding:
                # Sending the same key again is how an idempotent tool learns its outcome.
                if finding.diagnosis.action is not Action.REPAIR:
                    finding = finding.wanting(Action.RETRY)
            elif finding.diagnosis.action in (Action.HOLD, Action.REPLAY_UPSTREAM):
                finding = finding.wanting(Action.FAIL)
            attempt.is_in_doubt = True
        respond(attempt, finding, ticket, may_degrade=self._may_degrade)
