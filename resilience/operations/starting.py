"""Start a task from JSON, in a process that need not have the workflow's code."""

import difflib
import json
from dataclasses import dataclass
from typing import Any

from resilience.authoring.registry import registry
from resilience.authoring.workflows import StartOptions
from resilience.engine import bell, launch
from resilience.engine.outcomes import served_workflows
from resilience.operations.actors import Actor, Role, audit
from resilience.operations.schemas import check_against, to_text
from resilience.policy.checks import check_label
from resilience.policy.errors import InvalidValue, NotFound
from resilience.store.models import Definition


@dataclass(frozen=True)
class WorkflowSummary:
    name: str
    version: str
    summary: str
    served: bool
    input_schema: Any
    output_schema: Any


def workflow_names(actor: Actor) -> list[str]:
    actor.require(Role.VIEWER)
    return sorted(set(Definition.objects.filter(kind="workflow").values_list("name", flat=True)))


def list_workflows(actor: Actor) -> list[WorkflowSummary]:
    actor.require(Role.VIEWER)
    served = served_workflows()
    published = Definition.objects.filter(kind="workflow").order_by("name", "published_at")
    return [
        WorkflowSummary(
            name,
            latest.version,
            latest.summary,
            name in served,
            json.loads(latest.input_schema),
            json.loads(latest.output_schema),
        )
        for name, latest in {definition.name: definition for definition in published}.items()
    ]


def start_task(actor: Actor, workflow: str, arguments: Any, **options: Any) -> tuple[int, bool]:
    """Returns the task's id, and whether it is new. `options` are those of `Workflow.options`."""
    actor.require(Role.OPERATOR)
    definition = Definition.latest("workflow", check_label("workflow", workflow))
    if definition is None:
        raise NotFound(_unknown(workflow, workflow_names(actor)))
    label = f"The input of `{workflow}`"
    if not isinstance(arguments, dict):
        raise InvalidValue(f"{label} must be a JSON object, with a member for each argument.")
    text = to_text(arguments, label)
    check_against(definition.input_schema, arguments, label)
    if loaded := registry.find("workflow", workflow):
        # A schema cannot express a type's own validators.
        loaded.contract.input.decode(text)
    texts = {name: to_text(value, label) for name, value in arguments.items()}
    chosen = StartOptions(deadline=definition.deadline_seconds).with_changes(**options)
    task_id, created = launch.create(launch.describe(workflow, texts, chosen), bell.ring)
    if created:
        audit(actor, "start", task_id=task_id)
    return task_id, created


def _unknown(workflow: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(workflow, known, n=1)
    if nearest:
        hint = f"Did you mean `{nearest[0]}`?"
    elif known:
        hint = f"Workers have published: {', '.join(known[:20])}."
    else:
        hint = "A workflow becomes known when a worker loads it: `resilience worker --app ...`."
    return f"Unknown workflow `{workflow}`. {hint}"
