import threading
from dataclasses import dataclass, field

import agents as sdk
import pytest
from agents import Agent, RunContextWrapper, function_tool
from openai import AsyncOpenAI
from pydantic import BaseModel

from resilience import agent as our_agent
from resilience import ask, tool
from resilience.integrations.openai_agents import DurableRunner, as_function_tool, as_workflow
from resilience.testing.models import calls, completion, fault
from tests.support import (
    Local,
    Refusal,
    actions,
    answer,
    items_of,
    reaches,
    shown,
    step_paths,
    stopped,
    task_of,
)

sdk.set_tracing_disabled(True)


@dataclass
class Basket:
    items: list[str] = field(default_factory=list)


class Verdict(BaseModel):
    refunded: bool


@pytest.fixture
def make(server):
    model = sdk.OpenAIChatCompletionsModel(
        "asked", AsyncOpenAI(base_url=server.base_url, api_key="none")
    )
    return lambda name="helper", **options: Agent(name=name, model=model, **options)


def echo(asked):
    return asked.text.splitlines()[-1]


def test_the_engine_alone_retries_a_model(make, server):
    server.script(fault("overloaded"), Verdict(refunded=True))
    task = Local(as_workflow(make(output_type=Verdict)), "Refund it")
    assert task.run() == Verdict(refunded=True)
    assert (actions(task), len(server.requests)) == ([("helper/llm", "retry")], 2)


def test_an_unknown_outcome_is_never_told_to_the_model(make, server):
    sent = []

    @function_tool(failure_error_function=lambda *_: "Try again.")
    def refund() -> str:
        sent.append(1)
        raise ConnectionResetError

    server.script(calls("refund"), echo)
    task = Local(as_workflow(make(tools=[refund])), "Refund it")
    assert "outcome is unknown" in stopped(task)
    assert (len(sent), len(server.requests)) == (1, 1)
    answer(task, "happened", {"result": "refunded"})
    assert (task.run(), len(sent)) == ("refunded", 1)


@pytest.mark.parametrize("is_explained", [True, False])
def test_a_known_failure_is_text_only_by_the_authors_own_function(make, server, is_explained):
    def refund(order: str) -> str:
        raise Refusal(404, "no such order")

    options = {"failure_error_function": lambda _, error: error.message} if is_explained else {}
    server.script(calls("refund", wrong=1), calls("refund", order="A1"), echo)
    task = Local(as_workflow(make(tools=[function_tool(refund, **options)])), "Refund it")
    if is_explained:
        assert (task.run(), shown(task).degraded) == ("no such order", True)
    else:
        assert "no such order" in stopped(task)
    assert "Invalid JSON input" in server.requests[1].text


def test_a_wait_in_a_tool_is_not_swallowed(make, server):
    @tool(read_only=True)
    def consult(question: str) -> str:
        return ask(question, str)

    server.script(calls("consult", question="Which?"), echo)
    task = Local(as_workflow(make(tools=[as_function_tool(consult)])), "Choose").run_in_background()
    reaches(task, "waiting")
    answer(task, "answer", "That one.")
    assert (task.run(), len(server.requests)) == ("That one.", 2)


def test_concurrent_changes_to_the_context_outlast_an_approval(make, server):
    added = []

    @function_tool
    def add(ctx: RunContextWrapper[Basket], item: str) -> None:
        added.append(item)
        ctx.context.items.append(item)

    @function_tool(needs_approval=True)
    def pay(ctx: RunContextWrapper[Basket]) -> str:
        return f"Paid for {sorted(ctx.context.items)}"

    both = [calls("add", item=one).body["choices"][0]["message"]["tool_calls"][0] for one in "ab"]
    server.script(completion(None, "tool_calls", tool_calls=both), calls("pay"), echo)
    flow = as_workflow(make(tools=[add, pay]), context_type=Basket)
    task = Local(flow, "Buy both", Basket()).run_in_background()
    reaches(task, "waiting")
    assert items_of(task)[0].prompt == "Approve `helper.pay`?"
    answer(task, "approve")
    assert (task.run(), sorted(added)) == ("Paid for ['a', 'b']", ["a", "b"])


def test_a_change_that_no_checkpoint_can_hold_is_refused(make, server):
    @function_tool
    def lock(ctx: RunContextWrapper[Basket]) -> None:
        ctx.context.items.append(threading.Lock())

    server.script(calls("lock"))
    task = Local(as_workflow(make(tools=[lock]), context_type=Basket), "Go", Basket())
    assert "changed `items` of the shared context" in stopped(task)


def test_hand_offs_inner_agents_and_sessions_are_replayed(make, server):
    session, handed, runner = sdk.SQLiteSession("ann"), [], DurableRunner()
    expert = make("expert", tools=[make("clerk").as_tool("consult", "Asks the clerk.")])
    triage = make("triage", handoffs=[sdk.handoff(expert, on_handoff=lambda _: handed.append(1))])

    @our_agent
    async def talk() -> str:
        result = await runner.run(triage, "Help", session=session)
        ask("Send it?")
        return f"{result.last_agent.name}: {result.final_output} {len(await session.get_items())}"

    server.script(calls("transfer_to_expert"), calls("consult", input="Well?"), "Yes.", echo)
    task = task_of(lambda: talk()).run_in_background()
    answer(task, "answer", True)
    assert (task.run(), handed, len(server.requests)) == ("expert: Yes. 6", [1], 4)
    assert {"talk/triage.transfer_to_expert", "talk/llm#4"} <= set(step_paths(task))


def test_what_a_replay_could_repeat_is_refused(make):
    shell = sdk.LocalShellTool(executor=lambda _: "")
    assert "cannot see what a `LocalShellTool`" in stopped(
        Local(as_workflow(make(tools=[shell])), "Go")
    )
    assert "streamed run" in stopped(task_of(lambda: sdk.Runner.run_streamed(make(), "Go")))
    misspelt = as_workflow(make(), tools={"refnd": {"approval": True}})
    assert "There is no tool `refnd`" in stopped(Local(misspelt, "Go"))
