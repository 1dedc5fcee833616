"""Decide when each coroutine of a scope gets its step's result, so that a replay sees one order.

Results and timers are handed over one at a time, each once the scope's coroutines have reacted to
the one before. The first pass logs that order, and a replay follows the log. Everything here runs
on the event loop, except where a docstring says otherwise.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import heapq
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

from resilience import limits, step_paths
from resilience.authoring.runtime import active_scope
from resilience.db.database import now
from resilience.db.records import questions
from resilience.engine.instrumentation.coroutines import Caller
from resilience.engine.replay.order_log import GIVING_UP, Event, Kind, OrderLog
from resilience.engine.replay.step_names import StepNames
from resilience.engine.signals import Revoked, Unwind
from resilience.engine.state.step_scope import StepScope
from resilience.engine.threads import threads
from resilience.errors import ResilienceError
from resilience.statuses import CheckpointState, EffectState

_LOG = "@order"
_POLL_SECONDS = 0.02
# Code that loops on `asyncio.sleep(0)` never stops reacting.
_MOST_REACTIONS = 100
# A shorter gap between two events is a direct reaction.
_DIRECT_SECONDS = 0.01
# How long a replay waits for an event, if a coroutine may be busy with input or output of its own.
_OWN_WORK_SECONDS = 5.0


class Request(NamedTuple):
    """A call that users' code has made."""

    name: str
    # The hash of its input, or None if the author gave the call a key, which is then in `name`.
    input_hash: str | None
    # Gives a path to a call that the log does not know.
    new_path: Callable[[], str]
    work: Callable[[StepScope, str], Any]
    # Whether it only waits, so that nothing is lost if the scope ends before it does.
    only_waits: bool = False
    # Gives the path instead if nothing runs beside the call.
    path_alone: Callable[[], str] | None = None
    # Whether the call may take a path that the log has for another input.
    may_take: Callable[[str], bool] = bool
    # Whether the code that makes it holds a lock.
    is_inside_lock: bool = False


@dataclass(eq=False)
class _Call:
    """A call, or a thread's job, whose caller has not yet got its result."""

    caller: Caller
    result: asyncio.Future[Any]
    request: Request | None = None
    identity: str = ""
    # Empty while the log may still turn out to have a path for it.
    path: str = ""
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    # The scope in which its work is running, if it is.
    branch: StepScope | None = None
    # Its value and its error, once it has finished.
    outcome: tuple[Any, BaseException | None] | None = None

    @property
    def is_waiting(self) -> bool:
        return self.branch is not None and self.branch.is_idle


@dataclass(eq=False)
class _Timer:
    """A timer of `asyncio.sleep`, `wait_for`, `timeout`, `wait` or `as_completed`."""

    name: str
    caller: Caller
    when: float
    delay: float
    fire: partial[object]
    calls_before: int
    handle: asyncio.TimerHandle = field(init=False)


class Scheduler:
    """The unfinished calls, coroutines and timers of one scope."""

    def __init__(
        self,
        scope: StepScope,
        names: StepNames,
        before_step: Callable[[], None],
        job: Caller | None,
    ) -> None:
        """`job` is the coroutine's job that runs a loop of its own, if this is that loop's."""
        self.scope = scope
        self.log = log = OrderLog(scope, _LOG, job)
        self._names = names
        self._before_step = before_step
        outer = cast(Scheduler, job.observer) if job else None
        # One log has all of the scope's paths, so that they are reserved before any job runs.
        self._paths: OrderLog = outer._paths if outer else log
        if not outer:
            names.reserve(log.paths.values())
        self.root = Caller(self, f"{job.name}/loop" if job else "", job)
        # Stands for the coroutines that were started where no name could be given.
        self.unnamed = Caller(self, f"{self.root.name}/?", self.root)
        self.loop: asyncio.AbstractEventLoop
        self._live: set[Caller] = set()
        # In the order of their start. Those with a path are in `_by_path` too.
        self._calls: dict[_Call, None] = {}
        self._by_path: dict[str, _Call] = {}
        self._unstarted: dict[_Call, None] = {}
        self._timers: dict[str, _Timer] = {}
        # Finished calls and due timers, in the order in which a first pass hands them over.
        self._ready: OrderedDict[_Call | _Timer, None] = OrderedDict()
        # The steps that are running on threads. It changes on those threads too.
        self.running: set[object] = outer.running if outer else set()
        # What the log expects, and which of its starts and cancellations have come again.
        self._logged = {(event.kind, event.subject) for event in log.remaining()}
        self._seen: set[tuple[str, str]] = set()
        # A heap of the calls that finished in an earlier pass, but whose end the log lacks.
        self._stored: list[tuple[datetime, str]] = []
        # The paths of cancelled calls whose questions may still be in the inbox.
        self._cancelled: list[str] = []
        self._has_diverged = self._is_scheduled = self._is_polling = self._has_unwound = False
        # Whether a timer has fired or a call was cancelled since the own coroutine's last call.
        self._has_given_up = False
        self._reactions = 0
        self._last_event_at = self._active_at = time.monotonic()
        self._finishing: asyncio.Future[None] | None = None
        # Whether the scope's own coroutine has returned by itself.
        self.has_finished = False
        # Whether all its coroutines wait, and when the first of their timers then runs out.
        self._is_idle = False
        self.first_timer: datetime | None = None

    @staticmethod
    def has_log(scope: StepScope) -> bool:
        return OrderLog.exists(scope, _LOG)

    @cached_property
    def _identities(self) -> dict[str, str]:
        return {path: identity for identity, path in list(self._paths.paths.items())}

    def run_on(self, loop: asyncio.AbstractEventLoop, own: asyncio.Task[Any] | None) -> None:
        """Follow the scope's code to this loop. It may call `asyncio.run` more than once.

        `own` is the scope's own coroutine, if its function is an `async def`.
        """
        if vars(self).get("loop") is not loop:
            self.loop, self._is_scheduled, self._is_polling = loop, False, False
            self.root.task = own

    # What the scope's code does.

    async def call(self, caller: Caller, request: Request) -> Any:
        """Run a call on a thread, and return its result when its turn has come."""
        call = _Call(caller, self.loop.create_future(), request, self._identify(caller, request))
        known = self._claim_logged(call.identity)
        is_unlogged = not known and caller is self.root and self._ran_alone()
        self._has_given_up &= caller is not self.root
        self._calls[call] = None
        caller.awaited += 1
        try:
            if is_unlogged:
                call.identity = ""
                self._name(call, (request.path_alone or request.new_path)())
            elif known or self.log.expected is None:
                self._name(call, known)
            else:
                self._unstarted[call] = None
                self._wake()
            return await call.result
        except asyncio.CancelledError:
            self._cancel(call)
            raise
        finally:
            caller.awaited -= 1
            self._forget(call)

    def path_for(self, caller: Caller, request: Request) -> str:
        """Return the path of a call that blocks its thread, and so has no place in the order.

        This may be called on any thread.
        """
        identity = self._identify(caller, request)
        if not (path := self._claim_logged(identity)):
            self._paths.note_path(identity, path := request.new_path())
        return path

    def flush(self) -> None:
        """Store what has happened, before a step starts. This blocks, so it runs on a thread."""
        # Nothing that is stored can depend on the timers of an agent that has called no step.
        if self.root.all_calls or not self.scope.is_in_step:
            self.log.flush()
        task = self.scope.task
        for path in list(self._cancelled):
            place = (task.claim.id, task.claim.epoch, path)
            task.write(partial(questions.withdraw_within, *place), dry=None)
            with contextlib.suppress(ValueError):
                self._cancelled.remove(path)

    def started(self, coroutine: Caller) -> None:
        assert coroutine.task is not None
        self._follow(coroutine, coroutine.task)

    def in_order(self, job: Caller, result: asyncio.Future[Any]) -> asyncio.Future[Any]:
        """Return a future that gets the result of a thread's job when its turn has come."""
        call = _Call(job, self.loop.create_future(), path=job.name)
        self._by_path[job.name] = call

        def finished(_: object) -> None:
            if result.cancelled():
                call.result.cancel()
                return
            error = result.exception()
            call.outcome = (None if error else result.result(), error)
            if (job.all_calls or (Kind.END, job.name) in self._logged) and not self._is_stopping:
                call.identity = job.name
                self._queue(call)
            else:
                self._deliver(call)

        def ended(_: object) -> None:
            result.cancel()
            self._forget(call)

        result.add_done_callback(finished)
        call.result.add_done_callback(ended)
        self._follow(job, call.result)
        return call.result

    def set_timer(
        self, caller: Caller, when: float, fire: partial[object]
    ) -> asyncio.TimerHandle | None:
        """Set a timer that fires in its turn. Returns None for one that is left to asyncio."""
        delay, last = when - self.loop.time(), caller.idle_timer
        is_polling = last is not None and last[0] == fire.func and delay <= 2 * last[1]
        # Waking an agent runs its own code again, which a library's heartbeat is not worth.
        if self._is_stopping or (is_polling and self.scope.is_in_step):
            return None
        name = f"{caller.name} {caller.counted(f'timer {caller.calls}')}"
        timer = self._timers[name] = _Timer(name, caller, when, delay, fire, caller.all_calls)
        if name in self.log.deadlines:
            timer.when = self.loop.time() + self.log.deadlines[name] - now().timestamp()
            # An answer that came in time has to be read before its timeout can fire.
            when = max(timer.when, self.loop.time() + limits.INLINE_WAIT_SECONDS)
        timer.handle = self.loop.call_at(when, self._timer_due, timer)
        if self.log.expected or self.scope.waits_inside:
            self._wake()
        return timer.handle

    async def finish(self) -> None:
        """Wait for the steps that the scope's coroutine has left running as it ended."""
        self.has_finished = not self._is_stopping
        if self._live or self._calls:
            self._finishing = self.loop.create_future()
            self._wake()
            await self._finishing

    @property
    def is_busy(self) -> bool:
        """Whether a coroutine may have more to do than wait. This may be called on any thread."""
        return bool(self._live or self._calls) and not self._is_idle and self.loop.is_running()

    def look_again(self, *, was_parked: bool = False) -> None:
        """React to the scope's waits, or to its end. This may be called on any thread."""
        if self._live or self._calls:
            self._is_idle &= not was_parked
            react = self._catch_up if was_parked else self._wake
            # A loop that users' code ran may be closed by now.
            with contextlib.suppress(RuntimeError):
                self.loop.call_soon_threadsafe(react, context=contextvars.Context())

    # Calls.

    @staticmethod
    def _identify(caller: Caller, request: Request) -> str:
        caller.count_call()
        if request.input_hash is None:
            return request.name
        return f"{caller.counted(f'{request.name} {request.input_hash[:16]} ')} {caller.name}"

    def _claim_logged(self, identity: str) -> str:
        path = self._paths.paths.get(identity, "")
        return path if path and self._names.take(path) else ""

    def _ran_alone(self) -> bool:
        """Whether nothing runs beside the own coroutine's new call, now or on the first pass."""
        if self._calls:
            return False
        if event := self.log.expected:
            is_own_start = event.kind == Kind.START and event.caller == self.root.name
            if self.root.calls <= event.root_calls - is_own_start:
                return True
        if self._live or self._pending_timers():
            return False
        if self._has_given_up and not event:
            # A retry must see that the code went on from there.
            return False
        if event:
            # The code has changed, and may now make one by one the calls that it made together.
            self._names.release(self.log.paths.values())
        return True

    def _name(self, call: _Call, path: str) -> None:
        """Give a call its path, and start it unless a replay has to meet other events first."""
        assert call.request is not None
        call.path = path = path or call.request.new_path()
        self._by_path[path] = call
        if call.identity:
            if self._paths.paths.get(call.identity) != path:
                self._paths.note_path(call.identity, path)
            if (Kind.END, path) not in self._logged and (moment := self._finished_at(path)):
                heapq.heappush(self._stored, (moment, path))
            self._note(Kind.START, path, call.caller)
            self._wake()
        # One that never finished may be about to be cancelled again.
        if call.identity and (Kind.END, path) not in self._logged and self._logged:
            self._unstarted[call] = None
        else:
            self._start(call)

    def _finished_at(self, path: str) -> datetime | None:
        """Return when an earlier pass stored the result of the call at `path`, if one did."""
        record = self.scope.history.latest.get(path)
        if record and record.state != CheckpointState.VOID:
            return None if record.kind == "sleep" else record.created_at
        entry = self.scope.ledger.unclaimed_at(path, step_paths.name_of(path))
        return entry.ended_at if entry and entry.state == EffectState.DONE else None

    def _start(self, call: _Call) -> None:
        self._unstarted.pop(call, None)
        request, loop, scope = call.request, self.loop, self.scope
        assert request is not None
        call.branch = branch = scope.concurrent_branch()
        branch.quiet_seconds, self._is_idle = 0, False
        # A job's thread serves other tasks too.
        if request.is_inside_lock or call.caller.is_inside_lock or self.root.parent:
            branch.holder = scope
        self.running.add(call)

        def work() -> Any:
            self._before_step()
            return request.work(branch, call.path)

        def run() -> None:
            value, error = None, None
            try:
                with scope.waits.claimed(branch):
                    branch.check_not_revoked()
                value = branch.run_call(work)
            except BaseException as raised:
                error = raised
            if isinstance(error, Unwind) and not branch.revoked:
                scope.remember(error)
            self._is_idle = False
            branch.close()
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(
                    self._finished, call, value, error, context=contextvars.Context()
                )

        threads().spawn(partial(call.context.run, run))

    def _finished(self, call: _Call, value: Any, error: BaseException | None) -> None:
        self.running.discard(call)
        call.branch, self._active_at = None, time.monotonic()
        if call.result.done():
            self._wake()
        else:
            call.outcome = value, error
            if call.identity:
                self._queue(call)
            else:
                self._deliver(call)

    def _queue(self, item: _Call | _Timer) -> None:
        self._ready[item] = None
        self._wake()

    def _deliver(self, call: _Call) -> None:
        assert call.outcome is not None
        self._ready.pop(call, None)
        value, error = call.outcome
        self._last_event_at = self._active_at = time.monotonic()
        if call.result.done():
            return
        if isinstance(error, asyncio.CancelledError):
            call.result.cancel()
        elif error is not None:
            call.result.set_exception(error)
        else:
            call.result.set_result(value)

    def _cancel(self, call: _Call) -> None:
        # While the scope unwinds, its running steps go on, so that their work is kept.
        if self._is_stopping or not call.path:
            return
        if call.branch:
            call.branch.revoke()
        if call.identity:
            self._note(Kind.CANCEL, call.path, call.caller)
        # Code that stopped waiting for a step answers neither for its effects nor its questions.
        with contextlib.suppress(Revoked):
            self.scope.ledger.release(self.scope, call.path)
        if call.branch:
            self._cancelled.append(call.path)

    def _forget(self, call: _Call) -> None:
        for group in (self._calls, self._unstarted, self._ready):
            group.pop(call, None)
        self._by_path.pop(call.path, None)
        if call.identity:
            self._wake()

    def _follow(self, caller: Caller, ending: asyncio.Future[Any]) -> None:
        parent = caller.parent
        assert parent is not None
        self._live.add(caller)
        parent.awaited += 1

        def ended(_: object) -> None:
            self._live.discard(caller)
            caller.task, parent.awaited = None, parent.awaited - 1
            if self._is_stopping and not ending.cancelled():
                # Otherwise asyncio would log the signal as an error that nobody has handled.
                ending.exception()

        ending.add_done_callback(ended)

    # Timers.

    def _timer_due(self, timer: _Timer) -> None:
        # The database wakes the task for this timer, perhaps on another worker.
        if self.scope.waits.is_parked and timer.name in self.log.deadlines:
            return
        # An agent's timer needs no record if it has raced with no step and no other coroutine.
        is_logged = (Kind.TIMER, timer.name) in self._logged
        has_raced = self._calls or self.running or self._live or is_logged
        if self._is_stopping or (self.scope.is_in_step and not has_raced):
            self._fire(timer)
        else:
            self._queue(timer)

    def _catch_up(self) -> None:
        """Set again the timers that have run out while the pass was parked."""
        clock, moment = self.loop.time(), now().timestamp()
        for timer in self._pending_timers():
            if (due := self.log.deadlines.get(timer.name)) is not None:
                has_run_out, timer.when = timer.handle.when() <= clock, clock + due - moment
                if has_run_out or timer.when <= clock:
                    # An answer that came in time has to be read before its timeout can fire.
                    self.loop.call_later(limits.INLINE_WAIT_SECONDS, self._timer_due, timer)
        self._wake()

    def _fire(self, timer: _Timer) -> None:
        self._ready.pop(timer, None)
        if self._timers.pop(timer.name, None) and not timer.handle.cancelled():
            timer.handle.cancel()
            if timer.caller.all_calls == timer.calls_before:
                timer.caller.idle_timer = timer.fire.func, timer.delay
            timer.fire()

    def _pending_timers(self) -> list[_Timer]:
        self._timers = {
            n: timer for n, timer in self._timers.items() if not timer.handle.cancelled()
        }
        return list(self._timers.values())

    # The order.

    def _note(self, kind: Kind, subject: str, caller: Caller) -> None:
        """Take in something that the code has done, rather than been given."""
        self._active_at = time.monotonic()
        if (kind, subject) in self._logged:
            self._seen.add((kind, subject))
            while (event := self.log.expected) and (event.kind, event.subject) in self._seen:
                self._pass(event, self.log.advance)
        else:
            self._add(kind, subject, caller)

    def _add(self, kind: Kind, subject: str, caller: Caller) -> None:
        moment = time.monotonic()
        gap, self._last_event_at = round(moment - self._last_event_at, 3), moment
        self._has_given_up |= kind in GIVING_UP
        self.log.add(Event(kind, subject, caller.name, gap, self.root.calls))

    def _pass(self, event: Event, move: Callable[[], None]) -> None:
        move()
        self._has_given_up |= event.kind in GIVING_UP
        self._logged.discard((event.kind, event.subject))
        self._last_event_at = self._active_at = time.monotonic()

    @property
    def _is_stopping(self) -> bool:
        return self.scope.revoked or self.scope.signal is not None

    def _wake(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self.loop.call_soon(self._act, context=contextvars.Context())

    def _poll(self) -> None:
        def wake() -> None:
            self._is_polling = False
            self._wake()

        if not self._is_polling:
            self._is_polling = True
            self.loop.call_later(_POLL_SECONDS, wake, context=contextvars.Context())

    def _is_reacting(self) -> bool:
        # asyncio has no public way to ask which callbacks are about to run.
        ready = list(getattr(self.loop, "_ready", ()))
        return any(handle._context.get(active_scope) is self.scope for handle in ready)

    def _act(self) -> None:
        """Do the next thing, once the coroutines have reacted to the last one."""
        self._is_scheduled = False
        if self._reactions < _MOST_REACTIONS and self._is_reacting():
            self._reactions, self._is_idle = self._reactions + 1, False
            self._wake()
            return
        self._reactions = 0
        if self._is_stopping:
            self._unwind()
        elif self._replay() or self._go_on():
            self._is_idle = False
            self._wake()
        elif self._calls or self._ready or self._finishing or self.scope.waits_inside:
            self._rest()

    def _replay(self) -> bool:
        """Follow the log until the coroutines have something to react to. Returns whether so."""
        while event := self.log.expected:
            if (event.kind, event.subject) in self._seen:
                self._pass(event, self.log.advance)
                continue
            call = self._by_path.get(event.subject) if event.kind == Kind.END else None
            timer = self._timers.get(event.subject) if event.kind == Kind.TIMER else None
            if call and call.outcome:
                self._pass(event, self.log.advance)
                self._deliver(call)
                return True
            if timer and not timer.handle.cancelled():
                self._pass(event, self.log.advance)
                self._fire(timer)
                return True
            if call and not call.is_waiting:
                # It may be running again, after an edit or a resume. Timeouts then apply as usual.
                is_live = call.path in self.scope.task.in_flight
                return is_live and self._fire_new_timer()
            if self._fire_new_timer():
                return True
            if not (call or self._is_overdue(event)):
                return False
            if event.kind == Kind.START and (moved := self._moved(event, any_caller=True)):
                self._names.take(event.subject)
                self._name(moved, event.subject)
            else:
                self._names.release([event.subject])
                self._has_diverged = True
                self._pass(event, self.log.skip)
        return False

    def _is_overdue(self, event: Event) -> bool:
        """Whether to stop expecting an event. The code may have changed, or only be slower."""
        waiting = self._waiting()
        if not (self._unstarted or self._ready or waiting):
            return False
        if event.kind == Kind.END or (event.kind == Kind.START and self._moved(event)):
            return True
        if waiting and self.scope.task.is_dry:
            return True
        patience = 0.0
        if not self._has_diverged and self._has_own_work():
            patience = _OWN_WORK_SECONDS
        if event.gap > _DIRECT_SECONDS and event.kind != Kind.TIMER:
            patience += 2 * event.gap + limits.INLINE_WAIT_SECONDS
        return time.monotonic() - self._active_at >= patience

    def _moved(self, event: Event, *, any_caller: bool = False) -> _Call | None:
        """Return the call that has taken the place of the expected one, if there is one.

        It is the same call from another coroutine, or else the same coroutine's with a new input.
        """
        if self._names.is_taken(event.subject) or event.subject not in self._identities:
            return None
        name, input_hash, *_ = *self._identities[event.subject].split(" "), None
        unnamed = [call for call in self._unstarted if not call.path]
        own = [call for call in unnamed if call.caller.name == event.caller]
        for call in unnamed if any_caller or own else ():
            if call.identity.startswith(f"{name} {input_hash} "):
                return call
        named = (call for call in own if call.identity.startswith(f"{name} "))
        return next((c for c in named if c.request and c.request.may_take(event.subject)), None)

    def _has_own_work(self) -> bool:
        """Whether a coroutine waits for something that is neither a step nor another coroutine."""
        is_root_running = self.root.task is not None and self._finishing is None
        callers = (*self._live, self.root) if is_root_running else self._live
        return any(not caller.awaited for caller in callers)

    def _go_on(self) -> bool:
        """Start and hand over what the log does not have. Returns whether anything was."""
        if self.log.expected:
            return False
        self._logged.clear()
        for call in list(self._unstarted):
            if call.path:
                self._start(call)
                continue
            try:
                self._name(call, "")
            except ResilienceError as error:
                del self._unstarted[call]
                call.result.set_exception(error)
        while self._ready and (item := self._take_ready()):
            if isinstance(item, _Timer):
                if self._fire_and_log(item):
                    return True
            elif not item.result.done():
                self._add(Kind.END, item.path, item.caller)
                self._deliver(item)
                return True
        return False

    def _take_ready(self) -> _Call | _Timer | None:
        """Return what to hand over next, or None if a stored result is still being read.

        Stored results come in the order in which they were stored, which is the best evidence of
        what the code saw. A task of release 0.3.0 has no other.
        """
        while self._stored:
            call = self._by_path.get(self._stored[0][1])
            # With another input, the call runs or waits afresh, perhaps for what is ready here.
            is_reading = call and call.branch and not (call.branch.is_blocked or call.is_waiting)
            if call and is_reading and call.path not in self.scope.task.in_flight:
                self._poll()
                return None
            heapq.heappop(self._stored)
            if call and call in self._ready:
                del self._ready[call]
                return call
        return self._ready.popitem(last=False)[0]

    def _fire_new_timer(self) -> bool:
        due = [one for one in self._ready if isinstance(one, _Timer)]
        return any(
            self._fire_and_log(one) for one in due if (Kind.TIMER, one.name) not in self._logged
        )

    def _fire_and_log(self, timer: _Timer) -> bool:
        if timer.handle.cancelled():
            self._ready.pop(timer, None)
            return False
        self._add(Kind.TIMER, timer.name, timer.caller)
        self._fire(timer)
        return True

    # Waiting and unwinding.

    def _waiting(self) -> list[_Call]:
        return [call for call in self._calls if call.is_waiting] if self.scope.waits_inside else []

    def _rest(self) -> None:
        """With nothing to hand over: end the scope, or see whether all its coroutines wait."""
        scope, waiting = self.scope, self._waiting()
        if scope.waits.is_parked:
            return
        if self._finishing and all(one.request and one.request.only_waits for one in waiting):
            if len(self.running) == len(waiting) and not self._unstarted:
                self._end_leftovers(waiting)
                return
            self._is_idle = False
        else:
            was_idle = self._is_idle
            all_wait = scope.waits_inside and len(waiting) == sum(
                call.branch is not None for call in self._calls
            )
            self._is_idle = bool(all_wait) and not self.log.expected and self._settle_timers()
            if self._is_idle and not was_idle:
                scope.waits.look_again()
        if scope.waits_inside or self._finishing or self.log.expected:
            self._poll()

    def _end_leftovers(self, waiting: list[_Call]) -> None:
        for call in waiting:
            call.result.cancel()
        if self._finishing and not self._finishing.done():
            self._finishing.set_result(None)

    def _settle_timers(self) -> bool:
        """Fire a timer that is due, or else note when each will be. Returns whether to go idle."""
        timers, clock, moment = self._pending_timers(), self.loop.time(), now().timestamp()
        first = min(timers, key=lambda timer: timer.when, default=None)
        if first and first.when <= clock and self._fire_and_log(first):
            self._wake()
            return False
        is_recent = time.monotonic() - self._active_at < limits.INLINE_WAIT_SECONDS
        is_near = first and first.when - clock <= limits.INLINE_WAIT_SECONDS
        if not self.scope.task.is_dry and (is_near or (is_recent and self._has_own_work())):
            return False
        for timer in timers:
            self.log.note_deadline(timer.name, moment + timer.when - clock)
        self.first_timer = (
            datetime.fromtimestamp(moment + first.when - clock, UTC) if first else None
        )
        return True

    def _unwind(self) -> None:
        """Raise the scope's signal in each call, and then cancel the code that did not end."""
        signal = self.scope.signal or Revoked()
        while self._ready:
            if isinstance(item := self._ready.popitem(last=False)[0], _Timer):
                self._fire(item)
            elif item.request is None:
                self._deliver(item)
        if stopped := [call for call in self._calls if not call.result.done()]:
            for call in stopped:
                call.result.set_exception(signal)
            self._wake()
        elif self._finishing and not self._finishing.done():
            self._finishing.set_result(None)
        elif not self._has_unwound:
            self._has_unwound = True
            # An agent's coroutine that never called a step may serve a client that others share.
            running = self._live if self._finishing else {self.root, *self._live}
            for caller in list(running):
                is_own = caller.all_calls or caller is self.root or not self.scope.is_in_step
                if caller.task and is_own:
                    caller.task.cancel()
