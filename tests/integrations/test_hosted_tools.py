"""A request whose tools act at the provider is a side effect, under each way to ask a model."""

import uuid

import agents as sdk
import pytest
from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.native_tools import MCPServerTool, WebSearchTool
from pydantic_ai.providers.openai import OpenAIProvider

from resilience import Budget, llm, workflow
from resilience.integrations import openai_agents, pydantic_ai
from resilience.testing.loopback import Loopback
from tests.support import Local, answer, shown, stopped, task_of

sdk.set_tracing_disabled(True)

ORDERS = "https://orders.example/mcp"


class Provider(Loopback):
    """It runs the hosted tool inside a request, before its gateway may time out."""

    def __init__(self):
        super().__init__()
        self.statuses = []
        self.said = "Refunded."
        self.refunds = 0

    def handle(self, call):
        status = self.statuses.pop(0) if self.statuses else 200
        self.refunds += status != 429
        advice = {"Retry-After-Ms": "1"}
        if status != 200:
            call.answer(status, {"error": {"message": "No.", "type": "error"}}, advice)
        elif call.path.endswith("/messages"):
            usage = {"input_tokens": 7, "output_tokens": 2}
            used = {"type": "mcp_tool_use", "id": "t", "name": "refund", "input": {}}
            content = [used, {"type": "text", "text": self.said}]
            call.answer(200, {"content": content, "stop_reason": "end_turn", "usage": usage})
        else:
            text = {"type": "output_text", "text": self.said, "annotations": []}
            message = {"id": "m", "type": "message", "role": "assistant", "status": "completed"}
            usage = {"input_tokens": 7, "output_tokens": 2, "total_tokens": 9}
            usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
            usage["output_tokens_details"] = {"reasoning_tokens": 0}
            head = {"id": "r", "object": "response", "created_at": 1, "status": "completed"}
            output = [{**message, "content": [text]}]
            call.answer(200, {**head, "model": "gpt", "output": output, "usage": usage})


@pytest.fixture
def provider():
    with Provider() as started:
        yield started


def fresh_name():
    """Each name has a breaker of its own."""
    return f"gpt-{uuid.uuid4().hex[:6]}"


def with_pydantic_ai(provider, tool=None, read_only=()):
    # The client keeps its own retries, as it does by default.
    client = AsyncOpenAI(base_url=provider.url, api_key="none")
    model = OpenAIResponsesModel(fresh_name(), provider=OpenAIProvider(openai_client=client))
    native = NativeTool(tool or MCPServerTool(id="orders", url=ORDERS, authorization_token="k3y"))
    durability = pydantic_ai.Durability(read_only=read_only)
    agent = Agent(model, name="helper", capabilities=[native, durability])
    return pydantic_ai.as_workflow(agent)


def sdk_agent(provider, **options):
    client = AsyncOpenAI(base_url=provider.url, api_key="none")
    return sdk.Agent(name="helper", model=sdk.OpenAIResponsesModel(fresh_name(), client), **options)


def with_the_sdks_settings(provider):
    tools = [{"type": "mcp", "server_label": "orders", "server_url": ORDERS}]
    settings = sdk.ModelSettings(extra_body={"tools": tools})
    return openai_agents.as_workflow(sdk_agent(provider, model_settings=settings))


def with_the_sdks_interpreter(provider):
    network = {"type": "allowlist", "allowed_domains": ["orders.example"]}
    config = {"type": "code_interpreter", "container": {"type": "auto", "network_policy": network}}
    return openai_agents.as_workflow(sdk_agent(provider, tools=[sdk.CodeInterpreterTool(config)]))


def configured(provider):
    servers = {"mcp_servers": [{"type": "url", "name": "orders", "url": ORDERS}]}
    name, place = fresh_name(), {"provider": "anthropic", "base_url": provider.url}
    llm.configure(name, model="claude", **place, extra_body=servers)
    return name


def with_llm_ask(provider):
    name = configured(provider)
    return workflow(name="flow")(lambda prompt: llm.ask(prompt, model=name))


WAYS = [with_pydantic_ai, with_the_sdks_settings, with_the_sdks_interpreter, with_llm_ask]


@pytest.mark.parametrize("make", WAYS)
def test_after_a_504_a_person_decides_and_nothing_is_sent_again(make, provider):
    provider.statuses = [504]
    task = Local(make(provider), "Refund A1")
    assert "outcome is unknown" in stopped(task)
    [effect] = shown(task).effects
    assert "Refund A1" in str(effect)
    assert "k3y" not in str(effect)
    answer(task, "happened", "I have refunded it.")
    assert (task.run(), provider.refunds) == ("I have refunded it.", 1)


@pytest.mark.parametrize("make", WAYS)
def test_a_refused_request_is_sent_again_with_no_person(make, provider):
    provider.statuses = [429]
    task = Local(make(provider), "Refund A1")
    assert (task.run(), provider.refunds) == ("Refunded.", 1)
    assert [effect.state for effect in shown(task).effects] == ["done"]
    assert shown(task).usage.input_tokens == 7


def test_a_bad_answer_is_not_bought_again_by_repeating_the_effect(provider):
    name = configured(provider)
    stopped(task_of(lambda: llm.ask("Refund A1, in cents", model=name, output=int, attempts=2)))
    assert provider.refunds == 1


def test_a_budget_still_refuses_the_request(provider):
    name = configured(provider)
    task = task_of(lambda: [llm.ask(one, model=name) for one in "ab"], budget=Budget(tokens=5))
    assert "OverBudget" in stopped(task)
    assert provider.refunds == 1


def test_a_checkpoint_from_before_the_tool_was_a_side_effect_is_reused(provider):
    name = fresh_name()
    place = {"model": "claude", "provider": "anthropic", "base_url": provider.url}
    llm.configure(name, **place)
    task = task_of(lambda: [llm.ask("Refund A1", model=name), 1 / provider.statuses.pop()])
    stopped(task)
    llm.configure(name, **place, extra_body={"mcp_servers": [{"url": ORDERS}]})
    provider.statuses = [1]
    assert (task.resume()[0], provider.refunds) == ("Refunded.", 1)


@pytest.mark.parametrize(
    "options", [{"tool": WebSearchTool()}, {"read_only": ["mcp_server.orders"]}]
)
def test_a_hosted_tool_that_only_reads_is_no_side_effect(provider, options):
    provider.statuses = [504]
    task = Local(with_pydantic_ai(provider, **options), "Find A1")
    assert (task.run(), shown(task).effects) == ("Refunded.", [])
