"""What is recorded about a failure, and how failures are grouped."""

import httpx
import pytest

from resilience import StepFailed, TaskFailed, TaskHeld, agent, current, tool
from resilience.diagnosis import failure_groups, pattern_dry_runs
from resilience.diagnosis.failure_list import list_failures
from resilience.diagnosis.pattern_editing import save_pattern
from tests.support import AT_ONCE, OPERATOR, Refusal, actions, add_pattern, shown, task_of


def fails_with(error, name="work"):
    @agent(name=name, backoff=AT_ONCE, attempts=1)
    def work() -> None:
        raise error

    task = task_of(lambda: work())
    with pytest.raises(TaskFailed):
        task.run()
    return task


def test_a_rescued_failure_is_recorded_in_full_and_without_its_secrets(monkeypatch):
    monkeypatch.setenv("WEATHER_KEY", "hunter2hunter2")
    body = {"error": {"code": "rate_limit_exceeded", "echo": "hunter2hunter2"}}

    @tool(read_only=True, version="7", dependency="weather", backoff=AT_ONCE)
    def forecast(city: str, token: str) -> str:
        if current().attempt == 1:
            request = httpx.Request("GET", "http://127.0.0.1/")
            httpx.Response(403, json=body, request=request).raise_for_status()
        return "rain"

    @agent(version="2")
    def advise() -> str:
        return forecast("Oslo", "an-opaque-one")

    task = task_of(lambda: advise())
    assert task.run() == "rain"
    [failure] = shown(task).failures
    assert (failure.agent, failure.agent_version) == ("advise", "2")
    assert (failure.tool, failure.version, failure.dependency) == ("forecast", "7", "weather")
    assert (failure.http_status, failure.cause, failure.action) == (403, "rate_limit", "retry")
    assert (failure.kind, failure.category, failure.impact) == ("transient", "tool", "unnoticed")
    assert failure.input == '{"city":"Oslo","token":"[redacted]"}'
    assert "rate_limit_exceeded" in failure.response
    assert "in forecast" in failure.traceback
    assert failure.trace_id == shown(task).trace_id
    assert all((failure.pattern, failure.advice, failure.latency_ms))
    assert "hunter2" not in repr(failure)


def test_the_impact_follows_from_what_became_of_the_step():
    @agent
    def broken(name: str) -> None:
        raise KeyError(name)

    def flow():
        try:
            broken("caught")
        except StepFailed:
            return

    caught = task_of(flow)
    caught.run()
    assert [failure.impact for failure in shown(caught).failures] == ["degraded"]
    assert [failure.impact for failure in shown(fails_with(KeyError())).failures] == ["blocking"]


def test_failures_that_differ_in_ids_and_numbers_are_one_group():
    fails_with(Refusal(503, "Order 17 is locked for 2.5 s (req_aBcDeFgHiJkLmN, ann@example.com)"))
    fails_with(
        Refusal(503, "Order 90210 is locked for 30 s (req_zYxWvUtSrQpOnMlK, bo@example.org)")
    )
    fails_with(Refusal(503, "Order 17 is lost"))
    fails_with(Refusal(503, "Order 17 is lost"), name="other")
    listed = failure_groups.list_groups(OPERATOR).results
    assert [(group.name, group.count) for group in listed] == [
        ("other", 1),
        ("work", 1),
        ("work", 2),
    ]
    assert listed[-1].hourly == [0] * 23 + [2]
    assert failure_groups.show_group(OPERATOR, listed[-1].id).tasks_by_status == {"failed": 2}
    assert len(list_failures(OPERATOR, group=listed[-1].id).results) == 2


@pytest.mark.parametrize(("marked", "after"), [("resolved", "open"), ("muted", "muted")])
def test_a_group_that_returns_reopens_unless_it_is_muted(marked, after):
    fails_with(Refusal(503))
    [group] = failure_groups.list_groups(OPERATOR).results
    failure_groups.set_group_state(OPERATOR, group.id, marked)
    assert failure_groups.list_groups(OPERATOR).results == []
    fails_with(Refusal(503))
    [again] = failure_groups.list_groups(OPERATOR, state=after).results
    assert (again.id, again.count, bool(again.reopened_at)) == (group.id, 2, marked == "resolved")


def test_a_pattern_made_from_an_unmatched_failure_empties_the_queue_and_takes_effect():
    fails_with(Refusal(503))
    fails_with(RuntimeError("Shard 12 is being polished, job 7781"))
    [group] = failure_groups.list_groups(OPERATOR, state="unmatched").results
    draft = pattern_dry_runs.draft_pattern(OPERATOR, group.latest_failure) | {"cause": "overloaded"}
    assert draft["keywords"] == ["is being polished, job"]

    trial = save_pattern(OPERATOR, draft, dry_run=True).trial
    assert (trial.tried, trial.changed, trial.warnings) == (2, 1, [])
    assert (trial.shifts[0].before.cause, trial.shifts[0].after.action) == ("unknown", "retry")
    assert failure_groups.count_groups(OPERATOR)["unmatched"] == 1

    save_pattern(OPERATOR, draft)
    assert failure_groups.count_groups(OPERATOR)["unmatched"] == 0
    [failure] = shown(fails_with(RuntimeError("Shard 3 is being polished, job 1"))).failures
    assert (failure.pattern, failure.wanted) == (draft["name"], "retry")


def test_a_pattern_can_hold_a_task_and_a_resume_tries_the_step_again():
    add_pattern(keywords="audit", cause="bad_request", action="hold", advice="Ask finance.")
    answers = iter([RuntimeError("under audit")])

    @agent(attempts=1)
    def post() -> str:
        for error in answers:
            raise error
        return "posted"

    task = task_of(lambda: post())
    with pytest.raises(TaskHeld, match=r"under audit\. Ask finance"):
        task.run()
    assert task.resume() == "posted"
    assert actions(task) == [("post", "hold")]


def test_a_huge_message_is_cut_and_still_diagnosed():
    error = Refusal(400, "prompt is too long: " + "word " * 400_000)
    [failure] = shown(fails_with(error)).failures
    assert failure.cause == "context_overflow"
    assert len(failure.message) <= 2_000
