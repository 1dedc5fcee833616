"""What each call of a client does, written once for both. A plan yields what it wants done."""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncIterator, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

from pydantic_core import to_json

from resilience import errors, limits
from resilience.integrations.webhooks import read_webhook
from resilience.statuses import MOVING, Status
from resilience.validation import Duration, check_seconds, parse_id

T = TypeVar("T")

NO_VALUE: Any = object()
# Long enough for a restart of the only console.
_PATIENCE_SECONDS = 10.0
_ERRORS: dict[str, type[errors.ResilienceError]] = {
    "invalid": errors.InvalidValue,
    "too_large": errors.InvalidValue,
    "forbidden": errors.Forbidden,
    "unauthenticated": errors.Forbidden,
    "not_found": errors.NotFound,
    "key_conflict": errors.KeyConflict,
    "restoring": errors.Restoring,
    "conflict": errors.Conflict,
}


@dataclass(frozen=True)
class TaskEvent:
    """What a step emitted; or with the kind `status`, the task's new status as its `data`."""

    kind: str
    data: Any
    # Pass it as `after` to go on from here.
    id: str = ""
    path: str = ""
    attempt: int = 0
    # From 0 in each attempt. One that is not above the last replaces what followed it.
    number: int = 0


class Request(NamedTuple):
    method: str
    url: str
    params: Mapping[str, Any]
    content: bytes | None


# It is sent each request's response, or its error. A number is a pause, in seconds.
Plan = Generator[Request | float | TaskEvent, Any, T]


def connection_options(url: str | None, token: str | None) -> dict[str, Any]:
    url = url or os.environ.get("RESILIENCE_CONSOLE_URL") or "http://127.0.0.1:8000"
    if not (token := (token or os.environ.get("RESILIENCE_TOKEN", "")).strip()):
        raise errors.SetupError("Pass a token from `resilience token`, or set RESILIENCE_TOKEN.")
    return {
        "base_url": f"{url.rstrip('/')}/api/v1/",
        "headers": {"Authorization": f"Bearer {token}"},
        "timeout": limits.WAIT_SECONDS + 15,
    }


def advance(plan: Plan[None], given: Any) -> Request | float | TaskEvent | None:
    try:
        return plan.send(given)
    except StopIteration:
        return None


def start(workflow: str, arguments: Mapping[str, Any], options: Mapping[str, Any]) -> Plan[str]:
    body = {"workflow": workflow, "input": arguments, **options}
    for name in {"delay", "deadline"} & {name for name in body if body[name] is not None}:
        body[name] = check_seconds(name, body[name], allow_zero=True)
    # With a key, sending it again cannot start a second task.
    body["key"] = body.get("key") or secrets.token_hex(16)
    return str((yield from _ask("POST", "tasks/", body))["id"])


def task(task_id: str | int) -> Plan[dict[str, Any]]:
    return (yield from _ask("GET", _of(task_id)))


def result(task_id: str | int, timeout: Duration | None) -> Plan[Any]:
    seconds = None if timeout is None else check_seconds("timeout", timeout, allow_zero=True)
    ends = time.monotonic() + (float("inf") if seconds is None else seconds)
    while True:
        wait = round(min(max(ends - time.monotonic(), 0), limits.WAIT_SECONDS), 3)
        found = yield from _ask("GET", _of(task_id, "result/"), wait=wait)
        status, reason = found["status"], found["reason"]
        if status == Status.SUCCEEDED:
            return found["output"]
        if status not in MOVING:
            raise errors.TASK_ERRORS[status](str(task_id), reason, found["url"])
        if time.monotonic() >= ends:
            reason = f"it is still {status} after {seconds:g} s. {reason}".strip()
            raise errors.ResultTimeout(str(task_id), reason, found["url"])


def events(task_id: str | int, after: str) -> Plan[None]:
    status, path = "", _of(task_id, "events/")
    while True:
        wait = limits.WAIT_SECONDS if status else 0
        page = yield from _ask("GET", path, after=after, status=status, wait=wait)
        for one in page["results"]:
            yield TaskEvent("emit", *(one[n] for n in ("data", "id", "path", "attempt", "number")))
        after, is_over = page["next"], page["status"] not in MOVING
        if is_over and page["results"]:
            continue
        if page["status"] != status:
            yield TaskEvent("status", status := page["status"], after)
        if is_over:
            return


def inbox(task_id: str | int | None) -> Plan[list[dict[str, Any]]]:
    items: list[dict[str, Any]] = []
    after: str | None = ""
    while after is not None:
        page = yield from _ask("GET", "inbox/", task=task_id or "", after=after)
        items += page["results"]
        after = page["next"]
    return items


def answer(item_id: str | int, choice: str, value: Any, reason: str) -> Plan[None]:
    body = {"choice": choice, "reason": reason} | ({} if value is NO_VALUE else {"value": value})
    path = f"inbox/{parse_id('inbox item', item_id)}/answer/"
    yield from _ask("POST", path, body, may_repeat=False)


def cancel(task_id: str | int, reason: str) -> Plan[None]:
    yield from _ask("POST", _of(task_id, "cancel/"), {"reason": reason}, may_repeat=False)


def feedback(task_id: str | int, accepted: bool, score: float | None, comment: str) -> Plan[None]:
    body = {"accepted": accepted, "score": score, "comment": comment}
    yield from _ask("POST", _of(task_id, "feedback/"), body)


def _of(task_id: str | int, part: str = "") -> str:
    return f"tasks/{parse_id('task', task_id)}/{part}"


def _ask(
    method: str, path: str, body: Any = None, /, *, may_repeat: bool = True, **query: Any
) -> Plan[dict[str, Any]]:
    request = Request(method, path, query, None if body is None else to_json(body))
    pause, give_up_at = 0.05, None
    while True:
        try:
            return _read((yield request))
        except errors.StoreUnavailable:
            give_up_at = give_up_at or time.monotonic() + _PATIENCE_SECONDS
            if not may_repeat or time.monotonic() > give_up_at:
                raise
        yield pause
        pause = min(pause * 2, 1.0)


def _read(response: Any) -> dict[str, Any]:
    if isinstance(response, Exception):
        raise errors.StoreUnavailable(f"The console did not answer: {response!r}") from response
    try:
        given: dict[str, Any] = response.json()
        if response.is_success:
            return given
        code, message = given["error"]["code"], given["error"]["message"]
    except (ValueError, LookupError, TypeError):
        code, message = "", f"The answer, with status {response.status_code}, is not the console's."
    is_passing = response.status_code >= 500 or response.status_code == 429
    raise _ERRORS.get(code, errors.StoreUnavailable if is_passing else errors.SetupError)(message)


class Client:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """By default, `RESILIENCE_CONSOLE_URL` and `RESILIENCE_TOKEN`."""
        # Imported here, so that `import resilience` does not pay for it.
        import httpx

        # Each call that waits holds a connection.
        limits = httpx.Limits(max_connections=None)
        self._http = httpx.Client(**connection_options(url, token), limits=limits)
        self._failures = httpx.HTTPError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def start(self, workflow: str, arguments: Mapping[str, Any], **options: Any) -> str:
        """Returns the task's id. `options` are those of `workflow.options`, such as `key`."""
        return self._run(start(workflow, arguments, options))

    def result(self, task_id: str | int, timeout: Duration | None = None) -> Any:
        """Wait for the output, as JSON. Raises a `TaskError` that says why there is none."""
        return self._run(result(task_id, timeout))

    def events(self, task_id: str | int, after: str = "") -> Iterator[TaskEvent]:
        """What it emits, and each new status, until it has ended or is held."""
        plan, given = events(task_id, after), None
        while (wanted := advance(plan, given)) is not None:
            if isinstance(wanted, TaskEvent):
                yield wanted
            else:
                given = self._do(wanted)

    def task(self, task_id: str | int) -> dict[str, Any]:
        """Its `status`, `output`, `steps`, `degradations` and the rest."""
        return self._run(task(task_id))

    def inbox(self, task_id: str | int | None = None) -> list[dict[str, Any]]:
        """The open approvals and questions, each with its `id`, `prompt`, `facts` and `choices`."""
        return self._run(inbox(task_id))

    def answer(
        self, item_id: str | int, choice: str, value: Any = NO_VALUE, *, reason: str = ""
    ) -> None:
        self._run(answer(item_id, choice, value, reason))

    def cancel(self, task_id: str | int, reason: str = "") -> None:
        self._run(cancel(task_id, reason))

    def feedback(
        self, task_id: str | int, *, accepted: bool, score: float | None = None, comment: str = ""
    ) -> None:
        """Say what the user made of a task's result. It replaces any earlier feedback."""
        self._run(feedback(task_id, accepted, score, comment))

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


class AsyncClient:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        # Imported here, so that `import resilience` does not pay for it.
        import httpx

        # Each call that waits holds a connection.
        limits = httpx.Limits(max_connections=None)
        self._http = httpx.AsyncClient(**connection_options(url, token), limits=limits)
        self._failures = httpx.HTTPError

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def start(self, workflow: str, arguments: Mapping[str, Any], **options: Any) -> str:
        return await self._run(start(workflow, arguments, options))

    async def result(self, task_id: str | int, timeout: Duration | None = None) -> Any:
        return await self._run(result(task_id, timeout))

    async def events(self, task_id: str | int, after: str = "") -> AsyncIterator[TaskEvent]:
        plan, given = events(task_id, after), None
        while (wanted := advance(plan, given)) is not None:
            if isinstance(wanted, TaskEvent):
                yield wanted
            else:
                given = await self._do(wanted)

    async def task(self, task_id: str | int) -> dict[str, Any]:
        return await self._run(task(task_id))

    async def inbox(self, task_id: str | int | None = None) -> list[dict[str, Any]]:
        return await self._run(inbox(task_id))

    async def answer(
        self, item_id: str | int, choice: str, value: Any = NO_VALUE, *, reason: str = ""
    ) -> None:
        await self._run(answer(item_id, choice, value, reason))

    async def cancel(self, task_id: str | int, reason: str = "") -> None:
        await self._run(cancel(task_id, reason))

    async def feedback(
        self, task_id: str | int, *, accepted: bool, score: float | None = None, comment: str = ""
    ) -> None:
        await self._run(feedback(task_id, accepted, score, comment))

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


__all__ = ["AsyncClient", "Client", "TaskEvent", "read_webhook"]
