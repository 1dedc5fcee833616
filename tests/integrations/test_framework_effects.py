"""The ledger judges another framework's tool by what it sent, as it does one of ours."""

import urllib.request

import agents as sdk
import pytest
from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from resilience.integrations import openai_agents, pydantic_ai
from resilience.testing.models import calls
from resilience.testing.shop import Fault
from tests.effects.target import script
from tests.support import AT_ONCE, Local, stopped

sdk.set_tracing_disabled(True)

OPTIONS = {"refund": {"backoff": AT_ONCE}}


def with_pydantic_ai(client, function):
    model = OpenAIChatModel("asked", provider=OpenAIProvider(openai_client=client))
    durability = pydantic_ai.Durability(tools=OPTIONS)
    return pydantic_ai.as_workflow(
        Agent(model, name="helper", tools=[function], capabilities=[durability])
    )


def with_the_agents_sdk(client, function):
    model = sdk.OpenAIChatCompletionsModel("asked", client)
    helper = sdk.Agent(name="helper", model=model, tools=[sdk.function_tool(function)])
    return openai_agents.as_workflow(helper, tools=OPTIONS)


@pytest.mark.parametrize("make", [with_pydantic_ai, with_the_agents_sdk])
@pytest.mark.parametrize("writes", [1, 2])
def test_a_429_is_retried_only_if_it_met_the_first_write(make, writes, server, shop):
    def refund() -> str:
        for _ in range(writes):
            urllib.request.urlopen(urllib.request.Request(f"{shop.url}/messages", b"{}")).read()
        return "refunded"

    script(shop, *[None] * (writes - 1), Fault(429))
    server.script(calls("refund"), "Done.")
    task = Local(make(AsyncOpenAI(base_url=server.base_url, api_key="none"), refund), "Refund it")
    if writes == 1:
        assert task.run() == "Done."
    else:
        assert "outcome is unknown" in stopped(task)
    assert len(shop.log) == 1
