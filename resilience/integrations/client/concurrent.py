"""`AsyncClient`: the calls of `Client`, for `await`."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Any, Self, TypeVar

from resilience.integrations.client import plans
from resilience.integrations.client.plans import NO_VALUE, Plan, Request, TaskEvent
from resilience.policy.checks import Duration

T = TypeVar("T")


class AsyncClient:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        # Imported here, so that `import resilience` does not pay for it.
        import httpx

        # Each call that waits holds a connection.
        limits = httpx.Limits(max_connections=None)
        self._http = httpx.AsyncClient(**plans.connection_options(url, token), limits=limits)
        self._failures = httpx.HTTPError

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def start(self, workflow: str, arguments: Mapping[str, Any], **options: Any) -> str:
        return await self._run(plans.start(workflow, arguments, options))

    async def result(self, task_id: str | int, timeout: Duration | None = None) -> Any:
        return await self._run(plans.result(task_id, timeout))

    async def events(self, task_id: str | int, after: str = "") -> AsyncIterator[TaskEvent]:
        plan, given = plans.events(task_id, after), None
        while (wanted := plans.advance(plan, given)) is not None:
            if isinstance(wanted, TaskEvent):
                yield wanted
            else:
                given = await self._do(wanted)

    async def task(self, task_id: str | int) -> dict[str, Any]:
        return await self._run(plans.task(task_id))

    async def inbox(self, task_id: str | int | None = None) -> list[dict[str, Any]]:
        return await self._run(plans.inbox(task_id))

    async def answer(
        self, item_id: str | int, choice: str, value: Any = NO_VALUE, *, reason: str = ""
    ) -> None:
        await self._run(plans.answer(item_id, choice, value, reason))

    async def cancel(self, task_id: str | int, reason: str = "") -> None:
        await self._run(plans.cancel(task_id, reason))

    async def feedback(
        self, task_id: str | int, *, accepted: bool, score: float | None = None, comment: str = ""
    ) -> None:
        await self._run(plans.feedback(task_id, accepted, score, comment))

    async def _run(self, plan: Plan[T]) -> T:
        given = None
        while True:
            try:
                wanted = plan.send(given)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            given = await self._do(wanted)

    async def _do(self, wanted: Any) -> Any:
        if not isinstance(wanted, Request):
            return await asyncio.sleep(wanted)
        try:
            return await self._http.request(**wanted._asdict())
        except self._failures as error:
            return error
