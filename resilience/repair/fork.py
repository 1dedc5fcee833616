"""Fork a task: start a new task with copies of its checkpoints up to a step."""

import os
from functools import partial
from typing import Any

from resilience.access.actors import Actor
from resilience.access.audit import audit, check_reason
from resilience.authoring.workflows import StartOptions
from resilience.db import blobs, connections
from resilience.db.keyring import keyring
from resilience.db.live_updates import announce
from resilience.db.models import Checkpoint, Effect, Task
from resilience.db.queries import among
from resilience.db.records.checkpoints import Record, Verdict, verify
from resilience.db.records.delta_writer import SHORTEST_INPUT, DeltaWriter, Draft
from resilience.db.records.integrity import inspect_task
from resilience.db.records.task_records import changing, read_tasks
from resilience.errors import Conflict, Untrusted
from resilience.hashing import members, short_digest
from resilience.monitoring.effect_list import entries
from resilience.repair import previews, revisions
from resilience.repair.edit_validation import EDITABLE_KINDS
from resilience.repair.edits_at_risk import Action, or_propose
from resilience.repair.planning import Changes
from resilience.repair.task_actions import describe_action, locked_task
from resilience.statuses import CheckpointState, Status, UndoState
from resilience.tasks import checkpoints, forks, starting
from resilience.tasks.stored_values import StoredValues
from resilience.tasks.transitions import notify_dependents
from resilience.validation import check_label
from resilience.worker import celery_adapter

_BATCH = 200


def fork_task(
    actor: Actor,
    task_id: str | int,
    step: str,
    reason: str = "",
    *,
    repeat_effects: bool = False,
    hold: bool = False,
    key: str | None = None,
    plan_version: str | None = None,
) -> int:
    """Create a fork that runs again from `step`, and return its id.

    The fork reuses the side effects that the task has sent, and asks for approval before it sends
    any other. With `repeat_effects`, it sends the effects from that step on again, without
    approval. A request that is repeated with the same `key` returns the same fork.
    """
    reason = check_reason(reason)
    request = os.urandom(16).hex() if key is None else check_label("key", key)
    options = {"step": step, "repeat_effects": repeat_effects, "hold": hold, "key": key}
    with (
        or_propose(actor, task_id, Action.FORK, reason, **options),
        locked_task(actor, task_id, signs=True) as task,
    ):
        identity = short_digest("fork", task.pk, step, repeat_effects, hold, request)
        if existing := Task.objects.filter(identity=identity).values_list("id", flat=True).first():
            return existing
        changes = Changes(Action.FORK, task).fork(step, repeat_effects=repeat_effects)
        if changes.refusal is None:
            _check_intact(task)
        previews.confirm(changes, actor, plan_version)
        path = changes.step
        hold_reason = describe_action("Forked and held", actor, reason) if hold else ""
        fork = _create(task, identity, asks=not repeat_effects, hold_reason=hold_reason)
        if repeat_effects:
            forks.require_approvals(fork.pk)
        _share_effects(changes.shared, task, fork)
        _copy_checkpoints(task, changes.copied, fork)
        if hold and (chosen := changes.order(task).steps.get(path)):
            _copy_for_editing(task, chosen, fork, actor)
        after = {"fork": str(fork.pk), "repeat_effects": repeat_effects}
        for one, action in ((task, "fork"), (fork, "start")):
            audit(actor, action, task_id=one.pk, target=path, reason=reason, after=after)
            connections.on_commit(partial(announce, one.pk))
        connections.on_commit(
            partial(notify_dependents, fork.pk, celery_adapter.notify_workers), robust=True
        )
        connections.on_commit(partial(celery_adapter.notify_workers, fork.workflow))
    return fork.pk


def _check_intact(task: Task) -> None:
    """Refuse to fork a damaged task, because the fork's new signatures would hide the damage."""
    for stored in read_tasks([task.pk]):
        for fault in inspect_task(stored).integrity_problems:
            raise Untrusted(
                f"Task {task.pk} cannot be trusted, so it cannot be forked: {fault.problem}."
            )


def _create(task: Task, identity: str, *, asks: bool, hold_reason: str) -> Task:
    options = StartOptions(
        subject=task.subject,
        concurrency_key=task.concurrency_key,
        priority=task.priority,
        deadline=task.deadline_seconds,
    )
    texts = members(task.input)
    new = starting.describe(task.workflow, texts, options)._replace(identity=identity)
    fields = starting.signed(new)._asdict()
    fields.update(forked_from=task.pk, counterpart_id=task.pk if asks else None)
    # At epoch 0 a worker would not read the history, and a fork already has one.
    fields.update(epoch=1)
    if hold_reason:
        fields.update(status=Status.HELD.value, reason=hold_reason)
    return Task.objects.create(**fields)


def _share_effects(keys: set[str], task: Task, fork: Task) -> None:
    """Copy the side effects with these keys into the fork's ledger.

    Both tasks then rely on each effect. A rollback of the fork never undoes it, and a rollback of
    the task undoes it only once the fork is cancelled.
    """
    done = Effect.objects.filter(task_id=task.pk, key__in=among(keys))
    copies, writer = [], DeltaWriter()
    with changing([task.pk, fork.pk]) as changes:
        for entry in entries(done):
            if not entry.has_valid_signature:
                raise Untrusted(
                    f"The ledger's entry for `{entry.path}` is damaged, "
                    "so the task cannot be forked."
                )
            copy = entry.changed(
                task_id=fork.pk,
                fate=UndoState.KEPT.value,
                borrowed_by=str(entry.task_id),
                author="",
                reason=f"Task {entry.task_id} did it.",
                sagas="[]",
                lock=None,
                business_hash="",
                move=None,
                follows=changes[fork.pk].chain.heads,
            )
            changes[fork.pk].chain.add(copy.link)
            draft = Draft(writer)
            arguments = draft.value([copy.arguments], copy.source, SHORTEST_INPUT)
            draft.committed()
            copies.append(Effect(**copy._replace(arguments=arguments)._asdict()))
            blobs.hold_files(copy.output, fork.pk)
            if not entry.borrowed_by:
                marked = entry.changed(borrowed_by=forks.fork_mark(fork.pk))
                stored = done.filter(key=entry.key, signature=entry.signature)
                if stored.update(**entry.difference(marked)):
                    changes[task.pk].chain.add(marked.link)
        Effect.objects.bulk_create(copies, batch_size=_BATCH)
    _mark_in_originals(keys, task)


def _mark_in_originals(keys: set[str], task: Task) -> None:
    """Rewrite the entries that `task`, if it is a fork, has copies of.

    An original that is about to undo one then looks again, and finds the new fork.
    """
    sources = Effect.objects.filter(task_id__in=forks.originals(task.pk), key__in=among(keys))
    for entry in entries(sources):
        stored = sources.filter(task_id=entry.task_id, key=entry.key, signature=entry.signature)
        is_undone = entry.fate in (UndoState.UNDOING, UndoState.UNDONE)
        if is_undone or (
            entry.has_valid_signature and not stored.update(**entry.difference(entry.changed()))
        ):
            raise Conflict(
                f"Task {entry.task_id} is changing `{entry.path}` just now. Try the fork again."
            )


def _copy_for_editing(task: Task, step: Record, fork: Task, actor: Actor) -> None:
    """Give a held fork the chosen step's output as a void checkpoint, for an edit to start from."""
    has_ended = step.state in (CheckpointState.DONE, CheckpointState.FAILED)
    is_editable = has_ended and step.kind in EDITABLE_KINDS
    if is_editable and verify(keyring(), checkpoints.with_content(step)) is Verdict.VALID:
        _copy_checkpoints(task, [step], fork)
        copies = checkpoints.latest_headers(fork.pk, [step.path]).values()
        revisions.void(copies, actor, f"Forked from `{step.path}`.")


def _copy_checkpoints(task: Task, steps: list[Record], fork: Task) -> None:
    values, writer = StoredValues(), DeltaWriter()
    # In the order of their writing, so that each value that has grown follows its last version.
    steps = sorted(steps, key=lambda step: step.created_at)
    for start in range(0, len(steps), _BATCH):
        some = [one.path for one in steps[start : start + _BATCH]]
        stored = checkpoints.only_latest(Checkpoint.objects.filter(task_id=task.pk, path__in=some))
        records = map(values.with_output, checkpoints.stored_records(stored.order_by("id")))
        revisions.append([_copy(one, values.input_of(one), fork, writer) for one in records])


def _copy(record: Record, arguments: str, fork: Task, writer: DeltaWriter) -> dict[str, Any]:
    if (verdict := verify(keyring(), record)) is not Verdict.VALID:
        raise Conflict(
            f"The checkpoint of `{record.path}` cannot be trusted: {verdict}. Fork from that step."
        )
    fields = {**record._asdict(), "task_id": fork.pk, "revision": 1, "trace_id": fork.trace_id}
    draft, place = Draft(writer), (record.path, 1)
    given, output = draft.checkpoint(record.kind, record.state, place, [arguments], record.output)
    draft.committed()
    return fields | {"input": given, "input_refs": "", "output": output}
