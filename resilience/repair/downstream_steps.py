"""Find what comes after a step: the steps that a change may rerun, and the side effects sent."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Min, Q, QuerySet

from resilience import step_paths
from resilience.db import queries
from resilience.db.models import Checkpoint, Effect, Task
from resilience.db.records.checkpoints import Record
from resilience.monitoring.effect_list import EffectView, effect_views
from resilience.repair.plans import Outcome, Plan
from resilience.statuses import CheckpointState, EffectState
from resilience.tasks import checkpoints


@dataclass(frozen=True)
class LaterStep:
    """A step that may run again if an earlier step changes."""

    path: str
    # Whether its input holds a value from the changed output. If not, it may still depend on it.
    uses_it: bool = False
    edited_by: str = ""


@dataclass(frozen=True)
class Downstream:
    """The steps that a change may run again, and the side effects that were already sent."""

    # Each list has only the first 50 items. The counts cover all of them.
    steps: list[LaterStep]
    step_count: int
    effects: list[EffectView]
    effect_count: int


class Order:
    """The order of a task's steps, by when each first ran. A rerun does not move a step."""

    def __init__(self, task: Task, latest: dict[str, Record]) -> None:
        self._task = task
        self.steps = {path: step for path, step in latest.items() if path != step_paths.INPUT}
        self._spans = {path: (one.started_at, one.created_at) for path, one in self.steps.items()}
        revised = [path for path, step in self.steps.items() if step.revision > 1]
        first_revisions = Checkpoint.objects.filter(task_id=task.pk, revision=1)
        for path, *span in (
            first_revisions.values_list("path", "started_at", "created_at") if revised else ()
        ):
            self._spans[path] = span[0], span[1]
        self._effects = Effect.objects.filter(task_id=task.pk).exclude(state=EffectState.NOT_DONE)
        sent = self._effects.filter(kind="tool").values_list("path").annotate(Min("first_sent_at"))
        self._spans = {path: (moment, moment) for path, moment in sent} | self._spans
        self._spans[step_paths.INPUT] = task.created_at, task.created_at

    def resolve(self, step: str) -> str:
        """Return the full path of a step, given that path or an ending that only it has."""
        return checkpoints.resolve_step(self._task.pk, step, self._spans)

    def ended(self, path: str) -> datetime:
        """Return when the step's first run ended."""
        return self._spans[path][1]

    def from_step(self, path: str) -> list[Record]:
        """Return a step, the steps inside and around it, and those that began after it ended."""
        if path == step_paths.INPUT:
            return self.in_order(self.steps.values())
        enclosing, ended = set(step_paths.ancestors(path)), self.ended(path)
        found = (
            step
            for other, step in self.steps.items()
            if other in enclosing
            or step_paths.is_within(other, path)
            or self._spans[other][0] >= ended
        )
        return self.in_order(found)

    def after(self, path: str) -> list[Record]:
        """Return the finished steps whose input may depend on a step's output."""
        ended = self.ended(path)
        return self.in_order(
            step
            for other, step in self.steps.items()
            if step.state != CheckpointState.VOID and step.kind not in ("saga", step_paths.ORDER)
            if not step_paths.is_within(other, path)
            # Use the latest start: a deploy may have moved the step ahead of an older one.
            if path == step_paths.INPUT or step.started_at >= ended
        )

    def in_order(self, steps: Iterable[Record]) -> list[Record]:
        """Sort steps by when each first ran."""
        return sorted(steps, key=lambda step: self._spans[step.path])

    def effects_from(self, path: str, *, with_its_own: bool) -> QuerySet[Effect]:
        """Return the side effects that were first sent after the step ended.

        `with_its_own` adds the effects of the step itself and of the steps inside it.
        """
        after = Q(first_sent_at__gte=self.ended(path)) if path != step_paths.INPUT else Q()
        if with_its_own and after:
            after |= queries.within(path)
        return self._effects.filter(after)


def downstream_of(plan: Plan) -> Downstream:
    """Return the steps and the kept side effects of a plan, with those effects in full."""
    kept = [group for group in plan.outcomes if group.outcome is Outcome.KEPT]
    places = [Q(task_id=one.task, key=one.key) for group in kept for one in group.effects]
    return Downstream(
        [LaterStep(one.path, one.uses_it, one.edited_by) for one in plan.steps],
        plan.step_count,
        effect_views(Effect.objects.filter(Q(*places, _connector=Q.OR))) if places else [],
        sum(group.count for group in kept),
    )
