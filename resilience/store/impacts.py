"""What failures came to."""

from collections.abc import Sequence

from resilience.policy import paths
from resilience.policy.diagnosis import Action, Impact
from resilience.policy.effects import EffectState
from resilience.policy.recoveries import WORKER_LOST
from resilience.policy.statuses import CheckpointState, Status
from resilience.store.models import Checkpoint, Effect, Failure, Task


class Impacts:
    """An impact follows from what has become of the step, so it changes as the task goes on."""

    def __init__(self, failures: Sequence[Failure]) -> None:
        ids = {failure.task_id for failure in failures}
        places = {place for one in failures for place in (one.path, *paths.ancestors(one.path))}
        tasks = Task.objects.filter(id__in=ids).values_list("id", "status", "degraded", "bundle_id")
        self._tasks = {number: (status, degraded) for number, status, degraded, _ in tasks}
        self._archived = {number for number, *_, bundle_id in tasks if bundle_id}
        self._steps: dict[tuple[int, str], tuple[str, str]] = {}
        at_those_places = {"task_id__in": ids, "path__in": places}
        checkpoints = Checkpoint.objects.filter(**at_those_places).order_by("revision")
        for task_id, path, state, degraded in checkpoints.values_list(
            "task_id", "path", "state", "degraded"
        ):
            self._steps[task_id, path] = state, degraded
        done = Effect.objects.filter(**at_those_places, state=EffectState.DONE, kind="tool")
        for task_id, path in done.values_list("task_id", "path"):
            self._steps[task_id, path] = CheckpointState.DONE, ""

    def of(self, failure: Failure) -> Impact:
        if failure.task_id in self._archived and failure.impact:
            return Impact(failure.impact)
        for place in (failure.path, *paths.ancestors(failure.path)):
            state, degraded = self._steps.get((failure.task_id, place), ("", ""))
            if state == CheckpointState.DONE:
                return Impact.DEGRADED if degraded else Impact.UNNOTICED
        status, degraded = self._tasks.get(failure.task_id, ("", ""))
        if status == Status.SUCCEEDED:
            return Impact.DEGRADED if degraded and failure.path else Impact.UNNOTICED
        is_taken_over = failure.error_type == WORKER_LOST and failure.action == Action.RETRY
        return Impact.UNNOTICED if is_taken_over else Impact.BLOCKING
