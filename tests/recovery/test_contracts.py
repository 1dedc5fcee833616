"""Checks on inputs and outputs, and what follows a breach."""

from typing import Any

import pytest
from pydantic import BaseModel

from resilience import BadInput, StepFailed, TaskFailed, TaskHeld, UsageError, agent, current, tool
from resilience.repair.editing import edit_checkpoint
from resilience.testing.shop import Fault
from resilience.worker import catalog
from tests.effects.target import happened, make_tool, script
from tests.support import AT_ONCE, OPERATOR, Refusal, actions, items_of, shown, task_of

CHANGED = {"city": "Oslo", "temperature": 4.5, "wind": 3}
SCHEMA = {"type": "object", "required": ["city", "temp"], "properties": {"city": {}, "temp": {}}}


class Weather(BaseModel):
    city: str
    temp: float


def by_type(calls):
    @tool(read_only=True)
    def weather() -> Weather:
        return calls.append(1) or CHANGED

    return weather


def by_its_own_parsing(calls):
    @tool(read_only=True)
    def weather() -> Weather:
        return calls.append(1) or Weather.model_validate(CHANGED)

    return weather


def by_schema(calls):
    @tool(read_only=True, output_schema=SCHEMA)
    def weather() -> Any:
        return calls.append(1) or CHANGED

    return weather


@pytest.mark.parametrize("declare", [by_type, by_its_own_parsing, by_schema])
def test_a_changed_tool_is_not_retried_and_the_breach_names_the_field(declare):
    calls = []
    weather = declare(calls)

    def flow():
        try:
            weather()
        except StepFailed as failure:
            return failure.error_type, failure.cause, failure.message

    error_type, cause, message = task_of(flow).run()
    assert (error_type, cause, calls) == ("ContractBreach", "contract", [1])
    assert "`temp` became `temperature`" in message


def test_a_breach_goes_to_the_backup_tool_and_the_task_says_so():
    weather = by_type([])

    @weather.fallback("path")
    @tool(read_only=True)
    def other_weather() -> Weather:
        return Weather(city="Oslo", temp=5)

    task = task_of(lambda: weather().temp)
    assert task.run() == 5
    assert "fallback `other_weather`, after contract" in shown(task).degraded_reason
    [failure] = shown(task).failures
    assert (failure.action, failure.impact) == ("fallback", "degraded")
    assert '"temperature":4.5' in failure.response


def test_a_fallback_must_meet_the_same_contract_and_a_resume_retries_them_all():
    broken = {"rate", "first"}

    @agent(attempts=1)
    def rate() -> int:
        if "rate" in broken:
            raise Refusal(503)
        return 1

    rate.ensures(lambda output: output > 0)
    rate.fallback("path", name="first")(lambda: 1 // ("first" not in broken))
    rate.fallback("input", name="second")(lambda: -1)
    task = task_of(lambda: rate())
    with pytest.raises(TaskFailed, match="`rate` failed: Refusal"):
        task.run()
    broken.remove("first")
    assert task.resume() == 1


def test_a_fallback_never_hides_a_bug_or_gets_round_a_guard(shop):
    pay = make_tool(shop)
    pay.guard(lambda: False)
    for body in (lambda: {}["x"], lambda: pay("a")):
        work = agent(name="work")(body)
        work.fallback("path", name="cover")(lambda: "covered")
        with pytest.raises(TaskFailed):
            task_of(lambda work=work: work()).run()


def test_an_effect_that_was_surely_refused_goes_to_its_backup_once(shop):
    pay = make_tool(shop)
    pay.fallback("path")(make_tool(shop, "idempotent", name="pay_otherwise"))
    broken = [KeyError("later")]

    @agent
    def after() -> None:
        if broken:
            raise broken.pop()

    script(shop, Fault(status=402))
    task = task_of(lambda: (pay("a"), after())[0])
    with pytest.raises(TaskFailed):
        task.run()
    assert task.resume().startswith("refund")
    assert happened(shop) == ["a"]


def test_an_optional_agent_is_skipped_and_must_be_able_to_give_none():
    @agent(optional=True, attempts=1)
    def garnish() -> str | None:
        raise Refusal(503)

    @agent(optional=True)
    def main_course() -> str:
        return "soup"

    task = task_of(lambda: garnish())
    assert task.run() is None
    assert "`garnish` was skipped, after overloaded" in shown(task).degraded_reason
    with pytest.raises(UsageError, match=r"Add `\| None`"):
        catalog.describe(main_course)


def test_an_agent_whose_output_fails_a_check_is_told_why():
    told = []

    @agent
    def headline(longest: int) -> str:
        told.append(current().feedback)
        return "Short" if current().feedback else "A headline that goes on"

    @headline.ensures
    def fits(text: str, longest: int) -> None:
        assert len(text) <= longest, "It is too long."

    assert task_of(lambda: headline(10)).run() == "Short"
    assert told[0] == ""
    assert "The output of `headline` was refused: It is too long." in told[1]


def test_an_effect_with_a_bad_input_is_neither_sent_nor_put_up_for_approval(shop):
    pay = make_tool(shop, approval=True)
    pay.requires(lambda cents: cents > 0)
    task = task_of(lambda: pay("a", 0))
    with pytest.raises(TaskFailed, match="BadInput"):
        task.run()
    assert (shop.requests, items_of(task)) == ([], [])


def test_an_effect_whose_result_fails_a_check_has_still_happened(shop):
    pay = make_tool(shop)
    pay.ensures(lambda receipt, order: receipt == order)
    with pytest.raises(TaskHeld, match="happened, but its result cannot be used"):
        task_of(lambda: pay("a")).run()
    assert happened(shop) == ["a"]


class Chain:
    """`pick` feeds `total`, which refuses an empty list."""

    def __init__(self, good_from):
        self.told, self.totals = [], []

        @agent(backoff=AT_ONCE)
        def pick(city: str = "Oslo") -> list[int]:
            self.told.append((city, current().feedback))
            return [3] * (city == "Rome" or len(self.told) >= good_from)

        @agent
        def total(prices: list[int]) -> int:
            self.totals.append(prices)
            return sum(prices)

        @total.requires(replay=pick)
        def has_prices(prices: list[int]) -> bool:
            """There are none."""
            return bool(prices)

        self.pick, self.total = pick, total


def test_a_bad_input_replays_the_named_agent_and_tells_it_what_was_wrong():
    chain, first = Chain(good_from=2), []
    start = agent(name="start")(lambda: first.append(1))
    task = task_of(lambda: start() or chain.total(chain.pick()))
    assert task.run() == 3
    assert [note for _, note in chain.told] == [
        "",
        "`total` could not use the output: There are none.",
    ]
    assert (first, chain.totals, shown(task).degraded) == ([1], [[3]], False)
    assert actions(task) == [("total", "replay_upstream")]


def test_replays_end_with_the_upstream_agent_s_attempts_and_a_resume_gives_more():
    chain = Chain(good_from=5)
    chain.total.fallback("path", name="nothing")(lambda prices: 0)
    task = task_of(lambda: chain.total(chain.pick()))
    with pytest.raises(TaskFailed, match="There are none"):
        task.run()
    assert len(chain.told) == 3
    assert task.resume() == 3


def test_only_the_call_that_fed_the_step_is_replayed_even_inside_another_agent():
    chain = Chain(good_from=3)
    gather = agent(name="gather")(lambda city: chain.pick(city))

    def flow():
        lists = gather("Oslo"), gather("Rome")
        return [chain.total(prices) for prices in lists]

    assert task_of(flow).run() == [3, 3]
    assert [city for city, _ in chain.told] == ["Oslo", "Rome", "Oslo"]


def test_the_workflow_itself_can_send_an_agent_back():
    chain = Chain(good_from=3)

    def flow():
        if not (prices := chain.pick()):
            raise BadInput("Nothing to sell.", replay=chain.pick)
        return prices

    assert task_of(flow).run() == [3]
    assert chain.told[-1][1] == "The workflow could not use the output: Nothing to sell."


def test_a_replay_never_overwrites_a_person_s_edit():
    chain = Chain(good_from=1)
    task = task_of(lambda: chain.total(chain.pick()))
    task.run()
    edit_checkpoint(OPERATOR, task.id, "pick", {".": []}, "None are open")
    with pytest.raises(TaskFailed, match="There are none"):
        task.run()
    assert len(chain.told) == 1


def test_mistakes_in_declarations_are_refused_at_once(shop):
    work = agent(name="work")(lambda city: city)
    with pytest.raises(UsageError, match="takes any of: city"):
        work.requires(lambda town: True)
    with pytest.raises(UsageError, match="one of: input, path"):
        work.fallback(lambda city: city)
    with pytest.raises(UsageError, match="ledger does not see"):
        make_tool(shop).fallback("path")(lambda order, cents: "paid")
    with pytest.raises(UsageError, match="another task could repeat it"):
        make_tool(shop, key=lambda order: order).fallback("path")(make_tool(shop, name="other"))
    with pytest.raises(UsageError, match="not a valid JSON Schema"):
        tool(name="odd", output_schema={"type": "thing"})(lambda: None)
