"""Every call to a dependency passes its gate: the breaker, and the limits on rate and calls."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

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
from resilience.tasks import transitions
from resilience.tasks.starting import after

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope

# A waiting task is woken in its turn. This is only for a wake-up that a crash has lost.
_LOOK_AGAIN_SECONDS = 600.0
# A probe that hangs is not the only one for longer than this.
_LONGEST_PROBE_SECONDS = 60.0
_LONGEST_PAUSE_ASKED = 300.0
_SEAT_LOOK_SECONDS = 0.02
_SUMMARY_LENGTH = 300
_OUTLIVED = DiagnosedFailure.known(
    "StepTimeout",
    "no answer within the timeout of the agent that called it",
    Cause.TIMEOUT,
    Action.RETRY,
)


class Gate:
    """This process's side of one dependency."""

    def __init__(self, dependency: Dependency) -> None:
        self.dependency = dependency
        self.shared = shared_state.condition_of(dependency.name)
        self._declared: Limits | None = None
        self._repairs: int | None = None
        # By worker, since a process can be both a worker and a caller of `run`.
        self._seated: dict[str, int] = {}
        self._first_attempts = 0

    def publish(self) -> None:
        """Once, so that old and new code do not undo each other during a deploy."""
        if (limits := self.dependency.limits) != self._declared:
            self.shared.update(lambda old: old._replace(declared=limits))
            self._declared = limits

    def forget(self) -> None:
        self._declared = None

    def view(self) -> Condition:
        self.publish()
        condition = self.shared.view()
        if condition.repairs != self._repairs:
            if self.dependency.key:
                self.dependency.key.forget()
            self._repairs = condition.repairs
        return condition

    def admit(self, caller: Caller) -> Admission:
        seen = self.view()
        if not (seen.is_open or seen.rate or seen.concurrency):
            return Admission()
        with self.shared.lock:
            caller = caller._replace(seated=self._seated.get(caller.worker, 0))
            admission = self.shared.change(lambda old: breakers.admit(old, timestamp(), caller))
            self._seated[caller.worker] = caller.seated + admission.takes_seat
        return admission

    def leave(
        self, worker: str, admission: Admission, rule: Callable[[Condition], Condition]
    ) -> Condition:
        if not admission.takes_seat:
            seen = self.view()
            return seen if rule(seen) == seen else self.shared.update(rule)
        with self.shared.lock:
            seated = self._seated[worker] - 1
            condition = self.shared.update(lambda old: rule(old).seated(worker, seated))
            self._seated[worker] = seated
        return condition

    def count_attempt(self, number: int) -> None:
        self._first_attempts += number == 1

    def next_retry_at(self) -> float:
        earned, self._first_attempts = self._first_attempts, 0
        return self.shared.change(lambda old: breakers.pace_retry(old, timestamp(), earned))


@per_process
def _gates() -> dict[str, Gate]:
    return {}


def gate_of(dependency: Dependency) -> Gate:
    return _gates().get(dependency.name) or _gates().setdefault(dependency.name, Gate(dependency))


class Ticket:
    """One call's leave to go ahead. The caller reports on it how the call went."""

    __slots__ = ("began", "finding", "gate", "is_down", "refusal", "repairs", "succeeded")

    def __init__(self, gate: Gate | None = None) -> None:
        self.gate = gate
        self.began = time.monotonic()
        self.repairs = 0
        # Set in place of a wait: the call must not be made.
        self.refusal: DiagnosedFailure | None = None
        self.succeeded = False
        self.finding: DiagnosedFailure | None = None
        # Set afterwards: it failed in an outage that the breaker has taken over.
        self.is_down = False

    @classmethod
    def refused(cls, finding: DiagnosedFailure) -> Ticket:
        ticket = cls()
        ticket.refusal = finding
        return ticket


@contextmanager
def admitted(
    scope: Scope,
    step: Step[..., Any],
    path: str,
    *,
    may_wait: bool,
    refusal: DiagnosedFailure | None = None,
) -> Iterator[Ticket]:
    """Without `may_wait`, an open breaker refuses the call, so that a fallback can answer."""
    if refusal or step.dependency is None:
        yield Ticket.refused(refusal) if refusal else Ticket()
        return
    state, gate = scope.state, gate_of(step.dependency)
    with _borrowed_seat(scope, gate):
        admission = _await_admission(scope, gate, step)
        ticket, began = Ticket(gate), max(admission.call_at, timestamp())
        try:
            while not admission.obstacle and (early := began - timestamp()) > 0:
                time.sleep(min(early, limits.INLINE_WAIT_SECONDS))
                scope.check_may_start()
            _pass(scope, ticket, gate, admission, path, may_wait=may_wait)
            try:
                yield ticket
            except Revoked:
                if scope.around.ends and time.monotonic() >= scope.around.ends and not state.fenced:
                    ticket.finding = _OUTLIVED
                raise
        finally:
            _leave(scope, ticket, gate, admission, began)


@contextmanager
def _borrowed_seat(scope: Scope, gate: Gate) -> Iterator[None]:
    """Steps inside one that holds a seat take turns on it."""
    seat = scope.around.seats.get(gate.shared.name)
    if seat is None or not scope.state.persist(gate.view).concurrency:
        yield
        return
    while not seat.acquire(timeout=limits.INLINE_WAIT_SECONDS):
        scope.check_not_revoked()
    try:
        yield
    finally:
        seat.release()


def _await_admission(scope: Scope, gate: Gate, step: Step[..., Any]) -> Admission:
    """An agent that has made calls, or is making several, waits in place for a turn or a seat.
    Unwinding it would spend the next turn on a call that it has already made."""
    probe_seconds = min(step.timeout or _LONGEST_PROBE_SECONDS, _LONGEST_PROBE_SECONDS)
    is_nested = gate.shared.name in scope.around.seats
    caller = Caller(scope.state.claim.worker_id, 0, probe_seconds, is_nested=is_nested)
    stays = scope.around.calls_made is not None and bool(
        scope.around.calls_made or scope.has_concurrent_calls
    )
    patience = (scope.seconds_left() or _LOOK_AGAIN_SECONDS) / 2 if stays else 0
    caller, give_up_at = (
        caller._replace(patience=max(patience, caller.patience)),
        time.monotonic() + patience,
    )
    while True:
        admission = scope.state.persist(lambda: gate.admit(caller))
        if not admission.lacks_seat or time.monotonic() >= give_up_at:
            return admission
        time.sleep(_SEAT_LOOK_SECONDS)
        scope.check_may_start()


def _pass(
    scope: Scope, ticket: Ticket, gate: Gate, admission: Admission, path: str, *, may_wait: bool
) -> None:
    seen = scope.state.persist(gate.view)
    ticket.repairs = seen.repairs
    is_shut = seen.is_open and not admission.is_probe
    if is_shut and (not may_wait or seen.is_given_up(timestamp())):
        ticket.refusal = _refusal(gate, seen)
    elif is_shut or admission.obstacle:
        wait_in_line(
            scope, gate.shared.name, path, breakers.DOWN if is_shut else admission.obstacle
        )
    elif scope.around.calls_made is not None:
        scope.around.calls_made.append(path)


def _leave(scope: Scope, ticket: Ticket, gate: Gate, admission: Admission, began: float) -> None:
    state, verdict = scope.state, _verdict(ticket, admission, began)
    after_call = state.persist(
        lambda: gate.leave(state.claim.worker_id, admission, verdict), even_if_fenced=True
    )
    if ticket.finding and ticket.finding.diagnosis.is_outage:
        is_taken_over = after_call.is_open or began < after_call.closed_at
        ticket.is_down = is_taken_over and not after_call.is_given_up(timestamp())
    if admission.takes_seat and not after_call.is_open:
        state.persist(lambda: wake_next(gate.shared.name, 1, state.ring), even_if_fenced=True)


def wake_next(name: str, count: int, ring: Callable[[str], None], *, in_turn: bool = False) -> None:
    """Those that were cancelled or paused while they waited use up nobody's turn."""
    while count > 0 and (waiting := shared_state.leave_line(name, count, in_turn=in_turn)):
        count -= sum(transitions.wake(task_id, ring) for task_id in waiting)


def _verdict(
    ticket: Ticket, admission: Admission, began: float
) -> Callable[[Condition], Condition]:
    finding, is_probe = ticket.finding, admission.is_probe

    def rule(old: Condition) -> Condition:
        if finding and finding.diagnosis.is_outage:
            asked = min(finding.retry_after or 0, _LONGEST_PAUSE_ASKED)
            new = breakers.after_outage(old, timestamp(), began, asked, is_probe=is_probe)
            summary = f"{finding.error_type}: {finding.message}"[:_SUMMARY_LENGTH]
            described = new._replace(last_cause=finding.cause.value, last_failure=summary)
            return old if new == old else described
        # A caller's own error does not count. But if the dependency answered it, it is back.
        has_answered = bool(finding and (finding.http_status or finding.response))
        if ticket.succeeded or (is_probe and has_answered):
            return breakers.after_success(old, timestamp(), is_probe=is_probe)
        return old._replace(probe_ends_at=0.0) if is_probe else old

    return rule


def is_worth_waiting(scope: Scope, name: str) -> bool:
    seen = scope.state.persist(shared_state.condition_of(name).view)
    return seen.is_open and not seen.is_given_up(timestamp())


def wait_in_line(scope: Scope, name: str, path: str, why: str) -> NoReturn:
    claim = scope.state.claim
    scope.state.persist(lambda: shared_state.join_line(claim.id, claim.epoch, name, claim.priority))
    raise Suspend(after(_LOOK_AGAIN_SECONDS), f"`{path}` waits for `{name}`: {why}.", path)


def _refusal(gate: Gate, seen: Condition) -> DiagnosedFailure:
    # Not the failure's own text, which may hold another task's data.
    failed = f"The cause of its last failure was {seen.last_cause}."
    why = "An operator opened it." if seen.forced else failed
    message = f"`{gate.shared.name}` was not called, because {breakers.DOWN}. {why}"
    cause = Cause(seen.last_cause) if seen.last_cause and not seen.forced else Cause.OVERLOADED
    return DiagnosedFailure.known(NOT_CALLED, message, cause, Action.FALLBACK)
