"""Tell those who depend on a task that it changed: its parent, and the next in its key's line.

The change and the `unsettled` flag are one write, and the dispatcher sweeps for the flag, so a
crash between the change and these follow-ups loses nothing.
"""

from collections.abc import Callable

from resilience.policy.statuses import ENDED, Status
from resilience.store import statements
from resilience.store.changes import announce
from resilience.store.database import Duplicate, Row, database


def settle(task_id: int, ring: Callable[[str], None]) -> None:
    execute = database().execute
    for parent_id, key, status, epoch in execute(statements.READ_DEPENDANTS, (task_id,)):
        moved: list[Row] = []
        if key is not None:
            moved += _admit_next(key)
        if parent_id is not None and status in ENDED:
            moved += execute(statements.WAKE, (parent_id,))
        execute(statements.MARK_SETTLED, (task_id, status, epoch))
        for moved_id, workflow, moved_status in moved:
            announce(moved_id)
            if moved_status == Status.QUEUED:
                ring(workflow)


def _admit_next(key: str) -> list[Row]:
    try:
        return database().execute(statements.ADMIT_NEXT, (key,))
    except Duplicate:
        return []
