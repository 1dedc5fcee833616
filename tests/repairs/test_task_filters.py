"""Each filter of tasks and of failures finds what its name says."""

from datetime import timedelta
from importlib import import_module
from typing import Annotated

import pytest
from django.apps import apps

from console.templatetags.task_filters import filter_title
from resilience import InvalidValue, Sensitive, StepFailed, agent, tool
from resilience.db.database import now
from resilience.db.models import Assignment, FailureCount, Task, Waiter
from resilience.diagnosis import failure_groups, failure_list, pattern_editing
from resilience.diagnosis.pattern_dry_runs import draft_pattern
from resilience.monitoring.task_list import list_tasks
from tests.support import (
    OPERATOR,
    ROOT,
    Refusal,
    fresh_dependency,
    publish,
    shown,
    stopped,
    task_of,
)


def found(**filters):
    return {one.id for one in list_tasks(OPERATOR, **filters).results}


def failing(*errors, name="call", **options):
    """A stopped task, whose tool raises the next of these errors in each run."""
    left = iter(errors)

    @tool(name=name, read_only=True, attempts=1, **options)
    def call() -> None:
        raise next(left)

    stopped(task := task_of(lambda: call()))
    return task


def groups(**filters):
    return [one.name for one in failure_groups.list_groups(OPERATOR, **filters).results]


def test_a_task_counts_only_under_the_failure_that_stops_it_now():
    service = fresh_dependency()
    same = failing(Refusal(401), dependency=service)
    moved_on = failing(Refusal(401), Refusal(400, "bad postcode"), dependency=service)
    [group] = failure_groups.list_groups(OPERATOR).results
    moved_on.handle.resume()
    stopped(moved_on)

    assert found(group=group.id) == found(step="call") == {same.id, moved_on.id}
    assert found(group=group.id, stopped="true") == {same.id}
    assert found(dependency=service.name, cause="auth") == {same.id}
    assert found(cause="bad_request", resumable="true") == {moved_on.id}
    assert failure_groups.show_group(OPERATOR, group.id).blocked_tasks == 1


def test_a_failure_inside_a_step_stops_its_task_but_a_caught_one_does_not():
    @tool(read_only=True, attempts=1)
    def inner() -> None:
        raise Refusal(402)

    @agent
    def outer() -> None:
        inner()

    @agent
    def out() -> None:
        raise KeyError("x")

    def catches() -> None:
        try:
            out()
        finally:
            with pytest.raises(StepFailed):
                outer()

    stopped(nested := task_of(lambda: outer()))
    stopped(caught := task_of(catches))
    stopped(own := task_of(lambda: {}["x"]))
    assert [found(step=name) for name in ("inner", "out", "flow")] == [
        {task.id} for task in (nested, caught, own)
    ]


def test_tasks_are_found_by_their_end_their_wait_and_their_arm():
    old, new, waits = (failing(Refusal(400)) for _ in range(3))
    Task.objects.filter(id=old.id).update(ended_at=now() - timedelta(hours=3))
    Task.objects.filter(id=waits.id).update(ended_at=None, status="waiting")
    for task in (new, waits):
        Waiter.objects.create(task_id=task.id, dependency="ledger", priority=0)
        Assignment.objects.create(
            experiment_id=7, unit=task.id, task_id=task.id, is_candidate=task is new
        )
    an_hour_ago = (now() - timedelta(hours=1)).isoformat()
    assert found(ended_since="2h") == found(ended_since=an_hour_ago) == {new.id}
    assert found(waits_for="ledger") == found(experiment="7", arm="control") == {waits.id}
    assert found(experiment="7") == {new.id, waits.id}
    for bad in ({"arm": "control"}, {"ended_since": "soon"}, {"stopped": "false"}, {"cause": "x"}):
        with pytest.raises(InvalidValue):
            found(**bad)


def test_a_search_finds_a_status_a_cause_a_dependency_and_an_earlier_message():
    service = fresh_dependency()
    for order in (81_234, 95_678):
        failing(Refusal(401, f"No access to order {order}"), dependency=service, name="charge")
    failing(Refusal(400))
    for text in ("401", "auth", service.name, "order 81234"):
        assert groups(search=text) == ["charge"], text
    assert groups(search="bad request") == ["call"]
    assert groups(dependency=service.name) == ["charge"]


@pytest.mark.only_on("sqlite")
def test_a_new_pattern_is_named_by_its_group_and_credited_only_with_its_own_failures():
    for _ in range(2):
        failing(RuntimeError("The shard is being polished"))
    [group] = failure_groups.list_groups(OPERATOR).results
    draft = draft_pattern(OPERATOR, group.latest_failure) | {"cause": "bug"}
    pattern_editing.save_pattern(OPERATOR, draft)
    detail = failure_groups.show_group(OPERATOR, group.id)
    assert f"`{draft['name']}` now matches" in detail.sentence
    assert detail.current_pattern == draft["name"]

    task = failing(RuntimeError("The shard is being polished"))
    assert len(failure_list.list_failures(OPERATOR, pattern=draft["name"]).results) == 1
    assert pattern_editing.show_pattern(OPERATOR, draft["name"]).failures == 1
    pattern_editing.remove_pattern(OPERATOR, draft["name"])
    assert shown(task).failures[0].pattern_is_deleted


@pytest.mark.only_on("sqlite")
def test_a_draft_from_a_sensitive_step_takes_no_other_tool_s_failures():
    @tool(read_only=True, attempts=1)
    def check_account(iban: Annotated[str, Sensitive]) -> None:
        raise RuntimeError(f"Account {iban} is being polished")

    publish(check_account)
    failing(RuntimeError("Something else"))
    stopped(task := task_of(lambda: check_account("DEXXABCDEF")))
    draft = draft_pattern(OPERATOR, shown(task).failures[0].id) | {"cause": "conflict"}
    assert "DEXX" not in str(draft)
    trial = pattern_editing.save_pattern(OPERATOR, draft, dry_run=True).trial
    assert ([one.name for one in trial.shifts], trial.warnings) == (["check_account"], [])


@pytest.mark.only_on("sqlite")
def test_a_chart_s_point_has_a_title_in_words():
    assert filter_title("point", "recovery workflow:claims 1799049600 3600") == (
        "Recovery time of workflow claims, 2027-01-04 08:00 to 09:00 UTC"
    )


def test_an_upgrade_gives_earlier_counts_their_dependency_and_pattern():
    service = fresh_dependency()
    for _ in range(2):
        failing(Refusal(401), dependency=service)
    failure_groups.list_groups(OPERATOR)
    windows = ("", "1h")
    facets = [failure_list.list_facets(OPERATOR, window=one) for one in windows]
    assert facets[1]["dependency"] == [failure_list.FacetValue(service.name, 2)]
    FailureCount.objects.update(dependency="", pattern="")
    [migration] = (ROOT / "resilience/db/migrations").glob("*_failure_count_facets.py")
    import_module(f"resilience.db.migrations.{migration.stem}").split_counts(apps, None)
    assert [failure_list.list_facets(OPERATOR, window=one) for one in windows] == facets
