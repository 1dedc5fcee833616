"""Load the checkpoint to edit, and check a new value against its schema and its locked fields."""

import copy
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from resilience import step_paths
from resilience.authoring import field_annotations
from resilience.authoring.definitions import registry
from resilience.authoring.json_schemas import Problem, check_against, problems_in, to_text
from resilience.authoring.steps import Step
from resilience.authoring.values import field_name, message_of
from resilience.db.keyring import keyring
from resilience.db.models import Checkpoint, Definition, Effect, Task
from resilience.db.records.checkpoints import Record, Verdict, seal, verify
from resilience.db.records.task_signatures import SignedTask
from resilience.errors import Conflict, InvalidValue
from resilience.integrations.llm.turns import model_step
from resilience.json_diff import ABSENT, JsonPath, differences, value_at
from resilience.statuses import CheckpointState
from resilience.tasks import checkpoints
from resilience.validation import storable
from resilience.value_notes import plain_json
from resilience.worker import catalog

WHOLE_OUTPUT = "."
EDITABLE_KINDS = ("agent", "tool", "workflow", "model")


@dataclass(frozen=True)
class Editable:
    """A step's checkpoint, or a task's input, with the rules that an edit of it must follow."""

    path: str
    previous: Record
    # The latest checkpoints of this step and of the steps around it, without their values.
    latest: dict[str, Record]
    definition: Definition
    # `ABSENT` for a step that failed, and for a checkpoint that cannot be trusted or migrated.
    value: Any
    verdict: Verdict
    # Whether the step is inside a step whose output needs a second approver.
    enclosing_needs_approval: bool

    @property
    def is_input(self) -> bool:
        return self.path == step_paths.INPUT

    @property
    def schema_text(self) -> str:
        return self.definition.input_schema if self.is_input else self.definition.output_schema

    @property
    def _stored(self) -> str:
        """The text whose notes an edit keeps, or "" if there is none to trust."""
        return "" if self.value is ABSENT else self.previous.output

    def with_changes(self, changes: Mapping[str, Any]) -> Any:
        """Return a copy of the value with `changes` applied.

        `changes` maps fields (`items[0].price`, or `.` for the whole value) to their new values.
        """
        output: Any
        if WHOLE_OUTPUT in changes:
            output = changes[WHOLE_OUTPUT]
        elif self.verdict is not Verdict.VALID:
            # Changing one field would put a good signature on all the others.
            raise Conflict(
                f"The checkpoint of `{self.path}` cannot be trusted: {self.verdict}. "
                "Replace its whole output, or run the step again."
            )
        elif self.value is ABSENT and self.previous.state != CheckpointState.FAILED:
            # The unchanged fields would get the current schema version, and never be migrated.
            raise Conflict(
                f"The checkpoint of `{self.path}` has schema version {self.previous.schema_version}"
                f", but the code has version {self.definition.schema_version}. Replace its whole "
                "output, or use `resilience edit --app`, which loads the code and can migrate it."
            )
        else:
            output = {} if self.value is ABSENT else copy.deepcopy(self.value)
        for field, value in changes.items():
            if field != WHOLE_OUTPUT:
                _set(output, field, value)
        return output

    def problems(self, value: Any) -> list[Problem]:
        """Return the reasons why `value` cannot be saved, for a preview."""
        found = self._lock_problems(value)
        return found + type_problems(self.definition, value, self._stored, is_input=self.is_input)

    def checked(self, value: Any) -> str:
        """Return `value` as the JSON text to store, or raise `InvalidValue`."""
        for problem in self._lock_problems(value):
            raise InvalidValue(
                f"{problem.message}. The workflow's code does not allow it to be edited."
            )
        return (checked_input if self.is_input else checked_output)(
            self.definition, value, self._stored
        )

    def needs_approval(self, value: Any) -> bool:
        """Whether the workflow's code requires a second approver for this new value."""
        return self.enclosing_needs_approval or bool(
            self._changed_with_mark(value, field_annotations.SECOND_APPROVER)
        )

    def _lock_problems(self, value: Any) -> list[Problem]:
        touched = self._changed_with_mark(value, field_annotations.LOCKED)
        return [Problem(place, f"{field_name(place)} is locked") for place in touched]

    def _changed_with_mark(self, value: Any, mark: str) -> list[JsonPath]:
        if mark not in self.schema_text:
            return []
        schema, sides = json.loads(self.schema_text), (self.value, value)
        places = {
            one.place: None
            for side in sides
            for one in field_annotations.find_marked(schema, side, mark)
        }
        return [
            place
            for place in places
            if any(differences(value_at(self.value, place), value_at(value, place)))
        ]


def find_editable(task: Task, step: str, *, even_if_invalidated: bool = False) -> Editable:
    """Load a step for editing, or raise an error that says why it cannot be edited.

    With `even_if_invalidated`, a step that is about to run again gives its last output.
    """
    sent = Effect.objects.filter(Effect.MAY_BE_IN_EFFECT, task_id=task.pk, kind="tool")
    stored, path = Checkpoint.objects.filter(task_id=task.pk), storable(step)
    if path != step_paths.INPUT and not stored.filter(path=path).exists():
        known = stored.values_list("path", flat=True).union(sent.values_list("path"))
        path = checkpoints.resolve_step(task.pk, step, sorted(known))
    latest = checkpoints.latest_headers(task.pk, (path, *step_paths.ancestors(path)))
    if sent.filter(path=path).exists():
        raise Conflict(
            f"`{path}` is a side effect that was sent, and an edit cannot change what it did. "
            "Edit the step that gave it its arguments."
        )
    previous = checkpoints.with_content(latest[path]) if path in latest else _first_input(task)
    if previous.state == CheckpointState.VOID:
        if not even_if_invalidated:
            raise Conflict(f"`{path}` is about to run again. Edit it after it has run.")
        not_void = Checkpoint.objects.filter(task_id=task.pk, path=path).exclude(
            state=previous.state
        )
        before = next(checkpoints.records(not_void.order_by("-revision")[:1]), previous)
    else:
        before = previous
    verdict, definition = verify(keyring(), before), _definition_of(previous, task)
    has_value = verdict is Verdict.VALID and before.state != CheckpointState.FAILED
    return Editable(
        path,
        before._replace(revision=previous.revision),
        latest,
        definition,
        current_value(before, definition) if has_value else ABSENT,
        verdict,
        _check_enclosing_steps(path),
    )


def current_value(record: Record, definition: Definition) -> Any:
    """Return a checkpoint's output in the current schema version.

    Returns `ABSENT` if this process cannot migrate the output to that version.
    """
    if record.schema_version == definition.schema_version:
        return plain_json(record.output)
    step = registry.find(definition.kind, definition.name)
    if isinstance(step, Step) and step.schema_version == definition.schema_version:
        with suppress(InvalidValue):
            loaded = step.migrations.load(
                record.output, record.schema_version, step.contract.output
            )
            return plain_json(loaded.text)
    return ABSENT


def type_problems(
    definition: Definition, value: Any, stored: str = "", *, is_input: bool
) -> list[Problem]:
    """Return what `checked_input` or `checked_output` would refuse, each problem at its field."""
    schema_text = definition.input_schema if is_input else definition.output_schema
    if found := problems_in(schema_text, value, "That value", stored=stored):
        return found
    try:
        (checked_input if is_input else checked_output)(definition, value, stored)
    except InvalidValue as error:
        if loaded := registry.find(definition.kind, definition.name):
            codec = loaded.contract.input if is_input else loaded.contract.output
            for one in codec.errors_in(json.dumps(value)):
                place, message = _existing_place(value, one["loc"]), storable(message_of(one))
                found.append(
                    Problem(place, f"{field_name(place)}: {message}" if place else message)
                )
        return found or [Problem((), str(error))]
    return []


def _existing_place(value: Any, location: JsonPath) -> JsonPath:
    """Return the path in `value` of a Pydantic location, which also names members of unions."""
    place: JsonPath = ()
    for part in location:
        if value_at(value, (*place, part)) is not ABSENT:
            place = (*place, part)
    return place


def checked_input(definition: Definition, arguments: Any, stored: str = "") -> str:
    """Validate a workflow's arguments against its types, and return them as JSON text.

    `stored` is the text that was edited, if there is one.
    """
    label = f"The input of `{definition.name}`"
    if not isinstance(arguments, dict):
        raise InvalidValue(f"{label} must be a JSON object, with a key for each argument.")
    text = to_text(arguments, label, stored)
    check_against(definition.input_schema, arguments, label, stored)
    if loaded := registry.find("workflow", definition.name):
        loaded.contract.input.decode(text)
    return text


def checked_output(definition: Definition, output: Any, stored: str = "") -> str:
    """Validate a step's output against its type, and return it as JSON text."""
    label = f"That output for `{definition.name}`"
    text = to_text(output, label, stored)
    check_against(definition.output_schema, output, label, stored)
    if loaded := registry.find(definition.kind, definition.name):
        # A schema cannot express a type's own validators.
        loaded.contract.output.decode(text)
    return text


def _first_input(task: Task) -> Record:
    """Build revision 1 of the task's input. It is stored only when the input is first edited."""
    SignedTask.of(task).check(task.input)
    blank = dict.fromkeys(("version", "degraded", "effects", "author", "reason", "input_refs"), "")
    return seal(
        keyring(),
        **blank,
        task_id=task.pk,
        path=step_paths.INPUT,
        revision=1,
        kind="input",
        name=step_paths.INPUT,
        schema_version=1,
        state=CheckpointState.DONE.value,
        trace_id=task.trace_id,
        input="{}",
        input_hash=task.input_hash,
        attempt=0,
        started_at=task.created_at,
        created_at=task.created_at,
        output=task.input,
    )


def _definition_of(step: Record, task: Task) -> Definition:
    if step.kind == "model":
        return catalog.describe(model_step())
    kind, name = ("workflow", task.workflow) if step.kind == "input" else (step.kind, step.name)
    if kind not in EDITABLE_KINDS:
        raise InvalidValue(
            f"`{step.path}` cannot be edited: it is not the output of an agent, tool, model or "
            "child task."
        )
    if definition := Definition.latest(kind, name):
        return definition
    raise Conflict(f"No worker has published the type of `{name}`. Start a worker that loads it.")


def _check_enclosing_steps(path: str) -> bool:
    """Return whether an enclosing step needs a second approver. Raise if one has a locked field.

    Otherwise an edit inside a step would bypass the marks on that step's own output.
    """
    needs_approval = False
    for parent in step_paths.ancestors(path):
        found = (Definition.latest(kind, step_paths.name_of(parent)) for kind in ("agent", "tool"))
        for definition in filter(None, found):
            schema = json.loads(definition.output_schema)
            if field_annotations.marked_names(schema, field_annotations.LOCKED):
                raise Conflict(
                    f"`{path}` is inside `{parent}`, whose output has a locked field. "
                    f"Edit `{parent}` instead, or run it again."
                )
            needs_approval |= bool(
                field_annotations.marked_names(schema, field_annotations.SECOND_APPROVER)
            )
    return needs_approval


def _set(output: Any, field: str, value: Any) -> None:
    if isinstance(output, dict) and field in output:
        output[field] = value
        return
    try:
        *parents, last = re.findall(r"[^.\[\]]+", field)
        for part in parents:
            output = output[int(part)] if isinstance(output, list) else output.setdefault(part, {})
        output[int(last) if isinstance(output, list) else last] = value
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InvalidValue(
            f"The output has no field `{field[:100]}`. To replace all of it, set `{WHOLE_OUTPUT}`."
        ) from None
