"""Model requests in which the provider runs tools with side effects, such as an MCP server's.

Such a request is a side effect inside the model's step. The ledger records it, and it is sent again
only if it certainly did not happen.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from resilience.authoring.runtime import step_scope
from resilience.authoring.sent_requests import forbid_resends
from resilience.authoring.steps import Step
from resilience.errors import UsageError
from resilience.integrations.frameworks.tools import Toolbox, with_function
from resilience.liveness import LEASE_SECONDS

# The provider's answer, or the model's text as entered by a person after an unknown outcome.
Result = dict[str, Any] | str

_ACTING_TYPES = ("mcp", "mcp_toolset")
_toolbox = Toolbox()


def acts_at_provider(settings: object) -> bool:
    """Whether a request's JSON settings let the provider act outside its own sandbox."""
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
    """Sends a model request as a side effect.

    It takes over the timeout, the attempts and the dependency of the model's step.
    """

    def __init__(self, step: Step[..., Any]) -> None:
        tool = with_function(_toolbox.tool("llm", "hosted_tools", _request, {}), _request)
        tool.timeout = seconds = step.timeout or tool.timeout or 0
        tool.lands_within = seconds + LEASE_SECONDS
        tool.budget, tool.dependency = step.budget, step.dependency
        step.timeout = step.dependency = None
        self._tool = tool

    async def send(
        self, request: Callable[[], Awaitable[dict[str, Any]]], /, **shown: Any
    ) -> Result:
        """Run `request` as a side effect, and return its result.

        `shown` identifies the request in the ledger, where a person may have to reconcile it.
        """

        async def send_once(**_: Any) -> Result:
            # By default, a provider's SDK retries after a 504.
            forbid_resends()
            return await request()

        scope = step_scope()
        assert scope is not None
        result: Result = await scope.call_async(with_function(self._tool, send_once), (), shown)
        return result


async def _request(**_: Any) -> Result:
    """Asks a model whose provider runs tools that act."""
    raise UsageError("Only a model's step can call this tool.")
