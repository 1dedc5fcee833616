"""The patterns in force: their rows, their upgrades, and each process's copy of them."""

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
    return json.dumps({**pattern.as_data(), "rank": pattern.rank}, sort_keys=True)


@functools.lru_cache(maxsize=2 * limits.PATTERNS)
def parse_stored(text: str) -> Pattern:
    from resilience.diagnosis.patterns import Pattern

    return Pattern.model_validate_json(text)


def install_shipped() -> None:
    """Once for each edition, so that old and new processes do not undo each other's."""
    edition = f"library {shipped_edition()}"
    if Setting.read(edition) is None:
        with connections.atomic():
            upgrade_to(shipped_patterns())
            Setting.write(edition, "installed")


def upgrade_to(patterns: list[Pattern]) -> None:
    """What an operator changed stays, and only its place in the order follows the release."""
    note_change(Setting.PATTERNS)
    rows = FailurePattern.objects.in_bulk()
    upgraded = []
    for pattern in patterns:
        text = as_text(pattern)
        row = rows.pop(pattern.name, None) or FailurePattern(pattern.name, "", "", 0)
        definition = text if row.definition == row.shipped else _reranked(row, pattern.rank)
        revision = row.revision + (definition != row.definition)
        upgraded.append(FailurePattern(pattern.name, definition, text, revision))
    fields = ["definition", "shipped", "revision"]
    FailurePattern.objects.bulk_create(
        upgraded, update_conflicts=True, unique_fields=["name"], update_fields=fields
    )
    dropped = FailurePattern.objects.filter(name__in=[n for n, row in rows.items() if row.shipped])
    dropped.filter(
        name__in=[n for n, row in rows.items() if row.definition == row.shipped]
    ).delete()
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
    return Snapshot(Setting.PATTERNS, _read_library)


def diagnose(symptoms: Symptoms) -> Diagnosis:
    lock = _matching()
    # With a limit, for a task that one of the user's own exit handlers runs.
    has_turn = lock.acquire(timeout=_EXIT_SECONDS)
    try:
        return patterns_in_force().get().diagnose(symptoms)
    finally:
        if has_turn:
            lock.release()


@per_process
def _matching() -> threading.Lock:
    """Exit takes it, since a thread that is inside RE2 by then aborts the process."""
    lock = threading.Lock()
    atexit.register(lock.acquire, timeout=_EXIT_SECONDS)
    return lock
