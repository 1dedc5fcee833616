"""Reads a task's checkpoints for operators: the latest revisions, nested steps and inputs.

A checkpoint's header is its record with no input or output, which may be large.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from django.db.models import Case, Exists, OuterRef, QuerySet, TextField, Value, When

from resilience import step_paths
from resilience.archive.restoring import restore_tasks
from resilience.authoring.json_schemas import stored_json
from resilience.db.models import Checkpoint
from resilience.db.records.checkpoints import Record
from resilience.errors import Conflict, NotFound
from resilience.tasks.stored_values import StoredValues
from resilience.validation import storable

_PATHS_AT_ONCE = 1_000


def records(
    checkpoints: QuerySet[Checkpoint], *, with_input: bool = True, output_up_to: int | None = None
) -> Iterator[Record]:
    """Yield the checkpoints with their whole outputs. `inputs_of` reads their whole inputs."""
    stored = stored_records(checkpoints, with_input=with_input, output_up_to=output_up_to)
    return map(StoredValues().with_output, stored)


def stored_records(
    checkpoints: QuerySet[Checkpoint], *, with_input: bool = True, output_up_to: int | None = None
) -> Iterator[Record]:
    """Yield the checkpoints, whose values may be deltas. A value that is left out is empty."""
    columns: dict[str, Any] = {name: name for name in Record._fields}
    blank = Value("", TextField())
    if not with_input:
        columns["input"] = blank
    if output_up_to is not None:
        columns["output"] = Case(
            When(size__lte=output_up_to, then="output"),
            default=blank,
            output_field=Checkpoint._meta.get_field("output"),
        )
    return map(Record._make, checkpoints.values_list(*columns.values()))


def latest_headers(task_id: int, at: Iterable[str] | None = None) -> dict[str, Record]:
    """Return the header of each step's latest revision, by path. `at` limits the paths."""
    # The task may still be archived, if it is a relative of the task that was opened.
    restore_tasks([task_id])
    ordered = Checkpoint.objects.filter(task_id=task_id).order_by("revision", "id")
    ordered = ordered if at is None else ordered.filter(path__in=list(at))
    return {record.path: record for record in records(ordered, with_input=False, output_up_to=0)}


def latest_at(places: Collection[tuple[int, str]]) -> list[Record]:
    """Return the headers of the latest revisions of steps, each given as a task id and a path."""
    if not places:
        return []
    task_ids, named = {task_id for task_id, _ in places}, {path for _, path in places}
    restore_tasks(list(task_ids))
    found = Checkpoint.objects.filter(task_id__in=task_ids).order_by("revision", "id")
    # A failed `map` may name more paths than a statement takes.
    found = found.filter(path__in=named) if len(named) <= _PATHS_AT_ONCE else found
    headers = records(found, with_input=False, output_up_to=0)
    return list({one[:2]: one for one in headers if one[:2] in places}.values())


def only_latest(checkpoints: QuerySet[Checkpoint]) -> QuerySet[Checkpoint]:
    """Filter the checkpoints to the latest revision of each step."""
    same_step = Checkpoint.objects.filter(task_id=OuterRef("task_id"), path=OuterRef("path"))
    # The first condition follows from the second. It lets the small index of revised steps serve.
    later = same_step.filter(revision__gt=1).filter(revision__gt=OuterRef("revision"))
    return checkpoints.filter(~Exists(later))


def with_content(header: Record) -> Record:
    """Return the checkpoint that a header describes, with its input and output."""
    place = {"task_id": header.task_id, "path": header.path, "revision": header.revision}
    return next(records(Checkpoint.objects.filter(**place)))


def resolve_step(task_id: int, step: str, known: Collection[str]) -> str:
    """Return the known path that `step` names: a whole path, or an ending that only one has."""
    if step in known:
        return step
    listed = list(known)
    matches = [path for path in listed if path.endswith(f"/{step}")]
    if len(matches) == 1:
        return matches[0]
    choices = ", ".join(islice(matches or listed, 15)) or "none yet"
    problem = "more than one step" if matches else "no step"
    raise NotFound(f"Task {task_id} has {problem} `{storable(step)[:200]}`. Its steps: {choices}.")


def enclosing(path: str, latest: dict[str, Record]) -> list[Record]:
    """Return the steps that contain `path`, which must run again for a change to it to matter.

    Raise `Conflict` if an operator has edited one of them.
    """
    found = [latest[parent] for parent in step_paths.ancestors(path) if parent in latest]
    for step in found:
        if step.is_edit:
            raise Conflict(
                f"`{path}` is inside `{step.path}`, whose output {step.author} has edited. "
                "Edit that step, or run it again first."
            )
    return found


def to_rerun(chosen: set[str], latest: dict[str, Record]) -> list[Record]:
    """Return the steps that must run again so that the chosen paths do.

    They are the chosen steps, the steps that contain them, and the unedited steps inside them.
    """
    outer = {step.path for path in chosen for step in enclosing(path, latest)}
    return [
        step
        for path, step in latest.items()
        if path in chosen
        or path in outer
        or not (step.is_edit or chosen.isdisjoint(step_paths.ancestors(path)))
    ]


def inputs_of(steps: Iterable[Record], values: StoredValues | None = None) -> Iterator[Any]:
    """Yield all the arguments of each step, as plain JSON values."""
    return map(stored_json, map((values or StoredValues()).input_of, steps))
