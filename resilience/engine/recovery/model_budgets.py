"""Count what a task's calls to models use, and refuse the call that would go over a budget."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from functools import partial
from typing import Protocol, cast

from resilience import limits, step_paths
from resilience.authoring.retries import Budget
from resilience.authoring.runtime import ModelUse
from resilience.db.database import now
from resilience.db.records import attempts
from resilience.db.records.attempts import CallRecord
from resilience.diagnosis.causes import Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.state.step_scope import Call, StepScope
from resilience.redaction import clean

_LOOK_SECONDS = 0.05


class Priced(Protocol):
    """A step that calls a model, and can estimate what the call will use."""

    def expected_use(self) -> tuple[int, float | None]:
        """Estimate the call's tokens, and their cost if the model has a price."""


@contextmanager
def reserved(call: Call) -> Iterator[DiagnosedFailure | None]:
    """Reserve a model call's expected use in each budget. Yields a refusal if one is used up.

    A call waits if the calls in flight might use up a budget. The use is an estimate, so the last
    call can still go over.
    """
    scope, step, path = call.scope, call.step, call.path
    budgets = (
        (*scope.inherited.budgets, (path, step.budget), ("", scope.task.budget))
        if step.kind == "model"
        else ()
    )
    if not (limited := [(place, budget) for place, budget in budgets if budget.limits_models]):
        yield None
        return
    tokens, cost = cast(Priced, step).expected_use()
    while True:
        with scope.task.reserving:
            refusal, must_wait = _judge(scope, limited, is_priced=cost is not None)
            if not must_wait:
                scope.task.reserved[path] = (tokens, cost or 0.0)
                break
        time.sleep(_LOOK_SECONDS)
        scope.check_not_revoked()
    try:
        yield refusal
    finally:
        scope.task.reserved.pop(path, None)


def _judge(
    scope: StepScope, budgets: list[tuple[str, Budget]], *, is_priced: bool
) -> tuple[DiagnosedFailure | None, bool]:
    task, claim, must_wait = scope.task, scope.task.claim, False
    # Before the sums, so that a call that ends in between is counted twice and not missed.
    in_flight = list(task.reserved.items())
    for place, budget in budgets:
        owner = f"`{place}`" if place else "The task"
        if budget.cost is not None and not is_priced:
            problem = f"{owner} has a budget of cost, but the model has no price in its settings."
            return DiagnosedFailure.known("UsageError", problem, Cause.BUG), False
        tokens, cost = task.persist(partial(attempts.spending, claim.id, place, claim.refilled_at))
        if over := budget.overspent(tokens, cost):
            message = f"{owner} has used {over}."
            return DiagnosedFailure.known(
                "OverBudget", message, Cause.LOOP_LIMIT, Action.FALLBACK
            ), False
        more = [use for path, use in in_flight if not place or step_paths.is_inside(path, place)]
        must_wait |= bool(
            budget.overspent(tokens + sum(n for n, _ in more), cost + sum(c for _, c in more))
        )
    return None, must_wait


def charge(scope: StepScope, path: str, uses: list[ModelUse], started_at: datetime) -> None:
    """Store what the calls to models at `path` have used."""
    task = scope.task
    for use in uses:
        use.model = clean(use.model, limits.KEY_LENGTH)
        call = CallRecord(
            task.claim.id, path, **asdict(use), started_at=started_at, created_at=now()
        )
        task.persist(partial(attempts.insert_call, call), even_if_fenced=True)
    scope.model_uses += uses
