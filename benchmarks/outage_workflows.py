"""The outage benchmark's workflows."""

import os

from resilience import StepFailed, agent, tool, workflow
from resilience.integrations.http import Http

service = Http(os.environ.get("SERVICE_URL", ""))


@tool(read_only=True, dependency="quotes", timeout=10)
def quote(item: int) -> int:
    return int(service.get(f"/quotes/{item}").json()["cents"])


@workflow
def price(item: int) -> int:
    return quote(item)


@agent(attempts=1)
def misfire() -> None:
    raise RuntimeError("the shard is being polished")


@workflow
def diagnose() -> tuple[int, str]:
    """Fail a step, and return the id of the worker process and the cause that it diagnosed."""
    try:
        misfire()
    except StepFailed as failure:
        return os.getpid(), failure.cause
    raise AssertionError("it did not fail")
