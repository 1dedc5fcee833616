"""Find a task's checkpoints, and add signed revisions on an operator's behalf."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from django.db.models import Case, Exists, OuterRef, QuerySet, TextField, Value, When

from resilience.operations.actors import Actor
from resilience.operations.schemas import stored_json
from resilience.policy import paths
from resilience.policy.checks import storable
from resilience.policy.errors import Conflict, NotFound
from resilience.policy.statuses import CheckpointState
from resilience.store.checkpoints import Record, seal, voided
from resilience.store.database import now
from resilience.store.keyring import keyring
from resilience.store.models import Checkpoint


def records(
    checkpoints: QuerySet[Checkpoint], *, with_input: bool = True, output_up_to: int | None = None
) -> Iterator[Record]:
    """Content that is left out, because it may be large, reads as an empty string."""
    columns: dict[str, Any] = {name: name for name in Record._fields}
    blank = Value("", TextField())
    if not with_input:
        columns["input"] = blank
    if output_up_to is not None:
        columns["output"] = Case(When(size__lte=output_up_to, then="output"), default=blank)
    return map(Record._make, checkpoints.values_list(*columns.values()))


def latest_outlines(task_id: int) -> dict[str, Record]:
    ordered = Checkpoint.objects.filter(task_id=task_id).order_by("revision")
    return {record.path: record for record in records(ordered, with_input=False, output_up_to=0)}


def only_latest(checkpoints: QuerySet[Checkpoint]) -> QuerySet[Checkpoint]:
    same_step = Checkpoint.objects.filter(task_id=OuterRef("task_id"), path=OuterRef("path"))
    # The first condition follows from the second. It lets the small index of revised steps serve.
    later = same_step.filter(revision__gt=1).filter(revision__gt=OuterRef("revision"))
    return checkpoints.filter(~Exists(later))


def whole(outline: Record) -> Record:
    place = {"task_id": outline.task_id, "path": outline.path, "revision": outline.revision}
    return next(records(Checkpoint.objects.filter(**place)))


def resolve_step(task_id: int, step: str, known: Collection[str]) -> str:
    """Accepts a whole path, or an ending that only one path has."""
    if step in known:
        return step
    listed = list(known)
    matches = [path for path in listed if path.endswith(f"/{step}")]
    if len(matches) == 1:
        return matches[0]
    choices = ", ".join(islice(matches or listed, 15)) or "none yet"
    problem = "more than one step" if matches else "no step"
    raise NotFound(f"Task {task_id} has {problem} `{storable(step)[:200]}`. Its steps: {choices}.")


def revise(previous: Record, actor: Actor, reason: str, **changes: Any) -> Checkpoint:
    """The next revision, unsaved."""
    moment = now()
    fields = {
        **previous._asdict(),
        "revision": previous.revision + 1,
        "author": actor.name,
        "reason": reason,
        "degraded": "",
        "details": "",
        "attempt": 0,
        "started_at": moment,
        "created_at": moment,
        **changes,
    }
    return Checkpoint(**seal(keyring(), **fields)._asdict())


def void(steps: Iterable[Record], actor: Actor, reason: str) -> None:
    moment = now()
    blanks = (
        seal(keyring(), **voided(step, moment, actor.name, reason))
        for step in steps
        if step.state != CheckpointState.VOID
    )
    Checkpoint.objects.bulk_create((Checkpoint(**one._asdict()) for one in blanks), batch_size=500)


def enclosing(path: str, latest: dict[str, Record]) -> list[Record]:
    """The steps around `path`. They must run again for a change to it to have any effect."""
    found = [latest[parent] for parent in paths.ancestors(path) if parent in latest]
    for step in found:
        if step.is_edit:
            raise Conflict(
                f"`{path}` is inside `{step.path}`, whose output {step.author} has edited. "
                "Edit that step, or run it again first."
            )
    return found


def to_rerun(chosen: set[str], latest: dict[str, Record]) -> list[Record]:
    """The steps at those paths, the ones around them, and all but the edits inside them."""
    around = {step.path for path in chosen for step in enclosing(path, latest)}
    return [
        step
        for path, step in latest.items()
        if path in chosen
        or path in around
        or not (step.is_edit or chosen.isdisjoint(paths.ancestors(path)))
    ]


def input_of(record: Record) -> Any:
    arguments, references = stored_json(record.input), stored_json(record.input_refs)
    if not isinstance(arguments, dict) or not isinstance(references, dict):
        return arguments
    for name, (path, revision, argument) in references.items():
        source = Checkpoint.objects.filter(task_id=record.task_id, path=path, revision=revision)
        found = stored_json(
            source.values_list("input" if argument else "output", flat=True).first()
        )
        arguments[name] = found.get(argument) if argument and isinstance(found, dict) else found
    return arguments
