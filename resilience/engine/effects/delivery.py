"""See one effect through: from its intent, over its retries, to a known outcome."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn

from resilience.authoring.tools import Tool
from resilience.engine.effects import doubt, reservations, sending
from resilience.engine.effects.reservations import IllegalTransition, Move
from resilience.engine.failures import Finding, examine
from resilience.engine.replay.history import Spent
from resilience.policy.diagnosis import Cause
from resilience.policy.effects import EffectState
from resilience.policy.retries import RetryAt, decide
from resilience.store.database import now
from resilience.store.ledger import Entry

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope


class Delivery(ABC):
    """`entry` is an entry of the ledger, or a draft that is stored with the first send."""

    def __init__(self, scope: Scope, tool: Tool[..., Any], entry: Entry, revision: int) -> None:
        self._scope = scope
        self._ledger = scope.state.ledger
        self._tool = tool
        self._entry = entry
        self._revision = revision

    def complete(self) -> Entry:
        """The done entry: this one, or the one that already holds its business key."""
        while (entry := self._current).state != EffectState.DONE:
            spent = self._spent
            has_attempts = spent is None or spent.retry_at is not None
            if entry.is_unsettled:
                entry = doubt.settle(self._scope, self._tool, entry.key, wanted=has_attempts)
                if entry.state == EffectState.DONE:
                    break
            if spent and spent.retry_at is None:
                self._give_up(spent)
            if spent and spent.retry_at:
                reason = f"`{entry.path}` failed, and attempt {spent.attempts + 1} is next."
                self._scope.wait_until(spent.retry_at, reason, entry.path)
            self._scope.check_may_start()
            if not self._current.is_unsettled and (borrowed := self._prepare()):
                return borrowed
            self._attempt(spent.attempts + 1 if spent else 1)
        return entry

    @abstractmethod
    def _prepare(self) -> Entry | None:
        """Before a send that would be new to the target. May return another's entry to use."""

    @abstractmethod
    def _move(self) -> Move | None: ...

    @abstractmethod
    def _give_up(self, spent: Spent) -> NoReturn:
        """It surely did not happen, and will not be tried again."""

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
    def _spent(self) -> Spent | None:
        return self._scope.state.history.attempts.get(
            (self._tally or self._entry.path, self._revision)
        )

    def _attempt(self, number: int) -> None:
        before = self._current
        if before.state == EffectState.DONE:
            return None
        try:
            reserved = {} if before.is_unsettled else self._reserve()
        except IllegalTransition as illegal:
            return self._note(Finding("IllegalTransition", str(illegal), Cause.CONFLICT), number)
        if refusal := self._check_guard(before):
            return self._note(refusal, number)
        moment = now()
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
            return self._scope.state.check_still_claimed()
        error = sending.send(self._scope, self._tool, intent, number)
        if error is not None and self._current.state != EffectState.DONE:
            self._note(examine(error), number, intent)
        return None

    def _check_guard(self, entry: Entry) -> Finding | None:
        if "guard" not in self._tool.hooks:
            return None
        allowed, error = sending.call_hook(
            self._scope, self._tool, self._tool.hooks["guard"], entry
        )
        if error is not None:
            return examine(error)
        return None if allowed else Finding("Refused", "its guard refused it", Cause.CONFLICT)

    def _note(self, finding: Finding, number: int, sent: Entry | None = None) -> None:
        tool, entry = self._tool, self._current
        # Sending the same key again is how an idempotent tool learns its outcome.
        resends = sent is not None and entry.is_unsettled and tool.idempotent
        cause = Cause.TIMEOUT if resends else finding.cause
        decision = decide(cause, number, tool.budget, now(), random.random())
        retry_at = decision.when if isinstance(decision, RetryAt) else None
        action = "retry" if retry_at else "fail"
        if entry.is_unsettled and "lookup" not in tool.hooks and not (retry_at and tool.idempotent):
            action = "hold"
        self._scope.check_not_revoked()
        self._scope.state.record_failure(
            finding,
            action,
            path=entry.path,
            name=tool.name,
            version=tool.version,
            revision=self._revision,
            effect=self._tally,
            attempt=number,
            started_at=sent.sent_at if sent else None,
            retry_at=retry_at,
        )
