import asyncio
from dataclasses import dataclass, field

import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import AbstractToolset, Agent, FunctionToolset, RunContext, Tool
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from resilience import Budget, TaskError, ask, current, tool
from resilience import agent as our_agent
from resilience.db.connections import off_thread
from resilience.db.models import Checkpoint, Effect, Task
from resilience.integrations.pydantic_ai import Durability, as_workflow
from resilience.repair.editing import edit_checkpoint
from resilience.testing.models import calls, fault
from tests.support import (
    OPERATOR,
    Local,
    answer,
    items_of,
    reaches,
    shown,
    step_paths,
    stopped,
    task_of,
)


class Engine:
    name = "Resilience Console"

    def __init__(self):
        self._tasks = {}
        self._first_signatures = {}

    def durability(self):
        return Durability()

    async def run(self, agent, prompt):
        @our_agent(timeout=None, attempts=1)
        async def whole() -> str:
            return (await agent.run(prompt)).output

        return await asyncio.to_thread(off_thread, lambda: self._finish(task_of(lambda: whole())))

    async def recover(self, run, *, after=None):
        return await asyncio.to_thread(off_thread, lambda: self._crash(self._tasks[run.id], after))

    def _crash(self, task, after):
        """As a crash would have left it: with no output, and with only its first steps."""
        Checkpoint.objects.filter(task_id=task.id, path="whole").delete()
        for _, row in self._units(task)[after:] if after else ():
            row.delete()
        unfinished = {
            "ended_at": None,
            "output": None,
            "signature": self._first_signatures[task.id],
        }
        Task.objects.filter(id=task.id).update(status="queued", **unfinished)
        return self._finish(task)

    def _finish(self, task):
        self._tasks[task.id] = task
        self._first_signatures.setdefault(task.id, Task.objects.get(id=task.id).signature)
        try:
            output = task.run()
        except TaskError as error:
            output = error
        return EngineRun(task.id, output, [row.path for _, row in self._units(task)])

    def _units(self, task):
        saved = Checkpoint.objects.filter(task_id=task.id).exclude(path="whole")
        effects = Effect.objects.filter(task_id=task.id)
        timed = [(row.created_at, row) for row in saved] + [(row.ended_at, row) for row in effects]
        return sorted(timed, key=lambda pair: pair[0])


class TestConformance(DurableEngineSuite):
    @pytest.fixture
    def engine(self):
        return Engine()


@dataclass
class Basket:
    owner: str
    items: list[str] = field(default_factory=list)


class Verdict(BaseModel):
    refunded: bool


@pytest.fixture
def make(server):
    def model(name):
        client = AsyncOpenAI(base_url=server.base_url, api_key="none", max_retries=0)
        return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client))

    def agent(*more, durability=None, **options):
        capabilities = [durability or Durability(), *more]
        return Agent(model("first"), name="helper", capabilities=capabilities, **options)

    agent.model = model
    return agent


def test_a_models_failure_is_diagnosed_and_its_tokens_counted(make, server):
    server.script(fault("overloaded"), calls("final_result", refunded=True))
    task = Local(as_workflow(make(output_type=Verdict)), "Refund it")
    assert task.run() == Verdict(refunded=True)
    assert [(one.path, one.cause) for one in shown(task).failures] == [("helper/llm", "overloaded")]
    assert shown(task).usage.input_tokens == 2


def test_a_budget_stops_its_loop(make, server):
    agent = make(durability=Durability(read_only=["look"]))
    agent.tool_plain(name="look")(lambda: "nothing")
    server.when("", calls("look"))
    assert "OverBudget" in stopped(Local(as_workflow(agent, budget=Budget(tokens=10)), "a b c d"))
    assert len(server.requests) < 5


def test_its_own_fallback_model_still_takes_over(make, server):
    server.fault = lambda asked: (
        fault("model_unavailable") if asked.body["model"] == "first" else None
    )
    server.script("From the second.")
    second = make.model("second")
    agent = make(ModelFallback(second), durability=Durability(models={"second": second}))
    task = Local(as_workflow(agent), "Hello")
    assert task.run() == "From the second."
    assert shown(task).degraded


def test_what_a_tool_changed_in_the_deps_is_there_after_a_wait(make, server):
    agent, added = (
        make(deps_type=Basket, durability=Durability(tools={"pay": {"approval": True}})),
        [],
    )

    @agent.tool
    def add(ctx: RunContext[Basket], item: str) -> None:
        added.append(item)
        ctx.deps.items.append(item)

    @agent.tool
    def pay(ctx: RunContext[Basket]) -> str:
        return f"{ctx.deps.owner} paid for {ctx.deps.items}"

    server.script(calls("add", item="tea"), calls("pay"), lambda asked: asked.text.splitlines()[-1])
    task = Local(as_workflow(agent), "Tea, please", Basket("Ann")).run_in_background()
    reaches(task, "waiting")
    answer(task, "approve")
    assert task.run() == "Ann paid for ['tea']"
    assert (added, len(server.requests)) == (["tea"], 3)


@pytest.mark.parametrize("trouble", ["raises", "invalid", "times out"])
def test_an_unknown_outcome_is_never_told_to_the_model(make, server, trouble):
    agent, sent = make(), []

    @agent.tool_plain(timeout=1)
    async def refund() -> Verdict:
        sent.append(current().idempotency_key)
        if trouble == "raises":
            raise ConnectionResetError
        await asyncio.sleep(30 * (trouble == "times out"))
        return Verdict.model_validate({})

    server.script(calls("refund"), "Done.")
    task = Local(as_workflow(agent), "Refund it")
    assert "outcome is unknown" in stopped(task)
    assert (len(sent), len(server.requests), items_of(task)[0].kind) == (1, 1, "unknown")
    answer(task, "happened", {"result": {"refunded": True}})
    assert (task.run(), len(sent)) == ("Done.", 1)


def test_one_of_our_tools_is_its_own_step_and_an_answer_can_be_edited(make, server):
    @tool(read_only=True)
    def look_up(order: str) -> str:
        return "sent" if ask("Was it sent?") else "lost"

    agent = make(tools=[look_up])
    server.script(calls("look_up", order="A1"), "It was sent.")
    task = task_of(lambda: agent.run_sync("Where is A1?").output).run_in_background()
    answer(task, "answer", True)
    assert task.run() == "It was sent."
    assert sorted(step_paths(task)) == ["llm", "llm#2", "look_up", "look_up/ask"]
    edit_checkpoint(OPERATOR, task.id, "llm#2", {"answer.parts[0].content": "Lost."}, "It was.")
    assert (task.run(), len(server.requests)) == ("Lost.", 2)


def test_a_misspelt_tool_is_refused(make):
    agent = make(durability=Durability(tools={"refnd": {"approval": True}}))
    agent.tool_plain(name="refund")(lambda: None)
    assert "There is no tool `refnd`. There are: refund" in stopped(Local(as_workflow(agent), "Go"))


def test_tools_that_no_step_would_record_are_refused(make):
    class Own(AbstractToolset):
        id = "own"
        get_tools = call_tool = None

    assert "`Own` are not recorded" in stopped(Local(as_workflow(make(toolsets=[Own()])), "Go"))
    late = FunctionToolset([Tool(lambda: None, name="refund")])
    assert "UserError" in stopped(task_of(lambda: make().run_sync("Go", toolsets=[late]).output))
