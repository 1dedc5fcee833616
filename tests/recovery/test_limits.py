"""Rates, seats, token budgets, breakers, resumes and upstream replays, in their hard cases."""

import asyncio
import dataclasses
import itertools
import threading
import time

import pytest

from resilience import Budget, StepFailed, TaskFailed, agent, current, llm, sleep, tool, workflow
from resilience.db.models import Task
from resilience.testing.models import completion, fault
from tests.support import (
    AT_ONCE,
    Refusal,
    actions,
    breaker_of,
    counting_company,
    eventually,
    fresh_dependency,
    reaches,
    shown,
    task_of,
)

NINE_TOKENS = "one two three four five six seven eight nine"


def test_an_agent_whose_arguments_vary_gets_past_a_slow_rate(parking):
    service, sent, serial = fresh_dependency(rate=0.8), [], itertools.count()
    # Its second call's turn comes after its time would have run out.
    budget = Budget(attempts=1, seconds=1)

    @tool(read_only=True, dependency=service)
    def look(query: str) -> str:
        sent.append(query)
        return query

    work = agent(name="work", budget=budget)(lambda: [look(f"news {next(serial)}"), look("rain")])
    task = task_of(lambda: work(), budget=budget).run_in_background()
    reaches(task, "succeeded")
    assert sent == ["news 0", "rain"]


def test_seats_are_limited_inside_an_agent_of_the_same_dependency():
    look, most = counting_company(service := fresh_dependency(concurrency=2))
    work = agent(name="work", dependency=service)(lambda: look.map(range(8)))
    assert task_of(lambda: work()).run() == list(range(8))
    assert len(most) == 8
    assert max(most) <= 2


def test_gathered_calls_wait_for_seats_without_running_their_agent_over_and_over():
    service, sent, passes = fresh_dependency(concurrency=2), [], []

    @tool(read_only=True, dependency=service)
    def look(item: int) -> int:
        sent.append(item)
        time.sleep(0.05)
        return item

    @agent
    async def work() -> list[int]:
        passes.append(1)
        return list(await asyncio.gather(*(look.aio(item) for item in range(30))))

    assert task_of(lambda: work()).run() == sorted(sent) == list(range(30))
    assert len(passes) <= 3


def test_gathered_model_calls_stop_at_the_token_budget(model):
    model.when("", dataclasses.replace(completion(NINE_TOKENS), delay=0.2))

    @agent
    async def work() -> list[str]:
        return list(await asyncio.gather(*(llm.ask.aio(f"hi {item}") for item in range(12))))

    task = task_of(lambda: work(), budget=Budget(tokens=15))
    with pytest.raises(TaskFailed, match="of its 15 tokens"):
        task.run()
    assert task.status() == "failed"
    assert 2 <= len(model.requests) <= 3


def test_model_calls_inside_an_effect_are_counted_in_the_task_s_usage(model):
    model.when("", NINE_TOKENS)
    post = tool(name="post")(lambda item: llm.ask(f"hi {item}"))
    task = task_of(lambda: [post(item) for item in range(3)])
    assert task.run() == [NINE_TOKENS] * 3
    usage = shown(task).usage
    assert (len(model.requests), usage.calls) == (3, 3)
    assert (usage.input_tokens, usage.output_tokens) == (3 * 2, 3 * 9)


def test_an_agent_that_has_done_an_effect_waits_for_its_own_breaker():
    service, paid, errors = fresh_dependency(opens_after=1, probe_every=0.1), [], [Refusal(503)]
    pay = tool(name="pay")(lambda cents: paid.append(cents))

    @agent(dependency=service, backoff=AT_ONCE)
    def work() -> str:
        pay(5)
        if errors:
            raise errors.pop()
        return "done"

    work.fallback("output", name="apology")(lambda: "sorry")
    task = task_of(lambda: work())
    assert (task.run(), paid, actions(task)) == ("done", [5], [("work", "retry")])


def test_a_model_that_hangs_past_its_agent_s_timeout_counts_against_its_breaker(model):
    service = fresh_dependency(opens_after=2)
    model.settings.write_text(model.settings.read_text() + f'dependency = "{service.name}"\n')
    # The first call loads the SDK, which would use up the timeout.
    model.script("ready")
    llm.ask("Ready?")
    model.when("", fault("hang"))
    work = agent(name="work", timeout=2, attempts=1)(lambda: llm.ask("hi"))
    with pytest.raises(TaskFailed, match="no answer within its timeout"):
        task_of(lambda: work()).run()
    eventually(lambda: breaker_of(service).failures_in_a_row == 1)
    assert [request.text for request in model.requests] == ["Ready?", "hi"]


def test_a_child_that_ends_does_not_cut_short_the_wait_before_a_resume():
    sent, may_end = [], threading.Event()

    @tool(read_only=True, attempts=1)
    def look() -> str:
        sent.append(1)
        raise Refusal(503)

    linger = tool(name="linger", read_only=True)(lambda: may_end.wait(45))
    child = workflow(name="child")(lambda: linger())

    def flow():
        handle = child.start()
        look()
        handle.result()

    task = task_of(flow, resume_after=[3_600]).run_in_background()
    eventually(lambda: "resumes by itself" in shown(task).reason)
    may_end.set()
    eventually(Task.objects.filter(parent_id=task.id, status="succeeded").exists)
    # Room for a resume that must not come.
    time.sleep(0.5)
    reaches(task, "waiting")
    assert (sent, actions(task)) == ([1], [("look", "fail"), ("", "retry")])


def test_a_resume_asks_the_model_again_for_an_answer_that_was_refused(model):
    model.script("bad", "good")
    work = agent(name="work", attempts=1)(lambda: llm.ask("hi"))
    work.ensures(lambda text: text == "good")
    task = task_of(lambda: work(), resume_after=[0.1, 0.1]).run_in_background()
    reaches(task, "succeeded")
    assert (task.handle.result(45), len(model.requests)) == ("good", 2)


def test_a_resume_tries_the_primary_again_after_a_fallback_that_waited_and_failed():
    sent = []

    @tool(read_only=True, attempts=1)
    def look() -> str:
        sent.append(1)
        if len(sent) == 1:
            raise Refusal(503)
        return "ok"

    @agent
    def work() -> str:
        try:
            return look()
        except StepFailed as error:
            raise RuntimeError("no luck") from error

    @work.fallback("path")
    def other() -> str:
        sleep(1.2)
        raise Refusal(400)

    task = task_of(lambda: work())
    with pytest.raises(TaskFailed, match="no luck"):
        task.run()
    assert (actions(task)[-1], len(sent)) == (("work/other", "fail"), 1)
    assert (task.resume(), len(sent)) == ("ok", 2)


class Line:
    """`use` sends a bad part back to `make`, which gets it right when told."""

    def __init__(self, bad):
        self.made = []

        @agent
        def make(item: int) -> str:
            self.made.append(item)
            return f"bad {item}" if item in bad and not current().feedback else f"good {item}"

        @agent
        def use(text: str) -> str:
            return text

        use.requires(replay=make)(lambda text: text.startswith("good"))
        self.make, self.use = make, use


def test_an_upstream_replay_picks_the_item_that_made_the_input_whatever_its_place():
    line = Line(bad=[2])
    task = task_of(lambda: line.use.map(line.make.map([0, 1, 2])[1:]))
    assert task.run() == ["good 1", "good 2"]
    assert (sorted(line.made), actions(task)) == ([0, 1, 2, 2], [("use[1]", "replay_upstream")])


def test_the_upstream_replays_of_a_map_share_their_passes():
    items = list(range(40))
    line, passes = Line(bad=items), []

    def flow():
        passes.append(1)
        return line.use.map(line.make.map(items))

    assert task_of(flow).run() == [f"good {item}" for item in items]
    assert sorted(line.made) == sorted(items * 2)
    assert len(passes) <= 3
