"""Tell a circuit breaker that a drill has opened from one that a real outage has opened.

A drill's fault marks its dependency before the breaker counts the fault. A real failure removes
the mark if the drill has ended, or if the failed call was a probe of the open breaker. So a real
outage during a drill is found by the first probe that the drill lets through.
"""

from resilience.db.database import database, now
from resilience.db.statements import fence
from resilience.dependencies.breakers import Condition

_MARK = """
    UPDATE resilience_dependency SET drill_id = $2
    WHERE name = $1 AND (drill_id <> $2 OR (drill_id IS NULL AND $3)) RETURNING name"""
_UNMARK = """
    UPDATE resilience_dependency SET drill_id = NULL
    WHERE name = $1 AND drill_id IS NOT NULL
        AND ($2 OR drill_id NOT IN (SELECT id FROM resilience_drill WHERE ends_at > $3))
    RETURNING name"""
_READ_MARK = "SELECT drill_id FROM resilience_dependency WHERE name = $1"
_NOTE_WAIT = f"""
    INSERT INTO resilience_drillwait (task_id, path, drill_id, created_at)
    SELECT $1, $3, $4, $5 WHERE {fence(1, 2)} ON CONFLICT DO NOTHING RETURNING id"""


def note_outage(name: str, seen: Condition, drill_id: int | None, *, is_probe: bool) -> None:
    """Update a dependency's mark for a failure that its breaker is about to count.

    A drill never takes over a breaker that real failures have opened.
    """
    if drill_id:
        database().execute(_MARK, (name, drill_id, not was_opened_by_failures(seen)))
    else:
        database().execute(_UNMARK, (name, is_probe, now()))


def was_opened_by_failures(condition: Condition) -> bool:
    """Whether a breaker is open because calls have failed, and not because of an operator."""
    # Release 0.3.0 left a released breaker open with no cause, until its first probe.
    return condition.opened_at is not None and not condition.forced and bool(condition.last_cause)


def drill_that_opened(name: str, condition: Condition) -> int | None:
    """Return the drill that has opened a dependency's breaker, or None if none has."""
    rows = database().execute(_READ_MARK, (name,)) if was_opened_by_failures(condition) else []
    return rows[0][0] if rows else None


def note_wait(task_id: int, epoch: int, path: str, drill_id: int) -> None:
    """Record that a step waits for a breaker that a drill has opened."""
    database().execute(_NOTE_WAIT, (task_id, epoch, path, drill_id, now()))
