"""Repair a refused credential: read it again, or run the dependency's hook on one worker."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable
from typing import Any

from resilience.db.database import now, timestamp
from resilience.dependencies import breakers
from resilience.dependencies.breakers import RepairClaim
from resilience.diagnosis.causes import Action
from resilience.engine.recovery.dependency_limiter import Limiter, Permit
from resilience.engine.state.step_scope import StepScope
from resilience.engine.timeouts import call_until, timed_out

HOOK_SECONDS = 30.0
_LOOK_SECONDS = 0.05


def repair(scope: StepScope, permit: Permit, path: str) -> bool:
    """Try to get a new credential. Returns whether the next call would use another one."""
    if (limiter := permit.limiter) is None:
        return False
    dependency, refused_at = limiter.dependency, time.monotonic()
    if key := dependency.key:
        _, changed = _run(scope, limiter, path, lambda: key.changed_since(permit.began, refused_at))
        if changed:
            return True
    if dependency.repair_hook is None:
        return False
    while (claim := _claim(scope, limiter, permit)) is RepairClaim.WAIT:
        time.sleep(_LOOK_SECONDS)
        scope.check_not_revoked()
    if claim is not RepairClaim.RUN:
        return claim is RepairClaim.ALREADY_DONE
    worked = False
    try:
        worked, _ = _run(scope, limiter, path, dependency.repair_hook)
    finally:
        scope.task.persist(
            lambda: limiter.shared.update(
                lambda old: breakers.end_repair(old, timestamp(), worked=worked)
            ),
            even_if_fenced=True,
        )
    return worked


def _claim(scope: StepScope, limiter: Limiter, permit: Permit) -> RepairClaim:
    def rule(old: breakers.Condition) -> tuple[breakers.Condition, RepairClaim]:
        return breakers.claim_repair(old, timestamp(), permit.repairs, HOOK_SECONDS + 1)

    return scope.task.persist(lambda: limiter.shared.change(rule))


def _run(
    scope: StepScope, limiter: Limiter, path: str, hook: Callable[[], Any]
) -> tuple[bool, Any]:
    """Run a repair hook, and return whether it finished, and its result.

    The hook is detached from the task, because other tasks wait for it too. Neither a cancel nor a
    timeout of this task stops it.
    """
    started_at, inner = now(), scope.detached(path)
    ends, is_async = time.monotonic() + HOOK_SECONDS, inspect.iscoroutinefunction(hook)
    try:
        value, error = call_until(inner, hook, ends, is_async=is_async) or (
            None,
            timed_out(HOOK_SECONDS),
        )
    finally:
        inner.close()
    if error is not None:
        name = limiter.dependency.name
        place = {"path": path, "name": f"{name}.repair", "dependency": name}
        scope.history.record_failure(
            scope.task.diagnose(error), Action.FAIL, started_at=started_at, **place
        )
    return error is None, value
