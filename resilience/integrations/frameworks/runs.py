"""A framework's whole run, as a workflow with one agent in it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Unpack, get_origin

from resilience.authoring.steps import agent
from resilience.authoring.workflows import Workflow, WorkflowOptions, workflow
from resilience.integrations.frameworks.packing import Packed
from resilience.integrations.frameworks.tools import usable_name


def typed(
    function: Callable[..., Any], takes: Mapping[str, Any], gives: Any, summary: str = ""
) -> Callable[..., Any]:
    """Give it the first of its parameters only, with types that are known when it runs."""
    signature = inspect.signature(function)
    kept = [one for one in signature.parameters.values() if one.name in takes]
    function.__signature__ = signature.replace(parameters=kept)  # type: ignore[attr-defined]
    function.__annotations__, function.__doc__ = {**takes, "return": gives}, summary
    return function


def as_type(output: object) -> Any:
    """Frameworks also take markers, lists and functions for an output's type."""
    return output if isinstance(output, type) or get_origin(output) else Packed


def around(
    run: Callable[..., Any], called: str, **options: Unpack[WorkflowOptions]
) -> Workflow[..., Any]:
    name = options.setdefault("name", usable_name(called))
    # Each call inside it has a timeout of its own.
    step = agent(name=name, version=options.get("version", "1"), timeout=None)(run)

    def flow(**arguments: Any) -> Any:
        return step(**arguments)

    flow.__signature__ = inspect.signature(run)  # type: ignore[attr-defined]
    flow.__annotations__, flow.__doc__ = run.__annotations__, run.__doc__
    return workflow(**options)(flow)
