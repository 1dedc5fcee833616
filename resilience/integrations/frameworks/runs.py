"""Wrap a whole run of another framework's agent in a workflow that has one agent."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Unpack, get_origin

from resilience.authoring.steps import agent
from resilience.authoring.workflows import Workflow, WorkflowOptions, workflow
from resilience.integrations.frameworks.packing import Packed
from resilience.integrations.frameworks.tools import usable_name


def with_signature(
    function: Callable[..., Any], takes: Mapping[str, Any], gives: Any, summary: str = ""
) -> Callable[..., Any]:
    """Give a function a signature that is known only at run time, and return the function.

    It keeps only the parameters in `takes`, which maps their names to their types. `gives` is the
    return type, and `summary` the docstring.
    """
    signature = inspect.signature(function)
    kept = [one for one in signature.parameters.values() if one.name in takes]
    function.__signature__ = signature.replace(parameters=kept)  # type: ignore[attr-defined]
    function.__annotations__, function.__doc__ = {**takes, "return": gives}, summary
    return function


def as_type(output: object) -> Any:
    """Return a framework's output type if it is a real type, or else `Packed`.

    Frameworks also accept markers, lists and functions as output types.
    """
    return output if isinstance(output, type) or get_origin(output) else Packed


def workflow_around(
    run: Callable[..., Any], called: str, **options: Unpack[WorkflowOptions]
) -> Workflow[..., Any]:
    """Return a workflow that calls `run` as its only agent. `called` is the default name."""
    name = options.setdefault("name", usable_name(called))
    # The agent needs no timeout, because each call inside it has one.
    step = agent(name=name, version=options.get("version", "1"), timeout=None)(run)

    def flow(**arguments: Any) -> Any:
        return step(**arguments)

    flow.__signature__ = inspect.signature(run)  # type: ignore[attr-defined]
    flow.__annotations__, flow.__doc__ = run.__annotations__, run.__doc__
    return workflow(**options)(flow)
