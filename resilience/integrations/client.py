"""`Client` and `AsyncClient`, which start and follow tasks through the console's REST API.

Each operation is written once, as a generator that yields the requests to send and the pauses to
make. The two clients differ only in how they carry those out.
"""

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
_RETRY_SECONDS = 10.0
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


# The docstring is part of the JSON Schema of users' types, so it must not change.
@dataclass(frozen=True)
class TaskEvent:
    """What a step emitted; or with the kind `status`, the task's new status as its `data`."""

    kind: str
    data: Any
    # Pass this id as `after` to continue from this event.
    id: str = ""
    path: str = ""
    attempt: int = 0
    # Counts from 0 in each attempt. If it is not above the previous event's number, this event
    # replaces the earlier events from that number on.
    number: int = 0


class Request(NamedTuple):
    """An HTTP request that an operation asks its client to send."""

    method: str
    url: str
    params: Mapping[str, Any]
    content: bytes | None


# One operation. It yields a request and is sent the response or the error. It may also yield a
# pause in seconds, or an event for the caller.
Plan = Generator[Request | float | TaskEvent, Any, T]


def connection_options(url: str | None, token: str | None) -> dict[str, Any]:
    """Return the httpx client's options, with defaults from the environment."""
    url = url or os.environ.get("RESILIENCE_CONSOLE_URL") or "http://127.0.0.1:8000"
    if not (token := (token or os.environ.get("RESILIENCE_TOKEN", "")).strip()):
        raise errors.SetupError("Pass a token from `resilience token`, or set RESILIENCE_TOKEN.")
    return {
        "base_url": f"{url.rstrip('/')}/api/v1/",
        "headers": {"Authorization": f"Bearer {token}"},
        "timeout": limits.WAIT_SECONDS + 15,
    }


def advance(plan: Plan[None], given: Any) -> Request | float | TaskEvent | None:
    """Send a response into an operation, and return its next action, or None at its end."""
    try:
        return plan.send(given)
    except StopIteration:
        return None


def start(workflow: str, arguments: Mapping[str, Any], options: Mapping[str, Any]) -> Plan[str]:
    body = {"workflow": workflow, "input": arguments, **options}
    for name in {"delay", "deadline"} & {name for name in body if body[name] is not None}:
        body[name] = check_seconds(name, body[name], allow_zero=True)
    # With a key, a retry of the request cannot start a second task.
    body["key"] = body.get("key") or secrets.token_hex(16)
    return str((yield from _request("POST", "tasks/", body))["id"])


def task(task_id: str | int) -> Plan[dict[str, Any]]:
    return (yield from _request("GET", _task_path(task_id)))


def result(task_id: str | int, timeout: Duration | None) -> Plan[Any]:
    seconds = None if timeout is None else check_seconds("timeout", timeout, allow_zero=True)
    ends = time.monotonic() + (float("inf") if seconds is None else seconds)
    while True:
        wait = round(min(max(ends - time.monotonic(), 0), limits.WAIT_SECONDS), 3)
        found = yield from _request("GET", _task_path(task_id, "result/"), wait=wait)
        status, reason = found["status"], found["reason"]
        if status == Status.SUCCEEDED:
            return found["output"]
        if status not in MOVING:
            raise errors.TASK_ERRORS[status](str(task_id), reason, found["url"])
        if time.monotonic() >= ends:
            reason = f"it is still {status} after {seconds:g} s. {reason}".strip()
            raise errors.ResultTimeout(str(task_id), reason, found["url"])


def events(task_id: str | int, after: str) -> Plan[None]:
    status, run, path = "", 1, _task_path(task_id, "events/")
    while True:
        wait = limits.WAIT_SECONDS if status else 0
        page = yield from _request("GET", path, after=after, status=status, wait=wait)
        for one in page["results"]:
            if one["run"] != run:
                yield TaskEvent("run", run := one["run"], after)
            names, after = ("data", "id", "path", "attempt", "number"), one["id"]
            yield TaskEvent("emit", *(one[name] for name in names))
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
        page = yield from _request("GET", "inbox/", task=task_id or "", after=after)
        items += page["results"]
        after = page["next"]
    return items


def answer(item_id: str | int, choice: str, value: Any, reason: str) -> Plan[None]:
    body = {"choice": choice, "reason": reason} | ({} if value is NO_VALUE else {"value": value})
    path = f"inbox/{parse_id('inbox item', item_id)}/answer/"
    yield from _request("POST", path, body, may_repeat=False)


def control(action: str, task_id: str | int, reason: str) -> Plan[None]:
    path = _task_path(task_id, f"{action}/")
    yield from _request("POST", path, {"reason": reason}, may_repeat=False)


def feedback(task_id: str | int, accepted: bool, score: float | None, comment: str) -> Plan[None]:
    body = {"accepted": accepted, "score": score, "comment": comment}
    yield from _request("POST", _task_path(task_id, "feedback/"), body)


def _task_path(task_id: str | int, part: str = "") -> str:
    return f"tasks/{parse_id('task', task_id)}/{part}"


def _request(
    method: str, path: str, body: Any = None, /, *, may_repeat: bool = True, **query: Any
) -> Plan[dict[str, Any]]:
    """Send a request and return its JSON body. Retry during an outage if `may_repeat`."""
    request = Request(method, path, query, None if body is None else to_json(body))
    pause, give_up_at = 0.05, None
    while True:
        try:
            return _read((yield request))
        except errors.StoreUnavailable:
            give_up_at = give_up_at or time.monotonic() + _RETRY_SECONDS
            if not may_repeat or time.monotonic() > give_up_at:
                raise
        yield pause
        pause = min(pause * 2, 1.0)


def _read(response: Any) -> dict[str, Any]:
    """Return a response's JSON body, or raise the error that the response reports."""
    if isinstance(response, Exception):
        raise errors.StoreUnavailable(f"The console did not answer: {response!r}") from response
    try:
        given: dict[str, Any] = response.json()
        if response.is_success:
            return given
        code, message = given["error"]["code"], given["error"]["message"]
    except (ValueError, LookupError, TypeError):
        code, message = "", f"The response (status {response.status_code}) is not from the console."
    is_transient = response.status_code >= 500 or response.status_code == 429
    raise _ERRORS.get(code, errors.StoreUnavailable if is_transient else errors.SetupError)(message)


class Client:
    """A client of the console's REST API, for programs that do not have the workflows' code.

        with Client() as client:
            task_id = client.start("refund", {"order_id": "A1"})
            receipt = client.result(task_id)

    If the console cannot be reached, a call that is safe to repeat is retried for 10 s. Then the
    call raises `StoreUnavailable`.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """Use the console at `url`, with an API token from `resilience token`.

        The defaults come from `RESILIENCE_CONSOLE_URL` and `RESILIENCE_TOKEN`.
        """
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
        """Start a task of the named workflow, and return the task's id.

        `arguments` are the workflow's arguments by name. `options` are those of `Workflow.options`,
        such as `key`.
        """
        return self._run(start(workflow, arguments, options))

    def result(self, task_id: str | int, timeout: Duration | None = None) -> Any:
        """Wait for a task to finish, and return its output as plain JSON values.

        Raises `TaskFailed`, `TaskHeld` or `TaskCancelled` if the task has that status, and
        `ResultTimeout` if `timeout` ends first.
        """
        return self._run(result(task_id, timeout))

    def events(self, task_id: str | int, after: str = "") -> Iterator[TaskEvent]:
        """Yield each event that a task emits, and each new status, until it ends or needs a person.

        To continue after an earlier event, pass that event's `id` as `after`.
        """
        plan, given = events(task_id, after), None
        while (action := advance(plan, given)) is not None:
            if isinstance(action, TaskEvent):
                yield action
            else:
                given = self._perform(action)

    def task(self, task_id: str | int) -> dict[str, Any]:
        """Return a task's details, such as its `status`, `output`, `steps` and `degradations`."""
        return self._run(task(task_id))

    def inbox(self, task_id: str | int | None = None) -> list[dict[str, Any]]:
        """Return the open approvals and questions of all tasks, or of one task.

        Each item has an `id`, a `prompt`, `facts` and `choices`.
        """
        return self._run(inbox(task_id))

    def answer(
        self, item_id: str | int, choice: str, value: Any = NO_VALUE, *, reason: str = ""
    ) -> None:
        """Answer an inbox item with one of its `choices`, and a `value` if the choice needs one."""
        self._run(answer(item_id, choice, value, reason))

    def cancel(self, task_id: str | int, reason: str = "") -> None:
        """Cancel a task and its child tasks. A cancelled task cannot be resumed."""
        self._run(control("cancel", task_id, reason))

    def pause(self, task_id: str | int, reason: str = "") -> None:
        """Hold a task as soon as its running steps have finished."""
        self._run(control("pause", task_id, reason))

    def resume(self, task_id: str | int, reason: str = "") -> None:
        """Continue a held or failed task. Its finished steps do not run again."""
        self._run(control("resume", task_id, reason))

    def feedback(
        self, task_id: str | int, *, accepted: bool, score: float | None = None, comment: str = ""
    ) -> None:
        """Record whether the end user accepted a task's result. This replaces earlier feedback."""
        self._run(feedback(task_id, accepted, score, comment))

    def _run(self, plan: Plan[T]) -> T:
        given = None
        while True:
            try:
                action = plan.send(given)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            given = self._perform(action)

    def _perform(self, action: Any) -> Any:
        if not isinstance(action, Request):
            return time.sleep(action)
        try:
            return self._http.request(**action._asdict())
        except self._failures as error:
            return error


class AsyncClient:
    """A client of the console's REST API for `async` code. Its methods are those of `Client`.

    async with AsyncClient() as client:
        task_id = await client.start("refund", {"order_id": "A1"})
        receipt = await client.result(task_id)
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """Use the console at `url`, with an API token from `resilience token`.

        The defaults come from `RESILIENCE_CONSOLE_URL` and `RESILIENCE_TOKEN`.
        """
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
        """Start a task of the named workflow, and return the task's id.

        `arguments` are the workflow's arguments by name. `options` are those of `Workflow.options`,
        such as `key`.
        """
        return await self._run(start(workflow, arguments, options))

    async def result(self, task_id: str | int, timeout: Duration | None = None) -> Any:
        """Wait for a task to finish, and return its output as plain JSON values.

        Raises `TaskFailed`, `TaskHeld` or `TaskCancelled` if the task has that status, and
        `ResultTimeout` if `timeout` ends first.
        """
        return await self._run(result(task_id, timeout))

    async def events(self, task_id: str | int, after: str = "") -> AsyncIterator[TaskEvent]:
        """Yield each event that a task emits, and each new status, until it ends or needs a person.

        To continue after an earlier event, pass that event's `id` as `after`.
        """
        plan, given = events(task_id, after), None
        while (action := advance(plan, given)) is not None:
            if isinstance(action, TaskEvent):
                yield action
            else:
                given = await self._perform(action)

    async def task(self, task_id: str | int) -> dict[str, Any]:
        """Return a task's details, such as its `status`, `output`, `steps` and `degradations`."""
        return await self._run(task(task_id))

    async def inbox(self, task_id: str | int | None = None) -> list[dict[str, Any]]:
        """Return the open approvals and questions of all tasks, or of one task.

        Each item has an `id`, a `prompt`, `facts` and `choices`.
        """
        return await self._run(inbox(task_id))

    async def answer(
        self, item_id: str | int, choice: str, value: Any = NO_VALUE, *, reason: str = ""
    ) -> None:
        """Answer an inbox item with one of its `choices`, and a `value` if the choice needs one."""
        await self._run(answer(item_id, choice, value, reason))

    async def cancel(self, task_id: str | int, reason: str = "") -> None:
        """Cancel a task and its child tasks. A cancelled task cannot be resumed."""
        await self._run(control("cancel", task_id, reason))

    async def pause(self, task_id: str | int, reason: str = "") -> None:
        """Hold a task as soon as its running steps have finished."""
        await self._run(control("pause", task_id, reason))

    async def resume(self, task_id: str | int, reason: str = "") -> None:
        """Continue a held or failed task. Its finished steps do not run again."""
        await self._run(control("resume", task_id, reason))

    async def feedback(
        self, task_id: str | int, *, accepted: bool, score: float | None = None, comment: str = ""
    ) -> None:
        """Record whether the end user accepted a task's result. This replaces earlier feedback."""
        await self._run(feedback(task_id, accepted, score, comment))

    async def _run(self, plan: Plan[T]) -> T:
        given = None
        while True:
            try:
                action = plan.send(given)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            given = await self._perform(action)

    async def _perform(self, action: Any) -> Any:
        if not isinstance(action, Request):
            return await asyncio.sleep(action)
        try:
            return await self._http.request(**action._asdict())
        except self._failures as error:
            return error


__all__ = ["AsyncClient", "Client", "TaskEvent", "read_webhook"]
