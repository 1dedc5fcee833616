"""For `resilience check`: which open tasks the code that is loaded here could not load."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from django.db.models import Q

from resilience.authoring.registry import registry
from resilience.authoring.steps import Step
from resilience.engine.cleaning import clean
from resilience.engine.replay.outdated import what_depends_on
from resilience.operations import revisions
from resilience.operations.effects import entries
from resilience.policy import paths
from resilience.policy.effects import EffectState, Fate
from resilience.policy.errors import InvalidValue
from resilience.policy.statuses import CheckpointState, Status
from resilience.store.checkpoints import Record
from resilience.store.ledger import Entry
from resilience.store.models import Checkpoint, Effect, Task

_TASKS_AT_ONCE = 100


@dataclass(frozen=True)
class Obstacle:
    task: int
    path: str
    problem: str
    # Otherwise the step just runs again.
    stops: bool


def open_tasks() -> list[int]:
    """A failed one counts until it is archived, since it may well be resumed."""
    is_open = Q(ended_at=None) | Q(status=Status.FAILED, bundle_id=None)
    own = Task.objects.filter(is_open, workflow__in=registry.workflow_names())
    return list(own.order_by("id").values_list("id", flat=True))


def find_obstacles(task_ids: list[int]) -> Iterator[Obstacle]:
    for start in range(0, len(task_ids), _TASKS_AT_ONCE):
        some = task_ids[start : start + _TASKS_AT_ONCE]
        stored = revisions.only_latest(Checkpoint.objects.filter(task_id__in=some))
        outlines = revisions.records(
            stored.order_by("task_id"), with_input=False, output_up_to=2**16
        )
        steps = {n: list(same) for n, same in groupby(outlines, lambda one: one.task_id)}
        ledgers: dict[int, list[Entry]] = {task_id: [] for task_id in some}
        for entry in entries(Effect.objects.filter(task_id__in=some)):
            ledgers[entry.task_id].append(entry)
        tasks = Task.objects.filter(id__in=some).order_by("id")
        for task_id, name, given in tasks.values_list("id", "workflow", "input"):
            if problem := _problem("workflow", name, given, is_input=True):
                yield Obstacle(task_id, paths.INPUT, problem, stops=True)
            yield from _of_steps(steps.get(task_id, []), ledgers[task_id])


def _of_steps(latest: list[Record], ledger: list[Entry]) -> Iterator[Obstacle]:
    reused: set[str] = set()
    # Outer steps first: replay never looks inside one that it can reuse.
    for record in sorted(latest, key=lambda one: one.path.count("/")):
        if record.state != CheckpointState.DONE or not reused.isdisjoint(
            paths.ancestors(record.path)
        ):
            continue
        text = record.output or revisions.whole(record).output
        step = registry.find(record.kind, record.name)
        if not (problem := _problem(record.kind, record.name, text, record.schema_version)):
            reused.update([record.path] if step else [])
        elif isinstance(step, Step):
            dependant = what_depends_on(record, step.schema_version, latest, ledger)
            yield Obstacle(
                record.task_id, record.path, f"{problem} {dependant}".strip(), bool(dependant)
            )
        else:
            yield Obstacle(record.task_id, record.path, problem, stops=True)
    for entry in ledger:
        stands = entry.state == EffectState.DONE and entry.fate != Fate.UNDONE
        is_read = stands and entry.kind == "tool" and reused.isdisjoint(paths.ancestors(entry.path))
        if is_read and (problem := _problem("tool", entry.name, entry.output)):
            yield Obstacle(entry.task_id, entry.path, problem, stops=True)


def _problem(kind: str, name: str, text: str, version: int = 0, *, is_input: bool = False) -> str:
    """A step that the code no longer has is never reached, and so is no problem."""
    code = registry.find(kind, name)
    try:
        if isinstance(code, Step) and version:
            code.migrations.load(text, version, code.contract.output)
        elif code:
            (code.contract.input if is_input else code.contract.output).decode(text)
    except InvalidValue as error:
        return clean(str(error))
    return ""
