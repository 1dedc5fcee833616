"""Check a decision table before it is saved: its types, and its result on real inputs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from django.db.models import Max

from resilience.authoring.json_schemas import check_against, problems_in
from resilience.db.models import Checkpoint, Definition
from resilience.errors import InvalidValue
from resilience.fallback_rules import decision_tables
from resilience.fallback_rules.condition_types import check_types
from resilience.fallback_rules.decision_tables import InvalidRow
from resilience.fallback_rules.rules import Row
from resilience.tasks import checkpoints

_INPUTS_TRIED = 50
# An agent's recent calls are looked for among this many checkpoints, so that the query is bounded.
_CHECKPOINTS_SEARCHED = 20_000


def check_table(definition: Definition, rows: Sequence[Row]) -> None:
    """Raise `InvalidRow` unless the rows fit the agent's types, and work on its known inputs."""
    schema = json.loads(definition.input_schema)
    decision_tables.check_conditions(rows, schema)
    for row in rows:
        with decision_tables.checking_condition(row):
            check_types(row.when, schema)
        try:
            check_against(
                definition.output_schema, row.then, f"The output of the rule `{row.name}`"
            )
        except InvalidValue as error:
            raise InvalidRow(row.name, "then", str(error)) from None
    for source, arguments in _known_inputs(definition):
        try:
            decision_tables.first_match(rows, as_received(definition, arguments))
        except InvalidRow as error:
            # An input from before a change of the agent's types cannot come again.
            if not problems_in(definition.input_schema, arguments, "The input", 1):
                message = f"The table fails on {source}. {error}"
                raise InvalidRow(error.row, error.cell, message) from None


def as_received(definition: Definition, arguments: Any) -> dict[str, Any]:
    """Return arguments as a table would receive them, with every default filled in."""
    schema = json.loads(definition.input_schema)
    defaults: dict[str, Any] = json.loads(definition.abilities)["defaults"]
    return defaults | dict(_with_defaults(schema, arguments, schema))


def _known_inputs(definition: Definition) -> Iterator[tuple[str, Any]]:
    """Yield the agent's examples and recent inputs, each with words that say where it is from."""
    for number, example in enumerate(json.loads(definition.abilities).get("examples", ()), 1):
        yield f"example {number} of `{definition.name}`", example
    calls = Checkpoint.objects.filter(
        name=definition.name, version=definition.version, kind=definition.kind
    )
    newest = Checkpoint.objects.aggregate(id=Max("id"))["id"] or 0
    recent = calls.filter(id__gt=newest - _CHECKPOINTS_SEARCHED).order_by("-id")
    ids = list(recent.values_list("id", flat=True)[:_INPUTS_TRIED])
    ids = ids or list(calls.values_list("id", flat=True)[:_INPUTS_TRIED])
    records = list(checkpoints.records(Checkpoint.objects.filter(id__in=ids), output_up_to=0))
    for record, arguments in zip(records, checkpoints.inputs_of(records), strict=True):
        if isinstance(arguments, dict):
            yield f"the input of `{record.path}` in task {record.task_id}", arguments


def _with_defaults(schema: Any, value: Any, root: Mapping[str, Any]) -> Any:
    if reference := schema.get("$ref"):
        schema = root["$defs"][reference.rpartition("/")[2]]
    if not isinstance(value, dict):
        return float(value) if schema.get("type") == "number" and type(value) is int else value
    fields = schema.get("properties", {})
    defaults = {name: one["default"] for name, one in fields.items() if "default" in one}
    return defaults | {
        name: _with_defaults(fields.get(name, {}), part, root) for name, part in value.items()
    }
