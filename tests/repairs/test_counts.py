"""The counts behind the facets and charts agree with the failures themselves."""

import contextlib
import random
import threading
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from resilience import Conflict, TaskError, agent, tool, workflow
from resilience.db import connections
from resilience.db.connections import orm
from resilience.db.models import Failure
from resilience.diagnosis import counting
from resilience.diagnosis.counting import count_all_failures, group_new_failures
from resilience.diagnosis.failure_groups import list_groups, show_group
from resilience.diagnosis.failure_list import FACETS, list_facets, list_failures
from resilience.monitoring.overview import show_overview
from resilience.monitoring.task_list import list_tasks
from resilience.worker import runner
from tests.support import AT_ONCE, OPERATOR, Local, Refusal, fresh_dependency, stopped, task_of


@pytest.mark.parametrize("seed", range(3))
def test_every_failure_is_counted_once_under_its_present_impact(seed):
    chance = random.Random(seed)

    def flaky():
        if chance.random() < 0.6:
            raise Refusal(chance.choice([503, 503, 400, 402]))

    @tool(read_only=True, attempts=2, backoff=AT_ONCE)
    def fetch() -> None:
        flaky()

    @agent(attempts=2, backoff=AT_ONCE, optional=True)
    def garnish() -> None:
        flaky()

    @workflow
    def dish() -> None:
        fetch()
        garnish()

    tasks = [Local(dish) for _ in range(8)]
    for _ in range(30):
        task = chance.choice(tasks)
        with contextlib.suppress(Conflict):
            chance.choice([task.handle.resume, task.handle.redo])()
        if chance.random() < 0.5:
            list_groups(OPERATOR)
        with contextlib.suppress(TaskError):
            task.run()
    group_new_failures()
    count_all_failures()

    failures = list_failures(OPERATOR, limit=500).results
    assert len({one.impact for one in failures}) > 1
    for window in ("", "1h", "7d"):
        facets = list_facets(OPERATOR, window=window)
        for name in FACETS:
            raw = Counter(filter(None, (getattr(one, name) for one in failures)))
            assert {one.value: one.count for one in facets[name]} == raw
    for name, value in (("impact", "blocking"), ("category", "tool"), ("cause", "quota")):
        raw = [one for one in failures if getattr(one, name) == value]
        assert list_failures(OPERATOR, limit=500, **{name: value}).results == raw
        groups = list_groups(OPERATOR, **{name: value}).results
        assert {g.id: sum(g.recent) for g in groups} == Counter(one.group for one in raw)

    history, ended = show_overview(OPERATOR, "1h").history, list_tasks(OPERATOR).results
    outcomes = Counter("degraded" if t.degraded else t.status for t in ended if t.ended_at)
    assert +Counter({name: sum(counts) for name, counts in history.tasks.items()}) == outcomes
    assert sum(map(sum, history.failures.values())) == len(failures)


def test_a_group_says_what_is_wrong_and_why_its_pattern_matched():
    @tool(read_only=True, attempts=1)
    def weather() -> None:
        raise Refusal(429, "You exceeded your current quota")

    for _ in range(2):
        stopped(task_of(lambda: weather()))
    group = show_group(OPERATOR, list_groups(OPERATOR).results[0].id)
    assert group.sentence.startswith("`weather` failed 2 times in the last hour: You exceeded")
    assert group.sentence.endswith(group.samples[0].advice)
    assert "quota" in group.evidence[-1], group.evidence
    assert group.blocked_tasks == 2


def test_one_cause_is_one_outage_whatever_its_errors_were():
    statuses = iter([401, 403, 401])

    @tool(read_only=True, dependency=(service := fresh_dependency()), attempts=1)
    def call() -> None:
        raise Refusal(next(statuses))

    @agent
    def buggy() -> None:
        raise KeyError("x")

    for step in (call, call, call, buggy):
        stopped(task_of(lambda: step()))  # noqa: B023 - it runs within this turn
    first, second = show_overview(OPERATOR).outages
    assert (first.dependency, first.tasks, second.tasks) == (service.name, 3, 1)
    assert [len(list_tasks(OPERATOR, **one.filters).results) for one in (first, second)] == [3, 1]


@pytest.mark.only_on("postgres")
def test_a_read_waits_for_the_sweep_that_holds_its_failure(monkeypatch):
    is_held, is_awaited = threading.Event(), threading.Event()

    def sweep():
        with orm(), connections.atomic():
            list(Failure.objects.select_for_update())
            is_held.set()
            is_awaited.wait(30)

    # The workers' own sweeps must leave it alone.
    monkeypatch.setattr(runner, "group_new_failures", lambda: 0)
    monkeypatch.setattr(counting, "_MAX_WAIT_SECONDS", 30)
    clock = SimpleNamespace(**{**vars(time), "sleep": lambda _: is_awaited.set()})
    monkeypatch.setattr(counting, "time", clock)
    buggy = agent(name="buggy")(lambda: {}["x"])
    stopped(task_of(lambda: buggy()))
    threading.Thread(target=sweep).start()
    assert is_held.wait(30)
    assert [group.count for group in list_groups(OPERATOR).results] == [1]
    is_awaited.set()
