"""Creates tasks, so that a repeated start with the same key finds the same task."""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar

from resilience import limits, step_paths
from resilience.authoring.encoding.same_input import Strictness, default_hash, fields_that_differ
from resilience.authoring.functions.registry import registry
from resilience.authoring.json_schemas import as_published
from resilience.authoring.values import field_name
from resilience.authoring.workflows import StartOptions
from resilience.db import blobs, connections, statements
from resilience.db.connections import off_thread
from resilience.db.database import database, now
from resilience.db.live_updates import announce
from resilience.db.models import Definition, Task
from resilience.db.records.task_signatures import Signed, SignedTask, digest_of
from resilience.db.statements import Claim, NewTask
from resilience.errors import Erased, KeyConflict, NotFound, StoreUnavailable
from resilience.hashing import input_hash, json_object, members, short_digest
from resilience.statuses import Status
from resilience.tasks.transitions import DELAYED, PassResult, end_run, notify_dependents
from resilience.trace_context import Parent, parse_parent
from resilience.value_notes import parse

T = TypeVar("T")
_RETRY_OUTAGE_SECONDS = 10.0
# The columns that a run passes on to the next.
_KEPT_BY_RUNS = (
    *("key", "key_generation", "traceparent", "priority", "concurrency_key", "counterpart_id"),
    *("deadline_at", "deadline_seconds", "parent_id", "parent_path", "depth", "first_run_id"),
)
# An edit keeps the first input as revision 1.
_READ_INPUTS = """
    SELECT t.input_hash, t.input, c.output FROM resilience_task t
    LEFT JOIN resilience_checkpoint c ON c.task_id = t.id AND c.path = $2 AND c.revision = 1
    WHERE t.identity = $1"""


def describe(
    workflow: str, arguments: Mapping[str, str], options: StartOptions, trace_id: str | None = None
) -> NewTask:
    """Return the unsaved row of a new task.

    `arguments` holds JSON text by parameter name, already checked against the workflow.
    """
    moment, caller = now(), None if trace_id else options.traceparent or _ambient_span()
    due_at = moment + timedelta(seconds=options.delay)
    return NewTask(
        workflow=workflow,
        identity=short_digest(workflow, options.key) if options.key else os.urandom(16).hex(),
        key=options.key,
        subject=options.subject,
        trace_id=caller.trace_id if caller else trace_id or os.urandom(16).hex(),
        traceparent=str(caller or ""),
        input=json_object(arguments),
        input_hash=input_hash(arguments),
        status=(Status.WAITING if options.delay else Status.QUEUED).value,
        reason=DELAYED if options.delay else "",
        priority=options.priority or 0,
        concurrency_key=options.concurrency_key,
        must_notify=options.concurrency_key is not None and not options.delay,
        due_at=due_at,
        wake_at=due_at if options.delay else None,
        deadline_at=due_at + timedelta(seconds=options.deadline) if options.deadline else None,
        deadline_seconds=options.deadline,
        created_at=moment,
    )


def _ambient_span() -> Parent | None:
    """Return the caller's current span, if its process uses OpenTelemetry."""
    # Another thread may be in the middle of importing it.
    current = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current is None:
        return None
    span = current().get_span_context()
    return parse_parent(f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}")


def signed(task: NewTask) -> NewTask:
    """Return the task with its first signature. Nothing that it covers may change afterwards."""
    if task.signature:
        return task
    unsigned = SignedTask(0, task.identity, task.workflow, task.subject, "")
    return task._replace(signature=unsigned.sign(Signed(digest_of(task.input))))


def create(task: NewTask, notify: Callable[[str], None]) -> tuple[int, bool]:
    """Store a task unless it exists, and return its id and whether this call created it.

    Repeating the call is always safe.
    """

    def attempt() -> tuple[int, bool]:
        # Look first, or a repeated start would store a large input that no task then holds.
        if task.key and len(task.input) > limits.INLINE_VALUE_CHARACTERS and (old := find(task)):
            return old, False
        if task_id := insert(task, notify):
            return task_id, True
        return find(task) or 0, False

    task_id, created = retry_through_outage(attempt)
    if not task_id:
        raise NotFound(f"The task with key {task.key!r} was deleted a moment ago. Try again.")
    return task_id, created


def insert(
    task: NewTask, notify: Callable[[str], None], parent_epoch: int | None = None
) -> int | None:
    """Insert a task, notify the workers, and return its id.

    Return None if the task already exists, or if its parent no longer has `parent_epoch`.
    """
    task = signed(task)
    if (stored := blobs.offload_for_engine(task.input, task.identity)) is not task.input:
        task = task._replace(input=stored)
    if parent_epoch is None:
        rows = database().execute(
            statements.INSERT_KEYED if task.key else statements.INSERT_TASK, task
        )
    else:
        rows = database().execute(statements.INSERT_CHILD, (*task, task.parent_id, parent_epoch))
    if not rows:
        return None
    task_id: int = rows[0][0]
    announce(task_id)
    if task.must_notify:
        notify_dependents(task_id, notify)
    elif task.status == Status.QUEUED:
        notify(task.workflow)
    return task_id


def hand_over(claim: Claim, result: PassResult, successor: NewTask) -> int | None:
    """End a claimed run and create the next one, in one fenced transaction. Returns its id.

    Returns None, and changes nothing, if the run was paused or taken away meanwhile.
    """
    with connections.atomic():
        if (ended := end_run(claim, result)) is None:
            return None
        columns = successor._asdict() | {name: getattr(ended, name) for name in _KEPT_BY_RUNS}
        columns |= {"root_id": ended.root_id or ended.pk, "run": ended.run + 1}
        return Task.objects.create(**columns, holds_key=ended.concurrency_key is not None).pk


def find(task: NewTask) -> int | None:
    """Return the id of the existing task with the same identity, if there is one.

    Raise an error if that task was erased or has another input.
    """
    for task_id, earlier_hash in database().execute(statements.FIND_TASK, (task.identity,)):
        if not task_id:
            raise Erased(
                f"The task of `{task.workflow}` with that key was erased. Starting it again could "
                "repeat its effects. Use a new key for new work."
            )
        if earlier_hash != task.input_hash and (field := _field_that_differs(task)):
            raise KeyConflict(
                f"The key {task.key!r} belongs to task {task_id} of `{task.workflow}`, which has "
                f"another input, in {field}. Use a new key for new work."
            )
        return int(task_id)
    return None


def first_input(identity: str) -> dict[str, str] | None:
    """Return the text of each argument that a task was started with, before any edit.

    Return None if there is no such task, or if that input does not match its hash.
    """
    for known_hash, *inputs in database().execute(_READ_INPUTS, (identity, step_paths.INPUT)):
        for stored in filter(None, inputs):
            with suppress(ValueError, AttributeError):
                if input_hash(texts := members(blobs.fetch(stored, or_name=True))) == known_hash:
                    return texts
    return None


def _field_that_differs(task: NewTask) -> str:
    """Name the first field in which the task with this identity has another input, or return ""."""
    earlier = first_input(task.identity)
    if earlier is None:
        return field_name(())
    if workflow := registry.find("workflow", task.workflow):
        found = workflow.contract.stored(task.input).differences(earlier, Strictness.CLASSES)
    elif published := off_thread(lambda: Definition.latest("workflow", task.workflow)):
        defaults = json.loads(published.abilities).get("default_hashes", {})
        before, after = (
            _without_defaults(as_published(published.input_schema, parse(text)), defaults)
            for text in (json_object(earlier), task.input)
        )
        found = fields_that_differ(before, before, after, Strictness.CLASSES)
    else:
        return field_name(())
    return field_name(found[0].place) if found else ""


def _without_defaults(arguments: dict[str, Any], hashes: Mapping[str, str]) -> dict[str, Any]:
    return {
        name: part for name, part in arguments.items() if default_hash(part) != hashes.get(name)
    }


def retry_through_outage(work: Callable[[], T]) -> T:
    """Call `work`, and retry it through a database restart. A longer outage is raised."""
    give_up_at = time.monotonic() + _RETRY_OUTAGE_SECONDS
    while True:
        try:
            return work()
        except StoreUnavailable:
            if time.monotonic() > give_up_at:
                raise
            time.sleep(0.1)


def after(seconds: float) -> datetime:
    """Return the database's time `seconds` from now."""
    return now() + timedelta(seconds=seconds)
