"""Run users' code with a time limit. The code runs on another thread, so that the wait can end."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from asgiref.sync import sync_to_async

from resilience.db import host_project
from resilience.engine.event_loop import on_thread, shared_loop
from resilience.engine.signals import HandOver, Revoked
from resilience.engine.state.step_scope import StepScope
from resilience.engine.threads import Job, threads
from resilience.errors import StepTimeout

# What users' code returned, or what it raised.
Result = tuple[Any, BaseException | None]

# A side effect that is no longer awaited gets this long to report its outcome anyway.
_EFFECT_GRACE_SECONDS = 600.0
_EXTRA_SECONDS = 0.5


def call_until(
    scope: StepScope,
    function: Callable[[], Any],
    ends: float | None,
    *,
    is_async: bool,
    is_effect: bool = False,
    may_extend: Callable[[float], bool] = lambda _: True,
) -> Result | None:
    """Call `function` in `scope`, and return its value and its error.

    Returns None if the monotonic clock reaches `ends` first. The code is then abandoned. Time
    that other code has blocked the event loop is added, if `may_extend` allows that many seconds.
    After a wait, the time starts again.
    """
    inbox: SimpleQueue[Result] = SimpleQueue()
    scope.on_revoke = lambda: inbox.put((None, Revoked()))
    if ends is not None:
        scope.times_out_at, scope.time_limit = ends, ends - time.monotonic()
    if not is_effect:
        scope.check()
    if is_async:
        scope.prepare_for_coroutines()
        watchdog = shared_loop().watchdog
        # A side effect may have been sent, so it cannot start again on another loop.
        watchdog.waiting[scope] = lambda: None if is_effect else inbox.put((None, HandOver()))
        future = asyncio.run_coroutine_threadsafe(_await_in(scope, function, inbox), watchdog.loop)
    else:
        job, context = Job(), contextvars.copy_context()
        threads().spawn(lambda: inbox.put(context.run(_run_in, scope, job, function)))
    result = _first_result(inbox, scope, may_extend)
    scope.on_revoke = None
    if is_async:
        del watchdog.waiting[scope]
        if watchdog.has_given_up and not is_effect:
            future.cancel()
    if result is None or scope.revoked:
        scope.revoke()
        if not is_async:
            job.abandon(extra_seconds=_EFFECT_GRACE_SECONDS if is_effect else 0)
        elif not is_effect:
            future.cancel()
    return result


def _first_result(
    inbox: SimpleQueue[Result], scope: StepScope, may_extend: Callable[[float], bool]
) -> Result | None:
    if scope.times_out_at is None:
        return inbox.get()
    excused = extension = 0.0
    was_idle = False
    while True:
        ends = scope.times_out_at
        with contextlib.suppress(Empty):
            return inbox.get(timeout=max(ends + extension - time.monotonic(), 0))
        # Waiting does not count. Code that a timer of its own has woken gets its time too.
        if (is_idle := scope.is_idle or scope.waits.is_parked) or was_idle:
            scope.times_out_at = time.monotonic() + max(scope.time_limit, _EXTRA_SECONDS)
        was_idle = is_idle
        if scope.times_out_at != ends:
            continue
        if scope.excused_seconds == excused:
            return None
        excused = scope.excused_seconds
        # A block that goes on would otherwise need a new extension at every tick of the watchdog.
        wanted = excused + _EXTRA_SECONDS * shared_loop().watchdog.is_late
        if wanted > extension:
            if not may_extend(wanted):
                return None
            extension = wanted


def timed_out(timeout: float | None, scope: StepScope | None = None) -> StepTimeout:
    """Return the error for an attempt that ran out of time in `scope`."""
    place = scope.blocked_at if scope else ""
    blame = f". It blocked the event loop at {place}" if place else ""
    return StepTimeout(f"no answer within its timeout of {timeout:g} s{blame}")


def _run_in(scope: StepScope, job: Job, function: Callable[[], Any]) -> Result:
    scope.activate()
    try:
        return job.run(function), None
    except BaseException as error:
        return None, error
    finally:
        scope.await_pool_jobs()
        if host_project.has_a_host():
            host_project.close_project_connections()


async def _await_in(
    scope: StepScope, function: Callable[[], Any], inbox: SimpleQueue[Result]
) -> None:
    shared_loop().adopt(scope)
    scope.run_in_this_coroutine()
    try:
        try:
            value = await function()
        finally:
            await scope.await_coroutines()
            if scope.has_pool_jobs:
                await on_thread(scope.await_pool_jobs)
    except BaseException as error:
        inbox.put((None, error))
    else:
        inbox.put((value, None))
    if host_project.has_a_host():
        # The async ORM has one connection, on which other agents may have cursors open.
        await sync_to_async(host_project.close_project_connections)(only_broken=True)
