"""Respond to a failed attempt: choose the action, prepare it, and put it on record."""

from __future__ import annotations

import random
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from resilience.authoring.fallbacks import Skip
from resilience.authoring.runtime import ModelUse
from resilience.authoring.tools import Tool
from resilience.db.database import now
from resilience.db.records.checkpoints import Record
from resilience.diagnosis.causes import NATURES, Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.degrading.answers import Call
from resilience.engine.recovery import repairs, replays
from resilience.engine.recovery.decision import Means, decide
from resilience.engine.recovery.gates import Ticket
from resilience.engine.replay.history import Spent
from resilience.engine.signals import Hold
from resilience.redaction import clean_input


@dataclass(slots=True)
class Attempt:
    call: Call
    revision: int
    # What the attempts before this one have used.
    spent: Spent
    started_at: datetime
    # The effect whose attempts it counts towards, if any.
    effect: str = ""
    # The effect may have happened.
    is_in_doubt: bool = False
    model_uses: list[ModelUse] = field(default_factory=list)

    @property
    def number(self) -> int:
        return self.spent.attempts + 1

    def examine(self, error: BaseException) -> DiagnosedFailure:
        use = self.model_uses[-1] if self.model_uses and self.call.step.kind == "model" else None
        called = {"model": use.model, "provider": use.provider} if use else {}
        return self.call.scope.state.examine(error, tool=self._tool, **called)

    def record(
        self,
        finding: DiagnosedFailure,
        action: Action,
        retry_at: datetime | None = None,
        *,
        waived: bool = False,
    ) -> Spent:
        scope, step, uses = self.call.scope, self.call.step, self.model_uses
        agent = step if step.kind == "agent" else scope.around.agent
        named = (agent or step) if step.kind == "model" else step
        if (
            self.is_in_doubt
            and isinstance(step, Tool)
            and step.needs_a_person(resent=bool(retry_at))
        ):
            action = Action.HOLD
            finding = finding.advising(NATURES[Cause.UNKNOWN_OUTCOME].advice)
        scope.check_not_revoked()
        scope.state.record_failure(
            finding,
            action,
            path=self.call.path,
            revision=self.revision,
            effect=self.effect,
            attempt=self.number,
            waived=waived,
            retry_at=retry_at,
            started_at=self.started_at,
            name=named.name,
            version=named.version,
            agent=agent.name if agent else "",
            agent_version=agent.version if agent else "",
            tool=self._tool,
            model=uses[-1].model if uses else "",
            tokens=sum(use.input_tokens + use.output_tokens for use in uses),
            dependency=step.dependency.name if step.dependency else "",
            input=clean_input(self.call.arguments.texts),
        )
        return scope.state.history.attempts[self.effect or self.call.path, self.revision]

    @property
    def _tool(self) -> str:
        return self.call.step.name if self.call.step.kind == "tool" else ""


def check_entry(attempt: Attempt) -> Ticket | None:
    """A refusal, if the input rules the attempt out."""
    try:
        attempt.call.step.check_input(attempt.call.arguments)
    except Exception as error:
        return Ticket.refused(attempt.examine(error))
    return None


def respond(
    attempt: Attempt, finding: DiagnosedFailure, ticket: Ticket, *, may_degrade: bool = True
) -> Spent:
    """Returns with the action on record, or unwinds the pass for a hold or an upstream replay.

    Without `may_degrade`, an outage is waited out even where a fallback could answer.
    """
    scope, wanted = attempt.call.scope, finding.diagnosis.action
    plan = attempt.call.plan
    if ticket.is_down and not (may_degrade and scope.could_do_without(plan, attempt.call.path)):
        return attempt.record(finding, Action.RETRY, now(), waived=True)
    retry_at = _retry_time(attempt, finding)
    upstream = _upstream(attempt, finding) if wanted is Action.REPLAY_UPSTREAM else []
    steps_down = plan.steps_down_for(finding.diagnosis)
    skips = may_degrade and plan.find(Skip) is not None
    means = Means(
        retry=not (ticket.is_down or steps_down) and _is_affordable(attempt, retry_at),
        replay_upstream=bool(upstream),
        # Its own, or that of a step around it.
        fallback=may_degrade
        and (plan.has_substitutes or bool(scope.around.degradable and not skips)),
        skip=skips,
        second_thought=finding.cause is Cause.BAD_OUTPUT
        and attempt.spent.pattern != finding.diagnosis.pattern,
    )
    if wanted is Action.REPAIR and means.retry:
        means = replace(means, repair=repairs.repair(scope, ticket, attempt.call.path))
    action = decide(wanted, means)
    if action is Action.RETRY:
        if finding.cause is Cause.BAD_OUTPUT:
            replays.forget_answers(scope, attempt.call.path)
        return attempt.record(finding, action, _paced(attempt, finding, ticket, retry_at))
    if action is Action.REPAIR:
        return attempt.record(finding, action, now())
    if action is Action.HOLD:
        attempt.record(finding, action, now(), waived=True)
        problem = f"`{attempt.call.path}` failed: {finding.error_type}: {finding.message}"
        raise Hold(f"{problem.rstrip('.')}. {finding.diagnosis.advice}", attempt.call.path)
    if action is Action.REPLAY_UPSTREAM:
        # Waived, because it is the upstream agent's budget that pays.
        attempt.record(finding, action, now(), waived=True)
        replays.replay_upstream(scope, upstream, attempt.call.path, finding.message)
    return attempt.record(finding, action)


def _retry_time(attempt: Attempt, finding: DiagnosedFailure) -> datetime:
    # Nothing outside has to recover from a bad answer or a stale key.
    if finding.cause is Cause.BAD_OUTPUT or finding.diagnosis.action is Action.REPAIR:
        return now()
    return now() + attempt.call.step.backoff.after(
        attempt.number, random.random(), finding.retry_after
    )


def _is_affordable(attempt: Attempt, retry_at: datetime) -> bool:
    state, seconds = attempt.call.scope.state, (retry_at - attempt.started_at).total_seconds()
    return attempt.call.step.budget.allows_retry(
        attempt.number, attempt.spent.seconds + seconds
    ) and state.budget.allows_retry(state.history.retries + 1, state.history.seconds_lost + seconds)


def _paced(
    attempt: Attempt, finding: DiagnosedFailure, ticket: Ticket, retry_at: datetime
) -> datetime:
    if ticket.gate is None or not finding.diagnosis.is_outage:
        return retry_at
    turn = attempt.call.scope.state.persist(ticket.gate.next_retry_at)
    return max(retry_at, datetime.fromtimestamp(turn, UTC))


def _upstream(attempt: Attempt, finding: DiagnosedFailure) -> list[Record]:
    declared = (check.replay for check in attempt.call.step.input_checks if check.replay)
    # A pattern may blame the input for any failure; then the step's own checks name the source.
    is_ours = finding.diagnosis.pattern.startswith("engine.")
    name = finding.upstream if is_ours else finding.upstream or next(declared, None)
    return replays.find_upstream(
        attempt.call.scope, name, attempt.call.path, attempt.call.arguments
    )
