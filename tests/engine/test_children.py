import threading
from collections import Counter

import pytest

from resilience import StepFailed, TaskFailed, agent, current, sleep, workflow
from resilience.db.models import Task
from resilience.engine.replay import child_workflows
from resilience.engine.state.open_children import OpenChildren
from resilience.monitoring.task_list import list_tasks
from resilience.tasks import transitions
from resilience.worker import task_maintenance
from tests.support import OPERATOR, Local, eventually, reaches, shown


def children_of(task):
    return list_tasks(OPERATOR, parent=task.id).results


def test_a_child_is_a_task_that_is_started_once_and_inherits_its_context():
    @workflow
    def child(n: int) -> list[object]:
        return [n, current().trace_id, current().subject]

    @workflow
    def parent() -> list[list[object]]:
        started = child.start(1)
        return [child(2), started.result()]

    task = Local(parent, subject="order-7")
    trace_id = shown(task).trace_id
    assert task.run() == [[2, trace_id, "order-7"], [1, trace_id, "order-7"]]
    assert len(children_of(task)) == 2


@pytest.mark.parametrize("resumed", ["parent", "child"])
def test_resuming_either_of_a_failed_pair_resumes_both(resumed):
    calls, broken = Counter(), True

    @agent
    def work(name: str) -> str:
        calls[name] += 1
        if broken and name == "second":
            raise ValueError("no")
        return name

    child = workflow(name="child")(lambda: work("first") + work("second"))
    task = Local(workflow(name="parent")(lambda: child()))
    with pytest.raises(TaskFailed, match=r"`child` failed: TaskFailed: task \d+: `work#2` failed"):
        task.run()
    broken = False
    (task.handle if resumed == "parent" else child.task(children_of(task)[0].id)).resume()
    assert task.run() == "firstsecond"
    assert calls == {"first": 1, "second": 2}


def test_a_waiting_parent_holds_no_slot_and_its_cancel_reaches_its_descendants():
    grandchild = workflow(name="grandchild")(lambda: sleep(3_600))
    child = workflow(name="child")(lambda: grandchild())
    task = Local(workflow(name="parent")(lambda: child())).run_in_background()
    eventually(lambda: Task.objects.filter(status="waiting", worker_id=None).count() == 3)
    task.handle.cancel("not needed")
    assert list(Task.objects.values_list("status", flat=True)) == ["cancelled"] * 3


def test_a_parent_can_catch_the_cancel_of_its_child():
    child = workflow(name="child")(lambda: sleep(3_600))

    @workflow
    def parent() -> str:
        try:
            return child()
        except StepFailed as failure:
            return failure.error_type

    task = Local(parent).run_in_background()
    reaches(task, "waiting")
    child.task(children_of(task)[0].id).cancel()
    assert task.run() == "TaskCancelled"


def test_a_child_that_ends_while_its_parent_is_suspending_still_wakes_it(monkeypatch):
    release, is_open = threading.Event(), OpenChildren.has

    def look_then_let_it_finish(children, task_id, wakeups):
        outcome = is_open(children, task_id, wakeups)
        release.set()
        eventually(lambda: Task.objects.filter(id=task_id, status="succeeded", must_notify=False))
        return outcome

    monkeypatch.setattr(OpenChildren, "has", look_then_let_it_finish)
    child = workflow(name="child")(lambda: release.wait())
    assert workflow(name="parent")(lambda: child()).run() is True


def test_the_end_of_one_child_makes_its_parent_read_no_other(monkeypatch, parking):
    reads, read = Counter(), child_workflows.read_outcome
    turns = [threading.Event() for _ in range(9)]

    def count(task_id, name):
        reads[task_id] += 1
        outcome = read(task_id, name)
        turns[len(reads)].set()
        return outcome

    @workflow
    def child(number: int) -> int:
        turns[number].wait()
        return number

    monkeypatch.setattr(child_workflows, "read_outcome", count)
    turns[0].set()
    assert workflow(name="parent")(lambda: child.map(range(8))).run() == list(range(8))
    assert list(reads.values()) == [1] * 8


def test_children_that_end_during_a_wake_up_share_the_next_one(monkeypatch, parking):
    wakes, wake, first_has_woken = [], transitions._wake, threading.Event()

    def wake_slowly(task_id):
        rows = wake(task_id)
        wakes.append(task_id)
        first_has_woken.set()
        _, ended = transitions._wakes_in_progress()
        eventually(lambda: len(wakes) > 1 or len(ended[task_id]) == 8)
        return rows

    child = workflow(name="child")(lambda number: number == 0 or first_has_woken.wait())
    monkeypatch.setattr(transitions, "_wake", wake_slowly)
    monkeypatch.setattr(task_maintenance, "notify_dependents", lambda *_: None)
    assert workflow(name="parent")(lambda: child.map(range(8))).run() == [True] * 8
    eventually(lambda: not Task.objects.filter(must_notify=True))
    assert len(wakes) <= 2


def test_a_crash_between_a_childs_end_and_its_parents_wake_up_loses_nothing(monkeypatch):
    monkeypatch.setattr(transitions, "notify_dependents", lambda *_: None)
    child = workflow(name="child")(lambda: sleep(0.2))
    assert workflow(name="parent")(lambda: [child()]).run() == [None]


def test_a_child_that_would_wait_for_its_ancestors_concurrency_key_is_refused():
    child = workflow(name="child")(lambda: 1)
    parent = workflow(name="parent")(lambda: child.options(concurrency_key="order")())
    with pytest.raises(TaskFailed, match="its own ancestor"):
        parent.options(concurrency_key="order").run()
