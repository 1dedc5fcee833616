"""Durable multi-agent workflows, with signed checkpoints that an operator can repair."""

import functools

from resilience.authoring.context import Context, TaskLogFilter, current
from resilience.authoring.control_flow import ask, continue_as_new, emit, parallel, saga, sleep
from resilience.authoring.degradations import Degradation, Tunable
from resilience.authoring.dependencies import Dependency, dependency
from resilience.authoring.field_annotations import Holds, Locked, SecondApprover, Sensitive
from resilience.authoring.files import File
from resilience.authoring.retries import Backoff, Budget
from resilience.authoring.runtime import Runtime, provide_runtime
from resilience.authoring.state_machines import StateMachine
from resilience.authoring.steps import Agent, agent
from resilience.authoring.tools import Tool, tool
from resilience.authoring.workflows import TaskHandle, Workflow, workflow
from resilience.errors import (
    BadAnswer,
    BadInput,
    Conflict,
    ContractBreach,
    Forbidden,
    InvalidValue,
    KeyConflict,
    NoAnswer,
    NotDone,
    NotFound,
    NoWorker,
    OutcomeUnknown,
    ResilienceError,
    ResultTimeout,
    SetupError,
    StepFailed,
    StoreUnavailable,
    TaskCancelled,
    TaskError,
    TaskFailed,
    TaskHeld,
    UsageError,
)
from resilience.integrations import llm
from resilience.integrations.client import AsyncClient, Client, read_webhook

__all__ = [
    "Agent",
    "AsyncClient",
    "Backoff",
    "BadAnswer",
    "BadInput",
    "Budget",
    "Client",
    "Conflict",
    "Context",
    "ContractBreach",
    "Degradation",
    "Dependency",
    "File",
    "Forbidden",
    "Holds",
    "InvalidValue",
    "KeyConflict",
    "Locked",
    "NoAnswer",
    "NoWorker",
    "NotDone",
    "NotFound",
    "OutcomeUnknown",
    "ResilienceError",
    "ResultTimeout",
    "SecondApprover",
    "Sensitive",
    "SetupError",
    "StateMachine",
    "StepFailed",
    "StoreUnavailable",
    "TaskCancelled",
    "TaskError",
    "TaskFailed",
    "TaskHandle",
    "TaskHeld",
    "TaskLogFilter",
    "Tool",
    "Tunable",
    "UsageError",
    "Workflow",
    "agent",
    "ask",
    "continue_as_new",
    "current",
    "dependency",
    "emit",
    "llm",
    "parallel",
    "read_webhook",
    "saga",
    "sleep",
    "tool",
    "workflow",
]


@functools.cache
def _open_runtime() -> Runtime:
    # Imported on first use, so that defining agents needs no Django and no database.
    from resilience.db.setup import open_store

    open_store()
    from resilience.python_api import PythonRuntime

    return PythonRuntime()


provide_runtime(_open_runtime)
