"""For `resilience check`: which open tasks the code that is loaded here could not load."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from django.db.models import Q

from resilience import step_paths
from resilience.authoring import marks
from resilience.authoring.contracts import Arguments
from resilience.authoring.durable import registry
from resilience.authoring.fallbacks import Fallback, Ladder, Substitute, Table
from resilience.authoring.steps import Agent, Step
from resilience.authoring.tools import Tool
from resilience.db.models import Checkpoint, Effect, Task
from resilience.db.records.checkpoints import Record
from resilience.db.records.ledger import Entry
from resilience.engine.checkpoints import what_depends_on
from resilience.errors import InvalidValue, NoAnswer
from resilience.fallback_rules import decision_tables
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.integrations.llm.settings import find_model
from resilience.monitoring.effect_list import entries
from resilience.redaction import clean
from resilience.statuses import CheckpointState, Status
from resilience.tasks import checkpoints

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
        stored = checkpoints.only_latest(Checkpoint.objects.filter(task_id__in=some))
        outlines = checkpoints.records(
            stored.order_by("task_id"), with_input=False, output_up_to=2**16
        )
        steps = {n: list(same) for n, same in groupby(outlines, lambda one: one.task_id)}
        ledgers: dict[int, list[Entry]] = {task_id: [] for task_id in some}
        for entry in entries(Effect.objects.filter(task_id__in=some)):
            ledgers[entry.task_id].append(entry)
        tasks = Task.objects.filter(id__in=some).order_by("id")
        for task_id, name, given in tasks.values_list("id", "workflow", "input"):
            if problem := _problem("workflow", name, given, is_input=True):
                yield Obstacle(task_id, step_paths.INPUT, problem, stops=True)
            yield from _of_steps(steps.get(task_id, []), ledgers[task_id])


def _of_steps(latest: list[Record], ledger: list[Entry]) -> Iterator[Obstacle]:
    reused: set[str] = set()
    # Outer steps first: replay never looks inside one that it can reuse.
    for record in sorted(latest, key=lambda one: one.path.count("/")):
        if record.state != CheckpointState.DONE or not reused.isdisjoint(
            step_paths.ancestors(record.path)
        ):
            continue
        text = record.output or checkpoints.whole(record).output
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
        is_read = (
            entry.is_in_effect
            and entry.kind == "tool"
            and reused.isdisjoint(step_paths.ancestors(entry.path))
        )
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


def broken_contracts() -> Iterator[str]:
    """It runs no agent, so it calls no model."""
    for code in registry.all():
        for side in (code.contract.input, code.contract.output):
            for name in sorted(marks.marked_names(side.schema(), "writeOnly")):
                yield f"{side.label} cannot be stored: {f'`{name}`' if name else 'it'} is a secret."
        if not isinstance(code, Step):
            continue
        for number, example in enumerate(code.examples, 1):
            try:
                code.check_input(code.contract.bind((), example))
            except Exception as error:
                yield clean(f"Example {number} of `{code.name}` is refused: {error}")


def without_fallback() -> list[str]:
    steps = [one for one in registry.all() if isinstance(one, Step)]
    substitutes = {
        f.step.name for step in steps for f in step.fallbacks if isinstance(f, Substitute)
    }
    return sorted(
        s.name
        for s in steps
        if isinstance(s, Agent) and not s.fallbacks and s.name not in substitutes
    )


def rehearse() -> Iterator[tuple[bool, str]]:
    """Each fallback on each of its step's examples, outside any task, so with no side effect."""
    for step in (one for one in registry.all() if isinstance(one, Step)):
        for fallback in step.fallbacks:
            label = f"{step.name}, {fallback.name}"
            try:
                yield True, f"{label}: {_rehearse(step, fallback)}"
            except Exception as error:
                yield False, clean(f"{label}: {type(error).__name__}: {error}")


def _rehearse(step: Step[..., Any], fallback: Fallback) -> str:
    if isinstance(fallback, Ladder):
        return f"its models are {', '.join(find_model(name).model for name in fallback.models)}"
    if not isinstance(fallback, Substitute | Table):
        return "it fits the types, and has nothing to run"
    if (
        isinstance(fallback, Substitute)
        and isinstance(fallback.step, Tool)
        and not fallback.step.read_only
    ):
        return "not run, because it is a side effect"
    if not step.examples:
        return "not run, because the step has no `examples`"
    answered = sum(_answers(step, fallback, step.contract.bind((), one)) for one in step.examples)
    return f"it answers {answered} of {len(step.examples)} examples"


def _answers(step: Step[..., Any], fallback: Substitute | Table, arguments: Arguments) -> bool:
    if isinstance(fallback, Table):
        edited = controls_in_force().get().of(step.name).rule(fallback.name).rows
        row = decision_tables.first_match(
            fallback.rows if edited is None else edited, step.contract.as_json(arguments)
        )
        return bool(row and step.accept(json.loads(json.dumps(row.then)), arguments))
    try:
        args, kwargs = step.contract.for_substitute(arguments, fallback.step.contract)
        return bool(step.accept(fallback.step(*args, **kwargs), arguments))
    except NoAnswer:
        return False
