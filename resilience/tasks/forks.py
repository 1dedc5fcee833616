"""Finds the tasks that, because of a fork, share or may repeat the side effects of a task."""

from collections.abc import Collection, Iterator
from typing import Protocol

from django.db.models import Q

from resilience.db import queries
from resilience.db.models import Effect, Task
from resilience.statuses import EffectState, Status, UndoState
from resilience.tasks import runs
from resilience.tasks.stored_values import StoredValues

_IDS_AT_ONCE = 5_000
_FORK_MARK = "fork "
_MAY_BE_BORROWED = (
    "Another task may rely on it through its business key. "
    "It was forked under release 0.3.0, which did not record such tasks."
)


class Lent(Protocol):
    """An entry of the ledger that has a borrower."""

    @property
    def key(self) -> str: ...
    @property
    def borrowed_by(self) -> str: ...
    @property
    def business_key(self) -> str: ...


def counterparts(task_id: int) -> Iterator[list[int]]:
    """Yield the ids of the tasks that may send the same side effects as this one.

    They are the other side of any fork of the task or its ancestors, with their descendants. They
    come one generation at a time, so a caller that locks each batch misses no new child or run.
    """
    ancestors: set[int] = set()
    level: list[int] = []
    number: int | None = task_id
    is_original = False
    while number:
        own_runs = runs.all_runs([number])
        ancestors.update([number] if is_original else own_runs.values_list("id", flat=True))
        forks = Task.objects.filter(forked_from__in=own_runs.values("id"))
        level += [number] * is_original
        level += [one for one in forks.values_list("id", flat=True) if one not in ancestors]
        above = own_runs.order_by("run").values_list("parent_id", "forked_from")
        parent, original = above.first() or (None, None)
        number, is_original = parent or original, original is not None
    seen = {*ancestors, *level}
    while level:
        some, level = level[:_IDS_AT_ONCE], level[_IDS_AT_ONCE:]
        yield some
        below = Task.objects.filter(Q(parent_id__in=some) | Q(forked_from__in=some))
        found = {*below.values_list("id", flat=True), *runs.later_ids(some)} - seen
        seen |= found
        level += sorted(found)


def require_approvals(task_id: int) -> None:
    """Make a task's counterparts ask for approval before their side effects from now on.

    Call this when the task itself is about to act.
    """
    for some in counterparts(task_id):
        Task.objects.filter(id__in=some, counterpart_id=None).update(counterpart_id=task_id)


def inputs_of_counterparts(task_id: int, tool: str) -> dict[str, str]:
    """Return the arguments with which a task's counterparts have called a tool, by their hash."""
    columns, values = ("input_hash", "task_id", "key", "arguments"), StoredValues()
    calls = Effect.objects.filter(kind="tool", name=tool).order_by("id").values_list(*columns)
    found = (call for some in counterparts(task_id) for call in calls.filter(task_id__in=some))
    return {input_hash: values.arguments_of(*stored) for input_hash, *stored in found}


def sent_by_counterparts(task_id: int, calls: Collection[tuple[str, str]]) -> dict[str, int]:
    """Return the counterparts' effects that may have made one of these calls.

    Each call is a tool's name and an input hash. The effects of a fallback count as its tool's
    call. The result maps each effect's key to its task's id.
    """
    is_same = Q(*(Q(name=name, input_hash=one) for name, one in calls), _connector=Q.OR)
    live = Effect.objects.filter(Effect.MAY_BE_IN_EFFECT)
    found: list[tuple[int, str]] = []
    for some in counterparts(task_id):
        same = Effect.objects.filter(is_same, kind="tool", task_id__in=some)
        for sender, key, path, state in same.values_list("task_id", "key", "path", "state"):
            made = (
                queries.within(path) & ~Q(path=path)
                if state == EffectState.NOT_DONE
                else Q(key=key)
            )
            found += live.filter(made, task_id=sender).values_list("task_id", "key")
    # A fork's copy has the key of the entry that it was made from, which is the older one.
    return {key: sender for sender, key in sorted(found, reverse=True)}


def why_relied_on(
    task_id: int, lent: Collection[Lent], cancelled_too: Collection[int] = ()
) -> dict[str, str]:
    """Say, by key, who relies on each of these side effects of a task, if anyone still does.

    A fork relies on its copy of an entry until the fork is cancelled. Any other borrower relies on
    the entry for ever. A plan gives the tasks that it is about to cancel as `cancelled_too`.
    """
    keys = [one.key for one in lent]
    holders: set[tuple[str, str]] = set()
    live: dict[str, str] = {}
    level = [task_id]
    while made := list(Task.objects.filter(forked_from__in=level).only("status", "closing")):
        level = [fork.pk for fork in made]
        cancelled = {one.pk for one in made if Status.CANCELLED in (one.status, one.closing)}
        copies = Effect.objects.filter(task_id__in=level, key__in=queries.among(keys))
        for fork, key in copies.order_by("task_id").values_list("task_id", "key"):
            holders.add((key, str(fork)))
            if fork not in cancelled and fork not in cancelled_too:
                live.setdefault(key, str(fork))
    found = {key: f"Task {fork} relies on it." for key, fork in live.items()}
    for one in lent:
        if (one.key, other := borrower(one.borrowed_by)) not in holders:
            found[one.key] = f"Task {other} relies on it."
        elif one.business_key and not is_fork_mark(one.borrowed_by):
            # Release 0.3.0 stored a fork's bare id, and no later borrower replaced it.
            found.setdefault(one.key, _MAY_BE_BORROWED)
    return found


def fork_mark(fork_id: int) -> str:
    """Return the `borrowed_by` of an entry on which only forks rely."""
    return f"{_FORK_MARK}{fork_id}"


def is_fork_mark(borrowed_by: str) -> bool:
    """Whether only forks rely on an entry that has this `borrowed_by`."""
    return borrowed_by.startswith(_FORK_MARK)


def borrower(borrowed_by: str) -> str:
    """Return the id of the task that an entry's `borrowed_by` names."""
    return borrowed_by.removeprefix(_FORK_MARK)


def originals(task_id: int) -> list[int]:
    """Return the task that this one is a fork of, that task's own original, and so on."""
    row = Task.objects.filter(id=task_id).values_list("forked_from", flat=True).first()
    return [row, *originals(row)] if row else []


def undone_in_originals(task_id: int) -> set[str]:
    """Return the keys of the side effects that a fork's originals have undone, or are undoing."""
    undone = Effect.objects.filter(
        task_id__in=originals(task_id), fate__in=(UndoState.UNDOING, UndoState.UNDONE)
    )
    return set(undone.values_list("key", flat=True))
