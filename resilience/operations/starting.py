"""Start a task from JSON, in a process that need not have the workflow's code."""

from typing import Any

from resilience.authoring.workflows import StartOptions
from resilience.engine import bell, launch
from resilience.operations.actors import Actor, Role
from resilience.operations.editable import checked_input
from resilience.operations.recording import audit
from resilience.operations.schemas import to_text
from resilience.operations.workflows import find_workflow


def start_task(actor: Actor, workflow: str, arguments: Any, **options: Any) -> tuple[int, bool]:
    """Returns the task's id, and whether it is new. `options` are those of `Workflow.options`."""
    actor.require_role(Role.OPERATOR)
    definition = find_workflow(actor, workflow)
    checked_input(definition, arguments)
    texts = {name: to_text(value, "The input") for name, value in arguments.items()}
    chosen = StartOptions(deadline=definition.deadline_seconds).with_changes(**options)
    task_id, created = launch.create(launch.describe(workflow, texts, chosen), bell.ring)
    if created:
        audit(actor, "start", task_id=task_id, after={"workflow": workflow})
    return task_id, created
