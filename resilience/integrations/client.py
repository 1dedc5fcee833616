"""`Client`: the REST API from Python. It needs an address and a token, and no database."""

import os
from collections.abc import Mapping
from typing import Any, Self

from pydantic_core import to_json

from resilience.policy import errors
from resilience.policy.checks import parse_id

_ERRORS: dict[str, type[errors.ResilienceError]] = {
    "invalid": errors.InvalidValue,
    "forbidden": errors.Forbidden,
    "unauthenticated": errors.Forbidden,
    "not_found": errors.NotFound,
    "key_conflict": errors.KeyConflict,
    "restoring": errors.Restoring,
    "conflict": errors.Conflict,
}


class Client:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """By default, `RESILIENCE_CONSOLE_URL` and `RESILIENCE_TOKEN`."""
        # Imported here, so that `import resilience` does not pay for it.
        import httpx

        url = url or os.environ.get("RESILIENCE_CONSOLE_URL") or "http://127.0.0.1:8000"
        if not (token := (token or os.environ.get("RESILIENCE_TOKEN", "")).strip()):
            raise errors.SetupError(
                "Pass a token from `resilience token`, or set RESILIENCE_TOKEN."
            )
        headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.Client(
            base_url=f"{url.rstrip('/')}/api/v1/", headers=headers, timeout=30
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def start(self, workflow: str, arguments: Mapping[str, Any], **options: Any) -> str:
        """Returns the task's id. `options` are those of `workflow.options`, in seconds."""
        body = {"workflow": workflow, "input": arguments, **options}
        return str(self._ask("POST", "tasks/", body)["id"])

    def task(self, task_id: str | int) -> dict[str, Any]:
        """Its `status`, `output`, `degradations` and the rest."""
        return self._ask("GET", f"tasks/{parse_id('task', task_id)}/")

    def feedback(
        self, task_id: str | int, *, accepted: bool, score: float | None = None, comment: str = ""
    ) -> None:
        """Say what the user made of a task's result. It replaces any earlier feedback."""
        body = {"accepted": accepted, "score": score, "comment": comment}
        self._ask("POST", f"tasks/{parse_id('task', task_id)}/feedback/", body)

    def _ask(self, method: str, path: str, body: Any = None) -> dict[str, Any]:
        import httpx

        try:
            response = self._http.request(
                method, path, content=None if body is None else to_json(body)
            )
            answer: dict[str, Any] = response.json()
        except (httpx.HTTPError, ValueError) as error:
            raise errors.StoreUnavailable(f"The console did not answer: {error}") from error
        if not response.is_success:
            problem = answer.get("error", {})
            raise _ERRORS.get(problem.get("code"), errors.StoreUnavailable)(problem.get("message"))
        return answer
