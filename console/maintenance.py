"""What every long-running process does in the background, whether or not it runs tasks."""

import functools
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from resilience.alerts.delivery import deliver_due, deliver_endings
from resilience.alerts.review import review_alerts
from resilience.alerts.task_webhooks import prune_endings
from resilience.archive import lifecycle
from resilience.archive.erasure.requests import finish_erasures
from resilience.archive.lifecycle import finish_recalls
from resilience.db.config import config
from resilience.db.connections import connection, off_thread, orm
from resilience.db.keyring import refresh_keyring
from resilience.db.records.events import prune_events
from resilience.errors import StoreUnavailable
from resilience.repair.bulk_jobs import advance_for_a_while
from resilience.slos import dashboards, rollups, span_export
from resilience.slos.measuring import EXPORTING_SPANS, measure_tasks
from resilience.tasks.results import served_workflows
from resilience.worker.maintenance import renew_lease, take_lease

logger = logging.getLogger(__name__)

_REVIEW_SECONDS = 5.0
_PRUNE_SECONDS = 600.0
_EXPORT_SECONDS = 2.0
_STORING_SECONDS = 10.0
# For a turn that is still being worked on: more than a batch of it can take.
_BUSY_SECONDS = 30.0


def start_maintenance(*, has_worker: bool) -> None:
    """Each on a thread of its own, since one may wait for a slow host."""
    heavy = [(_measure, 0.5), (_review, 1.0)]
    duties = [(duty if has_worker else _unless_workers_do(duty), pause) for duty, pause in heavy]
    duties += [(advance_for_a_while, 0.001), (deliver_due, 1.0), (deliver_endings, 0.5)]
    duties += [(_finish_storing, 1.0), (_archive, 1.0)]
    if span_export.is_wanted():
        # A missing extra is reported now.
        span_export.exporter()
        # Before any task ends, so that its spans are kept for the export.
        off_thread(lambda: take_lease(EXPORTING_SPANS, 0))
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
    if take_lease(dashboards.MEASURING, dashboards.MEASURE_EVERY_SECONDS):
        # A long backlog is worked a little at a time, so that new tasks do not wait behind it.
        measure_tasks(seconds=dashboards.MEASURE_EVERY_SECONDS * 0.75)


def _review() -> None:
    if take_lease("review alerts", _REVIEW_SECONDS):
        review_alerts()
        if take_lease("prune rollups", _PRUNE_SECONDS):
            rollups.prune()
            prune_events()
            prune_endings()


def _finish_storing() -> None:
    refresh_keyring()
    if take_lease("erasures and recalls", _STORING_SECONDS):
        finish_erasures()
        finish_recalls()


def _archive() -> None:
    """In a process of its own, so that its memory and its libraries never weigh on this one."""
    if not config().shares_archive:
        if take_lease("remove unused files", lifecycle.EVERY_SECONDS):
            lifecycle.remove_unused_files()
    elif take_lease(lifecycle.TURN, lifecycle.EVERY_SECONDS):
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
    if take_lease(EXPORTING_SPANS, _BUSY_SECONDS):
        while span_export.export_spans():
            renew_lease(EXPORTING_SPANS, _BUSY_SECONDS)
        renew_lease(EXPORTING_SPANS, _EXPORT_SECONDS)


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
