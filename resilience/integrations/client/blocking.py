"""`Client`, whose calls block."""

import time
from collections.abc import Iterator, Mapping
from typing import Any, Self, TypeVar

from resilience.integrations.client import plans
from resilience.integrations.client.plans import NO_VALUE, Plan, Request, TaskEvent
from resilience.policy.checks import Duration

T = TypeVar("T")


class Client:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """By default, `RESILIENCE_CONSOLE_URL` and `RESILIENCE_TOKEN`."""
        # Imported here, so that `import resilience` does not pay for it.
        import httpx

        # Each call that waits holds a connection.
        limits = httpx.Limits(max_connections=None)
        self._http = httpx.Client(**plans.connection_options(url, token), limits=limits)
        self._failures = httpx.HTTPError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def start(self, workflow: str, arguments: Mapping[str, Any], **options: Any) -> str:
        """Returns the task's id. `options` are those of `workflow.options`, such as `key`."""
        return self._run(plans.start(workflow, arguments, options))

    def result(self, task_id: str | int, timeout: Duration | None = None) -> Any:
        """Wait for the output, as JSON. Raises a `TaskError` that says why there is none."""
        return self._run(plans.result(task_id, timeout))

    def events(self, task_id: str | int, after: str = "") -> Iterator[TaskEvent]:
        """What it emits, and each new status, until it has ended or is held."""
        plan, given = plans.events(task_id, after), None
        while (wanted := plans.advance(plan, given)) is not None:
            if isinstance(wanted, TaskEvent):
                yield wanted
            else:
                given = self._do(wanted)

    def task(self, task_id: str | int) -> dict[str, Any]:
        """Its `status`, `output`, `steps`, `degradations` and the rest."""
        return self._run(plans.task(task_id))

    def inbox(self, task_id: str | int | None = None) -> list[dict[str, Any]]:
        """The open approvals and questions, each with its `id`, `prompt`, `facts` and `choices`."""
        return self._run(plans.inbox(task_id))

    def answer(
        self, item_id: str | int, choice: str, value: Any = NO_VALUE, *, reason: str = ""
    ) -> None:
        self._run(plans.answer(item_id, choice, value, reason))

    def cancel(self, task_id: str | int, reason: str = "") -> None:
        self._run(plans.cancel(task_id, reason))

    def feedback(
        self, task_id: str | int, *, accepted: bool, score: float | None = None, comment: str = ""
    ) -> None:
        """Say what the user made of a task's result. It replaces any earlier feedback."""
        self._run(plans.feedback(task_id, accepted, score, comment))

    def _run(self, plan: Plan[T]) -> T:
        given = None
        while True:
            try:
                wanted = plan.send(given)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            given = self._do(wanted)

    def _do(self, wanted: Any) -> Any:
        if not isinstance(wanted, Request):
            return time.sleep(wanted)
        try:
            return self._http.request(**wanted._asdict())
        except self._failures as error:
            return error
