import contextlib
import itertools

import pytest

from resilience import StepFailed, TaskFailed, agent, sleep, workflow
from resilience.db.models import Checkpoint, Failure, Task
from tests.support import Local, shown


@pytest.mark.parametrize("text", ["nul \x00 here", "é" * 9 * 2**20], ids=["NUL", "18 MiB"])
def test_awkward_text_is_stored_and_replayed_whole(text):
    calls = []

    @agent
    def answer() -> str:
        calls.append(1)
        return text

    @workflow
    def flow() -> str:
        result = answer()
        sleep(1.3)
        return result

    assert flow.run() == text
    assert calls == [1]


def test_an_output_of_the_wrong_type_is_refused_and_names_the_field():
    @agent
    def count() -> dict[str, int]:
        return {"apples": "many"}

    task = Local(workflow(name="flow")(lambda: count()))
    with pytest.raises(TaskFailed, match="output of `count` does not fit its type: `apples`"):
        task.run()
    assert [failure.cause for failure in shown(task).failures] == ["bad_output"] * 3


def test_a_workflows_own_output_is_checked_too():
    with pytest.raises(TaskFailed, match=r"output of `flow` cannot be stored: .* not JSON"):
        workflow(name="flow")(lambda: object()).run()


def test_a_runaway_loop_is_stopped_even_if_it_catches_everything():
    tick = agent(name="tick")(lambda: 1)

    @workflow(max_steps=50)
    def flow() -> None:
        while True:
            with contextlib.suppress(Exception):
                tick()

    with pytest.raises(TaskFailed, match="limit of 50 steps"):
        flow.run()
    assert Checkpoint.objects.count() == 50


def test_an_endless_map_is_refused_before_any_step():
    echo = agent(name="echo")(lambda n: n)
    with pytest.raises(TaskFailed, match="more than 50,000 items"):
        workflow(name="flow")(lambda: echo.map(itertools.count())).run()
    assert not Checkpoint.objects.exists()


def test_runaway_recursion_is_stopped():
    @agent
    def dive() -> None:
        with contextlib.suppress(StepFailed):
            dive()

    @workflow
    def spiral() -> None:
        spiral()

    with pytest.raises(TaskFailed, match="nested more than 32 deep"):
        workflow(name="flow")(lambda: dive()).run()
    with pytest.raises(TaskFailed, match="nested more than 32 deep"):
        spiral.run()


def test_secrets_in_errors_reach_no_record(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "plain-looking-value")

    @agent
    def call() -> None:
        raise ValueError("refused " + "plain-looking" + "-value")

    with pytest.raises(TaskFailed, match=r"refused \[redacted\]"):
        workflow(name="flow")(lambda: call()).run()
    for model in (Task, Checkpoint, Failure):
        assert "plain-looking-value" not in str(list(model.objects.values()))
