"""The stored patterns: install and upgrade the shipped ones, and cache them all in each process."""

from __future__ import annotations

import atexit
import functools
import json
import threading
from typing import TYPE_CHECKING

from resilience import limits
from resilience.db import connections
from resilience.db.cached_settings import Snapshot, note_change
from resilience.db.database import database
from resilience.db.models import FailurePattern, Setting
from resilience.db.per_process import per_process
from resilience.diagnosis.library import shipped_edition, shipped_patterns

if TYPE_CHECKING:
    from resilience.diagnosis.causes import Diagnosis, Symptoms
    from resilience.diagnosis.matching import Library
    from resilience.diagnosis.patterns import Pattern


_READ_PATTERNS = "SELECT definition FROM resilience_failurepattern"
_EXIT_SECONDS = 10


def as_text(pattern: Pattern) -> str:
    """Return the JSON text that is stored for a pattern."""
    return json.dumps({**pattern.as_data(), "rank": pattern.rank}, sort_keys=True)


@functools.lru_cache(maxsize=2 * limits.PATTERNS)
def parse_stored(text: str) -> Pattern:
    """Return the pattern that a stored JSON text describes."""
    from resilience.diagnosis.patterns import Pattern

    return Pattern.model_validate_json(text)


def is_as_shipped(row: FailurePattern) -> bool:
    """Whether a row holds a shipped pattern that nobody has changed."""
    if row.definition == row.shipped:
        return True
    # The texts can differ where the values do not, as with the ranks 7 and 7.0.
    return bool(row.shipped) and json.loads(row.definition) == json.loads(row.shipped)


def install_shipped() -> None:
    """Store the shipped patterns, unless this version of them has been installed before.

    Each version is installed only once, so that old and new processes do not undo each other's
    work.
    """
    edition = f"library {shipped_edition()}"
    if Setting.read(edition) is None:
        with connections.atomic():
            upgrade_to(shipped_patterns())
            Setting.write(edition, "installed")


def upgrade_to(patterns: list[Pattern]) -> None:
    """Replace the stored shipped patterns with `patterns`, and keep operators' changes.

    A pattern that an operator has changed gets only its new rank, unless the operator moved it.
    """
    note_change(Setting.PATTERNS)
    rows = FailurePattern.objects.in_bulk()
    upgraded = []
    for pattern in patterns:
        text = as_text(pattern)
        row = rows.pop(pattern.name, None) or FailurePattern(pattern.name, "", "", 0)
        definition = text if is_as_shipped(row) else _reranked(row, pattern.rank)
        revision = row.revision + (definition != row.definition)
        upgraded.append(FailurePattern(pattern.name, definition, text, revision))
    fields = ["definition", "shipped", "revision"]
    FailurePattern.objects.bulk_create(
        upgraded, update_conflicts=True, unique_fields=["name"], update_fields=fields
    )
    dropped = FailurePattern.objects.filter(name__in=[n for n, row in rows.items() if row.shipped])
    dropped.filter(name__in=[n for n, row in rows.items() if is_as_shipped(row)]).delete()
    dropped.update(shipped="")


def _reranked(row: FailurePattern, rank: float) -> str:
    own = json.loads(row.definition)
    was_moved = not row.shipped or own["rank"] != json.loads(row.shipped)["rank"]
    return row.definition if was_moved else json.dumps({**own, "rank": rank}, sort_keys=True)


def _read_library() -> Library:
    from resilience.diagnosis.matching import Library

    return Library(parse_stored(text) for (text,) in database().execute(_READ_PATTERNS))


@per_process
def patterns_in_force() -> Snapshot[Library]:
    """Return this process's cached copy of the stored patterns."""
    return Snapshot(Setting.PATTERNS, _read_library)


def diagnose(symptoms: Symptoms) -> Diagnosis:
    """Diagnose the symptoms with the current patterns."""
    lock = _matching_lock()
    # The timeout is for a task that a user's exit handler runs, after exit has taken the lock.
    has_lock = lock.acquire(timeout=_EXIT_SECONDS)
    try:
        return patterns_in_force().get().diagnose(symptoms)
    finally:
        if has_lock:
            lock.release()


@per_process
def _matching_lock() -> threading.Lock:
    """Return the lock that is held while patterns are matched.

    The process takes it at exit, because a thread that is still inside RE2 then aborts the process.
    """
    lock = threading.Lock()
    atexit.register(lock.acquire, timeout=_EXIT_SECONDS)
    return lock
