"""Admit each call to a dependency, by its breaker and its limits on rate and concurrency."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from resilience import limits
from resilience.authoring.dependencies import Dependency
from resilience.authoring.steps import Step
from resilience.db.database import timestamp
from resilience.db.per_process import per_process
from resilience.dependencies import breakers, shared_state
from resilience.dependencies.breakers import Admission, Caller, Condition, Limits
from resilience.diagnosis.causes import NOT_CALLED, Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.signals import Revoked, Suspend
from resilience.engine.state.step_scope import StepScope
from resilience.fallback_rules import drill_breakers
from resilience.tasks import transitions
from resilience.tasks.starting import after

# The queue wakes a waiting task. This timer only covers a wake-up that a crash has lost.
_LOOK_AGAIN_SECONDS = 600.0
# After this long, a probe that hangs is joined by another.
_LONGEST_PROBE_SECONDS = 60.0
_LONGEST_PAUSE_ASKED = 300.0
_SUMMARY_LENGTH = 300
_OUTLIVED = DiagnosedFailure.known(
    "StepTimeout",
    "no answer within the timeout of the agent that called it",
    Cause.TIMEOUT,
    Action.RETRY,
)


class Limiter:
    """One process's use of one dependency's shared breaker and limits."""

    def __init__(self, dependency: Dependency) -> None:
        self.dependency = dependency
        self.shared = shared_state.condition_of(dependency.name)
        self._declared: Limits | None = None
        self._repairs: int | None = None
        # By worker, since a process can be both a worker and a caller of `run`.
        self._in_flight: dict[str, int] = {}
        self._first_attempts = 0

    def publish(self) -> None:
        """Store the limits that the code declares.

        This happens once, so that old and new code do not undo each other during a deploy.
        """
        if (limits := self.dependency.limits) != self._declared:
            self.shared.update(lambda old: old._replace(declared=limits))
            self._declared = limits

    def forget(self) -> None:
        """Make the next use store the declared limits again."""
        self._declared = None

    def view(self) -> Condition:
        """Return the dependency's recent condition. A repair elsewhere drops the cached key."""
        self.publish()
        condition = self.shared.view()
        if condition.repairs != self._repairs:
            if self.dependency.key:
                self.dependency.key.forget()
            self._repairs = condition.repairs
        return condition

    def admit(self, caller: Caller) -> Admission:
        """Ask whether a call may go, and count it as in flight if it takes a permit."""
        seen = self.view()
        if not (seen.is_open or seen.rate or seen.concurrency):
            return Admission()
        with self.shared.lock:
            caller = caller._replace(in_flight=self._in_flight.get(caller.worker, 0))
            admission = self.shared.change(lambda old: breakers.admit(old, timestamp(), caller))
            self._in_flight[caller.worker] = caller.in_flight + admission.takes_permit
        return admission

    def leave(
        self, worker: str, admission: Admission, rule: Callable[[Condition], Condition]
    ) -> Condition:
        """Apply a finished call's result to the breaker, and give back its permit."""
        if not admission.takes_permit:
            seen = self.view()
            return seen if rule(seen) == seen else self.shared.update(rule)
        with self.shared.lock:
            in_flight = self._in_flight[worker] - 1
            condition = self.shared.update(lambda old: rule(old).with_calls(worker, in_flight))
            self._in_flight[worker] = in_flight
        return condition

    def count_attempt(self, number: int) -> None:
        """Count a first attempt, which adds to the dependency's budget of retries."""
        self._first_attempts += number == 1

    def next_retry_at(self) -> float:
        """Reserve the earliest time at which the budget of retries allows one more."""
        earned, self._first_attempts = self._first_attempts, 0
        return self.shared.change(lambda old: breakers.pace_retry(old, timestamp(), earned))


@per_process
def _limiters() -> dict[str, Limiter]:
    return {}


def limiter_of(dependency: Dependency) -> Limiter:
    return _limiters().get(dependency.name) or _limiters().setdefault(
        dependency.name, Limiter(dependency)
    )


class Permit:
    """The limiter's answer to one call. The caller notes on it how the call went."""

    __slots__ = (
        "began",
        "diagnosed",
        "is_down",
        "is_exclusive",
        "limiter",
        "refusal",
        "repairs",
        "succeeded",
    )

    def __init__(self, limiter: Limiter | None = None) -> None:
        self.limiter = limiter
        self.began = time.monotonic()
        self.repairs = 0
        # Whether other calls have to wait for this one, as for a probe or a concurrency permit.
        self.is_exclusive = False
        # Set in place of a wait: the call must not be made.
        self.refusal: DiagnosedFailure | None = None
        self.succeeded = False
        self.diagnosed: DiagnosedFailure | None = None
        # Set afterwards: it failed in an outage that the breaker has taken over.
        self.is_down = False

    @classmethod
    def refused(cls, diagnosed: DiagnosedFailure) -> Permit:
        permit = cls()
        permit.refusal = diagnosed
        return permit


@contextmanager
def admitted(
    scope: StepScope,
    step: Step[..., Any],
    path: str,
    *,
    may_wait: bool,
    refusal: DiagnosedFailure | None = None,
) -> Iterator[Permit]:
    """Wait until the step's dependency admits the call, and report its result afterwards.

    Without `may_wait`, an open breaker refuses the call at once, so that a fallback can answer.
    """
    scope.task.before_call(path)
    if refusal or step.dependency is None:
        yield Permit.refused(refusal) if refusal else Permit()
        return
    task, limiter = scope.task, limiter_of(step.dependency)
    with _callers_permit(scope, limiter):
        admission = _ask_limiter(scope, limiter, step)
        permit, began = Permit(limiter), max(admission.call_at, timestamp())
        permit.is_exclusive = admission.takes_permit or admission.is_probe
        try:
            while not admission.obstacle and (early := began - timestamp()) > 0:
                time.sleep(min(early, limits.INLINE_WAIT_SECONDS))
                scope.check_may_start()
            _check_breaker(scope, permit, limiter, admission, path, may_wait=may_wait)
            try:
                yield permit
            except Revoked:
                if (ends := scope.ends) and time.monotonic() >= ends and not task.fenced:
                    permit.diagnosed = _OUTLIVED
                raise
        finally:
            _leave(scope, permit, limiter, admission, began)


@contextmanager
def _callers_permit(scope: StepScope, limiter: Limiter) -> Iterator[None]:
    """Let a nested call to the same dependency share its caller's concurrency permit."""
    permit_lock = scope.inherited.permits.get(limiter.shared.name)
    if permit_lock is None or not scope.task.persist(limiter.view).concurrency:
        yield
        return
    while not permit_lock.acquire(timeout=limits.INLINE_WAIT_SECONDS):
        scope.check_not_revoked()
    try:
        yield
    finally:
        permit_lock.release()


def _ask_limiter(scope: StepScope, limiter: Limiter, step: Step[..., Any]) -> Admission:
    probe_seconds = min(step.timeout or _LONGEST_PROBE_SECONDS, _LONGEST_PROBE_SECONDS)
    is_nested = limiter.shared.name in scope.inherited.permits
    caller = Caller(scope.task.claim.worker_id, 0, probe_seconds, is_nested=is_nested)
    return scope.task.persist(lambda: limiter.admit(caller))


def _check_breaker(
    scope: StepScope,
    permit: Permit,
    limiter: Limiter,
    admission: Admission,
    path: str,
    *,
    may_wait: bool,
) -> None:
    seen = scope.task.persist(limiter.view)
    permit.repairs = seen.repairs
    is_blocked = seen.is_open and not admission.is_probe
    if is_blocked and (not may_wait or seen.is_given_up(timestamp())):
        permit.refusal = scope.task.persist(lambda: _refusal(limiter.shared.name, seen))
    elif is_blocked:
        wait_in_queue(scope, limiter.shared.name, path, breakers.DOWN)
    elif admission.obstacle:
        # Unwinding an agent might spend its next admission on a call that it has already made.
        patience = (scope.seconds_left() or _LOOK_AGAIN_SECONDS) / 2
        has_begun = bool(scope.inherited.calls_made)
        wait_in_queue(scope, limiter.shared.name, path, admission.obstacle, patience * has_begun)
    elif scope.inherited.calls_made is not None:
        scope.inherited.calls_made.append(path)


def _leave(
    scope: StepScope, permit: Permit, limiter: Limiter, admission: Admission, began: float
) -> None:
    task, verdict = scope.task, _verdict(permit, admission, began)
    if permit.diagnosed and permit.diagnosed.diagnosis.is_outage:
        name, drill_id = limiter.shared.name, permit.diagnosed.drill_id
        task.persist(
            lambda: drill_breakers.note_outage(
                name, limiter.view(), drill_id, is_probe=admission.is_probe
            ),
            even_if_fenced=True,
        )
    after_call = task.persist(
        lambda: limiter.leave(task.claim.worker_id, admission, verdict), even_if_fenced=True
    )
    if permit.diagnosed and permit.diagnosed.diagnosis.is_outage:
        is_taken_over = after_call.is_open or began < after_call.closed_at
        permit.is_down = is_taken_over and not after_call.is_given_up(timestamp())
    if admission.takes_permit and not after_call.is_open:
        task.persist(
            lambda: wake_next(limiter.shared.name, 1, task.notify_workers), even_if_fenced=True
        )


def wake_next(
    name: str, count: int, notify_workers: Callable[[str], None], *, oldest_first: bool = False
) -> None:
    """Wake `count` tasks from a dependency's queue. Cancelled or paused tasks are not counted."""
    while count > 0 and (
        waiting := shared_state.leave_queue(name, count, oldest_first=oldest_first)
    ):
        count -= sum(transitions.wake(task_id, notify_workers) for task_id in waiting)


def _verdict(
    permit: Permit, admission: Admission, began: float
) -> Callable[[Condition], Condition]:
    diagnosed, is_probe = permit.diagnosed, admission.is_probe

    def rule(old: Condition) -> Condition:
        if diagnosed and diagnosed.diagnosis.is_outage:
            asked = min(diagnosed.retry_after or 0, _LONGEST_PAUSE_ASKED)
            new = breakers.after_outage(old, timestamp(), began, asked, is_probe=is_probe)
            summary = f"{diagnosed.error_type}: {diagnosed.message}"[:_SUMMARY_LENGTH]
            described = new._replace(last_cause=diagnosed.cause.value, last_failure=summary)
            return old if new == old else described
        # A caller's own error does not count. But if the dependency answered it, it is back.
        has_answered = bool(diagnosed and (diagnosed.http_status or diagnosed.response))
        if permit.succeeded or (is_probe and has_answered):
            return breakers.after_success(old, timestamp(), is_probe=is_probe)
        return old._replace(probe_ends_at=0.0) if is_probe else old

    return rule


def is_worth_waiting(scope: StepScope, name: str) -> bool:
    """Whether the dependency's breaker is open, and tasks still wait for it to close."""
    seen = scope.task.persist(shared_state.condition_of(name).view)
    return seen.is_open and not seen.is_given_up(timestamp())


def wait_in_queue(
    scope: StepScope, name: str, path: str, why: str, patience: float = 0
) -> NoReturn:
    """Suspend the task in the dependency's queue, where it holds no slot."""
    claim, seen = scope.task.claim, scope.task.persist(shared_state.condition_of(name).view)
    if drill_id := scope.task.persist(lambda: drill_breakers.drill_that_opened(name, seen)):
        scope.task.persist(lambda: drill_breakers.note_wait(claim.id, claim.epoch, path, drill_id))
        why = f"{why}, because of a drill"
    scope.task.persist(lambda: shared_state.join_queue(claim.id, claim.epoch, name, claim.priority))
    raise Suspend(
        after(_LOOK_AGAIN_SECONDS), f"`{path}` waits for `{name}`: {why}.", path, patience
    )


def _refusal(name: str, seen: Condition) -> DiagnosedFailure:
    if drill_breakers.was_opened_by_failures(seen):
        # Not the failure's own text, which may hold another task's data.
        cause, why = (
            Cause(seen.last_cause),
            f"The cause of its last failure was {seen.last_cause}.",
        )
    else:
        cause, why = Cause.OVERLOADED, "An operator opened it."
    message = f"`{name}` was not called, because {breakers.DOWN}. {why}"
    refusal = DiagnosedFailure.known(NOT_CALLED, message, cause, Action.FALLBACK)
    return refusal.following(drill_breakers.drill_that_opened(name, seen))
