"""Finds the runs of a task that calls `continue_as_new`.

Each run is a row of its own, and only the latest can be unfinished. An earlier one has succeeded,
with no output, and is marked `continued`. All runs have the same parent. They also have the same
root, which is the first run if there is no parent. So whatever holds for a tree of tasks, such as
an experiment's arm, holds across runs.
"""

from collections import defaultdict
from collections.abc import Collection

from django.db.models import Exists, Min, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce

from resilience.db.models import Task
from resilience.db.queries import among
from resilience.errors import NotFound, Untrusted
from resilience.statuses import MOVING, Status

_SEPARATOR = ":"
_UNFINISHED = (*MOVING, Status.HELD, Status.FAILED)


def next_identity(identity: str) -> str:
    """Return the identity of the run after this one.

    It is derived, so a run that a failover has lost gets the same idempotency keys again.
    """
    first, _, number = identity.partition(_SEPARATOR)
    return f"{first}{_SEPARATOR}{int(number or 1) + 1}"


def first_identity(identity: str) -> str:
    """Return the identity of the first run, given that of any run."""
    return identity.partition(_SEPARATOR)[0]


def check_gives_result(task_id: int, identity: str, latest_identity: str, continued: bool) -> None:
    """Raise an error unless the run that was found as a task's latest may answer for it."""
    # Signatures cover the identities, and not the columns that link the runs.
    if first_identity(identity) != first_identity(latest_identity):
        raise Untrusted(f"Task {task_id} is linked to a run of another task.")
    if continued:
        raise NotFound(f"Task {task_id} continued as new, and its latest run has been deleted.")


def all_runs(task_ids: Collection[int]) -> QuerySet[Task]:
    """Return these tasks with their earlier and later runs."""
    given = Task.objects.filter(id__in=among(task_ids))
    firsts = {first for first in given.values_list("first_run_id", flat=True) if first}
    return Task.objects.filter(Q(id__in=among(task_ids)) | Q(first_run_id__in=among(firsts)))


def latest_run(task_id: int) -> QuerySet[Task]:
    """Return a query for a task's latest run. Its cost does not depend on the number of runs."""
    first = Task.objects.filter(id=task_id).values("first_run_id")
    later = Task.objects.filter(first_run_id=Subquery(first)).order_by("-run").values("id")
    return Task.objects.filter(id=Coalesce(Subquery(later[:1]), task_id))


def latest_id(task_id: int) -> int:
    """Return the id of a task's latest run, or `task_id` if there is no such task."""
    return latest_run(task_id).values_list("id", flat=True).first() or task_id


def later_ids(task_ids: Collection[int]) -> list[int]:
    """Return the ids of the runs that came after any of these tasks."""
    given = Task.objects.filter(id__in=among(task_ids), continued=True)
    ids = Task.objects.values_list("id", flat=True)
    earliest = given.values_list("first_run_id").annotate(Min("run"))
    return [one for first, run in earliest for one in ids.filter(first_run_id=first, run__gt=run)]


def id_of_run(task: Task, number: int) -> int | None:
    """Return the id of the task's run with this number, unless there is none or it was deleted."""
    if number == task.run or task.first_run_id is None:
        return task.pk if number == task.run else None
    found = Task.objects.filter(first_run_id=task.first_run_id, run=number)
    return found.values_list("id", flat=True).first()


def unfinished_under(task_ids: Collection[int]) -> set[int]:
    """Return the tasks that could still run, among these tasks' runs and their descendants.

    Tasks that have only one run are left out. The search goes upwards, so it reads no run that has
    nothing unfinished below it.
    """
    given = Task.objects.filter(id__in=among(task_ids)).values_list("first_run_id", "root_id")
    roots = {first: root or first for first, root in given if first}
    if not roots:
        return set()
    unfinished = Task.objects.filter(root_id__in=among(set(roots.values())), status__in=_UNFINISHED)
    rows = list(unfinished.values_list("id", "root_id"))
    # These need no search, which would stop at a run that has been deleted.
    found = {number for number, root in rows if root in roots}
    # By task: the ancestor that the search has reached.
    reached = {number: number for number, _ in rows if number not in found}
    while reached:
        level = Task.objects.filter(id__in=among(set(reached.values())))
        links = {row[0]: row[1:] for row in level.values_list("id", "first_run_id", "parent_id")}
        above = {}
        for number, ancestor in reached.items():
            first, parent = links.get(ancestor, (None, None))
            if first in roots:
                found.add(number)
            elif parent:
                above[number] = parent
        reached = above
    return found


def recent_relatives(task_ids: Collection[int], count: int) -> tuple[set[int], set[int]]:
    """Return the runs that contain these tasks, the `count` runs before each, and all descendants.

    The second set has those of them whose input came from a task that is left out or deleted.
    """
    tops: dict[int, tuple[int | None, int]] = {}
    level, orphans = set(task_ids), set[int]()
    while level:
        rows = Task.objects.filter(id__in=among(level)).annotate(
            has_parent=Exists(Task.objects.filter(id=OuterRef("parent_id")))
        )
        level = set()
        columns = ("id", "first_run_id", "run", "parent_id", "has_parent")
        for number, first, run, parent, has_parent in rows.values_list(*columns):
            if has_parent:
                level.add(parent)
            else:
                tops[number] = first, run
                orphans.update([number] if parent else [])
    wanted: dict[int, set[int]] = defaultdict(set)
    for first, run in tops.values():
        if first:
            wanted[first].update(range(max(run - count, 1), run + 1))
    found = set(tops)
    for first, numbers in wanted.items():
        some = Task.objects.filter(first_run_id=first, run__in=among(numbers))
        ids = dict(some.values_list("run", "id"))
        found.update(ids.values())
        orphans.update(ids[run] for run in ids if run > 1 and run - 1 not in ids)
    level = set(found)
    while level := set(
        Task.objects.filter(parent_id__in=among(level)).values_list("id", flat=True)
    ):
        found |= level
    return found, orphans


def next_generation(task_ids: Collection[int]) -> set[int]:
    """Return the tasks that a cancel reaches from these: their children, and `unfinished_under`."""
    children = Task.objects.filter(parent_id__in=among(task_ids), run=1)
    return {*children.values_list("id", flat=True), *unfinished_under(task_ids)}
