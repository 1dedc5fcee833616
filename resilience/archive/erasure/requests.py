"""Operations that preview and start the erasure of a task or a subject, and show its receipt."""

import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.archive.erasure import progress
from resilience.archive.erasure.extent import Extent, version_of
from resilience.archive.erasure.mentions import Mentions, trimmed
from resilience.archive.erasure.subjects import Subject
from resilience.db import connections
from resilience.db.database import now
from resilience.db.keyring import keyring, message_of
from resilience.db.live_updates import announce_other
from resilience.db.locks import exclusive
from resilience.db.models import Erasure, ErasureItem, Task
from resilience.db.queries import by_id, newest
from resilience.errors import InvalidValue, Restoring, StoreUnavailable
from resilience.monitoring.task_list import find_task_row
from resilience.slos.measuring import measure_tasks
from resilience.validation import check_label, parse_id

# How long an erasure works before an HTTP request is answered.
REQUEST_SECONDS = 5.0
_MEASURING_SECONDS = 1.0
_COUNTED_AT_ONCE = 500


@dataclass(frozen=True)
class Receipt:
    """The record of what an erasure has removed and what it has left. It is signed at the end."""

    id: str
    # `subject` or `task`. For a subject, the target is a keyed hash of it.
    kind: str
    target: str
    author: str
    reason: str
    # How much has been erased so far, by kind of record.
    counts: dict[str, int]
    tasks: list[str]
    # The tasks that started an erased task. Their inputs and later steps may still hold its data.
    kept_parents: list[str]
    # What else stays and may hold its data, such as `task 81` or `schedule weekly`.
    kept_others: list[str]
    # What blocks the erasure, if anything does. It continues automatically.
    waiting_for: str
    created_at: datetime
    ended_at: datetime | None
    key_id: str
    signature: str

    @property
    def message(self) -> bytes:
        """The bytes that are signed.

        While `kept_others` is empty, format 1 is used, which omits it.
        """
        left_out = {"signature"} if self.kept_others else {"signature", "kept_others"}
        fields = [value for name, value in vars(self).items() if name not in left_out]
        return message_of(f"resilience.erasure.{2 if self.kept_others else 1}", fields)

    @property
    def found_nothing(self) -> bool:
        """Whether the erasure has ended without finding any data to remove or to report."""
        return bool(self.ended_at) and not (self.counts or self.kept_parents or self.kept_others)


@dataclass(frozen=True)
class ReceiptPage:
    """One page of erasure receipts."""

    results: list[Receipt]
    # Pass it as `before` for the next page.
    next: str | None


def preview_erasure(actor: Actor, *, subject: str = "", task: str = "") -> Extent:
    """Return what erasing a subject or a task would remove and leave, without changing anything."""
    return _extent(*_resolve_target(actor, subject, task))


def erase(
    actor: Actor,
    *,
    subject: str = "",
    task: str = "",
    reason: str = "",
    plan_version: str | None = None,
    seconds: float = float("inf"),
    watch: Callable[[Receipt], object] | None = None,
) -> Receipt:
    """Erase a subject or a task, and return the receipt.

    `plan_version` is the `version` of a preview. If that preview no longer holds, this raises
    `Conflict` and erases nothing. The call works for up to about `seconds`. A maintenance job does
    whatever is left.
    """
    named, tasks = _resolve_target(actor, subject, task)
    reason = _without_subject(check_reason(reason), named, tasks)
    # Measure first, so that the objectives still count what these tasks did.
    measure_tasks(seconds=_MEASURING_SECONDS)
    extent = _extent(named, tasks)
    extent.check_unchanged(plan_version)
    if named:
        kind, target = "subject", hash_of(named.name)
        named.forget_in_dependencies()
    else:
        kind, target = "task", str(parse_id("task", task))
    # Load the keyring before the transaction, because its first use writes from another connection.
    keyring()
    # Use the longer timeout, since many rows may be rewritten between two statements.
    with connections.atomic(uses_archive=True):
        counts = named.forget() + _rewrite_receipts(named.mentions) if named else Counter[str]()
        erasure = create_erasure(kind, target, actor.name, reason)
        progress.add_counts(erasure, counts)
        progress.note_kept(erasure, extent.kept_others)
        progress.add_tasks(erasure, map(int, extent.task_ids))
        audit(actor, "erase", target=f"erasure {erasure.pk}", reason=reason)
    return carry_out(erasure, seconds, watch)


def hash_of(subject: str) -> str:
    """Return the keyed hash by which a receipt names a subject without revealing it."""
    return keyring().keyed_hash("resilience.subject.1", subject.encode()).hex()[:32]


def list_erasures(
    actor: Actor, *, subject: str = "", before: str = "", limit: int = 50
) -> ReceiptPage:
    """Return a page of receipts, newest first, for all erasures or for one subject's."""
    actor.require(Role.ADMIN)
    # Also look up the subject as it was typed, which is how 0.3.0 hashed it.
    forms = (_check_subject(subject), check_label("subject", subject)) if subject else ()
    chosen = {"target__in": list(map(hash_of, forms))} if forms else {}
    found, following = newest(_requested_erasures().filter(**chosen), before, limit)
    return ReceiptPage(list(map(_receipt, found)), following)


def show_erasure(actor: Actor, erasure_id: str | int) -> Receipt:
    """Return the receipt of one erasure."""
    actor.require(Role.ADMIN)
    return _receipt(by_id(_requested_erasures(), "erasure", erasure_id))


def finish_erasures() -> None:
    """Continue each erasure that crashed, ran out of time or had to wait."""
    for erasure in _requested_erasures().filter(ended_at=None).order_by("id"):
        carry_out(erasure)


def carry_out(
    erasure: Erasure,
    seconds: float = float("inf"),
    watch: Callable[[Receipt], object] | None = None,
) -> Receipt:
    """Work on an erasure until it ends, is blocked or has used `seconds`. Return its receipt.

    `watch` is called with the receipt after each batch.
    """
    stop_at, only = time.monotonic() + seconds, Erasure.objects.filter(id=erasure.pk)
    # An earlier erasure may still be erasing what this one no longer finds, so it must end first.
    same_target = Erasure.objects.filter(
        kind=erasure.kind, target=erasure.target, id__lte=erasure.pk
    )
    try:
        while time.monotonic() < stop_at:
            with exclusive("archive"):
                if (first := same_target.filter(ended_at=None).order_by("id").first()) is None:
                    break
                if not progress.advance(first):
                    _finalize(first)
            if watch:
                watch(_receipt(only.get()))
    except (Restoring, StoreUnavailable) as error:
        same_target.filter(ended_at=None).update(waiting_for=str(error))
    announce_other()
    return _receipt(only.get())


def create_erasure(kind: str, target: str, author: str, reason: str) -> Erasure:
    """Store a new erasure that has no tasks yet."""
    return Erasure.objects.create(
        kind=kind, target=target, author=author, reason=reason, created_at=now()
    )


def _resolve_target(actor: Actor, subject: str, task: str) -> tuple[Subject | None, QuerySet[Task]]:
    """Return the subject, if one was named, and the tasks to erase."""
    actor.require(Role.ADMIN)
    if bool(subject) == bool(task):
        raise InvalidValue("Name either a subject or a task to erase.").at("subject")
    if subject:
        named = Subject(_check_subject(subject))
        return named, named.tasks
    return None, Task.objects.filter(id=find_task_row(actor, task).pk)


def _extent(named: Subject | None, tasks: QuerySet[Task]) -> Extent:
    kept, mentions, schedules = [], 0, []
    if named:
        kept = named.kept()
        mentions = named.count_mentions() + len(_receipts_mentioning(named.mentions))
        schedules = sorted(named.schedules.values_list("id", flat=True))
    # The tasks are read after the slow searches, so that the list is as recent as it can be.
    own = list(tasks.values_list("id", flat=True))
    ids = sorted(progress.with_relatives(own))
    unfinished = sum(
        Task.objects.filter(id__in=ids[n : n + _COUNTED_AT_ONCE], ended_at=None).count()
        for n in range(0, len(ids), _COUNTED_AT_ONCE)
    )
    parents = progress.kept_parents(ids)
    return Extent(
        tasks=len(ids),
        unfinished=unfinished,
        schedules=len(schedules),
        mentions=mentions,
        kept_others=_without_tasks(kept, ids + parents),
        similar_subjects=named.similar if named else [],
        task_ids=list(map(str, ids)),
        kept_parents=list(map(str, parents)),
        version=version_of(named.name if named else "", ids, schedules, mentions, parents),
    )


def _check_subject(subject: str) -> str:
    return check_label("subject", trimmed(subject))


def _without_subject(reason: str, named: Subject | None, tasks: QuerySet[Task]) -> str:
    if named:
        return str(named.mentions.without(reason))
    its_own = trimmed(tasks.values_list("subject", flat=True).first() or "")
    return str(Mentions(its_own).without(reason)) if its_own else reason


def _without_tasks(names: list[str], task_ids: list[int]) -> list[str]:
    left_out = {f"task {n}" for n in task_ids}
    return [name for name in names if name not in left_out]


def _requested_erasures() -> QuerySet[Erasure]:
    """Return the erasures that a person asked for, which excludes final deletion."""
    return Erasure.objects.exclude(kind=progress.RETENTION)


def _receipts_mentioning(mentions: Mentions) -> list[int]:
    rows = _requested_erasures().exclude(reason="").values_list("id", "reason")
    return [number for number, reason in rows if mentions.are_in(reason)]


def _rewrite_receipts(mentions: Mentions) -> Counter[str]:
    """Remove the subject from the reasons of earlier receipts, and sign those again.

    A copy that someone has kept still verifies.
    """
    keys, ids = keyring(), _receipts_mentioning(mentions)
    for one in Erasure.objects.select_for_update().filter(id__in=ids).order_by("id"):
        # A forged receipt must not come out of this with a good signature.
        has_valid_signature = keys.verifies(one.key_id, _receipt(one).message, one.signature)
        one.reason = mentions.without(one.reason)
        if has_valid_signature:
            _sign(one)
        one.save()
    return Counter(earlier_receipts=len(ids))


def _finalize(erasure: Erasure) -> None:
    """Complete and sign the receipt of an erasure that has nothing left to do."""
    if not progress.wipe_free_space():
        raise StoreUnavailable("SQLite's log could not be emptied, since it is being read.")
    items = ErasureItem.objects.filter(erasure=erasure).order_by("task_id")
    gone = list(items.filter(child_id=0).values_list("task_id", flat=True))
    parents = sorted(set(items.values_list("task_id", flat=True)) - set(gone))
    keyring()
    with connections.atomic():
        ended = Erasure.objects.select_for_update().get(id=erasure.pk)
        ended.tasks, ended.kept_parents = json.dumps(gone), json.dumps(parents)
        others = _without_tasks(json.loads(ended.kept_others), gone + parents)
        ended.kept_others, ended.waiting_for, ended.ended_at = json.dumps(others), "", now()
        _sign(ended)
        ended.save()
        items.delete()


def _sign(erasure: Erasure) -> None:
    keys = keyring()
    erasure.key_id = keys.key_id
    erasure.signature = keys.sign(_receipt(erasure).message)


def _receipt(one: Erasure) -> Receipt:
    fields = {name: getattr(one, name) for name in Receipt.__annotations__}
    fields.update(id=str(one.pk), counts=json.loads(one.counts))
    lists = ("tasks", "kept_parents", "kept_others")
    fields |= {name: list(map(str, json.loads(fields[name]))) for name in lists}
    return Receipt(**fields)
