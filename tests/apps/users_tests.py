"""Tests as a user writes them. They run in a process of their own, with only the plugin."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from resilience import agent, ask, dependency, llm, sleep, tool, workflow

calls = []
service = dependency("rates", opens_after=2)


@agent
async def draft() -> str:
    calls.append("draft")
    await asyncio.sleep(0)
    return "hello"


@agent
def today() -> datetime:
    return datetime.now(UTC)


@tool(idempotent=True)
def send(text: str) -> str:
    calls.append("send")
    return text


@tool(key=lambda text: text)
def send_once(text: str) -> str:
    calls.append("once")
    return text


@agent(dependency=service, attempts=5)
def rate() -> float:
    return 1.5


@workflow
def campaign() -> int:
    began, text = today(), draft()
    sleep(timedelta(days=3))
    send(text)
    return (today() - began).days


@pytest.fixture(autouse=True)
def _no_calls_yet():
    calls.clear()


def test_the_clock_moves_for_the_engine_and_for_agents(harness):
    task = harness.advance(harness.run(campaign), timedelta(days=2))
    assert (task.status, calls) == ("waiting", ["draft"])
    assert harness.finish(task).output == 3


def test_a_crash_runs_only_that_step_again(harness):
    harness.crash_after(draft, times=2)
    harness.crash_after(send)
    task = harness.finish(campaign.start())
    assert (task.status, calls) == ("succeeded", ["draft"] * 3 + ["send"] * 2)
    assert [one.error_type for one in task.failures].count("WorkerLost") == 3


@pytest.mark.parametrize("turn", [1, 2])
def test_each_test_has_an_empty_store_and_no_crash_is_left(harness, turn):
    flow = workflow(name="once")(lambda: send_once(draft()))
    assert (harness.run(flow).output, flow.run(), calls) == (
        "hello",
        "hello",
        ["draft", "once", "draft"],
    )


def test_a_task_outlasts_an_open_breaker(harness):
    flow = workflow(name="convert")(lambda: rate())
    with harness.failing(service, "overloaded"):
        task = harness.advance(harness.run(flow), 10)
        assert task.status == "waiting"
    assert harness.finish(task).output == 1.5


def test_a_named_model_is_scripted_and_a_person_answers_edits_and_resumes(harness):
    @agent
    def write() -> str:
        return llm.ask("Write.", model="large")

    @workflow
    def post() -> str:
        text = write()
        assert ask("Post it?")
        assert text != "rude"
        return text

    harness.model.script("rude")
    task = harness.answer(harness.finish(post.start()), "answer", True)
    assert harness.resume(task).status == "failed"
    assert harness.edit(task, "write", {".": "kind"}).output == "kind"
    assert len(harness.model.requests) == 1
