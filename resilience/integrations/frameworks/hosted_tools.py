"""A request to a model whose provider runs tools that act, such as those of an MCP server.

The request is a side effect inside the model's step. Like any other, it goes through the ledger,
and it is sent again only if it surely did not happen.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from resilience.authoring.runtime import step_scope
from resilience.authoring.sent_requests import forbid_resends
from resilience.authoring.steps import Step
from resilience.errors import UsageError
from resilience.integrations.frameworks.tools import Toolbox, doing
from resilience.liveness import LEASE_SECONDS

# The provider's answer; or the model's words, from a person who settled an unknown outcome.
Result = dict[str, Any] | str

_ACTING_TYPES = ("mcp", "mcp_toolset")
_toolbox = Toolbox()


def acts_at_provider(settings: object) -> bool:
    """Whether a request's settings, as JSON, let the provider reach beyond its own sandbox."""
    if isinstance(settings, list | tuple):
        return any(map(acts_at_provider, settings))
    if not isinstance(settings, Mapping):
        return False
    network = settings.get("network_policy")
    return (
        settings.get("type") in _ACTING_TYPES
        or (isinstance(network, Mapping) and network.get("type") != "disabled")
        or any(value for name, value in settings.items() if str(name).endswith("mcp_servers"))
        or acts_at_provider(list(settings.values()))
    )


class HostedRequest:
    """It takes over the timeout, the attempts and the dependency of the model's step."""

    def __init__(self, step: Step[..., Any]) -> None:
        tool = doing(_toolbox.tool("llm", "hosted_tools", _request, {}), _request)
        tool.timeout = seconds = step.timeout or tool.timeout or 0
        tool.lands_within = seconds + LEASE_SECONDS
        tool.budget, tool.dependency = step.budget, step.dependency
        step.timeout = step.dependency = None
        self._tool = tool

    async def send(
        self, request: Callable[[], Awaitable[dict[str, Any]]], /, **shown: Any
    ) -> Result:
        """`shown` identifies the request in the ledger, where a person may have to judge it."""

        async def send_once(**_: Any) -> Result:
            # A provider's SDK retries a 504 by itself unless it was made not to.
            forbid_resends()
            return await request()

        scope = step_scope()
        assert scope is not None
        result: Result = await scope.call_async(doing(self._tool, send_once), (), shown)
        return result


async def _request(**_: Any) -> Result:
    """Asks a model whose provider runs tools that act."""
    raise UsageError("Only a model's step can call this tool.")
