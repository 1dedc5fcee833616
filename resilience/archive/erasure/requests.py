"""Erase a task or a subject, with a signed receipt."""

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
from resilience.archive.erasure.spellings import Mentions, trimmed
from resilience.archive.erasure.subjects import Subject
from resilience.db import connections
from resilience.db.database import now
from resilience.db.keyring import keyring, message_of
from resilience.db.live_updates import announce_other
from resilience.db.locks import exclusive
from resilience.db.models import Erasure, ErasureItem, Task
from resilience.db.queries import by_id, newest
from resilience.errors import InvalidValue, Restoring, StoreUnavailable
from resilience.monitoring.task_list import find_row
from resilience.slos.measuring import measure_tasks
from resilience.validation import check_label, parse_id

# For a caller over HTTP.
REQUEST_SECONDS = 5.0
_MEASURING_SECONDS = 1.0
_COUNTED_AT_ONCE = 500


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
    # What else stays and may hold its data, such as `task 81` or `schedule weekly`.
    kept_others: list[str]
    # Why it has not ended yet, if something is in its way. It goes on by itself.
    waiting_for: str
    created_at: datetime
    ended_at: datetime | None
    key_id: str
    signature: str

    @property
    def message(self) -> bytes:
        """The first format has no `kept_others`, and is signed whenever that is empty."""
        left_out = {"signature"} if self.kept_others else {"signature", "kept_others"}
        fields = [value for name, value in vars(self).items() if name not in left_out]
        return message_of(f"resilience.erasure.{2 if self.kept_others else 1}", fields)

    @property
    def found_nothing(self) -> bool:
        return bool(self.ended_at) and not (self.counts or self.kept_parents or self.kept_others)


@dataclass(frozen=True)
class ReceiptPage:
    results: list[Receipt]
    # Pass it as `before` for the next page.
    next: str | None


@dataclass(frozen=True)
class Extent:
    """What an erasure would take, and what it would leave."""

    # With their children, forks and refreshes.
    tasks: int
    unfinished: int
    schedules: int
    # Rows that stay and lose the subject's name, such as audit entries and bulk jobs.
    mentions: int
    # These mention the subject and stay as they are, such as `task 81` or `schedule weekly`.
    kept_others: list[str]
    # Other subjects that differ only in letter case. They stay.
    similar_subjects: list[str]


def preview_erasure(actor: Actor, *, subject: str = "", task: str = "") -> Extent:
    named, tasks = _chosen(actor, subject, task)
    ids = sorted(progress.with_relatives(tasks.values_list("id", flat=True)))
    unfinished = sum(
        Task.objects.filter(id__in=ids[n : n + _COUNTED_AT_ONCE], ended_at=None).count()
        for n in range(0, len(ids), _COUNTED_AT_ONCE)
    )
    if named is None:
        return Extent(len(ids), unfinished, 0, 0, [], [])
    schedules, mentions = named.schedules.count(), named.count_mentions()
    mentions += len(_receipts_mentioning(named.mentions))
    kept = _without_tasks(named.kept(), ids)
    return Extent(len(ids), unfinished, schedules, mentions, kept, named.similar)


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
    named, tasks = _chosen(actor, subject, task)
    reason, kept = _without_subject(check_reason(reason), named, tasks), []
    if named:
        kind, target, kept = "subject", hash_of(named.name), named.kept()
        named.forget_in_dependencies()
    else:
        kind, target = "task", str(parse_id("task", task))
    # So that the objectives still count what these tasks did.
    measure_tasks(seconds=_MEASURING_SECONDS)
    # Before the transaction, because its first use writes from another connection.
    keyring()
    # With the longer timeout, since many rows may be rewritten between two statements.
    with connections.atomic(uses_archive=True):
        counts = named.forget() + _rewrite_receipts(named.mentions) if named else Counter[str]()
        erasure = order(kind, target, actor.name, reason)
        progress.add_counts(erasure, counts)
        progress.note_kept(erasure, kept)
        progress.add_tasks(erasure, tasks.values_list("id", flat=True))
        audit(actor, "erase", target=f"erasure {erasure.pk}", reason=reason)
    return carry_out(erasure, seconds, watch)


def hash_of(subject: str) -> str:
    return keyring().keyed_hash("resilience.subject.1", subject.encode()).hex()[:32]


def list_erasures(
    actor: Actor, *, subject: str = "", before: str = "", limit: int = 50
) -> ReceiptPage:
    actor.require(Role.ADMIN)
    # Also as it was typed, which is how 0.3.0 hashed it.
    forms = (_check_subject(subject), check_label("subject", subject)) if subject else ()
    chosen = {"target__in": list(map(hash_of, forms))} if forms else {}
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
    # An earlier one may still be erasing what this one no longer finds, so it ends first.
    alike = Erasure.objects.filter(kind=erasure.kind, target=erasure.target, id__lte=erasure.pk)
    try:
        while time.monotonic() < stop_at:
            with exclusive("archive"):
                if (first := alike.filter(ended_at=None).order_by("id").first()) is None:
                    break
                if not progress.do_a_piece(first):
                    _end(first)
            if watch:
                watch(_receipt(only.get()))
    except (Restoring, StoreUnavailable) as obstacle:
        alike.filter(ended_at=None).update(waiting_for=str(obstacle))
    announce_other()
    return _receipt(only.get())


def order(kind: str, target: str, author: str, reason: str) -> Erasure:
    return Erasure.objects.create(
        kind=kind, target=target, author=author, reason=reason, created_at=now()
    )


def _chosen(actor: Actor, subject: str, task: str) -> tuple[Subject | None, QuerySet[Task]]:
    actor.require(Role.ADMIN)
    if bool(subject) == bool(task):
        raise InvalidValue("Name either a subject or a task to erase.")
    if subject:
        named = Subject(_check_subject(subject))
        return named, named.tasks
    return None, Task.objects.filter(id=find_row(actor, task).pk)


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


def _asked_for() -> QuerySet[Erasure]:
    return Erasure.objects.exclude(kind=progress.RETENTION)


def _receipts_mentioning(mentions: Mentions) -> list[int]:
    rows = _asked_for().exclude(reason="").values_list("id", "reason")
    return [number for number, reason in rows if mentions.are_in(reason)]


def _rewrite_receipts(mentions: Mentions) -> Counter[str]:
    """Earlier ones, whose reasons name the subject. A copy that someone has kept still verifies."""
    keys, ids = keyring(), _receipts_mentioning(mentions)
    for one in Erasure.objects.select_for_update().filter(id__in=ids).order_by("id"):
        # A forged one must not come out of this with a good signature.
        is_genuine = keys.verifies(one.key_id, _receipt(one).message, one.signature)
        one.reason = mentions.without(one.reason)
        if is_genuine:
            _sign(one)
        one.save()
    return Counter(earlier_receipts=len(ids))


def _end(erasure: Erasure) -> None:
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
