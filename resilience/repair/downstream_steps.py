"""What lies after a step: the steps that a change to it may reach, and the effects already sent."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Min, Q, QuerySet

from resilience import step_paths
from resilience.db import queries
from resilience.db.models import Checkpoint, Effect, Task
from resilience.db.records.checkpoints import Record
from resilience.monitoring.effect_list import EffectView, effect_views
from resilience.statuses import EffectState
from resilience.tasks import checkpoints

SHOWN = 50


@dataclass(frozen=True)
class LaterStep:
    path: str
    # Its input has a value of the output in question. Other steps may depend on it too.
    uses_it: bool = False
    edited_by: str = ""


@dataclass(frozen=True)
class Downstream:
    # Each list has the first 50.
    steps: list[LaterStep]
    step_count: int
    effects: list[EffectView]
    effect_count: int


class Order:
    """By when each step first ran, since a later rerun does not move it in the workflow."""

    def __init__(self, task: Task, latest: dict[str, Record]) -> None:
        self._task = task
        self.steps = {path: step for path, step in latest.items() if path != step_paths.INPUT}
        self._spans = {path: (one.started_at, one.created_at) for path, one in self.steps.items()}
        revised = [path for path, step in self.steps.items() if step.revision > 1]
        firsts = Checkpoint.objects.filter(task_id=task.pk, revision=1)
        for path, *span in (
            firsts.values_list("path", "started_at", "created_at") if revised else ()
        ):
            self._spans[path] = span[0], span[1]
        self._effects = Effect.objects.filter(task_id=task.pk).exclude(state=EffectState.NOT_DONE)
        sent = self._effects.filter(kind="tool").values_list("path").annotate(Min("first_sent_at"))
        self._spans = {path: (moment, moment) for path, moment in sent} | self._spans
        self._spans[step_paths.INPUT] = task.created_at, task.created_at

    def resolve(self, step: str) -> str:
        return checkpoints.resolve_step(self._task.pk, step, self._spans)

    def ended(self, path: str) -> datetime:
        return self._spans[path][1]

    def from_step(self, path: str) -> list[Record]:
        """The step, those inside and around it, and those that began after it had ended."""
        if path == step_paths.INPUT:
            return self.in_order(self.steps.values())
        around, ended = set(step_paths.ancestors(path)), self.ended(path)
        found = (
            step
            for other, step in self.steps.items()
            if other in around
            or step_paths.is_within(other, path)
            or self._spans[other][0] >= ended
        )
        return self.in_order(found)

    def in_order(self, steps: Iterable[Record]) -> list[Record]:
        return sorted(steps, key=lambda step: self._spans[step.path])

    def effects_from(self, path: str, *, with_its_own: bool) -> QuerySet[Effect]:
        after = Q(first_sent_at__gte=self.ended(path)) if path != step_paths.INPUT else Q()
        if with_its_own and after:
            after |= queries.within(path)
        return self._effects.filter(after)


def downstream_of(
    steps: list[Record], effects: QuerySet[Effect], users: Collection[str] = ()
) -> Downstream:
    standing = effects.filter(Effect.NOT_UNDONE, kind="tool")
    first = list(standing.order_by("id").values_list("id", flat=True)[:SHOWN])
    return Downstream(
        [LaterStep(one.path, one.path in users, one.author * one.is_edit) for one in steps[:SHOWN]],
        len(steps),
        effect_views(standing.filter(id__in=first)),
        standing.count(),
    )
