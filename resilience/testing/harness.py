"""Run workflows in a test as a worker would, and make things go wrong on purpose."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import datetime, timedelta
from typing import Any, ParamSpec, Protocol

import time_machine
from django.db.models import Count, F, Min, Q

from resilience.access.actors import Actor
from resilience.authoring.context import current
from resilience.authoring.dependencies import Dependency
from resilience.authoring.steps import Step
from resilience.authoring.workflows import Workflow
from resilience.db.connections import off_thread
from resilience.db.database import now
from resilience.db.models import Task
from resilience.errors import NotFound, OutcomeUnknown
from resilience.integrations.llm.settings import all_served_by
from resilience.liveness import HEARTBEAT_SECONDS
from resilience.monitoring import task_detail
from resilience.monitoring.task_detail import TaskDetail
from resilience.repair import task_actions
from resilience.repair.editing import edit_checkpoint
from resilience.repair.inbox import NO_VALUE, answer_item, list_inbox
from resilience.statuses import Status
from resilience.tasks import runs
from resilience.testing.faults import inject
from resilience.testing.models import ModelServer
from resilience.testing.worker import InProcessWorker, empty_store
from resilience.validation import Duration, check_seconds

P = ParamSpec("P")

_MOST_TIMERS = 1_000
# A task in a dependency's queue has no timer of its own.
_BREAKER_TICK = timedelta(seconds=5)


class HasId(Protocol):
    @property
    def id(self) -> str: ...


class Harness:
    """Runs tasks in a test, with a clock that the test moves.

    Each method returns the task once it is idle: nothing more can happen until time passes or a
    person acts. For a task that has continued as new, that is its latest run.
    """

    def __init__(
        self,
        model: ModelServer,
        worker: InProcessWorker,
        clock: time_machine.Traveller,
        undo: ExitStack,
    ) -> None:
        self.model = model
        # How many real seconds the tasks get to become idle.
        self.patience = 30.0
        self._worker = worker
        self._clock = clock
        self._undo = undo

    def run(self, workflow: Workflow[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> TaskDetail:
        """Start a task, and return it once it is idle."""
        return self.settle(workflow.start(*args, **kwargs))

    def settle(self, task: HasId) -> TaskDetail:
        """Wait until a task that is already started is idle, and return it."""
        return off_thread(lambda: self._show_when_idle(task.id))

    def advance(self, task: HasId, duration: Duration) -> TaskDetail:
        """Move the clock forward at once, both for the engine and for your own code."""
        self._clock.shift(check_seconds("duration", duration))
        return self.settle(task)

    def finish(self, task: HasId) -> TaskDetail:
        """Move the clock from timer to timer, until the task ends or only a person can move it."""
        began = now()
        for _ in range(_MOST_TIMERS):
            if (found := self.settle(task)).status != Status.WAITING:
                return found
            if (due_at := off_thread(lambda: _next_timer(began))) is None:
                # Read again, since a breaker may have let it go on by itself meanwhile.
                return self.settle(task)
            self._clock.shift(max(due_at - now(), timedelta()))
        raise AssertionError(f"Task {task.id} still waits after {_MOST_TIMERS:,} timers.")

    def answer(self, task: HasId, choice: str, value: Any = NO_VALUE) -> TaskDetail:
        """Answer the task's oldest item in the inbox."""

        def act(actor: Actor) -> None:
            if not (items := list_inbox(actor, task=task.id).results):
                raise NotFound(f"Task {task.id} has nothing in the inbox.")
            answer_item(actor, items[0].id, choice, value)

        return self._after(task, act)

    def resume(self, task: HasId) -> TaskDetail:
        """Resume a failed or held task, as an operator would."""
        return self._after(task, lambda actor: task_actions.resume_task(actor, task.id))

    def edit(self, task: HasId, step: str, changes: dict[str, Any]) -> TaskDetail:
        """Edit a step's checkpoint. `changes` maps fields, or `.` for the whole, to new values."""

        def act(actor: Actor) -> None:
            edit_checkpoint(actor, runs.latest_id(int(task.id)), step, changes, "A test.")

        return self._after(task, act)

    def failing(
        self, target: Step[..., Any] | Dependency, fault: str
    ) -> AbstractContextManager[None]:
        """Return a context manager in which every call of `target` gets this fault."""
        return inject(fault, into=target)

    def crash_after(self, step: Step[..., Any], times: int = 1) -> None:
        """Lose the worker at the worst moment: the step's code has run, and nothing is saved."""
        target = step.unbound
        function, left = target.function, iter(range(times))

        def crashed(result: Any) -> Any:
            if next(left, None) is None:
                return result
            task = Task.objects.filter(id=int(current().task_id))
            off_thread(lambda: task.update(worker_id="crashed", epoch=F("epoch") + 1))
            # A side effect's outcome is recorded even by a worker that has lost its task.
            raise OutcomeUnknown("Its worker died.")

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            return crashed(await function(*args, **kwargs))

        target.function = run_async if step.is_async else lambda *a, **k: crashed(function(*a, **k))
        self._undo.callback(setattr, target, "function", function)

    def _after(self, task: HasId, act: Callable[[Actor], object]) -> TaskDetail:
        off_thread(lambda: act(Actor.local()))
        return self.settle(task)

    def _show_when_idle(self, task_id: str) -> TaskDetail:
        """Read an idle task, and read it again if a breaker released it meanwhile."""
        idle = runs.latest_run(int(task_id)).exclude(_busy()).values_list("id", "epoch", "status")
        while True:
            self._await_idle()
            before = idle.first()
            found = task_detail.show_task(Actor.local(), before[0] if before else task_id)
            if before and before == idle.first():
                return found

    def _await_idle(self) -> None:
        give_up_at = time.monotonic() + self.patience
        while busy := Task.objects.filter(_busy()).values_list("id", "status").first():
            if time.monotonic() > give_up_at:
                raise AssertionError(
                    f"Task {busy[0]} is still {busy[1]} after {self.patience:g} s."
                )
            self._worker.nudge()
            time.sleep(0.005)


def _busy() -> Q:
    is_ready = Q(status=Status.QUEUED) & (Q(concurrency_key=None) | Q(holds_key=True))
    is_due = Q(wake_at__lte=now()) | Q(deadline_at__lte=now(), status=Status.WAITING, closing="")
    return is_ready | is_due | Q(worker_id__isnull=False) | Q(must_notify=True)


def _next_timer(began: datetime) -> datetime | None:
    is_waiting = Q(status=Status.WAITING)
    # In one statement, so that a task that wakes meanwhile is seen as either waiting or busy.
    found = Task.objects.aggregate(
        wake=Min("wake_at", filter=is_waiting),
        deadline=Min("deadline_at", filter=is_waiting),
        busy=Min("created_at", filter=_busy()),
        waiters=Count("waiter"),
    )
    waiters, times = found.pop("waiters"), list(found.values())
    if waiters:
        # The worker looks at the breakers twice a second.
        time.sleep(HEARTBEAT_SECONDS)
        times.append(now() + max(_BREAKER_TICK, now() - began))
    return min(filter(None, times), default=None)


@contextmanager
def opened() -> Iterator[Harness]:
    """Yield a harness, and empty its store afterwards."""
    with ExitStack() as undo:
        undo.callback(off_thread, empty_store)
        clock = undo.enter_context(time_machine.travel(time.time()))
        model = undo.enter_context(ModelServer())
        undo.enter_context(all_served_by(model.base_url))
        worker = InProcessWorker()
        worker.join()
        undo.callback(worker.leave)
        yield Harness(model, worker, clock, undo)
