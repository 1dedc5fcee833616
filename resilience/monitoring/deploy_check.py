"""Find out what a deploy would do to the open tasks, by a dry replay of each on the loaded code."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

from django.db.models import Q

from resilience import step_paths
from resilience.access.masking import masked_for_all
from resilience.authoring.definitions import registry
from resilience.authoring.workflows import Workflow
from resilience.db.models import Task
from resilience.engine.replay.dry_replay import (
    DEFAULT_SECONDS,
    DryReplay,
    Finding,
    Outcome,
    replay_dry,
)
from resilience.statuses import Status

_TASKS_AT_ONCE = 100
# Code that hangs in this many tasks of a workflow would hang in the others too.
_MOST_TIMEOUTS = 3
_SKIPPED = Finding(Outcome.UNCHECKED, "", f"It was skipped after {_MOST_TIMEOUTS} tasks had hung.")


@dataclass(frozen=True)
class Disturbance:
    """One thing that the loaded code would do to some tasks. The first task is the example."""

    tasks: list[int]
    finding: Finding
    # A side effect that was sent after that step, and that the replay did not reach.
    later_effect: str

    @property
    def stops_tasks(self) -> bool:
        """Whether the tasks would stop. A new output seldom leads to the same side effects."""
        if self.finding.outcome is Outcome.RUNS_AGAIN:
            return bool(self.later_effect)
        return self.finding.outcome is not Outcome.UNCHECKED


@dataclass(frozen=True)
class DeployReport:
    """What the loaded code would do to the open tasks, the worst first. It is masked for all."""

    tasks: int
    disturbances: list[Disturbance]


def check_open_tasks(seconds: float = DEFAULT_SECONDS) -> DeployReport:
    """Replay each open task of the loaded workflows. Its code gets `seconds` to return."""
    groups: dict[tuple[object, ...], dict[int, tuple[Finding, str]]] = defaultdict(dict)
    count = 0
    for replay in _replays(seconds):
        count += 1
        effect = next(iter(replay.unreached_effects), "")
        for one in replay.findings:
            alike = (one.outcome, step_paths.name_of(one.path), one.field, bool(effect))
            groups[alike].setdefault(replay.task, (one, effect))
    found = [_masked(list(group), *group[min(group)]) for group in groups.values()]
    found.sort(key=lambda one: (not one.stops_tasks, -len(one.tasks)))
    return DeployReport(count, found)


def _masked(tasks: list[int], finding: Finding, effect: str) -> Disturbance:
    # The report ends up in the logs of CI.
    texts = [finding.path, finding.detail, finding.field, effect]
    path, detail, field, effect = masked_for_all(texts, tasks[:1])
    return Disturbance(tasks, Finding(finding.outcome, path, detail, field), effect)


def _replays(seconds: float) -> Iterator[DryReplay]:
    timeouts = Counter[str]()
    for task in _open_tasks():
        if timeouts[task.workflow] >= _MOST_TIMEOUTS:
            yield DryReplay(task.pk, [_SKIPPED])
            continue
        workflow = cast(Workflow[..., Any], registry.find("workflow", task.workflow))
        yield (replay := replay_dry(task, workflow, seconds))
        timeouts[task.workflow] += replay.timed_out


def _open_tasks() -> Iterator[Task]:
    """Yield the tasks that would be replayed, the oldest first.

    A failed task counts until it is archived, because someone may resume it. A task that has not
    started counts too, because its input has to fit.
    """
    is_open = Q(ended_at=None) | Q(status=Status.FAILED, bundle_id=None)
    own = Task.objects.filter(is_open, workflow__in=registry.workflow_names(), closing="")
    ids = list(own.order_by("id").values_list("id", flat=True))
    for start in range(0, len(ids), _TASKS_AT_ONCE):
        yield from own.filter(id__in=ids[start : start + _TASKS_AT_ONCE]).order_by("id")
