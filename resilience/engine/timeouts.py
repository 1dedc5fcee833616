"""Run users' code with a time limit. The code runs on another thread, so that the wait can end."""

from __future__ import annotations

import contextvars
import functools
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from asgiref.sync import sync_to_async

from resilience.db import host_project
from resilience.engine.event_loop import on_thread, shared_loop
from resilience.engine.signals import Revoked
from resilience.engine.state.step_scope import StepScope
from resilience.engine.threads import Job, threads
from resilience.errors import StepTimeout

# What users' code returned, or what it raised.
Result = tuple[Any, BaseException | None]

# A side effect that is no longer awaited gets this long to report its outcome anyway.
_EFFECT_GRACE_SECONDS = 600.0
_has_a_host = functools.cache(host_project.is_guest)


def call_until(
    scope: StepScope,
    function: Callable[[], Any],
    ends: float | None,
    *,
    is_async: bool,
    is_effect: bool = False,
) -> Result | None:
    """Call `function` in `scope`, and return its value and its error.

    Returns None if the monotonic clock reaches `ends` first. The code is then abandoned.
    """
    inbox: SimpleQueue[Result] = SimpleQueue()
    scope.on_revoke = lambda: inbox.put((None, Revoked()))
    if not is_effect:
        scope.check()
    if is_async:
        scope.prepare_for_coroutines()
        future = shared_loop().submit(_await_in(scope, function, inbox))
    else:
        job, context = Job(), contextvars.copy_context()
        threads().spawn(lambda: inbox.put(context.run(_run_in, scope, job, function)))
    try:
        result = inbox.get(timeout=None if ends is None else max(ends - time.monotonic(), 0))
    except Empty:
        result = None
    scope.on_revoke = None
    if result is None or scope.revoked:
        scope.revoke()
        if not is_async:
            job.abandon(extra_seconds=_EFFECT_GRACE_SECONDS if is_effect else 0)
        elif not is_effect:
            future.cancel()
    return result


def timed_out(timeout: float | None) -> StepTimeout:
    return StepTimeout(f"no answer within its timeout of {timeout:g} s")


def _run_in(scope: StepScope, job: Job, function: Callable[[], Any]) -> Result:
    scope.activate()
    try:
        return job.run(function), None
    except BaseException as error:
        return None, error
    finally:
        scope.await_pool_jobs()
        if _has_a_host():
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
    if _has_a_host():
        # The async ORM has one connection, on which other agents may have cursors open.
        await sync_to_async(host_project.close_project_connections)(only_broken=True)
