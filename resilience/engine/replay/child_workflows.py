"""Run a child workflow as a task of its own. The parent waits for it without holding a slot."""

from __future__ import annotations

import json
from functools import partial
from typing import Any, NoReturn

from resilience import limits
from resilience.archive.restoring import restore_tasks
from resilience.authoring.contracts import Arguments
from resilience.authoring.functions.registry import registry
from resilience.authoring.values import Codec, Encoded
from resilience.authoring.workflows import Workflow
from resilience.db import statements
from resilience.db.connections import off_thread
from resilience.db.database import database
from resilience.db.records.hash_chain import task_link
from resilience.db.records.ledger import Entry
from resilience.diagnosis.causes import Cause
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.effects import child_tasks
from resilience.engine.effects.permission import check_may_begin
from resilience.engine.recovery.decision import rules_out_fallback
from resilience.engine.signals import Abort, HandOver, Hold, Revoked, Suspend
from resilience.engine.state.ledger import saga_paths
from resilience.engine.state.step_scope import StepScope
from resilience.engine.state.stored_inputs import hash_in_ledger
from resilience.errors import Erased, InvalidValue, NotFound, StepFailed, Untrusted, UsageError
from resilience.hashing import input_hash, json_object, short_digest
from resilience.statuses import ENDED, EffectState, Status
from resilience.tasks import starting
from resilience.tasks.results import read_outcome
from resilience.validation import parse_id

_TASK_ID = Codec(str, "A child's task id")
# For an input that changes too slowly for two replays in a row to show it, such as the hour.
_MOST_CHILDREN_AT_ONE_PATH = 20
_OTHERS_LOOK_SECONDS = 1.0


def call_child(
    scope: StepScope, workflow: Workflow[..., Any], path: str, arguments: Arguments
) -> Any:
    """Start a child, and return its output once it has finished."""
    checkpoint = StepCheckpoint(scope, path, "workflow", workflow.name, arguments, workflow.version)
    if (saved := checkpoint.replay(workflow.contract.output)) is not None:
        return saved.value
    entry, child_id = _create(scope, workflow, checkpoint, is_awaited=True)
    return _collect(scope, checkpoint, workflow, child_id, entry)


def start_child(
    scope: StepScope, workflow: Workflow[..., Any], path: str, arguments: Arguments
) -> str:
    """Start a child, and return its id."""
    checkpoint = StepCheckpoint(scope, path, "start", workflow.name, arguments, workflow.version)
    if (saved := checkpoint.replay(_TASK_ID)) is None:
        saved = _TASK_ID.encode(str(_create(scope, workflow, checkpoint, is_awaited=False)[1]))
        checkpoint.save(saved)
    return str(saved.value)


def await_child(scope: StepScope, workflow: Workflow[..., Any], path: str, task_id: str) -> Any:
    """Return the output of another task, once it has finished."""
    arguments = Arguments.of({"task": json.dumps(task_id)})
    checkpoint = StepCheckpoint(scope, path, "workflow", workflow.name, arguments, workflow.version)
    if (saved := checkpoint.replay(workflow.contract.output)) is not None:
        return saved.value
    return _collect(scope, checkpoint, workflow, parse_id("task", task_id))


def _create(
    scope: StepScope, workflow: Workflow[..., Any], checkpoint: StepCheckpoint, *, is_awaited: bool
) -> tuple[Entry, int]:
    """Find or make the child. Its entry in the ledger names it, so a replay finds it again."""
    task, parent, path, arguments = (
        scope.task,
        scope.task.claim,
        checkpoint.path,
        checkpoint.arguments,
    )
    scope.check_may_start()
    workflow.check_name_is_its_own()
    options = workflow.start_options
    child = starting.describe(workflow.name, arguments.texts, options, parent.trace_id)._replace(
        subject=options.subject or parent.subject,
        priority=parent.priority if options.priority is None else options.priority,
        parent_id=parent.id,
        parent_path=path,
        root_id=parent.root_id or parent.id,
        depth=parent.depth + 1,
        traceparent=scope.traceparent,
    )
    ledger, name = scope.ledger, f"workflow {workflow.name}"
    call_hash = short_digest(arguments.hash, options.key)

    def input_of(earlier: Entry) -> dict[str, str] | None:
        texts = task.persist(lambda: starting.first_input(earlier.child_identity))
        is_signed = texts is not None and earlier.input_hash == short_digest(
            input_hash(texts), options.key
        )
        return texts if is_signed else None

    known_as = hash_in_ledger(scope, path, name, call_hash, arguments, input_of)
    entry = ledger.adopt(scope, path, name, known_as)
    if entry and known_as != call_hash and (texts := input_of(entry)):
        child = child._replace(input=json_object(texts), input_hash=input_hash(texts))
    if entry and entry.is_undone:
        ledger.discard_undone_results(saga_paths())
    may_exist = entry is not None or bool(options.key)
    if entry is None:
        check_may_begin(scope, path, child.input, call_hash)
        task.persist(lambda: _check_may_create(child, is_first_here=not ledger.has_at(path)))
        draft = ledger.draft(path, "child", name, call_hash, "{}")
        identity = json.dumps(child.identity if options.key else short_digest(draft.key))
        entry = ledger.begin(scope, draft, state=EffectState.DONE.value, output=identity)
        if entry is None:
            raise HandOver
    child = child._replace(identity=entry.child_identity, counterpart_id=task.counterpart_id)
    registry.pin(child.identity, workflow)

    def insert() -> int | None:
        wakeups = task.wakeups
        if made := starting.insert(child, task.notify_workers, parent.epoch):
            # Otherwise a child that was deleted would look like one that a crash had not made.
            task.chain.add(task_link(child.identity))
            if is_awaited:
                scope.waits.open_children.add(made, wakeups)
        return made

    try:
        # After the insert too: a task with the same key may have got there first.
        child_id = task.persist(
            lambda: (may_exist and starting.find(child)) or insert() or starting.find(child)
        )
    except Erased:
        _fail_as_erased(checkpoint)
    if child_id is None:
        raise Revoked
    return entry, child_id


def _check_may_create(child: statements.NewTask, *, is_first_here: bool) -> None:
    path = child.parent_path
    if child.depth > limits.CHILD_NESTING:
        reason = f"Child workflows are nested more than {limits.CHILD_NESTING} deep at `{path}`."
        raise Abort(Cause.LOOP_LIMIT, reason, path)
    place = (child.parent_id, path)
    earlier = 0 if is_first_here else database().execute(statements.CHILDREN_AT, place)[0][0]
    if earlier >= _MOST_CHILDREN_AT_ONE_PATH:
        raise Abort(
            Cause.LOOP_LIMIT,
            f"`{path}` gets a new input on every replay, and has started {earlier} children. "
            "In a workflow, use current().now() and current().uuid().",
            path,
        )
    if child.concurrency_key is not None:
        holders = database().execute(statements.KEY_HOLDER, (child.concurrency_key,))
        if holders and holders[0] in database().execute(statements.LINEAGE, (child.parent_id,)):
            raise UsageError(
                f"`{path}` has the concurrency key that its own ancestor, task {holders[0][0]}, "
                "holds, so the two could wait for each other for ever. Leave it off the child."
            )


def _collect(
    scope: StepScope,
    checkpoint: StepCheckpoint,
    workflow: Workflow[..., Any],
    child_id: int,
    entry: Entry | None = None,
) -> Any:
    task = scope.task
    try:
        child = scope.run_call(partial(_ended, scope, workflow, checkpoint.path, child_id))
    except NotFound:
        _fail_as_erased(checkpoint)
    except Untrusted as error:
        raise Hold(
            f"`{checkpoint.path}` cannot use its child's result. {error}", checkpoint.path
        ) from None
    if child.status != Status.SUCCEEDED or child.output is None:
        if entry:
            child_tasks.excuse_if_harmless(scope, entry)
        error_type = f"Task{child.status.capitalize()}"
        # Its latest run, which a resume of the parent resumes too.
        child_id = child.id
        message = f"task {child_id}: {child.reason}"
        final = child.status != Status.FAILED or task.persist(lambda: _was_refused(child_id))
        checkpoint.fail(
            StepFailed(checkpoint.path, error_type, message, "unknown", 1, (), str(child_id), final)
        )
    try:
        output = Encoded(child.output, workflow.contract.output.decode(child.output))
    except InvalidValue as error:
        raise Hold(f"Task {child_id} finished, but: {error}", checkpoint.path) from None
    return checkpoint.save(output, started_at=child.created_at, degraded=child.degraded)


def _ended(
    scope: StepScope, workflow: Workflow[..., Any], path: str, child_id: int
) -> statements.Outcome:
    """Return a child's outcome if it has ended, and otherwise raise `Suspend`."""
    task, wakeups, until = scope.task, scope.task.wakeups, None
    if not task.persist(lambda: scope.waits.open_children.has(child_id, wakeups)):
        child = task.persist(lambda: read_outcome(child_id, workflow.name))
        if child.status in ENDED:
            return child
        if child.parent_id == task.claim.id:
            scope.waits.open_children.add(child_id, wakeups)
        else:
            # A task wakes only its own parent. One that was found by key or id has to be watched.
            until = starting.after(_OTHERS_LOOK_SECONDS)
    raise Suspend(until, f"`{path}` waits for task {child_id}.", path)


def _fail_as_erased(checkpoint: StepCheckpoint) -> NoReturn:
    """Fail the step with no fallback, since one could repeat what the child did."""
    message = "its task does not exist, or has been erased"
    checkpoint.fail(
        StepFailed(checkpoint.path, "TaskErased", message, Cause.CONFLICT.value, final=True)
    )


def _was_refused(child_id: int) -> bool:
    """Whether a child's failure rules out a fallback. Any failure outside a step does."""
    off_thread(lambda: restore_tasks([child_id]))
    failures = [text for (text,) in database().execute(statements.READ_ESCAPED, (child_id,))]
    return not failures or any(
        rules_out_fallback(StepFailed(**json.loads(one))) for one in failures
    )
