"""What every long-running process does in the background, whether or not it runs tasks."""

import functools
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from resilience.engine.outcomes import served_workflows
from resilience.operations import slos, tracing
from resilience.operations.alerts.outbox import deliver_due, deliver_endings
from resilience.operations.alerts.reviewing import review_alerts
from resilience.operations.bulk_progress import advance_for_a_while
from resilience.operations.storage import moving
from resilience.operations.storage.erasing import finish_erasures
from resilience.operations.storage.recalling import finish_recalls
from resilience.policy.errors import StoreUnavailable
from resilience.store import rollups
from resilience.store.completions import prune_endings
from resilience.store.config import config
from resilience.store.connections import off_thread, orm
from resilience.store.events import prune_events
from resilience.store.keyring import refresh_keyring
from resilience.store.measurements import EXPORTING_SPANS, measure_tasks
from resilience.store.transaction import connection
from resilience.store.turns import keep_turn, take_turn

logger = logging.getLogger(__name__)

_REVIEW_SECONDS = 5.0
_PRUNE_SECONDS = 600.0
_EXPORT_SECONDS = 2.0
_STORING_SECONDS = 10.0
# For a turn that is still being worked on: more than a batch of it can take.
_BUSY_SECONDS = 30.0


def start_steward(*, has_worker: bool) -> None:
    """Each on a thread of its own, since one may wait for a slow host."""
    heavy = [(_measure, 0.5), (_review, 1.0)]
    duties = [(duty if has_worker else _unless_workers_do(duty), pause) for duty, pause in heavy]
    duties += [(advance_for_a_while, 0.001), (deliver_due, 1.0), (deliver_endings, 0.5)]
    duties += [(_finish_storing, 1.0), (_archive, 1.0)]
    if tracing.is_wanted():
        # A missing extra is reported now.
        tracing.exporter()
        # Before any task ends, so that its spans are kept for the export.
        off_thread(lambda: take_turn(EXPORTING_SPANS, 0))
        duties.append((_export, 1.0))
    for duty, pause in duties:
        threading.Thread(
            target=_repeat, args=(duty, pause), name=f"resilience {duty.__name__}", daemon=True
        ).start()


def _unless_workers_do(duty: Callable[[], None]) -> Callable[[], None]:
    """In a web process it would hold up pages and live updates."""

    @functools.wraps(duty)
    def stand_in() -> None:
        if not served_workflows():
            duty()

    return stand_in


def _measure() -> None:
    if take_turn(slos.MEASURING, slos.MEASURE_EVERY_SECONDS):
        # A long backlog is worked a little at a time, so that new tasks do not wait behind it.
        measure_tasks(seconds=slos.MEASURE_EVERY_SECONDS * 0.75)


def _review() -> None:
    if take_turn("review alerts", _REVIEW_SECONDS):
        review_alerts()
        if take_turn("prune rollups", _PRUNE_SECONDS):
            rollups.prune()
            prune_events()
            prune_endings()


def _finish_storing() -> None:
    refresh_keyring()
    if take_turn("erasures and recalls", _STORING_SECONDS):
        finish_erasures()
        finish_recalls()


def _archive() -> None:
    """In a process of its own, so that its memory and its libraries never weigh on this one."""
    if not config().shares_archive:
        if take_turn("remove unused files", moving.EVERY_SECONDS):
            moving.remove_unused_files()
    elif take_turn(moving.TURN, moving.EVERY_SECONDS):
        connection.close()
        # -P, so that a `console.py` in the working folder is not what runs.
        command = ["nice", sys.executable, "-P", "-m", "console", "archive"]
        # Resolved, since users' code may have changed the working folder.
        places = {
            "RESILIENCE_HOME": str(config().home),
            "RESILIENCE_ARCHIVE": config().archive or "",
        }
        done = subprocess.run(
            command, env=os.environ | places, input="", capture_output=True, text=True
        )
        if done.returncode:
            logger.warning("The lifecycle's run failed. %s", done.stderr.strip()[-500:])


def _export() -> None:
    if take_turn(EXPORTING_SPANS, _BUSY_SECONDS):
        while tracing.export_spans():
            keep_turn(EXPORTING_SPANS, _BUSY_SECONDS)
        keep_turn(EXPORTING_SPANS, _EXPORT_SECONDS)


def _repeat(duty: Callable[[], None], pause: float) -> None:
    while True:
        time.sleep(pause)
        try:
            with orm():
                duty()
        except StoreUnavailable:
            time.sleep(1)
        except Exception:
            logger.exception("The duty %s failed, and will be tried again.", duty.__name__)
            time.sleep(1)
