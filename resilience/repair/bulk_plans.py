"""Store what the dry run of a bulk job listed, and compare it with what the job would do now."""

import functools
import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

from resilience.db.database import now
from resilience.db.models import BulkJob, Proposal, Task
from resilience.db.models.repair import BulkPlan
from resilience.db.queries import among
from resilience.repair.edits_at_risk import Action
from resilience.repair.effect_outcomes import Outcomes
from resilience.repair.plans import Outcome, PlanChanged
from resilience.statuses import MOVING
from resilience.validation import storable

STATE_COLUMNS = ("status", "epoch", "worker_id")
_KEPT_FOR = timedelta(days=1)
_IN_PROGRESS = "in progress"


class TaskState(NamedTuple):
    """The state of a task, leaving out what changes while the task simply goes on."""

    status: str
    # Whatever runs, resumes or edits a task changes its epoch. None while a pass may still end.
    epoch: int | None


@dataclass(frozen=True)
class Listing:
    """The tasks of a bulk action, and the ids of all else that it reaches."""

    # By id, in ascending order.
    tasks: dict[int, TaskState]
    # Those tasks, with the parents and children that the action changes too.
    affected: frozenset[int]
    undone: frozenset[int]
    sent_again: frozenset[int]
    # The proposals of the edits that two people have approved in the affected tasks.
    approved_edits: frozenset[int]

    @functools.cached_property
    def text(self) -> str:
        """The listing as JSON."""
        ids = (self.affected, self.undone, self.sent_again, self.approved_edits)
        return json.dumps([list(self.tasks.items()), *map(sorted, ids)], separators=(",", ":"))

    def with_later_runs(self, task_ids: Collection[int]) -> "Listing":
        """Return the listing with these later runs of its tasks, which go on as those did."""
        tasks = self.tasks | dict.fromkeys(task_ids, TaskState(_IN_PROGRESS, None))
        return replace(self, tasks=tasks, affected=self.affected.union(task_ids))

    def why_not_covered(self, current: "Listing") -> str:
        """Say how `current`, a newer listing of some of these tasks, goes beyond this one."""
        if current.approved_edits - self.approved_edits:
            return "Two people approved an edit of the task or a relative after the dry run."
        for number, state in current.tasks.items():
            was = self.tasks[number]
            if state.status != was.status:
                return f"The task was {was.status} at the dry run, and is now {state.status}."
            if was.epoch not in (None, state.epoch):
                return "The task has run again, or was changed, since the dry run."
        for verb, more in (
            ("undo {}", current.undone - self.undone),
            ("send {} again", current.sent_again - self.sent_again),
        ):
            if more:
                effects = f"{len(more):,} side effect{'s' * (len(more) > 1)}"
                return f"The job would {verb.format(effects)} that the dry run did not list."
        if others := current.affected - self.affected:
            return f"The job would also change task {min(others)}, which the dry run did not count."
        return ""


def state_of(status: str, epoch: int, worker_id: str | None) -> TaskState:
    """Return the state of a task, from its `STATE_COLUMNS`."""
    if status in MOVING:
        return TaskState(_IN_PROGRESS, None)
    return TaskState(status, None if worker_id else epoch)


def states_of(task_ids: Collection[int]) -> dict[int, TaskState]:
    """Return the states of tasks by id, in ascending order."""
    rows = Task.objects.filter(id__in=among(task_ids)).order_by("id")
    return {row[0]: state_of(*row[1:]) for row in rows.values_list("id", *STATE_COLUMNS)}


def listing_of(
    tasks: dict[int, TaskState], affected: Collection[int], outcomes: Outcomes
) -> Listing:
    """Return the listing of an action that affects these tasks, and has these outcomes."""
    edits = Proposal.objects.filter(
        state="approved", action=Action.EDIT, task_id__in=among(affected)
    )
    effects = outcomes.ids((Outcome.UNDONE, Outcome.SENT_AGAIN))
    return Listing(
        tasks,
        frozenset(affected),
        frozenset(effects[Outcome.UNDONE]),
        frozenset(effects[Outcome.SENT_AGAIN]),
        frozenset(edits.values_list("id", flat=True)),
    )


def remember(version: str, listing: Listing) -> None:
    """Store a dry run's listing for a day, and for as long as a job needs it."""
    in_use = BulkJob.objects.filter(state="running").values("plan")
    BulkPlan.objects.filter(shown_at__lt=now() - _KEPT_FOR).exclude(version__in=in_use).delete()
    if not BulkPlan.objects.filter(version=version).update(shown_at=now()):
        plan = BulkPlan(version=version, listing=listing.text, shown_at=now())
        BulkPlan.objects.bulk_create([plan], ignore_conflicts=True)


def recently_shown(version: str) -> Listing:
    """Return the listing of a dry run that is being confirmed, or raise `PlanChanged`."""
    shown = BulkPlan.objects.filter(version=storable(version), shown_at__gt=now() - _KEPT_FOR)
    if not shown.exists():
        raise PlanChanged(
            "Nothing was done, because that dry run is unknown or more than a day old. "
            "Check the new plan, and confirm again."
        )
    return stored(version)


# A job reads its listing for each task. A version is a hash of its listing, which never changes.
@functools.lru_cache(maxsize=4)
def stored(version: str) -> Listing:
    """Return the listing of a dry run."""
    tasks, *ids = json.loads(BulkPlan.objects.get(version=version).listing)
    return Listing({number: TaskState(*state) for number, state in tasks}, *map(frozenset, ids))
