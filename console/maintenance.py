"""The list of the features' maintenance jobs, which every web and worker process runs.

A job's name is also the name of its lease in the database, which other releases share.
"""

import logging
import os
import subprocess
import sys

from resilience.alerts.delivery import deliver_alerts, deliver_task_webhooks
from resilience.alerts.lifecycle import review_alerts
from resilience.alerts.task_webhooks import prune_task_webhooks
from resilience.archive import lifecycle
from resilience.archive.erasure.requests import finish_erasures
from resilience.archive.lifecycle import finish_restore_requests
from resilience.db.config import config
from resilience.db.connections import connection, off_thread
from resilience.db.keyring import refresh_keyring
from resilience.db.records.events import prune_events
from resilience.monitoring.incident_tracking import review_all_incidents
from resilience.repair.bulk_jobs import advance_for_a_while
from resilience.slos import dashboards, rollups, span_export
from resilience.slos.measuring import EXPORTING_SPANS, measure_tasks
from resilience.tasks.results import served_workflows
from resilience.worker.maintenance import Job, JobGroup, renew_lease, take_lease

logger = logging.getLogger(__name__)

_REVIEW_SECONDS = 5.0
_PRUNE_SECONDS = 600.0
_EXPORT_SECONDS = 2.0
_REQUESTS_SECONDS = 10.0
# The lease of an export that is still in progress. It is longer than one batch can take.
_BUSY_SECONDS = 30.0


def feature_jobs(*, has_worker: bool) -> list[Job | JobGroup]:
    """Return the features' jobs for this process.

    Each entry gets a thread of its own, since any of them may wait for a slow host.
    """

    def may_do_heavy_work() -> bool:
        # In a web process, heavy work would hold up pages and live updates.
        return has_worker or not served_workflows()

    measure = Job(
        dashboards.MEASURING, _measure, 0.5, lease_seconds=dashboards.MEASURE_EVERY_SECONDS
    )
    review = Job("review alerts", review_alerts, 1.0, lease_seconds=_REVIEW_SECONDS)
    incidents = Job("review incidents", review_all_incidents, 1.0, lease_seconds=_REVIEW_SECONDS)
    prune = Job("prune rollups", _prune, _REVIEW_SECONDS, lease_seconds=_PRUNE_SECONDS)
    keys = Job("refresh the keyring", refresh_keyring, 1.0)
    requests = Job("erasures and recalls", _finish_requests, 1.0, lease_seconds=_REQUESTS_SECONDS)
    jobs: list[Job | JobGroup] = [
        JobGroup("measuring", [measure], only_if=may_do_heavy_work),
        JobGroup("alerts", [review, prune], only_if=may_do_heavy_work),
        JobGroup("incidents", [incidents], only_if=may_do_heavy_work),
        JobGroup("storage", [keys, requests]),
        Job("bulk jobs", advance_for_a_while, 0.001),
        Job("deliver alerts", deliver_alerts, 1.0),
        Job("deliver task webhooks", deliver_task_webhooks, 0.5),
        Job(lifecycle.JOB_NAME, _archive, 1.0, lease_seconds=lifecycle.EVERY_SECONDS)
        if config().shares_archive
        else Job(
            "remove unused files",
            lifecycle.remove_unused_files,
            1.0,
            lease_seconds=lifecycle.EVERY_SECONDS,
        ),
    ]
    if span_export.is_enabled():
        # This raises now if the extra is not installed.
        span_export.exporter()
        # The lease must exist before any task ends, so that the task's spans are kept for export.
        off_thread(lambda: take_lease(EXPORTING_SPANS, 0))
        jobs.append(Job(EXPORTING_SPANS, _export_spans, 1.0, lease_seconds=_BUSY_SECONDS))
    return jobs


def _measure() -> None:
    # A long backlog is measured a little at a time, so that new tasks do not wait behind it.
    measure_tasks(seconds=dashboards.MEASURE_EVERY_SECONDS * 0.75)


def _prune() -> None:
    rollups.prune()
    prune_events()
    prune_task_webhooks()


def _finish_requests() -> None:
    finish_erasures()
    finish_restore_requests()


def _archive() -> None:
    """Run `resilience archive` as a child process, to keep its memory and imports out of ours."""
    connection.close()
    # With -P, a `console.py` in the working folder cannot run in place of our package.
    command = ["nice", sys.executable, "-P", "-m", "console", "archive"]
    # These are absolute, since users' code may have changed the working folder.
    paths = {"RESILIENCE_HOME": str(config().home), "RESILIENCE_ARCHIVE": config().archive or ""}
    done = subprocess.run(command, env=os.environ | paths, input="", capture_output=True, text=True)
    if done.returncode:
        logger.warning("Archiving failed. %s", done.stderr.strip()[-500:])


def _export_spans() -> None:
    while span_export.export_spans():
        renew_lease(EXPORTING_SPANS, _BUSY_SECONDS)
    renew_lease(EXPORTING_SPANS, _EXPORT_SECONDS)
