"""A deploy changes a prompt while a tool loop waits for an approval. Its paid turns stand."""

import agents as sdk
import pydantic_ai
import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from resilience import agent, ask, llm, sleep, tool
from resilience.integrations import openai_agents
from resilience.integrations.frameworks import model_calls
from resilience.integrations.llm import asking
from resilience.integrations.pydantic_ai import Durability
from resilience.repair.editing import edit_checkpoint
from resilience.testing.models import calls
from tests.engine.deploying import Deployed
from tests.support import OPERATOR, answer, items_of

pytestmark = pytest.mark.only_on("sqlite")
sdk.set_tracing_disabled(True)
FRAMEWORKS = ["llm.ask", "pydantic_ai", "openai_agents"]


class Support:
    """Builds the versions of one workflow, whose model refunds and then closes an account."""

    def __init__(self, server, framework):
        self.server, self.framework, self.sent = server, framework, []
        llm.configure("m", model="x", base_url=server.base_url)
        server.script(calls("refund", order="A1"), calls("close", order="A1"))
        server.when(".", "Done.")

    def version(self, system="Be brief.", described="Refund.", temperature=0.0, prompt="Help."):
        def refund(order: str) -> str:
            self.sent.append("refund")
            return "ok"

        def close(order: str) -> str:
            self.sent.append("close")
            return "closed"

        refund.__doc__ = described
        client = AsyncOpenAI(base_url=self.server.base_url, api_key="none")

        async def with_pydantic_ai(system):
            made = pydantic_ai.Agent(
                OpenAIChatModel("x", provider=OpenAIProvider(openai_client=client)),
                name="helper",
                instructions=system,
                system_prompt=system,
                tools=[refund, close],
                model_settings={"temperature": temperature},
                capabilities=[Durability(tools={"close": {"approval": True}})],
            )
            return (await made.run(prompt)).output

        async def with_openai_agents(system):
            made = sdk.Agent(
                name="helper",
                model=sdk.OpenAIChatCompletionsModel("x", client),
                instructions=system,
                tools=[sdk.function_tool(refund), sdk.function_tool(close, needs_approval=True)],
                model_settings=sdk.ModelSettings(temperature=temperature),
            )
            return (await openai_agents.DurableRunner().run(made, prompt)).final_output

        def with_ask(system):
            tools = [tool(refund), tool(approval=True)(close)]
            return llm.ask(prompt, model="m", system=system, tools=tools, temperature=temperature)

        runs = dict(zip(FRAMEWORKS, (with_ask, with_pydantic_ai, with_openai_agents), strict=True))
        helper = agent(name="helper")(runs[self.framework])
        policy = agent(name="policy")(lambda: "Refund up to 50.")
        return lambda: helper(f"{system} {policy()}")


@pytest.mark.parametrize("is_from_0_3", [False, True])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_turns_stand_when_the_prompt_the_descriptions_and_the_sampling_change(
    server, framework, is_from_0_3, monkeypatch
):
    app = Support(server, framework)
    with monkeypatch.context() as patched:
        for module in (asking, model_calls) * is_from_0_3:
            # That release stored the same input and output, but for this hash.
            patched.setattr(module, "conversation_hash", lambda *_: "")
        task = Deployed(app.version())
    [item] = items_of(task)
    task.deploy(app.version("Be kind.", "Give the money back.", 0.5))
    assert task.findings() == []
    assert answer(task, "approve") == item
    assert (task.run().output, app.sent, len(server.requests)) == ("Done.", ["refund", "close"], 3)
    assert "Be kind." in server.requests[-1].text


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_turn_runs_again_if_an_edit_upstream_has_changed_its_system_prompt(server, framework):
    app = Support(server, framework)
    task = Deployed(app.version())
    edit_checkpoint(OPERATOR, task.id, "policy", {".": "Never refund."}, "Fraud")
    task.run()
    assert "Never refund." in server.requests[2].text
    assert "ok" not in [message["content"] for message in server.requests[2].body["messages"]]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_check_finds_the_turn_that_a_new_user_prompt_would_buy_again(server, framework):
    app = Support(server, framework)
    replay = Deployed(app.version()).deploy(app.version(prompt="Help me.")).replay_dry()
    [found] = replay.findings
    assert (found.outcome, found.path) == ("runs again", "helper/llm")
    assert found.field.endswith("content")
    assert (len(replay.unreached_effects), len(server.requests)) == (1, 2)


def asking_in_turn(*systems, then=ask, output=str):
    def flow():
        said = [llm.ask("The text.", model="m", system=one, output=output) for one in systems]
        then(str(said[-1]) if output is str else "Sure?")
        return said

    return flow


@pytest.fixture
def echo(server):
    llm.configure("m", model="x", base_url=server.base_url)
    server.when(".", lambda asked: asked.text.splitlines()[0])
    return server


def test_a_turn_that_led_to_nothing_takes_the_new_prompt(echo):
    task = Deployed(asking_in_turn("Old.", then=lambda _: sleep(3_600)))
    task.deploy(asking_in_turn("New.", then=lambda _: sleep(3_600))).run()
    assert [one.text.splitlines()[0] for one in echo.requests] == ["Old.", "New."]


@pytest.mark.parametrize(
    ("old", "new"),
    [(["Translate."], ["Sum up.", "Translate."]), (["Sum up.", "Translate."], ["Translate."])],
)
def test_a_call_that_is_added_or_removed_does_not_give_another_its_answer(echo, old, new):
    task = Deployed(asking_in_turn(*old))
    task.deploy(asking_in_turn(*new)).run()
    answer(task, "answer", True)
    assert task.run().output == new


def test_a_turn_stands_when_its_output_gains_an_optional_field(server):
    class Old(BaseModel):
        cents: int

    class New(Old):
        note: str = ""

    llm.configure("m", model="x", base_url=server.base_url)
    server.when(".", Old(cents=5))
    task = Deployed(asking_in_turn("Judge.", output=Old))
    task.deploy(asking_in_turn("Judge.", output=New)).run()
    assert len(server.requests) == 1
