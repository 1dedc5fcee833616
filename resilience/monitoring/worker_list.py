"""List the live workers, and the queued tasks that wait for them."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Count, Min

from resilience import step_paths
from resilience.access.actors import Actor, Role
from resilience.db.models import Task, Worker
from resilience.liveness import LoopBlocker
from resilience.monitoring.task_list import matching_tasks
from resilience.statuses import Status
from resilience.tasks.results import served_workflows

_STEPS_SHOWN = 5


@dataclass(frozen=True)
class Fleet:
    """How many live workers serve workflows, with their total slots and parked tasks."""

    workers: int
    slots: int
    parked: int
    parked_bytes: int


@dataclass(frozen=True)
class InFlight:
    """An attempt at a step that a worker is running now."""

    task: str
    step: str
    attempt: int
    started_at: datetime


@dataclass(frozen=True)
class WorkerView:
    """A live worker, and what it is running."""

    id: str
    host: str
    pid: int
    slots: int
    running: int
    # Empty for a process that runs only its own tasks, through `workflow.run`.
    workflows: list[str]
    # The attempts that have been running for longest.
    oldest_steps: list[InFlight]
    started_at: datetime
    # How many seconds its host's clock is ahead of the database's. Negative if it is behind.
    clock_skew: float
    # The latest first.
    loop_blockers: list[LoopBlocker]
    # How many waiting tasks it keeps in memory, and an estimate of the bytes that they take.
    parked: int
    parked_bytes: int


@dataclass(frozen=True)
class WorkflowQueue:
    """How many tasks of one workflow are queued, and since when."""

    workflow: str
    queued: int
    oldest_at: datetime
    # Whether a live worker runs this workflow.
    served: bool


def describe_fleet(actor: Actor) -> Fleet:
    """Return the number of live workers that serve workflows, and their total slots."""
    actor.require(Role.VIEWER)
    alive = Worker.alive().values_list("workflows", "slots", "parked", "parked_bytes")
    serving = [numbers for names, *numbers in alive if names]
    return Fleet(len(serving), *(sum(numbers[n] for numbers in serving) for n in range(3)))


def count_slots_in_use(actor: Actor) -> int:
    """Return how many of the slots that `describe_fleet` counts hold a task."""
    actor.require(Role.VIEWER)
    serving = [worker for worker, names in Worker.alive().values_list("id", "workflows") if names]
    return Task.objects.filter(worker_id__in=serving).count()


def list_workers(actor: Actor) -> list[WorkerView]:
    actor.require(Role.VIEWER)
    claimed = Task.objects.filter(worker_id__isnull=False).values_list("worker_id")
    running = dict(claimed.annotate(count=Count("*")))
    return [
        WorkerView(
            *(one.id, one.host, one.pid, one.slots, running.get(one.id, 0), one.workflows),
            *(_oldest_steps(one), one.started_at, one.clock_skew, _loop_blockers(one)),
            *(one.parked, one.parked_bytes),
        )
        for one in Worker.alive().order_by("host", "started_at")
    ]


def describe_queue(actor: Actor) -> list[WorkflowQueue]:
    """Return the queue of each workflow that has queued tasks, the longest first."""
    actor.require(Role.VIEWER)
    queued = matching_tasks(actor, status=Status.QUEUED).values_list("workflow")
    served, queues = served_workflows(), queued.annotate(count=Count("*"), first=Min("due_at"))
    return [
        WorkflowQueue(name, count, first, name in served)
        for name, count, first in queues.order_by("-count", "workflow")
    ]


def _loop_blockers(worker: Worker) -> list[LoopBlocker]:
    return [
        LoopBlocker(**one | {"last_at": datetime.fromisoformat(one["last_at"])})
        for one in worker.loop_blockers
    ]


def _oldest_steps(worker: Worker) -> list[InFlight]:
    steps = [
        InFlight(task, step_paths.name_of(path), attempt, datetime.fromisoformat(began))
        for task, listed in worker.in_flight.items()
        for path, attempt, began in listed
    ]
    return sorted(steps, key=lambda step: step.started_at)[:_STEPS_SHOWN]
