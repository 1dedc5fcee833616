"""The archive's maintenance jobs: the lifecycle run, and the completion of restore requests.

A lifecycle run deletes expired tasks, archives old checkpoints, moves old bundles to the cold tier,
and merges small ones.
"""

import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from pydantic import TypeAdapter
from pydantic_core import to_json

from resilience.access.actors import Actor, Role
from resilience.archive import bundles, compaction, move_to_parquet
from resilience.archive.erasure import final_deletion
from resilience.archive.restoring import restore_tasks
from resilience.archive.retention import lifecycle
from resilience.archive.tier_ages import Lifecycle
from resilience.db import blobs
from resilience.db.config import config
from resilience.db.database import now
from resilience.db.live_updates import announce_other
from resilience.db.locks import exclusive
from resilience.db.models import RestoreRequest, Setting
from resilience.diagnosis.counting import catch_up, count_all_failures, group_new_failures
from resilience.errors import Conflict, Missing, NotFound, ResilienceError, Restoring
from resilience.repair.task_actions import resume_task
from resilience.slos.measuring import measure_tasks
from resilience.validation import check_seconds
from resilience.worker.maintenance import renew_lease

logger = logging.getLogger(__name__)

JOB_NAME = "lifecycle"
EVERY_SECONDS = 3_600.0
_NO_ARCHIVE = (
    "Nothing was archived, because RESILIENCE_ARCHIVE is not set. Set it on every host to a "
    "folder or bucket that they all reach."
)
_LAST_RUN = "last lifecycle run"
# A pause between batches lets another process, such as an erasure, take the archive's lock.
_PAUSE_SECONDS = 0.01


@dataclass
class Run:
    """The progress and the result of one lifecycle run."""

    started_at: datetime = field(default_factory=now)
    # When the run last made progress. A run that has not ended and is long silent was interrupted.
    heard_at: datetime = field(default_factory=now)
    ended_at: datetime | None = None
    tasks_due: int = 0
    tasks_archived: int = 0
    checkpoints_archived: int = 0
    bundles_compacted: int = 0
    bundles_cooled: int = 0
    tasks_deleted: int = 0
    problem: str = ""


def last_run() -> Run | None:
    """Return the latest lifecycle run, which may still be running, or None if there was none."""
    text = Setting.read(_LAST_RUN)
    return TypeAdapter(Run).validate_json(text) if text else None


def run_lifecycle(
    actor: Actor,
    *,
    warm_after: float | None = None,
    cold_after: float | None = None,
    progress: Callable[[Run], object] = lambda run: None,
) -> Run:
    """Run the lifecycle once, and return what it did. Any number of runs may overlap.

    `warm_after` and `cold_after` are ages in seconds, which override the settings for this run.
    """
    actor.require(Role.ADMIN)
    ages, run = lifecycle(), Run()

    def cutoff(given: float | None, otherwise: float) -> datetime:
        seconds = otherwise if given is None else check_seconds("age", given, allow_zero=True)
        return run.started_at - timedelta(seconds=seconds)

    def report() -> None:
        run.heard_at = now()
        Setting.write(_LAST_RUN, to_json(run).decode())
        renew_lease(JOB_NAME, EVERY_SECONDS)
        announce_other()
        progress(run)
        time.sleep(_PAUSE_SECONDS)

    warm, cold = (
        cutoff(warm_after, ages.warm_after_seconds),
        cutoff(cold_after, ages.cold_after_seconds),
    )
    if run.started_at - cold > timedelta(days=1):
        # A day's bundles then move to the cold tier together, into fewer and larger files.
        cold = move_to_parquet.day_of(cold)
    try:
        _run_stages(run, ages, warm, cold, report)
    except ResilienceError as error:
        run.problem = str(error)
    run.ended_at = now()
    report()
    return run


def remove_unused_files() -> None:
    """Delete the uploads, files and large values that no task refers to."""
    with exclusive("archive"):
        blobs.forget_unclaimed()
        blobs.remove_unheld()


def _run_stages(
    run: Run, ages: Lifecycle, warm: datetime, cold: datetime, report: Callable[[], None]
) -> None:
    # Objectives and failures are counted from checkpoints, so count them before archiving.
    while group_new_failures():
        pass
    count_all_failures()
    # Those two skip the failures that a worker is counting at this moment.
    catch_up()
    measure_tasks()
    with exclusive("archive"):
        bundles.sweep()
    remove_unused_files()
    for deleted in final_deletion.delete_expired():
        run.tasks_deleted = deleted
        report()
    if not config().shares_archive:
        raise Conflict(_NO_ARCHIVE)
    run.tasks_due, moved = move_to_parquet.due_for_offloading(warm).count(), move_to_parquet.Moved()
    while run.tasks_due:
        report()
        with exclusive("archive"):
            moved = move_to_parquet.offload_batch(warm, moved.cursor)
        if moved.cursor is None:
            break
        run.tasks_archived += moved.tasks
        run.checkpoints_archived += moved.checkpoints
    for merge in compaction.moves_to_cold(cold, ages.cold_class):
        run.bundles_cooled += _rewrite(run, merge)
        report()
    for merge in compaction.compactions():
        run.bundles_compacted += _rewrite(run, merge)
        report()


def _rewrite(run: Run, merge: compaction.Merge) -> int:
    """Carry out a merge unless it is out of date, and return how many bundles it replaced."""
    with exclusive("archive"):
        if not compaction.is_current(merge):
            return 0
        try:
            bundles.rewrite(*merge)
        except Missing as error:
            # One damaged bundle must not hold up the others.
            run.problem = str(error)
            return 0
    return len(merge.sources)


def will_resume(task_id: str) -> bool:
    """Whether someone has asked to resume the task as soon as it is restored."""
    return RestoreRequest.objects.filter(task_id=int(task_id)).exclude(resume="").exists()


def finish_restore_requests() -> None:
    """Restore each requested task whose files are now readable, and resume it if that was asked."""
    for bundle_id in set(RestoreRequest.objects.values_list("task__bundle_id", flat=True)):
        requests = list(RestoreRequest.objects.filter(task__bundle_id=bundle_id))
        try:
            restore_tasks([one.task_id for one in requests])
        except Restoring:
            continue
        except Missing as error:
            logger.error("A task cannot be restored from the archive. %s", error)
        for one in requests:
            # A related task may still be in deep storage.
            with suppress(Restoring):
                _resume_if_asked(one)
                RestoreRequest.objects.filter(task_id=one.task_id, resume=one.resume).delete()


def _resume_if_asked(request: RestoreRequest) -> None:
    if request.resume:
        name, reason, rerun = json.loads(request.resume)
        try:
            resume_task(Actor(name, Role.OPERATOR), request.task_id, reason, rerun)
        except Restoring:
            raise
        except (Conflict, Missing, NotFound) as error:
            logger.warning("Task %s was restored, but was not resumed. %s", request.task_id, error)
