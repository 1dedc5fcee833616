"""Carries bulk jobs on, in every long-running process."""

import logging
import threading
import time

from resilience.operations.bulk import advance_jobs
from resilience.policy.errors import StoreUnavailable
from resilience.store.database import now
from resilience.store.setup import orm

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
# On SQLite a writer that never pauses would keep the workers from the one write lock.
_SHORTEST_PAUSE = 0.001


def start_steward() -> None:
    threading.Thread(target=_keep_going, name="resilience bulk jobs", daemon=True).start()


def advance_for_a_while() -> None:
    """For half a second, at the jobs' own paces."""
    stop_at = time.monotonic() + _LOOK_SECONDS
    while (left := stop_at - time.monotonic()) > 0:
        due_at = advance_jobs()
        wait = (due_at - now()).total_seconds() if due_at else left
        time.sleep(max(min(wait, left), _SHORTEST_PAUSE))


def _keep_going() -> None:
    while True:
        try:
            with orm():
                advance_for_a_while()
        except StoreUnavailable:
            time.sleep(_LOOK_SECONDS)
        except Exception:
            logger.exception("Bulk jobs failed, and will be tried again.")
            time.sleep(_LOOK_SECONDS)
