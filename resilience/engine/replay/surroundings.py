"""What the steps around a call bring to it."""

import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from resilience.authoring.retries import Budget
from resilience.authoring.steps import Step
from resilience.engine.degrading.plans import NO_PLAN, Plan


class Surroundings(NamedTuple):
    agent: Step[..., Any] | None = None
    # Of the nearest step that is no call to a model.
    plan: Plan = NO_PLAN
    # The path of the nearest step that has a fallback.
    degradable: str = ""
    budgets: tuple[tuple[str, Budget], ...] = ()
    # By dependency: the seat that a step lends to those inside it.
    seats: Mapping[str, threading.Lock] = {}
    # The calls to dependencies that unwinding the outermost attempt would make again.
    calls_made: list[str] | None = None
    # By the monotonic clock: when the first of the attempts times out.
    ends: float | None = None
    # The path of a side effect whose fallback may adopt what it has done, but do no more.
    refused_at: str = ""

    def inside(
        self, step: Step[..., Any], path: str, plan: Plan, ends: float | None
    ) -> "Surroundings":
        seat = {step.dependency.name: threading.Lock()} if step.dependency else None
        return Surroundings(
            step if step.kind == "agent" else self.agent,
            self.plan if step.kind == "model" else plan,
            path if plan.fallbacks and plan.covers_outages else self.degradable,
            (*self.budgets, (path, step.budget)) if step.budget.limits_models else self.budgets,
            {**self.seats, **seat} if seat else self.seats,
            [] if self.calls_made is None else self.calls_made,
            min(ends, self.ends) if ends and self.ends else ends or self.ends,
            self.refused_at,
        )

    @property
    def seconds_left(self) -> float | None:
        return self.ends and self.ends - time.monotonic()


TOP = Surroundings()
