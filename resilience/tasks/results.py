"""Waits for a task's result, and explains why there is none when a task fails or cannot run."""

import logging
import threading
import time

from resilience.db import blobs, statements
from resilience.db.config import config
from resilience.db.connections import off_thread
from resilience.db.database import database
from resilience.db.failovers import missing_task
from resilience.db.models import Setting, Worker
from resilience.db.records.task_signatures import SignedTask
from resilience.db.statements import Outcome
from resilience.errors import (
    TASK_ERRORS,
    ArchiveUnavailable,
    NoWorker,
    ResultTimeout,
    StoreUnavailable,
)
from resilience.statuses import MOVING, Status
from resilience.tasks import runs
from resilience.tasks.starting import retry_through_outage

logger = logging.getLogger(__name__)

DEFAULT_CONSOLE_URL = "http://127.0.0.1:8000"
# Long enough for a restart of the only worker.
UNSERVED_PATIENCE_SECONDS = 30.0
_FIRST_LOOK_FOR_WORKERS = 2.0


def read_status(task_id: int) -> str:
    """Return the status of a task's latest run, or raise `NotFound`."""
    for (status,) in retry_through_outage(
        lambda: database().execute(statements.READ_STATUS, (task_id,))
    ):
        return str(status)
    raise off_thread(lambda: missing_task(task_id))


def read_outcome(task_id: int, workflow: str) -> Outcome:
    """Return the status and verified output of a task of this workflow, or raise `NotFound`.

    They are those of its latest run.
    """
    for row in database().execute(statements.READ_OUTCOME, (task_id,)):
        outcome = asked = Outcome(*row)
        if asked.continued:
            latest = database().execute(statements.READ_LATEST_OUTCOME, (task_id,))
            outcome = Outcome(*latest[0]) if latest else asked
            runs.check_gives_result(task_id, asked.identity, outcome.identity, outcome.continued)
        if outcome.workflow == workflow:
            if outcome.output is not None:
                task = SignedTask(outcome.id, outcome.identity, workflow, *outcome[-2:])
                task.check(output=outcome.output)
            return outcome._replace(output=outcome.output and blobs.fetch(outcome.output))
    raise off_thread(lambda: missing_task(task_id, workflow))


def await_output(
    task_id: int, workflow: str, timeout: float | None, *, passes_end: threading.Event | None = None
) -> str:
    """Wait for a task and return its output as JSON text, or raise the error that explains why not.

    A process that runs the task itself needs no worker, and sets `passes_end` after each pass.
    """
    began = time.monotonic()
    watch = _WorkerWatch(workflow, began)
    while True:
        waited = time.monotonic() - began
        out_of_time = timeout is not None and waited >= timeout
        try:
            outcome = read_outcome(task_id, workflow)
            if outcome.status not in MOVING:
                return _output_of(task_id, outcome)
            if passes_end is None and outcome.status == Status.QUEUED:
                unserved_for = watch.unserved_for(right_now=out_of_time)
                too_long = timeout is None and (unserved_for or 0) > UNSERVED_PATIENCE_SECONDS
                if unserved_for is not None and (out_of_time or too_long):
                    raise NoWorker(str(task_id), unserved_reason(workflow), _url(task_id))
            if out_of_time:
                reason = f"it is still {outcome.status} after {timeout:g} s. {outcome.reason}"
                raise ResultTimeout(str(task_id), reason.strip(), _url(outcome.id))
        except StoreUnavailable as error:
            if out_of_time or isinstance(error, ArchiveUnavailable):
                raise
        # Polling adds at most a tenth to the wait, and depends on nothing but the database.
        pause = min(max(waited / 10, 0.0005), 0.2)
        if passes_end is None:
            time.sleep(pause)
        elif passes_end.wait(pause):
            passes_end.clear()


def served_workflows() -> set[str]:
    """Return the names of the workflows that some live worker serves."""
    return {name for names in Worker.alive().values_list("workflows", flat=True) for name in names}


def unserved_reason(workflow: str) -> str:
    """Return the message that says that no worker serves the workflow."""
    return f"No worker serves `{workflow}`. Start one with `resilience worker --app ...`."


def console_url() -> str:
    """Return the console's base URL, for links in messages."""
    return config().console_url or Setting.read(Setting.CONSOLE_URL) or DEFAULT_CONSOLE_URL


def task_url(task_id: int) -> str:
    return f"{console_url()}/tasks/{task_id}/"


def _url(task_id: int) -> str:
    return off_thread(lambda: task_url(task_id))


def _output_of(task_id: int, outcome: Outcome) -> str:
    if outcome.status == Status.SUCCEEDED and outcome.output is not None:
        return outcome.output
    raise TASK_ERRORS[outcome.status](str(task_id), outcome.reason, _url(outcome.id))


class _WorkerWatch:
    """Tracks how long a workflow has had no worker, while a caller waits for one of its tasks."""

    def __init__(self, workflow: str, began: float) -> None:
        self._workflow = workflow
        self._next_look = began + _FIRST_LOOK_FOR_WORKERS
        self._since: float | None = None

    def unserved_for(self, *, right_now: bool) -> float | None:
        moment = time.monotonic()
        if right_now or moment >= self._next_look:
            self._next_look = moment + 1
            if self._workflow in off_thread(served_workflows):
                self._since = None
            elif self._since is None:
                self._since = moment
                if not right_now:
                    logger.warning("%s Still waiting.", unserved_reason(self._workflow))
        return None if self._since is None else moment - self._since
