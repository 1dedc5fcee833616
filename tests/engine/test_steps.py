import contextvars
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from resilience import (
    Backoff,
    StepFailed,
    TaskFailed,
    agent,
    current,
    sleep,
    tool,
    workflow,
)
from resilience.db.models import Checkpoint, Failure
from resilience.monitoring.task_detail import show_step
from tests.support import AT_ONCE, OPERATOR, Local, eventually, make_due, reaches, shown, step_paths


class Claim(BaseModel):
    cents: int


def test_steps_are_named_by_their_place():
    @tool(read_only=True)
    def look(n: int) -> int:
        return n

    @agent
    def assess(claim: Claim) -> Claim:
        return Claim(cents=look(claim.cents) + look(1))

    @workflow
    def settle(claim: Claim) -> Claim:
        return assess.options(key="a/b")(assess(assess(claim)))

    task = Local(settle, Claim(cents=5))
    assert task.run() == Claim(cents=8)
    outer = ["assess", "assess#2", "assess[a%2Fb]"]
    assert step_paths(task) == [f"{a}{b}" for a in outer for b in ("", "/look", "/look#2")]


def test_every_kind_of_parameter_is_passed_through():
    @agent
    def gather(a: int, /, b: int = 2, *rest: int, c: int = 3, **more: str) -> list[object]:
        return [a, b, list(rest), c, more]

    @workflow
    def flow(*numbers: int, **words: str) -> list[object]:
        return gather(*numbers, **words)

    assert flow.run(1) == [1, 2, [], 3, {}]
    assert flow.run(1, 5, 6, 7, z="q") == [1, 5, [6, 7], 3, {"z": "q"}]


def test_a_transient_failure_gets_three_attempts_and_each_is_stored():
    @agent(backoff=AT_ONCE)
    def flaky(items: list[int]) -> list[int]:
        items.append(current().attempt)
        if current().attempt < 3:
            raise ConnectionResetError("reset")
        return items

    @workflow
    def flow() -> list[int]:
        return flaky([])

    task = Local(flow)
    assert task.run() == [3]
    detail = shown(task)
    assert [(f.attempt, f.cause, f.action) for f in detail.failures] == [
        (1, "connection", "retry"),
        (2, "connection", "retry"),
    ]
    assert "raise ConnectionResetError" in detail.failures[0].traceback
    assert [attempt.outcome for attempt in detail.steps[0].attempts] == [
        "failed",
        "failed",
        "succeeded",
    ]
    assert not detail.degraded


@pytest.mark.parametrize(("error", "attempts"), [(TimeoutError, 3), (ValueError, 1)])
def test_nested_agents_do_not_multiply_attempts(error, attempts):
    calls = Counter()

    @agent(backoff=AT_ONCE)
    def inner() -> None:
        calls["inner"] += 1
        raise error("no")

    @agent(backoff=AT_ONCE)
    def outer() -> None:
        calls["outer"] += 1
        inner()

    @workflow
    def flow() -> None:
        outer()

    with pytest.raises(
        TaskFailed, match=rf"`outer` failed: {error.__name__}: no\. See http.*/tasks/\d+/"
    ):
        flow.run()
    assert calls == {"outer": 1, "inner": attempts}


def test_a_retried_agent_resumes_after_its_finished_inner_steps():
    turns = []

    @agent
    def turn(n: int) -> int:
        turns.append(n)
        return n

    @agent(backoff=AT_ONCE)
    def loop() -> int:
        for n in range(5):
            turn(n)
            if n == 3 and current().attempt == 1:
                raise TimeoutError
        return n

    assert workflow(name="flow")(lambda: loop()).run() == 4
    assert turns == [0, 1, 2, 3, 4]


def test_a_long_backoff_frees_the_slot_and_keeps_its_count():
    @agent(backoff=Backoff(first=3_600, cap=3_600), attempts=2)
    def down() -> None:
        raise TimeoutError("slow")

    task = Local(workflow(name="flow")(lambda: down())).run_in_background()
    reaches(task, "waiting")
    assert shown(task).worker is None
    assert shown(task).reason == "`down` failed, and attempt 2 of 2 is next."
    Failure.objects.update(retry_at=None)
    make_due(task)
    reaches(task, "failed")
    assert [failure.attempt for failure in shown(task).failures] == [1, 2]


def test_an_attempt_that_timed_out_can_store_nothing_and_start_nothing():
    release, woke, late = threading.Event(), threading.Event(), []

    @agent
    def inner() -> None:
        late.append("ran")

    @agent(timeout=0.1, attempts=1)
    def slow() -> str:
        release.wait()
        try:
            late.append(current().abandoned)
            inner()
        finally:
            woke.set()
        return "late"

    @workflow
    def flow() -> str:
        try:
            return slow()
        except StepFailed as failure:
            release.set()
            woke.wait()
            return failure.cause

    task = Local(flow)
    assert task.run() == "timeout"
    assert late == [True]
    assert [(step.path, step.status) for step in shown(task).steps] == [("slow", "failed")]


def test_resume_retries_only_the_failure_that_escaped():
    calls, seen, broken = Counter(), [], True

    @agent
    def work(name: str) -> str:
        calls[name] += 1
        if name != "good" and broken:
            raise ValueError(name)
        return name

    @agent
    def wrapper() -> str:
        return work("nested")

    @workflow
    def flow() -> str:
        work("good")
        try:
            work("optional")
        except StepFailed as failure:
            seen.append((failure.as_record(), str(failure), failure.__cause__))
        try:
            return wrapper()
        except StepFailed as failure:
            raise RuntimeError("gave up") from failure

    task = Local(flow)
    with pytest.raises(TaskFailed, match="RuntimeError: gave up"):
        task.run()
    broken = False
    assert task.resume() == "nested"
    assert calls == {"good": 1, "optional": 1, "nested": 2}
    assert seen[0] == seen[1]
    assert shown(task).degraded_reason == "`work#2` failed: ValueError: optional"


def test_a_failure_caught_inside_an_agent_degrades_the_task_on_replay_too():
    @agent
    def broken() -> None:
        raise ValueError("no")

    @agent
    def careful() -> str:
        try:
            broken()
        except StepFailed:
            return "without it"
        return "with it"

    @workflow
    def flow() -> str:
        answer = careful()
        sleep(1.1)
        return answer

    task = Local(flow)
    assert task.run() == "without it"
    assert shown(task).degraded_reason.startswith("`careful/broken` failed")


def test_a_wait_cannot_be_swallowed_and_no_step_runs_while_it_unwinds():
    events = []

    @agent
    def tidy() -> None:
        events.append("tidy")

    @workflow
    def flow() -> str:
        stamp = (current().now(), current().uuid())
        events.append(stamp)
        try:
            try:
                sleep(2.5)
            except Exception:
                events.append("caught")
            finally:
                tidy()
        except BaseException:
            return "swallowed"
        return "slept"

    assert flow.run() == "slept"
    assert events == [events[0], events[0], "tidy"]


def test_a_deploy_that_adds_and_reorders_steps_strands_nothing():
    calls = []

    def make(name):
        return agent(name=name)(lambda: calls.append(name) or name)

    a, b, new = make("a"), make("b"), make("new")
    task = Local(workflow(name="flow")(lambda: [a(), b(), 1 / 0]))
    with pytest.raises(TaskFailed):
        task.run()
    task.flow = workflow(name="flow")(lambda: [new(), b(), a()]).options(key=shown(task).key)
    assert task.resume() == ["new", "b", "a"]
    assert calls == ["a", "b", "new"]


def test_steps_on_an_agents_own_threads_are_found_again_in_any_order():
    calls = []

    @agent
    def fetch(n: int) -> int:
        calls.append(n)
        return n

    @agent(backoff=AT_ONCE)
    def crawl() -> list[int]:
        order = [1, 2, 3] if current().attempt == 1 else [4, 3, 2, 1]
        with ThreadPoolExecutor(1) as pool:
            found = [pool.submit(contextvars.copy_context().run, fetch, n).result() for n in order]
        if current().attempt == 1:
            raise TimeoutError
        return found

    assert workflow(name="flow")(lambda: crawl()).run() == [4, 3, 2, 1]
    assert calls == [1, 2, 3, 4]


def test_a_large_value_is_stored_once_however_often_it_is_passed_on():
    @agent
    def write() -> str:
        return "x" * 100_000

    @agent
    def read(text: str, shared: str, n: int) -> int:
        return len(text)

    @workflow
    def flow(shared: str) -> list[int]:
        text = write()
        return [read(text, shared, n) for n in range(20)]

    task = Local(flow, "y" * 50_000)
    task.run()
    stored = Checkpoint.objects.values_list("input", "output")
    assert sum(len(a) + len(b) for a, b in stored) < 155_000
    last = show_step(OPERATOR, task.id, "read#20").revisions[0]
    assert last.input == {"text": "x" * 100_000, "shared": "y" * 50_000, "n": 19}


def test_a_deadline_ends_a_running_task_and_resume_renews_it():
    stuck = True

    @agent(timeout=None)
    def slow() -> str:
        while stuck and not current().abandoned:
            time.sleep(0.01)
        return "done"

    task = Local(workflow(name="flow")(lambda: slow()), deadline=2.5)
    with pytest.raises(TaskFailed, match="deadline passed"):
        task.run()
    stuck = False
    assert task.resume() == "done"


def test_a_deadline_ends_a_sleeping_task():
    task = Local(workflow(name="flow", deadline=0.5)(lambda: sleep(3_600)))
    with pytest.raises(TaskFailed, match="deadline passed"):
        task.run()
    assert eventually(lambda: shown(task).failures)[0].cause == "timeout"
