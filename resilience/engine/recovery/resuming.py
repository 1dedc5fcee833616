"""A task whose workflow asks for it waits and tries again, where it would have failed."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from resilience.db.database import now
from resilience.diagnosis.causes import Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure, failed_steps, step_failures
from resilience.engine.recovery.decision import MAY_PASS
from resilience.engine.recovery.replays import set_aside
from resilience.engine.signals import Suspend
from resilience.statuses import CheckpointState

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope


def resume_later(root: Scope, error: BaseException, delays: Sequence[float]) -> None:
    """Returns if the task is to fail after all."""
    state, history, failures = root.state, root.state.history, step_failures(error)
    if history.resumes >= len(delays) or not failures:
        return
    if any(failure.final or failure.cause not in MAY_PASS for failure in failures):
        return
    if not state.budget.allows_retry(history.retries + 1, history.seconds_lost):
        return
    wake_at, first = now() + timedelta(seconds=delays[history.resumes]), failures[0]
    turn = f"It resumes by itself ({history.resumes + 1} of {len(delays)})."
    finding = DiagnosedFailure.known(
        "TaskFailed", f"{str(first).rstrip('.')}. {turn}", Cause(first.cause)
    )
    state.record_failure(finding, Action.RETRY, retry_at=wake_at)
    for path in failed_steps(error):
        if (record := history.latest.get(path)) and record.state == CheckpointState.FAILED:
            set_aside(root, record)
    raise Suspend(wake_at, finding.message, first.path)
