"""Respond to a failed attempt: choose the action, prepare it, and record it."""

from __future__ import annotations

import random
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from resilience import step_paths
from resilience.authoring.fallbacks import Skip
from resilience.authoring.runtime import ModelUse
from resilience.authoring.tools import Tool
from resilience.db.database import now
from resilience.db.records.checkpoints import Record
from resilience.diagnosis.causes import CAUSE_DEFAULTS, Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.recovery import credentials, reruns
from resilience.engine.recovery.decision import Options, decide
from resilience.engine.recovery.dependency_limiter import Permit
from resilience.engine.signals import Hold
from resilience.engine.state.history import RetryState
from resilience.engine.state.step_scope import Call
from resilience.errors import StepTimeout
from resilience.redaction import clean_input


@dataclass(slots=True)
class Attempt:
    """One attempt of a step or of a side effect."""

    call: Call
    revision: int
    # What the attempts before this one have used.
    retry_state: RetryState
    started_at: datetime
    # The effect whose attempts it counts towards, if any.
    effect: str = ""
    may_have_happened: bool = False
    model_uses: list[ModelUse] = field(default_factory=list)

    @property
    def number(self) -> int:
        return self.retry_state.attempts + 1

    def diagnose(self, error: BaseException) -> DiagnosedFailure:
        """Diagnose the attempt's error, with the tool or the model that it called."""
        use = self.model_uses[-1] if self.model_uses and self.call.step.kind == "model" else None
        called = {"model": use.model, "provider": use.provider} if use else {}
        diagnosed = self.call.scope.task.diagnose(error, tool=self._tool, **called)
        if isinstance(error, StepTimeout):
            return diagnosed.following(self._drill_that_used_its_time())
        return diagnosed

    def _drill_that_used_its_time(self) -> int | None:
        """Return the drill whose fault an inner step was still waiting to retry, if any."""
        for (path, _), state in list(self.call.scope.history.attempts.items()):
            is_waiting = state.retry_at is not None and state.retry_at >= now()
            if state.drill_id and is_waiting and step_paths.is_inside(path, self.call.path):
                return state.drill_id
        return None

    def record(
        self,
        diagnosed: DiagnosedFailure,
        action: Action,
        retry_at: datetime | None = None,
        *,
        waived: bool = False,
    ) -> RetryState:
        """Store the attempt's failure and the action, and return the step's new retry state.

        A `waived` attempt does not count against the step's budget.
        """
        scope, step, uses = self.call.scope, self.call.step, self.model_uses
        agent = step if step.kind == "agent" else scope.inherited.agent
        named = (agent or step) if step.kind == "model" else step
        if (
            self.may_have_happened
            and isinstance(step, Tool)
            and step.needs_a_person(resent=bool(retry_at))
        ):
            action = Action.HOLD
            diagnosed = diagnosed.with_advice(CAUSE_DEFAULTS[Cause.UNKNOWN_OUTCOME].advice)
        scope.check_not_revoked()
        scope.history.record_failure(
            diagnosed,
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
        return scope.history.attempts[self.effect or self.call.path, self.revision]

    @property
    def _tool(self) -> str:
        return self.call.step.name if self.call.step.kind == "tool" else ""


def check_input(attempt: Attempt) -> Permit | None:
    """Run the step's input checks, and return a refusal if one fails."""
    try:
        attempt.call.step.check_input(attempt.call.arguments)
    except Exception as error:
        return Permit.refused(attempt.diagnose(error))
    return None


def respond(
    attempt: Attempt, diagnosed: DiagnosedFailure, permit: Permit, *, may_degrade: bool = True
) -> RetryState:
    """Choose and record the action for a failure, and return the step's new retry state.

    A hold or an upstream replay unwinds the pass instead. Without `may_degrade`, the step waits for
    the end of an outage even where a fallback could answer.
    """
    scope, wanted = attempt.call.scope, diagnosed.diagnosis.action
    plan = attempt.call.plan
    if permit.is_down and not (may_degrade and scope.could_do_without(plan, attempt.call.path)):
        return attempt.record(diagnosed, Action.RETRY, now(), waived=True)
    retry_at = _retry_time(attempt, diagnosed)
    upstream = _upstream(attempt, diagnosed) if wanted is Action.REPLAY_UPSTREAM else []
    steps_down = plan.steps_down_for(diagnosed.diagnosis)
    skips = may_degrade and plan.find(Skip) is not None
    options = Options(
        retry=not (permit.is_down or steps_down) and _is_affordable(attempt, retry_at),
        replay_upstream=bool(upstream),
        # The step's own fallback, or that of a step around it.
        fallback=may_degrade
        and (plan.has_substitutes or bool(scope.inherited.degradable and not skips)),
        skip=skips,
        may_ask_again=diagnosed.cause is Cause.BAD_OUTPUT
        and attempt.retry_state.pattern != diagnosed.diagnosis.pattern,
    )
    if wanted is Action.REPAIR and options.retry:
        options = replace(options, repair=credentials.repair(scope, permit, attempt.call.path))
    action = decide(wanted, options)
    if action is Action.RETRY:
        if diagnosed.cause is Cause.BAD_OUTPUT:
            reruns.forget_answers(scope, attempt.call.path)
        return attempt.record(diagnosed, action, _paced(attempt, diagnosed, permit, retry_at))
    if action is Action.REPAIR:
        return attempt.record(diagnosed, action, now())
    if action is Action.HOLD:
        attempt.record(diagnosed, action, now(), waived=True)
        problem = f"`{attempt.call.path}` failed: {diagnosed.error_type}: {diagnosed.message}"
        raise Hold(f"{problem.rstrip('.')}. {diagnosed.diagnosis.advice}", attempt.call.path)
    if action is Action.REPLAY_UPSTREAM:
        # Waived, because it is the upstream agent's budget that pays.
        attempt.record(diagnosed, action, now(), waived=True)
        reruns.replay_upstream(scope, upstream, attempt.call.path, diagnosed.message)
    return attempt.record(diagnosed, action)


def _retry_time(attempt: Attempt, diagnosed: DiagnosedFailure) -> datetime:
    # Nothing outside has to recover from a bad answer or a stale key.
    if diagnosed.cause is Cause.BAD_OUTPUT or diagnosed.diagnosis.action is Action.REPAIR:
        return now()
    return now() + attempt.call.step.backoff.after(
        attempt.number, random.random(), diagnosed.retry_after
    )


def _is_affordable(attempt: Attempt, retry_at: datetime) -> bool:
    scope, seconds = attempt.call.scope, (retry_at - attempt.started_at).total_seconds()
    return attempt.call.step.budget.allows_retry(
        attempt.number, attempt.retry_state.seconds + seconds
    ) and scope.task.budget.allows_retry(
        scope.history.retries + 1, scope.history.seconds_lost + seconds
    )


def _paced(
    attempt: Attempt, diagnosed: DiagnosedFailure, permit: Permit, retry_at: datetime
) -> datetime:
    if permit.limiter is None or not diagnosed.diagnosis.is_outage:
        return retry_at
    allowed_at = attempt.call.scope.task.persist(permit.limiter.next_retry_at)
    return max(retry_at, datetime.fromtimestamp(allowed_at, UTC))


def _upstream(attempt: Attempt, diagnosed: DiagnosedFailure) -> list[Record]:
    declared = (check.replay for check in attempt.call.step.input_checks if check.replay)
    # A pattern may blame the input for any failure; then the step's own checks name the source.
    is_ours = diagnosed.diagnosis.pattern.startswith("engine.")
    name = diagnosed.upstream if is_ours else diagnosed.upstream or next(declared, None)
    return reruns.find_upstream(attempt.call.scope, name, attempt.call.path, attempt.call.arguments)
