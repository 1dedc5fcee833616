"""`llm.ask` through the real SDKs, against a scripted server."""

import asyncio
import json
import re

import pytest
from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from trip_planning import plan_trip

from resilience import Budget, TaskFailed, UsageError, agent, llm, tool
from resilience.db.models import Checkpoint, Failure, ModelCall
from resilience.repair.editing import edit_checkpoint
from resilience.testing.models import Response, calls, completion, fault
from tests.effects.target import happened, make_tool
from tests.support import OPERATOR, actions, shown, step_paths, task_of


class Verdict(BaseModel):
    covered: bool
    cents: int


GOOD = Verdict(covered=True, cents=500)


def configure(model, more):
    model.settings.write_text(model.settings.read_text() + more + "\n")


def asking(*args, **options):
    assess = agent(name="assess")(lambda: to_jsonable_python(llm.ask(*args, **options)))
    return task_of(lambda: assess())


def test_a_call_is_a_step_with_its_tokens_cost_and_the_model_that_answered(model):
    configure(model, "input_cost = 2\noutput_cost = 10")
    model.script("Quite well")
    task = asking("How are you today?", system="Be brief.")
    assert task.run() == "Quite well"
    assert step_paths(task) == ["assess", "assess/llm"]
    call = ModelCall.objects.get()
    assert (call.name, call.model, call.input_tokens, call.output_tokens) == (
        "default",
        "simulated",
        6,
        2,
    )
    assert shown(task).usage.cost == pytest.approx((6 * 2 + 2 * 10) / 1e6)
    assert shown(task).steps[1].output["prompt_hash"] == call.prompt_hash != ""
    [request] = model.requests
    assert request.body["model"] == "asked-for"
    assert shown(task).trace_id in request.headers["traceparent"]


@pytest.mark.parametrize(
    ("said", "output", "expected"),
    [
        ('Sure:\n```json\n{"covered": true, "cents": 500}\n```', Verdict, GOOD),
        ('<think>{"a"}</think>It is {"covered": true, "cents": 500}.', Verdict, GOOD),
        ('{"value": [1, 2]}', list[int], [1, 2]),
        ("[1, 2]", list[int], [1, 2]),
        ('{"value": false}', bool, False),
    ],
)
def test_a_typed_output_is_read_as_models_really_write_it(model, said, output, expected):
    model.script(said)
    assert llm.ask("Well?", output=output) == expected
    assert "JSON Schema" in model.requests[0].body["messages"][0]["content"]


@pytest.mark.parametrize(
    ("name", "cause", "is_retried"),
    [
        ("rate_limit", "rate_limit", True),
        ("overloaded", "overloaded", True),
        ("error_in_200", "overloaded", True),
        ("hang_up", "connection", True),
        ("hang", "timeout", True),
        ("trickle", "timeout", True),
        ("empty", "bad_output", True),
        ("reasoning_only", "bad_output", True),
        ("not_json", "bad_output", True),
        ("cut_off", "bad_output", True),
        ("content_filter", "content_filter", False),
        ("quota", "quota", False),
        ("auth", "auth", False),
        ("context_overflow", "context_overflow", False),
        ("model_unavailable", "model_unavailable", False),
    ],
)
@pytest.mark.only_on("postgres")
def test_each_fault_is_diagnosed_and_the_sdk_adds_no_retry(model, name, cause, is_retried):
    model.script("warm", fault(name), GOOD)
    llm.ask("So that the import is not timed.")
    task = asking("Is it covered?", output=Verdict, timeout=2 if cause == "timeout" else 30)
    if is_retried:
        assert task.run() == GOOD.model_dump()
    else:
        with pytest.raises(TaskFailed):
            task.run()
    [failure] = shown(task).failures
    assert (failure.cause, failure.agent, len(model.requests)) == (cause, "assess", 2 + is_retried)


def test_a_model_is_told_what_was_wrong_and_its_refused_answer_is_paid_for(model):
    model.script('{"covered": true, "amount in cents": 500}', GOOD)
    task = asking("Is it covered?", output=Verdict)
    task.run()
    assert "`cents` became `amount in cents`" in model.requests[1].body["messages"][-1]["content"]
    [failure] = shown(task).failures
    assert (failure.model, shown(task).usage.calls) == ("simulated", 2)
    assert failure.tokens > 0
    assert "amount in cents" in failure.response


def test_asking_again_after_a_failed_check_does_not_multiply_attempts(model):
    model.when("", fault("empty"), "no")
    assess = agent(name="assess")(lambda: llm.ask("Well?"))
    assess.ensures(lambda answer: answer == "yes")
    with pytest.raises(TaskFailed):
        task_of(lambda: assess()).run()
    assert len(model.requests) <= 3 + 3 - 1


def test_a_retry_asks_again_but_for_the_turns_that_led_to_an_effect(model, shop):
    pay = make_tool(shop)
    model.script(calls("pay", order="a"), "Paid, maybe", "Paid")
    assess = agent(name="assess")(lambda: llm.ask("Pay for a.", tools=[pay]))
    assess.ensures(lambda answer: answer == "Paid")
    assert task_of(lambda: assess()).run() == "Paid"
    assert (happened(shop), len(model.requests)) == (["a"], 3)
    assert "was refused" in model.requests[2].body["messages"][0]["content"]


def test_a_tool_loop_resumes_at_the_turn_where_it_failed(model):
    looked_up = []

    @tool(read_only=True)
    def price(item: str, count: int = 1) -> int:
        """What it costs."""
        return looked_up.append(item) or 7 * count

    thinking = calls("price", item="tea", count=2)
    thinking.body["choices"][0]["message"]["reasoning_content"] = "Tea first."
    model.script(thinking, calls("price", item="jam"), fault("quota"), "21 in all")
    task = asking("Tea and jam?", tools=[price])
    with pytest.raises(TaskFailed):
        task.run()
    assert task.resume() == "21 in all"
    assert (looked_up, len(model.requests)) == (["tea", "jam"], 4)
    last = model.requests[-1].body
    assert last["tools"][0]["function"]["description"] == "What it costs."
    assert [message.get("content") for message in last["messages"]] == [
        "Tea and jam?",
        None,
        "14",
        None,
        "7",
    ]
    assert last["messages"][1]["reasoning_content"] == "Tea first."
    assert Checkpoint.objects.filter(input__contains="Tea and jam?").count() == 1


def test_a_call_that_cannot_be_made_goes_back_to_the_model(model):
    price = tool(name="price", read_only=True)(lambda item: 7)
    price.requires(lambda item: item != "gold")
    model.script(calls("cost", item="tea"), calls("price"), calls("price", item="gold"), "No idea")
    assert asking("Tea?", tools=[price]).run() == "No idea"
    assert "There is no tool `cost`" in model.requests[1].text
    assert "`item`: Field required" in model.requests[2].text
    assert "Refused:" in model.requests[3].text


def test_a_loop_ends_at_its_turns_without_a_last_effect_that_nobody_would_hear_of(model, shop):
    model.when("", lambda _: calls("pay", order="a"))
    task = asking("Go on.", tools=[make_tool(shop)], max_turns=3)
    with pytest.raises(TaskFailed, match="after 3 turns"):
        task.run()
    assert (happened(shop), shown(task).failures[0].cause) == (["a", "a"], "loop_limit")


def test_async_agents_ask_side_by_side(model):
    model.when("", lambda request: request.text.upper())

    @agent
    async def both() -> list[str]:
        return await asyncio.gather(
            llm.ask("left"), llm.ask.aio([{"role": "user", "content": "right"}])
        )

    assert task_of(lambda: both()).run() == ["LEFT", "RIGHT"]


def test_an_operator_can_edit_an_answer_and_the_model_is_not_asked_again(model):
    model.script(GOOD)
    task = asking("Is it covered?", output=Verdict)
    task.run()
    edit_checkpoint(OPERATOR, task.id, "llm", {"answer.cents": 20}, "The excess applies")
    assert (task.run()["cents"], len(model.requests)) == (20, 1)


@pytest.mark.parametrize("owner", ["agent", "task"])
@pytest.mark.parametrize("budget", [Budget(tokens=10), Budget(cost=10)])
def test_a_budget_stops_the_spending_and_a_resume_refills_it(model, owner, budget):
    configure(model, "input_cost = 1e6\noutput_cost = 1e6")
    model.when("", "one two three")
    chat = agent(name="chat", budget=budget if owner == "agent" else None)(
        lambda: [llm.ask(f"number {n} please") for n in range(4)]
    )
    task = task_of(lambda: chat(), budget=budget if owner == "task" else None)
    with pytest.raises(TaskFailed, match="has used 12 of its"):
        task.run()
    assert len(model.requests) == 2
    assert len(task.resume()) == len(model.requests) == 4


def test_a_budget_of_cost_is_not_ignored_for_want_of_a_price(model):
    chat = agent(name="chat", budget=Budget(cost=1))(lambda: llm.ask("Well?"))
    with pytest.raises(TaskFailed, match="has no price"):
        task_of(lambda: chat()).run()


def test_a_missing_model_is_named_and_can_be_added_without_a_restart(model):
    task = asking("Well?", model="large")
    with pytest.raises(
        TaskFailed, match=r"No model is named `large`\. There are: default\. Add it to"
    ):
        task.run()
    configure(model, f'[models.large]\nmodel = "l"\nbase_url = "{model.base_url}"')
    model.script("Here")
    assert task.resume() == "Here"


def test_a_key_is_read_for_each_call_and_goes_only_where_it_was_sent(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-openai")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    model.script("a", Response(401, {"error": {"message": "first-key-12345 is wrong"}}), "b")
    llm.ask("With no key named")
    assert not re.search("meant-for-openai|org-private", repr(model.requests))
    configure(model, 'api_key_file = "key"')
    key = model.settings.with_name("key")
    key.write_text("\ufefffirst-key-12345\r\n")
    task = asking("Well?")
    with pytest.raises(TaskFailed):
        task.run()
    key.write_text("second-key-12345")
    task.resume()
    assert [r.headers["authorization"] for r in model.requests[1:]] == [
        "Bearer first-key-12345",
        "Bearer second-key-12345",
    ]
    assert "first-key" not in repr(list(Failure.objects.values()))


def test_a_prompt_that_ollama_cut_short_is_not_taken_for_answered(model):
    configure(model, 'provider = "ollama"')
    model.script(Response(body={**completion("Fine").body, "usage": {"prompt_tokens": 2_048}}))
    task = asking("word " * 9_000)
    with pytest.raises(TaskFailed, match="read 2,048 tokens"):
        task.run()
    assert shown(task).failures[0].cause == "context_overflow"


def test_anthropic_gets_its_own_protocol_and_its_thinking_back(model):
    def message(reason, *content):
        usage = {"input_tokens": 5, "cache_read_input_tokens": 100, "output_tokens": 2}
        return Response(
            body={"model": "c", "content": content, "stop_reason": reason, "usage": usage}
        )

    configure(
        model, f'[models.claude]\nprovider = "Anthropic"\nmodel = "c"\nbase_url = "{model.url}"'
    )
    price = tool(name="price", read_only=True)(lambda item: 7)
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
    uses = [
        {"type": "tool_use", "id": f"t{n}", "name": "price", "input": {"item": n}} for n in (1, 2)
    ]
    model.script(
        Response(
            529, {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
        ),
        message("tool_use", thought, *uses),
        message("end_turn", {"type": "text", "text": GOOD.model_dump_json()}),
    )
    task = asking("Well?", model="claude", system="Be brief.", tools=[price], output=Verdict)
    assert task.run() == GOOD.model_dump()
    assert (actions(task), shown(task).usage.input_tokens) == ([("assess/llm", "retry")], 210)
    last = model.requests[-1]
    assert (last.path, last.body["system"][0]["text"][:9]) == ("/v1/messages", "Be brief.")
    _, said, results = last.body["messages"]
    assert said["content"] == [thought, *uses]
    assert [block["tool_use_id"] for block in results["content"]] == ["t1", "t2"]


def test_a_plain_function_is_not_offered_to_a_model(model):
    with pytest.raises(UsageError, match="needs @tool or @agent"):
        llm.ask("Well?", tools=[json.loads])


@pytest.mark.parametrize("empty_answers", [1, 3])
def test_an_empty_list_of_sights_replays_the_picker_and_never_yields_a_free_trip(
    model, empty_answers
):
    configure(model, f'[models.planner]\nmodel = "p"\nbase_url = "{model.base_url}"')
    model.when("Extract", {"city": "Oslo", "days": 1, "interests": []})
    model.when("Pick", *[[]] * empty_answers, [{"name": "Fram", "entry_euros": 14}])
    model.when("Arrange", [{"sights": ["Fram"]}])
    if empty_answers == 3:
        with pytest.raises(TaskFailed, match="list of sights is empty"):
            plan_trip.run("A day in Oslo")
    else:
        assert plan_trip.run("A day in Oslo").costs.total_euros == 104
    assert sum("Extract" in request.text for request in model.requests) == 1
    assert "The list of sights is empty" in model.requests[2].text


def test_an_answer_that_is_cut_off_twice_is_not_asked_for_a_third_time(model):
    model.when("", fault("cut_off"))
    with pytest.raises(TaskFailed, match="did not finish"):
        asking("Is it covered?", output=Verdict).run()
    assert len(model.requests) == 2
