"""Agents and tools that run in another service and are called over HTTP, such as Dify or Coze."""

import contextlib
import functools
import inspect
import json
import logging
from collections.abc import Callable
from typing import Any, Unpack

import httpx
from pydantic_core import to_jsonable_python

from resilience.authoring.context import current
from resilience.authoring.dependencies import dependency_named
from resilience.authoring.functions.methods import is_method
from resilience.authoring.runtime import active_scope
from resilience.authoring.sent_requests import refusal_kind
from resilience.authoring.steps import AgentDecorator, AgentOptions, agent
from resilience.authoring.tools import ToolDecorator, ToolOptions, tool
from resilience.errors import BadAnswer, MissingCredential, UsageError
from resilience.integrations.http import Http

logger = logging.getLogger(__name__)

_BODY_SHOWN = 500


class RemoteError(Exception):
    """A failure that a service reported inside a successful HTTP response.

    `status_code` is the HTTP status that means the same.
    """

    def __init__(self, message: str, status_code: int | None = None, code: str = "") -> None:
        super().__init__(message)
        self.status_code = status_code
        self.code = code


class RunPaused(RemoteError):
    """The remote run has begun, and is waiting at the service for a person."""


class Service:
    """An HTTP service that runs agents or tools for you.

        scoring = Service("scoring", "https://scoring.example", key_env="SCORING_KEY")

        @scoring.agent("score")
        def score(text: str) -> Score: ...

    Declare each one as a typed function with no body. A call posts the arguments as one JSON
    object, and the response is the output. `name` is the service's dependency, and `key_env` names
    the environment variable that holds a bearer token.
    """

    def __init__(self, name: str, url: str, *, key_env: str | None = None) -> None:
        self.dependency = dependency_named(name)
        self._url = url
        self._key_env = key_env

    def agent(
        self, target: str = "", *, field: str | None = None, **options: Unpack[AgentOptions]
    ) -> AgentDecorator:
        """Declare a remote agent, which has no side effects. Use this as a decorator.

        `target` is its path at the service. `field` selects one member of the response as the
        output. The other options are those of `@agent`.
        """
        return self._declare(agent, target, field, dict(options))  # type: ignore[no-any-return]

    def tool(
        self, target: str = "", *, field: str | None = None, **options: Unpack[ToolOptions]
    ) -> ToolDecorator:
        """Declare a remote tool, whose side effects the ledger records. Use this as a decorator.

        `target` and `field` are as for `agent`. The other options are those of `@tool`.
        """
        return self._declare(tool, target, field, dict(options))  # type: ignore[no-any-return]

    def exchange(self, target: str, arguments: dict[str, Any]) -> Any:
        """Send one call's arguments and return the output. Override this for another protocol."""
        return self.post(target, arguments)

    def post(self, path: str, body: Any) -> Any:
        """Post JSON to a path of the service, with its key, and return the parsed response."""
        try:
            key = self.dependency.bearer(self._key_env)
        except MissingCredential as missing:
            raise refusal_kind()(str(missing)) from missing
        address = f"{self._url.rstrip('/')}/{path.lstrip('/')}" if path else self._url
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return _parsed(self._http.post(address, json=body, headers=headers).text)

    @functools.cached_property
    def _http(self) -> Http:
        # The step's timeout limits a call's time, and the dependency limits concurrency.
        limits = httpx.Limits(max_connections=None)
        return Http(timeout=httpx.Timeout(3_600, connect=5), limits=limits)

    def _declare(self, kind: Any, target: str, field: str | None, options: dict[str, Any]) -> Any:
        def declare(stub: Callable[..., Any]) -> Any:
            signature = inspect.signature(stub)

            @functools.wraps(stub)
            def call(*args: Any, **kwargs: Any) -> Any:
                given = signature.bind(*args, **kwargs)
                given.apply_defaults()
                sent = dict(list(given.arguments.items())[is_method(stub) :])
                answer = self.exchange(target, to_jsonable_python(sent))
                if signature.return_annotation in (None, "None"):
                    return None
                if field is not None and not (isinstance(answer, dict) and field in answer):
                    raise step.validation_error(f"The answer has no `{field}`.", json.dumps(answer))
                return answer if field is None else answer[field]

            step = kind(**{"dependency": self.dependency, **options})(call)
            return step

        return declare


class Dify(Service):
    """One Dify workflow, which is identified by its API key. `url` must end in `/v1`."""

    def exchange(self, target: str, arguments: dict[str, Any]) -> Any:
        user = f"task-{current().task_id}" if active_scope.get() else "resilience"
        body = {"inputs": arguments, "response_mode": "blocking", "user": user}
        run = _member(self.post("workflows/run", body), "data")
        status, name = _member(run, "status"), f"Dify's run {run.get('id', '')}".rstrip()
        if status == "paused":
            raise RunPaused(f"{name} is paused, and waits for a person's input there.")
        if status == "partial-succeeded":
            logger.warning("%s ended through the error handling of one of its nodes.", name)
        elif status != "succeeded":
            raise RemoteError(f"The run is {status}: {run.get('error') or 'no reason was given'}")
        return _member(run, "outputs")


# For each of Coze's error codes: the HTTP status and the common error code that mean the same.
_COZE = {
    4000: (400, ""),
    4008: (402, "insufficient_quota"),
    4009: (503, ""),
    4010: (400, "context_length_exceeded"),
    4011: (402, "insufficient_quota"),
    4012: (404, "model_not_found"),
    4013: (502, ""),
    4019: (402, "insufficient_quota"),
    4020: (429, ""),
    4022: (402, "insufficient_quota"),
    4100: (401, ""),
    4101: (403, ""),
    4105: (400, "content_filter"),
    4200: (404, ""),
    5000: (500, ""),
}
_BEFORE_THE_RUN = (4000, 4100, 4101, 4200)


class Coze(Service):
    """The Coze service. The `target` of each agent or tool is the id of a Coze workflow.

    A workflow that uses a database or a variable needs the `bot_id` or the `app_id` that it belongs
    to.
    """

    def __init__(
        self,
        name: str,
        url: str,
        *,
        key_env: str | None = None,
        bot_id: str | None = None,
        app_id: str | None = None,
    ) -> None:
        if bot_id and app_id:
            raise UsageError("Coze takes a `bot_id` or an `app_id`, and refuses both together.")
        super().__init__(name, url, key_env=key_env)
        self._owner = {k: v for k, v in {"bot_id": bot_id, "app_id": app_id}.items() if v}

    def exchange(self, target: str, arguments: dict[str, Any]) -> Any:
        refusal, body = refusal_kind(), {"workflow_id": target, "parameters": arguments}
        answer = self.post("v1/workflow/run", {**body, **self._owner})
        if code := _member(answer, "code"):
            message = f"Coze answered {code}: {answer.get('msg')}"
            error = RemoteError(message, *_COZE.get(code, (None, "")))
            if code in _BEFORE_THE_RUN:
                raise error from refusal("The run did not begin.")
            raise error
        if pause := answer.get("interrupt_data"):
            raise RunPaused(f"Coze's run waits for input, as event {_member(pause, 'event_id')}.")
        return _json_or_text(_member(answer, "data"))


def _json_or_text(data: Any) -> Any:
    """Parse Coze's `data`, which is usually JSON but is plain text from some end nodes."""
    if not isinstance(data, str):
        return data
    if data in ("", "null"):
        return None
    with contextlib.suppress(ValueError, RecursionError):
        # A bare number is text too, so that "1.50" keeps its zero.
        if isinstance(parsed := json.loads(data), dict | list | str):
            return parsed
    return data


def _parsed(text: str) -> Any:
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        raise BadAnswer("The answer is not JSON.", text[:_BODY_SHOWN]) from None


def _member(answer: Any, name: str) -> Any:
    if not (isinstance(answer, dict) and name in answer):
        raise BadAnswer(f"The answer has no `{name}`.", json.dumps(answer)[:_BODY_SHOWN])
    return answer[name]
