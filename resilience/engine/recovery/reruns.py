"""Make finished steps run again: a model's answer, an upstream agent, or a task's failed steps."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NoReturn

from resilience import step_paths
from resilience.authoring.contracts import Arguments
from resilience.authoring.definitions import registry
from resilience.authoring.steps import Step
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.records.checkpoint_writer import journal
from resilience.db.records.checkpoints import Record, seal, voided
from resilience.diagnosis.causes import Action, Cause
from resilience.diagnosis.diagnose import (
    DiagnosedFailure,
    drill_behind,
    failed_steps,
    step_failures,
)
from resilience.engine.recovery.decision import TEMPORARY
from resilience.engine.signals import Revoked, StartOver, Suspend
from resilience.engine.state.step_scope import StepScope
from resilience.hashing import digest
from resilience.statuses import CheckpointState


def invalidate(scope: StepScope, record: Record, *, attempts: int = 0, feedback: str = "") -> None:
    """Invalidate a checkpoint. The step's next run has used `attempts`, and is told `feedback`."""
    task, moment = scope.task, now()
    with scope.history.invalidating:
        if scope.history.latest[record.path].revision != record.revision:
            return
        scope.check_not_revoked()
        fields = voided(record, moment, "", feedback, attempts)
        blank = seal(keyring(), **fields | {"follows": task.chain.heads})
        if task.persist(lambda: journal().append(blank, task.claim.epoch)) is None:
            scope.revoke_pass()
            raise Revoked
        scope.history.add(blank)


def forget_answers(scope: StepScope, path: str, given_before: datetime | None = None) -> None:
    """Make the agent at `path` ask its models again.

    An answer that may have led to a side effect is kept.
    """
    last_effect_at = max((e.first_sent_at for e in scope.ledger.begun_inside(path)), default=None)
    for record in scope.history.answers_inside(path):
        # The checkpoint of an agent further in is reused, and its answers with it.
        is_own = not any(
            between in scope.history.latest
            for between in step_paths.ancestors(record.path)
            if step_paths.is_inside(between, path)
        )
        is_free = last_effect_at is None or record.created_at > last_effect_at
        is_free &= given_before is None or record.created_at <= given_before
        if is_own and is_free and record.state == CheckpointState.DONE and not record.is_edit:
            invalidate(scope, record, attempts=record.attempt)


def find_upstream(
    scope: StepScope, name: str | None, path: str, arguments: Arguments
) -> list[Record]:
    """Return the calls of the agent `name` that fed the step at `path`, and may run again."""
    task, agent = scope.task, registry.find("agent", name or "")
    if not (isinstance(agent, Step) and task.budget.allows_retry(scope.history.retries + 1, 0)):
        return []
    given = {digest(text) for text in arguments.texts.values()}

    def nearness(record: Record) -> tuple[Any, ...]:
        shared = set(step_paths.ancestors(record.path)).intersection(step_paths.ancestors(path))
        has_same_key = path.endswith("]") and record.path.endswith(path[path.rindex("[") :])
        return record.output_hash in given, len(shared), has_same_key

    named = (r for r in list(scope.history.latest.values()) if (r.kind, r.name) == ("agent", name))
    calls = [record for record in named if _was_used(scope, record, path)]
    nearest = max(calls, key=lambda record: (nearness(record), record.created_at), default=None)
    if nearest is None:
        return []
    # With nothing to single out one item of a `map`, the input was made from them all.
    items = nearest.path.rpartition("[")[0] + "[" if nearest.path.endswith("]") else None
    *_, has_same_key = best = nearness(nearest)
    is_whole_map = items and not has_same_key
    chosen = [c for c in calls if items and c.path.startswith(items) and nearness(c) == best]
    return [
        record
        for record in (chosen if is_whole_map else [nearest])
        if not _is_under_an_edit(scope, record)
        and agent.budget.allows_retry(_attempts(scope, record), 0)
    ]


def replay_upstream(
    scope: StepScope, upstream: list[Record], path: str, complaint: str
) -> NoReturn:
    """Invalidate the upstream checkpoints and those that enclose them, and start a new pass."""
    feedback = f"{f'`{path}`' if path else 'The workflow'} could not use the output: {complaint}"
    for record in upstream:
        if record.state == CheckpointState.VOID:
            continue
        scope.history.replaying.add(record.path)
        # The outermost first: after a crash half way, the complaint is simply made again.
        for parent in reversed(step_paths.ancestors(record.path)):
            around = scope.history.latest.get(parent)
            if (
                around
                and around.state == CheckpointState.DONE
                and not step_paths.is_within(path, parent)
            ):
                invalidate(scope, around)
        forget_answers(scope, record.path)
        invalidate(scope, record, attempts=_attempts(scope, record), feedback=feedback)
    raise StartOver


def _was_used(scope: StepScope, record: Record, by: str) -> bool:
    if record.path in scope.history.replaying:
        return True
    is_met = record.path in scope.history.visited or not scope.history.reused.isdisjoint(
        step_paths.ancestors(record.path)
    )
    return (
        is_met
        and record.state == CheckpointState.DONE
        and not step_paths.is_within(by, record.path)
    )


def _is_under_an_edit(scope: StepScope, record: Record) -> bool:
    around = map(scope.history.latest.get, step_paths.ancestors(record.path))
    return any(one and one.is_edit for one in (record, *around))


def _attempts(scope: StepScope, record: Record) -> int:
    if record.state == CheckpointState.VOID:
        # Another branch has complained a moment ago, and that replay serves both.
        return 0
    return scope.history.attempts_in(record)


def resume_later(root: StepScope, error: BaseException, delays: Sequence[float]) -> None:
    """Suspend a failed task until its next automatic resume. Returns if it has none left."""
    task, history, failures = root.task, root.history, step_failures(error)
    if history.resumes >= len(delays) or not failures:
        return
    if any(failure.final or failure.cause not in TEMPORARY for failure in failures):
        return
    if not task.budget.allows_retry(history.retries + 1, history.seconds_lost):
        return
    wake_at, first = now() + timedelta(seconds=delays[history.resumes]), failures[0]
    upcoming = f"It resumes by itself ({history.resumes + 1} of {len(delays)})."
    diagnosed = DiagnosedFailure.known(
        "TaskFailed", f"{str(first).rstrip('.')}. {upcoming}", Cause(first.cause)
    )
    diagnosed = diagnosed.following(drill_behind(failures))
    root.history.record_failure(diagnosed, Action.RETRY, retry_at=wake_at)
    for path in failed_steps(error):
        if (record := history.latest.get(path)) and record.state == CheckpointState.FAILED:
            invalidate(root, record)
    raise Suspend(wake_at, diagnosed.message, first.path)
