"""Erase a task or a subject, with a signed receipt; and delete the tasks that have expired."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Replace

from resilience.operations.actors import Actor, Role
from resilience.operations.paging import by_id, newest
from resilience.operations.recording import audit, check_reason
from resilience.operations.tasks import find_row
from resilience.policy.checks import check_label, parse_id
from resilience.policy.errors import InvalidValue, Restoring, StoreUnavailable
from resilience.policy.storage import Lifecycle
from resilience.store import lookups, transaction
from resilience.store.archive.warming import at_rest, day_of, untouched_since
from resilience.store.changes import announce_other
from resilience.store.database import now
from resilience.store.erasing import progress
from resilience.store.erasing.rows import ERASED
from resilience.store.keyring import keyring, message_of
from resilience.store.locks import exclusive
from resilience.store.measurements import measure_tasks
from resilience.store.models import AuditEntry, BulkJob, Erasure, ErasureItem, Schedule, Task

# For a caller over HTTP.
REQUEST_SECONDS = 5.0
_EXPIRED_AT_ONCE = 50_000
_MEASURING_SECONDS = 1.0


@dataclass(frozen=True)
class Receipt:
    id: str
    # `subject`, with a keyed hash of it as the target; or `task`.
    kind: str
    target: str
    author: str
    reason: str
    # How much has gone so far, by place.
    counts: dict[str, int]
    tasks: list[str]
    # They started an erased task. Their own inputs and later steps may still hold its data.
    kept_parents: list[str]
    # Why it has not ended yet, if something is in its way. It goes on by itself.
    waiting_for: str
    created_at: datetime
    ended_at: datetime | None
    key_id: str
    signature: str

    @property
    def message(self) -> bytes:
        return message_of("resilience.erasure.1", list(vars(self).values())[:-1])


@dataclass(frozen=True)
class ReceiptPage:
    results: list[Receipt]
    # Pass it as `before` for the next page.
    next: str | None


@dataclass(frozen=True)
class Extent:
    """Their children, forks and refreshes go too."""

    tasks: int
    unfinished: int
    schedules: int


def preview_erasure(actor: Actor, *, subject: str = "", task: str = "") -> Extent:
    tasks = _chosen(actor, subject, task)
    schedules = Schedule.objects.filter(subject=subject).count() if subject else 0
    return Extent(tasks.count(), tasks.filter(ended_at=None).count(), schedules)


def erase(
    actor: Actor,
    *,
    subject: str = "",
    task: str = "",
    reason: str = "",
    seconds: float = float("inf"),
    watch: Callable[[Receipt], object] | None = None,
) -> Receipt:
    """It works for up to about `seconds`. Whatever is left then is done in the background."""
    tasks, reason = _chosen(actor, subject, task), check_reason(reason)
    if subject:
        reason = reason.replace(subject, ERASED)
    target = hash_of(subject) if subject else str(parse_id("task", task))
    # So that the objectives still count what these tasks did.
    measure_tasks(seconds=_MEASURING_SECONDS)
    with transaction.atomic():
        erasure = _order("subject" if subject else "task", target, actor.name, reason)
        if subject:
            _forget_subject(subject)
        progress.add_tasks(erasure, tasks.values_list("id", flat=True))
        audit(actor, "erase", target=f"erasure {erasure.pk}", reason=reason)
    return carry_out(erasure, seconds, watch)


def hash_of(subject: str) -> str:
    return keyring().keyed_hash("resilience.subject.1", subject.encode()).hex()[:32]


def list_erasures(
    actor: Actor, *, subject: str = "", before: str = "", limit: int = 50
) -> ReceiptPage:
    actor.require(Role.ADMIN)
    chosen = {"target": hash_of(check_label("subject", subject))} if subject else {}
    found, following = newest(_asked_for().filter(**chosen), before, limit)
    return ReceiptPage(list(map(_receipt, found)), following)


def show_erasure(actor: Actor, erasure_id: str | int) -> Receipt:
    actor.require(Role.ADMIN)
    return _receipt(by_id(_asked_for(), "erasure", erasure_id))


def finish_erasures() -> None:
    """Those that a crash cut off, that ran out of time, or that had to wait."""
    for erasure in _asked_for().filter(ended_at=None).order_by("id"):
        carry_out(erasure)


def carry_out(
    erasure: Erasure,
    seconds: float = float("inf"),
    watch: Callable[[Receipt], object] | None = None,
) -> Receipt:
    stop_at, only = time.monotonic() + seconds, Erasure.objects.filter(id=erasure.pk)
    try:
        while time.monotonic() < stop_at:
            with exclusive("archive"):
                if not only.filter(ended_at=None).exists():
                    break
                if not progress.do_a_piece(erasure):
                    _end(erasure)
            if watch:
                watch(_receipt(only.get()))
    except (Restoring, StoreUnavailable) as obstacle:
        only.update(waiting_for=str(obstacle))
    announce_other()
    return _receipt(only.get())


def delete_expired(ages: Lifecycle) -> Iterator[int]:
    """Yields how many tasks it has deleted so far. It needs no receipt."""
    earlier, ids = Erasure.objects.filter(kind=progress.RETENTION).first(), _expired(ages)
    if not (earlier or ids):
        return
    erasure = earlier or _order(progress.RETENTION, "", "", "")
    # One that was cut off chose its tasks by settings that may have changed since.
    ErasureItem.objects.filter(erasure=erasure).delete()
    before = _receipt(erasure).counts.get("tasks", 0)
    # All the rows first, so that a bundle whose tasks have all expired is never written again.
    while ids:
        progress.add_tasks(erasure, ids)
        while _holding_lock(progress.erase_some, erasure):
            yield _receipt(erasure).counts.get("tasks", 0) - before
        ids = _expired(ages)
    if carry_out(erasure).ended_at:
        erasure.delete()


def _holding_lock(work: Callable[[Erasure], bool], erasure: Erasure) -> bool:
    with exclusive("archive"):
        return work(erasure)


def _expired(ages: Lifecycle) -> list[int]:
    if ages.keep_days:
        # Whole days, as the cold tier's bundles are.
        is_old = untouched_since(day_of(now() - timedelta(days=ages.keep_days)))
    elif ages.keep_tasks:
        ended = Task.objects.filter(ended_at__isnull=False).order_by("-ended_at")
        last_kept = ended.values_list("ended_at", flat=True)[ages.keep_tasks - 1 :].first()
        is_old = Q(ended_at__lt=last_kept) if last_kept else Q(id=0)
    else:
        return []
    # A child goes with its parent or after it, since a parent that is resumed would start it again.
    has_parent = Exists(Task.objects.filter(id=OuterRef("parent_id")))
    return list(
        at_rest().filter(is_old, ~has_parent).values_list("id", flat=True)[:_EXPIRED_AT_ONCE]
    )


def _chosen(actor: Actor, subject: str, task: str) -> QuerySet[Task]:
    actor.require(Role.ADMIN)
    if bool(subject) == bool(task):
        raise InvalidValue("Name either a subject or a task to erase.")
    if subject:
        return Task.objects.filter(subject=check_label("subject", subject))
    return Task.objects.filter(id=find_row(actor, task).pk)


def _asked_for() -> QuerySet[Erasure]:
    return Erasure.objects.exclude(kind=progress.RETENTION)


def _order(kind: str, target: str, author: str, reason: str) -> Erasure:
    return Erasure.objects.create(
        kind=kind, target=target, author=author, reason=reason, created_at=now()
    )


def _forget_subject(subject: str) -> None:
    """Where it is named outside any task: its schedules, and the filters of bulk jobs."""
    names = list(Schedule.objects.filter(subject=subject).values_list("name", flat=True))
    Schedule.objects.filter(name__in=names).delete()
    without = Replace("reason", Value(subject), Value(ERASED))
    spellings = {json.dumps(subject), json.dumps(subject, ensure_ascii=False)}
    for spelling in spellings:
        for pair in (
            f'"{name}":{gap}{spelling}' for name in ("subject", "search") for gap in ("", " ")
        ):
            BulkJob.objects.filter(lookups.contains("filters", pair)).update(
                filters=Replace("filters", Value(spelling), Value(json.dumps(ERASED))),
                reason=without,
            )
            quoting = lookups.contains("before", pair) | lookups.contains("after", pair)
            AuditEntry.objects.filter(quoting, task_id=None).update(
                before="", after="", reason=without
            )


def _end(erasure: Erasure) -> None:
    if not progress.wipe_free_space():
        raise StoreUnavailable("SQLite's log could not be emptied, since it is being read.")
    items, keys = ErasureItem.objects.filter(erasure=erasure).order_by("task_id"), keyring()
    gone = list(items.filter(child_id=0).values_list("task_id", flat=True))
    parents = set(items.values_list("task_id", flat=True)) - set(gone)
    erasure.refresh_from_db()
    erasure.tasks, erasure.kept_parents = json.dumps(gone), json.dumps(sorted(parents))
    erasure.waiting_for, erasure.ended_at, erasure.key_id = "", now(), keys.key_id
    erasure.signature = keys.sign(_receipt(erasure).message)
    with transaction.atomic():
        erasure.save()
        items.delete()


def _receipt(one: Erasure) -> Receipt:
    fields = {name: getattr(one, name) for name in Receipt.__annotations__}
    fields.update(id=str(one.pk), counts=json.loads(one.counts))
    fields |= {name: list(map(str, json.loads(fields[name]))) for name in ("tasks", "kept_parents")}
    return Receipt(**fields)
