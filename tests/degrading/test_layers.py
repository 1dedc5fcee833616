"""The four layers, mostly through the shipped workflows."""

import json
import time
from datetime import timedelta

import pytest
from credit_approval import Application, approve_credit, judge_application
from legal_answer import legal_answer
from market_brief import market_brief
from pydantic import BaseModel
from support_desk import support_desk

from resilience import NoAnswer, TaskFailed, TaskHeld, UsageError, agent, current, tool, workflow
from resilience.authoring.definitions import registry
from resilience.db.models import Checkpoint, Task
from resilience.fallback_rules import last_good, rule_editing
from resilience.testing.faults import inject
from resilience.testing.models import completion, fault
from resilience.worker import catalog
from tests.effects.target import happened, make_tool
from tests.support import (
    AT_ONCE,
    Local,
    Refusal,
    breaker_of,
    eventually,
    fell_back,
    fresh_dependency,
    shown,
    steer,
    task_of,
)


def applying(score, **more):
    return Local(
        approve_credit, Application(credit_score=score, amount=1_000, yearly_income=50_000, **more)
    )


@pytest.mark.parametrize(
    ("score", "outcome", "by"),
    [
        (500, "decline", ("input", "lending_rules", "poor history")),
        (800, "approve", ("input", "lending_rules", "small and safe")),
        (650, "refer", ("path", "refer_to_a_person", "")),
    ],
)
def test_a_table_names_the_rule_that_fired_and_never_invents_an_answer(models, score, outcome, by):
    models.script(fault("quota"))
    task = applying(score)
    assert task.run().outcome == outcome
    assert fell_back(task) == [(*by, "quota")]
    assert f"{by[0]} fallback `{by[1]}`" in shown(task).degraded_reason


def test_a_condition_that_cannot_be_judged_lets_no_later_rule_answer(models):
    rows = [
        {
            "name": "ratio",
            "when": "application.amount / (application.credit_score - 800) > 1",
            "then": {"outcome": "decline", "reason": "x"},
        },
        {"name": "anyone", "when": "true", "then": {"outcome": "approve", "reason": "x"}},
    ]
    steer(rule_editing.change_rule, judge_application, "lending_rules", {"rows": rows})
    models.script(fault("quota"))
    task = applying(800)
    assert task.run().outcome == "refer"
    assert "The rule `ratio` cannot be evaluated" in shown(task).failures[-1].message


class Prices:
    def __init__(self, **terms):
        self.cents, self.is_up = 100, True

        @tool(read_only=True, attempts=1)
        def price(symbol: str) -> int:
            if not self.is_up:
                raise Refusal(503)
            return self.cents

        price.fallback_last_good(**{"max_age": 3_600, **terms})
        self.flow = workflow(name="flow")(lambda symbol: price(symbol))

    def ask(self, symbol="A", subject="ann"):
        self.task = Local(self.flow, symbol, subject=subject)
        try:
            return self.task.run()
        except TaskFailed:
            return None
        finally:
            last_good.pointer_writer().flush(10)


def test_the_last_good_value_is_for_the_same_input_and_subject_only():
    prices = Prices(notice="Yesterday's close.")
    prices.ask()
    prices.is_up = False
    assert [prices.ask("B"), prices.ask(subject="bo"), prices.ask(subject=None), prices.ask()] == [
        None,
        None,
        None,
        100,
    ]
    assert prices.task.handle.degradations()[0].notice == "Yesterday's close."


@pytest.mark.parametrize("flaw", ["old", "tampered"])
def test_a_value_that_is_too_old_or_was_tampered_with_is_not_used(flaw):
    prices = Prices(max_age=0.01 if flaw == "old" else 3_600)
    prices.ask()
    time.sleep(0.02)
    if flaw == "tampered":
        Checkpoint.objects.update(output="1")
    prices.is_up = False
    assert prices.ask() is None


def run_refresh(task):
    [noted] = task.handle.degradations()
    refresh = Task.objects.get(id=noted.refresh_task)
    assert (refresh.status, refresh.subject) == ("waiting", shown(task).subject)
    Task.objects.filter(id=refresh.pk).update(wake_at=refresh.created_at)
    flow = registry.find("workflow", refresh.workflow).options(key=refresh.key)
    return flow.run(**json.loads(refresh.input))


def test_a_refresh_publishes_the_fresh_value_and_makes_it_the_last_good_one():
    prices = Prices(refresh_after=3_600)
    prices.ask()
    prices.is_up = False
    prices.ask()
    stale, prices.cents, prices.is_up = prices.task, 120, True
    assert run_refresh(stale) == 120
    assert (shown(stale).output, shown(stale).degradations[0].fresh) == (100, 120)
    last_good.pointer_writer().flush(10)
    prices.is_up = False
    assert prices.ask() == 120


def test_a_refresh_does_no_side_effect(shop):
    pay = make_tool(shop)
    settle = agent(name="settle")(lambda: pay("a"))
    settle.fallback("path", name="later", refresh_after=60)(lambda: "not yet")
    task = task_of(lambda: settle())
    with inject("quota", into=settle):
        task.run()
    with pytest.raises(TaskFailed, match="A refresh does no side effect"):
        run_refresh(task)
    assert happened(shop) == []


def test_substitutes_go_by_weight_and_only_if_they_fit_the_time_left():
    tried = []

    def offer(name, **terms):
        def stand_in() -> str:
            tried.append(name)
            if name == "unsure":
                raise NoAnswer("not for this")
            return name

        work.fallback("path", name=name, **terms)(stand_in)

    work = agent(name="work", optional=True)(lambda: "own")
    offer("light", weight=0.3)
    offer("slow", weight=0.9, cost_ms=120_000)
    offer("unsure", weight=0.6)
    with inject("quota", into=work):
        assert task_of(lambda: work(), deadline=timedelta(minutes=1)).run() == "light"
        assert task_of(lambda: work()).run() == "slow"
    assert tried == ["unsure", "light", "slow"]


def test_when_no_fallback_answers_an_open_breaker_is_waited_out():
    service, is_up = fresh_dependency(opens_after=1, probe_every=0.1), []

    @tool(read_only=True, dependency=service, backoff=AT_ONCE)
    def price() -> int:
        if not is_up:
            raise Refusal(503)
        return 7

    price.fallback_last_good(max_age=60)
    task = task_of(lambda: price()).run_in_background()
    eventually(lambda: shown(task).failure_count >= 4 and breaker_of(service).waiting)
    is_up.append(True)
    assert (task.handle.result(45), shown(task).degraded) == (7, False)


def test_briefs_come_out_with_their_notices_when_the_quotes_are_down(models, shop):
    models.when("", "All is calm.")
    assert market_brief.run("ACME", ["Plant opens."]).notices == []
    last_good.pointer_writer().flush(10)
    shop.quotes_are_down = True
    cached, bare = (market_brief.run(symbol, ["Plant opens."]) for symbol in ("ACME", "NEW"))
    assert (cached.text, cached.notices) == ("All is calm.", ["The price is the last one known."])
    assert (bare.text, bare.notices) == ("NEW: Plant opens.", ["Headlines only, with no analysis."])


WHOLE = (
    '{"answer": "Yes", "confidence": 0.9, "statutes": ["s1", "s2"], "reasoning": "Because", '
    '"cases": ["c1", "c2"], "next_steps": ["n"]}'
)


@pytest.mark.parametrize(
    ("cut_at", "level", "confidence"),
    [
        ('"s2"', 1, 0.18),
        ('"reasoning"', 2, 0.36),
        ("cause", 2, 0.36),
        ('"c2"', 3, 0.54),
        ("9, ", 1, 0.1),
    ],
)
def test_a_cut_off_answer_keeps_what_came_whole_with_less_confidence(
    models, cut_at, level, confidence
):
    models.script(completion(WHOLE[: WHOLE.index(cut_at)], "length"))
    task = Local(legal_answer, "May I?")
    opinion = task.run()
    assert (opinion.answer, opinion.confidence, opinion.cases) == ("Yes", confidence, [])
    assert opinion.statutes == ["s1", "s2"] * (level > 1)
    assert fell_back(task) == [("output", "fidelity", f"level {level} of 5", "bad_output")]


def test_a_partly_valid_answer_is_asked_for_again_and_then_rescued(models):
    models.when("", WHOLE.replace('["c1", "c2"]', "7"))
    opinion = legal_answer.run("May I?")
    assert (opinion.reasoning, opinion.cases, opinion.next_steps, len(models.requests)) == (
        "Because",
        [],
        [],
        3,
    )


@pytest.mark.parametrize(
    "said", [completion('{"answer": "Ye', "length"), completion(WHOLE[:60], "content_filter")]
)
def test_nothing_is_rescued_without_the_essentials_or_from_a_filtered_answer(models, said):
    models.script(said)
    with pytest.raises(TaskFailed):
        legal_answer.run("May I?")


def sure(confidence):
    return lambda request: {"text": request.body["model"], "confidence": confidence}


@pytest.mark.parametrize(
    ("ticket", "replies", "asked", "answered", "is_degraded"),
    [
        ("Insurgents", [sure(0.9)], ["medium"], "medium", False),
        ("This is URGENT!", [sure(0.9)], ["small"], "small", False),
        (
            "非常紧急的问题",
            [sure(0.1), sure(0.2), sure(0.3)],
            ["small", "medium", "large"],
            "large",
            False,
        ),
        ("Hello", [fault("overloaded"), sure(0.1)], ["medium", "small"], "small", True),
        ("Hello", [fault("context_overflow"), sure(0.9)], ["medium", "large"], "large", False),
        ("Hello", [sure(0.1), fault("quota")], ["medium", "large"], "medium", True),
    ],
)
def test_a_ladder_routes_steps_down_and_steps_up(
    models, ticket, replies, asked, answered, is_degraded
):
    models.script(*replies)
    task = Local(support_desk, ticket)
    assert task.run().text == answered
    assert [request.body["model"] for request in models.requests] == asked
    assert (shown(task).degraded, len(fell_back(task))) == (is_degraded, is_degraded)


def test_later_agents_see_a_degradation_on_the_first_pass_and_on_a_replay():
    seen, broken = [], [KeyError("once")]
    work = agent(name="work")(lambda: "own")
    work.fallback("path", name="stand_in", notice="Second best.")(lambda: "other")
    outer = agent(name="outer")(lambda: work())

    @agent
    def present(text: str) -> None:
        seen.append([(one.path, one.notice) for one in current().degradations])
        if broken:
            raise broken.pop()

    task = task_of(lambda: present(outer()))
    with inject("quota", into=work), pytest.raises(TaskFailed):
        task.run()
    task.resume()
    assert seen == [[("outer/work", "Second best.")]] * 2


@pytest.mark.parametrize("pays", ["the same", "what it answered"])
def test_a_redo_runs_only_what_was_degraded_and_repeats_no_effect(shop, pays):
    pay, ran = make_tool(shop), []
    first = agent(name="first")(lambda: ran.append("first"))
    work = agent(name="work")(lambda: "b")
    work.fallback("path", name="stand_in")(lambda: "a")

    def flow():
        answer = first() or work()
        pay("a" if pays == "the same" else answer)
        return answer

    task = task_of(flow)
    with inject("quota", into=work):
        assert task.run() == "a"
    task.handle.redo()
    if pays == "the same":
        assert (task.run(), shown(task).degraded, fell_back(task)) == ("b", False, [])
    else:
        with pytest.raises(TaskHeld, match="was already sent"):
            task.run()
    assert (ran, happened(shop)) == (["first"], ["a"])


class Report(BaseModel):
    title: str
    body: str


@pytest.mark.parametrize(
    ("declare", "problem"),
    [
        (
            lambda a: a.fallback_fidelity(["title"], ["body"]),
            "`body`, so that field needs a default",
        ),
        (lambda a: a.fallback_fidelity(["title"], ["bdy"]), "`bdy` is no field"),
        (
            lambda a: a.fallback_table("t", [{"name": "r", "when": "topc == 'x'", "then": 1}]),
            "has no `topc`",
        ),
        (
            lambda a: a.fallback_table(
                "t", [{"name": "r", "when": "true", "then": {"title": "x"}}]
            ),
            "`body`",
        ),
        (lambda a: a.fallback_ladder("a", "b", step_up_below=0.5), "no field `confidence`"),
        (lambda a: a.fallback_ladder("a", "b", routes={"c": ["x"]}), "`c` is not on the ladder"),
        (lambda a: a.fallback("path", name="other")(lambda: None), "must take: topic"),
    ],
)
def test_a_mistake_in_a_fallback_shows_before_any_outage(declare, problem):
    @agent
    def report(topic: str) -> Report: ...

    with pytest.raises(UsageError, match=problem):
        catalog.describe((declare(report), report)[1])
