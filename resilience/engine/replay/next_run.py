"""`continue_as_new`: check the call, and describe the run that it asks for."""

import json
from functools import partial
from typing import NoReturn

from resilience.authoring.contracts import Arguments
from resilience.authoring.functions.methods import MethodContract
from resilience.authoring.functions.registry import registry
from resilience.authoring.runtime import Args, Kwargs
from resilience.authoring.workflows import StartOptions
from resilience.db import blobs
from resilience.db.live_updates import announce
from resilience.db.statements import NewTask
from resilience.engine.state.claimed_task import ClaimedTask
from resilience.engine.state.ledger import open_sagas
from resilience.engine.state.step_scope import StepScope
from resilience.errors import Signal, UsageError
from resilience.hashing import members
from resilience.statuses import Status
from resilience.tasks import runs, starting, transitions

CONTINUED = "It continued as new."
# The root scope, and that of the workflow function.
_SCOPES_OF_THE_FUNCTION = 2


class _Continue(Signal):
    """Leaves the workflow function as `return` would, so steps in a `finally` block still run."""


def request(scope: StepScope, args: Args, kwargs: Kwargs) -> NoReturn:
    """Note the next run's arguments in the workflow function's scope, and leave the function."""
    scope.check()
    if place := _wrong_place(scope):
        raise UsageError(f"`continue_as_new` cannot be called {place}.")
    task, contract = scope.task, scope.task.workflow.unbound.contract
    if isinstance(contract, MethodContract):
        given = members(task.persist(lambda: blobs.fetch(task.claim.input)))
        contract = contract.bound_to(json.loads(given.get(contract.self_name, '""')))
    scope.next_arguments = contract.bind(args, kwargs)
    raise _Continue


def _wrong_place(scope: StepScope) -> str:
    instead = "Return the value, and call it in the workflow function"
    if scope.is_in_step:
        return f"inside the step `{scope.path}`. {instead}"
    if len(list(scope.lineage())) > _SCOPES_OF_THE_FUNCTION or not scope.is_in_sequence():
        return f"in a branch, a thread or another asyncio task. {instead}"
    if open_sagas.get():
        return (
            "inside an open saga, which could then no longer undo its side effects. "
            "Call it after a `with saga():` block, in a workflow without saga=True"
        )
    return ""


def without_request(error: BaseException | None) -> BaseException | None:
    """Return what the workflow function raised, apart from the signal of `continue_as_new`."""
    if isinstance(error, BaseExceptionGroup) and error.subgroup(_Continue):
        return error.split(_Continue)[1]
    return None if isinstance(error, _Continue) else error


def describe(task: ClaimedTask, arguments: Arguments) -> NewTask:
    """Return the signed row of the next run, and store its input if that is large."""
    claim, identity = task.claim, runs.next_identity(task.claim.identity)
    options = StartOptions(subject=claim.subject)
    row = starting.describe(claim.workflow, arguments.texts, options, claim.trace_id)
    row = starting.signed(row._replace(identity=identity))
    offload = partial(blobs.offload_for_engine, row.input, identity)
    return row._replace(input=task.write(offload, dry=row.input))


def start(
    task: ClaimedTask, result: transitions.PassResult, successor: NewTask
) -> transitions.Changed | None:
    """End the task's run and queue the next. Returns None if the task was paused or taken away."""
    registry.pin(successor.identity, task.workflow)
    if (task_id := task.query(lambda: starting.hand_over(task.claim, result, successor))) is None:
        return None
    announce(task_id)
    task.notify_workers(successor.workflow)
    return transitions.Changed(Status.SUCCEEDED, must_notify=False)
