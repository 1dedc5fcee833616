"""Find what comes after a step: the steps that a change may rerun, and the side effects sent."""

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


def downstream_of(
    steps: list[Record], effects: QuerySet[Effect], consumers: Collection[str] = ()
) -> Downstream:
    """Summarise steps and side effects for a preview.

    `consumers` are the paths of the steps that are known to use the changed output.
    """
    in_effect = effects.filter(Effect.MAY_BE_IN_EFFECT, kind="tool")
    first = list(in_effect.order_by("id").values_list("id", flat=True)[:SHOWN])
    return Downstream(
        [
            LaterStep(one.path, one.path in consumers, one.author if one.is_edit else "")
            for one in steps[:SHOWN]
        ],
        len(steps),
        effect_views(in_effect.filter(id__in=first)),
        in_effect.count(),
    )
