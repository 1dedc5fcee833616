"""Operations that show what each tier holds, and change how long checkpoints stay in it."""

import json
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any

from django.db.models import Count, Sum

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.archive import retention
from resilience.archive.erasure.final_deletion import Deletion, check_confirmed, count_expired
from resilience.archive.lifecycle import JOB_NAME, Run, last_run
from resilience.archive.tier_ages import Lifecycle, Tier
from resilience.db import connections
from resilience.db.config import config
from resilience.db.connections import connection
from resilience.db.database import now
from resilience.db.live_updates import announce_other
from resilience.db.models import (
    Blob,
    Bundle,
    BundleFile,
    Checkpoint,
    JobLease,
    RestoreRequest,
    Setting,
    Task,
)
from resilience.db.object_store import objects, place
from resilience.db.records.hot_tier import cache
from resilience.errors import ArchiveUnavailable, Conflict, StoreUnavailable
from resilience.validation import check_version
from resilience.worker.maintenance import renew_lease

NOT_SHARED = (
    "RESILIENCE_ARCHIVE is not set, so nothing is archived or deleted automatically, and files "
    "and large values stay in the database. Set it on every host to a folder or bucket that they "
    "all reach."
)


@dataclass(frozen=True)
class Holding:
    """How much one storage tier holds."""

    # A tier's name, or `values` for large values and files.
    name: str
    bytes: int
    # Each count is null where it does not apply.
    tasks: int | None = None
    checkpoints: int | None = None
    files: int | None = None


@dataclass(frozen=True)
class Storage:
    """The state of storage: each tier's size, the lifecycle settings, and any problems."""

    holdings: list[Holding]
    lifecycle: Lifecycle
    # The archive's address. It is empty if the hosts share no archive.
    archive: str
    has_classes: bool
    problems: list[str]
    # How many tasks are being restored from deep storage.
    restoring: int
    last_run: Run | None
    next_run_at: datetime | None
    # Pass it as `based_on` when you change the settings, so that you replace nobody's change.
    lifecycle_version: str


def show_storage(actor: Actor) -> Storage:
    """Return each tier's size, the lifecycle settings, and the last and next lifecycle runs."""
    actor.require(Role.VIEWER)
    problems, copies = [] if config().shares_archive else [NOT_SHARED], []
    try:
        copies = cache().sizes()
    except StoreUnavailable as error:
        problems.append(f"{error} Nothing is lost.")
    try:
        objects()
    except ArchiveUnavailable as error:
        problems.append(str(error))
    archived = [_archived(Tier.WARM), _archived(Tier.COLD)]
    unarchived = Task.objects.count() - sum(one.tasks or 0 for one in archived)
    values = Blob.objects.aggregate(files=Count("*"), bytes=Sum("size", default=0))
    due = JobLease.objects.filter(name=JOB_NAME).values_list("next_at", flat=True)
    ages = retention.lifecycle()
    return Storage(
        [
            Holding(Tier.HOT, sum(copies), len(copies)),
            Holding(Tier.DATABASE, _database_bytes(), unarchived, Checkpoint.objects.count()),
            *archived,
            Holding("values", **values),
        ],
        ages,
        place().address if config().shares_archive else "",
        place().has_classes,
        problems,
        RestoreRequest.objects.count(),
        last_run(),
        due.first() if config().shares_archive else None,
        ages.version,
    )


def preview_deletion(actor: Actor, **changes: Any) -> Deletion:
    """Return what final deletion would delete now, with these changes to the `Lifecycle`."""
    actor.require(Role.ADMIN)
    return count_expired(replace(retention.lifecycle(), **changes).checked(), now())


def set_lifecycle(
    actor: Actor,
    reason: str = "",
    *,
    confirm_tasks: int = 0,
    counted_at: datetime | None = None,
    based_on: str | None = None,
    **changes: Any,
) -> Lifecycle:
    """Change the lifecycle settings, and return them. `changes` are fields of `Lifecycle`.

    A new limit that would delete more than `confirm_tasks` raises `Unconfirmed`, with the count.
    """
    actor.require(Role.ADMIN)
    reason, before = check_reason(reason), retention.lifecycle()
    _check_unchanged(before, based_on)
    after = replace(before, **changes).checked()
    noted = asdict(after)
    limit = (after.keep_days, after.keep_tasks)
    if any(limit) and limit != (before.keep_days, before.keep_tasks):
        noted["tasks_to_delete"] = check_confirmed(after, confirm_tasks, counted_at)
    if after != before:
        with connections.atomic():
            # The count above may be slow, so it is made before the lock is taken.
            _check_unchanged(_lock_lifecycle(), before.version)
            Setting.write(retention.SETTING, json.dumps(asdict(after)))
            audit(actor, "set lifecycle", reason=reason, before=asdict(before), after=noted)
        announce_other()
    return after


def ask_for_run(actor: Actor, reason: str = "") -> None:
    """Request a lifecycle run, which a running web or worker process starts within seconds."""
    actor.require(Role.ADMIN)
    if not config().shares_archive:
        raise Conflict(NOT_SHARED)
    audit(actor, "run lifecycle", reason=check_reason(reason))
    renew_lease(JOB_NAME, 0)


def _lock_lifecycle() -> Lifecycle:
    first = {"value": json.dumps(asdict(Lifecycle()))}
    row, _ = Setting.objects.select_for_update().get_or_create(first, name=retention.SETTING)
    return Lifecycle(**json.loads(row.value))


def _check_unchanged(current: Lifecycle, based_on: str | None) -> None:
    now_is = f"The settings are now: {current.in_words}; cold class {current.cold_class}."
    check_version(based_on, current.version, now_is)


def _archived(tier: Tier) -> Holding:
    bundles = Bundle.objects.filter(state=Bundle.LIVE, tier=tier).values("id")
    sums = BundleFile.objects.filter(bundle__in=bundles).aggregate(
        bytes=Sum("size", default=0), checkpoints=Sum("rows", default=0), files=Count("*")
    )
    return Holding(tier, tasks=Task.objects.filter(bundle_id__in=bundles).count(), **sums)


def _database_bytes() -> int:
    pages = "(SELECT * FROM pragma_page_count) - (SELECT * FROM pragma_freelist_count)"
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT ({pages}) * (SELECT * FROM pragma_page_size)"
            if config().embedded
            else "SELECT pg_database_size(current_database())"
        )
        return int(cursor.fetchone()[0])
