"""A breaker releases a task at the worst moments for the harness. These run as a user's tests."""

import threading
import time

import pytest

from resilience import agent, dependency, workflow

service = dependency("quotes")
has_begun, may_end = threading.Event(), threading.Event()


@agent(dependency=service)
def quote() -> float:
    has_begun.set()
    assert may_end.wait(30)
    return 1.5


@workflow
def price() -> float:
    return quote()


def force(mode):
    from resilience.access.actors import Actor
    from resilience.dependencies.operator_controls import force_breaker

    force_breaker(Actor.local(), service.name, mode)


@pytest.fixture
def waiting(harness):
    """A task that waits until the test closes its breaker."""
    may_end.set()
    harness.run(price)
    force("open")
    has_begun.clear()
    may_end.clear()
    task = harness.run(price)
    assert task.status == "waiting"
    return task


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_task_that_is_released_while_it_is_read_is_read_again(
    harness, waiting, monkeypatch, ends_meanwhile
):
    from resilience.monitoring import task_detail

    show_task = task_detail.show_task

    def release_and_show(actor, task_id):
        monkeypatch.undo()
        force("closed")
        assert has_begun.wait(30)
        running = show_task(actor, task_id)
        may_end.set()
        if ends_meanwhile:
            price.task(task_id).result(30)
        return running

    monkeypatch.setattr(task_detail, "show_task", release_and_show)
    assert harness.finish(waiting).status == "succeeded"
    assert task_detail.show_task is show_task


def test_a_task_that_is_released_while_timers_are_read_moves_the_clock_little(
    harness, waiting, monkeypatch
):
    from resilience.db.models import Task

    def aggregate_and_release(**columns):
        monkeypatch.undo()
        found = Task.objects.aggregate(**columns)
        force("closed")
        assert has_begun.wait(30)
        may_end.set()
        return found

    monkeypatch.setattr(Task.objects, "aggregate", aggregate_and_release)
    began = time.time()
    assert harness.finish(waiting).status == "succeeded"
    # Its own timer, for a release that gets lost, is ten minutes away.
    assert time.time() - began < 300
