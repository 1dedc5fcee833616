"""The rollups against the rows that they came from."""

import math
import threading
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

import pytest

from resilience import Backoff, InvalidValue, agent, sleep, tool, workflow
from resilience.db.connections import orm
from resilience.db.database import now
from resilience.db.models import Checkpoint, Failure, Feedback, ModelCall, Restart, Rollup, Task
from resilience.monitoring.feedback import give_feedback
from resilience.monitoring.task_list import matching_tasks
from resilience.slos import measuring, quarterly_report, rollups, targets
from resilience.slos.dashboards import show_dashboard
from resilience.slos.measuring import measure_again, measure_tasks, unmeasured
from tests.objectives.history import move
from tests.support import OPERATOR, VIEWER, Local, Refusal, fresh_dependency, task_of


def board(scope="all", window="30d"):
    measure_tasks()
    shown = show_dashboard(VIEWER, scope, window)
    return shown, {one.objective: one for one in shown.objectives}


def share(objective, scope="all"):
    one = board(scope)[1][objective]
    return one.good, one.events


def rank(values, part):
    return sorted(values)[math.ceil(part * len(values)) - 1]


def took(row):
    return (row.created_at - row.started_at).total_seconds()


def from_the_rows(since, agents):
    """Written from the manual's definitions, with none of the product's own arithmetic."""
    found, sums = defaultdict(list), Counter()
    for task in Task.objects.all():
        done = Checkpoint.objects.filter(task=task, state="done").order_by("id")
        done = {one.path: one for one in done if "/" not in one.path}
        failures = list(Failure.objects.filter(task=task, agent__in=agents).order_by("id"))
        if failures and (began := failures[0].created_at) >= since:
            good = done.get(failures[0].agent)
            found["recovery"].append(
                (good.created_at - began).total_seconds() if good else math.inf
            )
            sums["retries"] += sum(one.action == "retry" for one in failures)
        for restart in Restart.objects.filter(task=task, created_at__gte=since) if failures else ():
            kept = [one for one in done.values() if one.created_at < restart.created_at]
            found["checkpoint_hits"].append(bool(kept))
            sums["seconds"] += sum(map(took, kept))
            calls = ModelCall.objects.filter(task=task, created_at__lt=restart.created_at)
            sums["tokens"] += sum(one.input_tokens + one.output_tokens for one in calls)
        if task.ended_at < since:
            continue
        found["success"].append(task.status == "succeeded")
        if task.status == "succeeded":
            found["full_quality"].append(not task.degraded)
            found["latency"].append((task.ended_at - task.created_at).total_seconds())
        if task.degraded and "judge" in agents:
            rating = Feedback.objects.filter(task=task).first()
            found["acceptance" if rating else "unrated"].append(rating and rating.accepted)
    return found, sums


def test_every_figure_matches_an_independent_calculation(history):
    history.play_many(160, days=40)
    since = now().replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=29)
    # A task that never recovers would otherwise be the p95, which then has no value to compare.
    for task in Task.objects.filter(status="failed").order_by("-ended_at")[2:]:
        task.delete()
    both = ["gather", "judge"]
    scopes = {"all": both, "workflow:errand": both, "team:claims": both}
    for scope, agents in (scopes | {"agent:judge": ["judge"], "team:research": ["gather"]}).items():
        (shown, standing), (rows, sums) = board(scope), from_the_rows(since, agents)
        goods = {name: rows[name] for name in ("acceptance", "checkpoint_hits")}
        goods["recovery"] = [one <= 8 for one in rows["recovery"]]
        if scope in scopes:
            goods |= {name: rows[name] for name in ("success", "full_quality")}
            goods["latency"] = [one <= 60 for one in rows["latency"]]
            latency = shown.figures.latency_p50_seconds, shown.figures.latency_p95_seconds
            assert latency == pytest.approx([rank(rows["latency"], p) for p in (0.5, 0.95)], 0.02)
            assert all(0 < sum(one) < len(one) for one in goods.values())
        for name, good in goods.items():
            assert (standing[name].good, standing[name].events) == (sum(good), len(good)), name
            assert sum(point.events for point in shown.points[name]) == len(good)
        recovery = standing["recovery"]
        assert recovery.p95_seconds == pytest.approx(rank(rows["recovery"], 0.95), 0.02)
        allowed = 0.05 * len(rows["recovery"])
        assert recovery.budget_left == pytest.approx(1 - goods["recovery"].count(False) / allowed)
        assert shown.points["recovery"][-1].budget_left == pytest.approx(recovery.budget_left)
        assert standing["acceptance"].unrated == len(rows["unrated"])
        assert shown.figures.retries_per_failure == sums["retries"] / len(rows["recovery"])
        assert shown.figures.saved_seconds == pytest.approx(sums["seconds"], abs=0.02)
        assert shown.figures.saved_tokens == sums["tokens"]

    steps = Checkpoint.objects.filter(name="gather", state="done", created_at__gte=since)
    latency = board("agent:gather")[0].figures.latency_p95_seconds
    assert latency == pytest.approx(rank(list(map(took, steps)), 0.95), 0.02)
    for point in (one for one in board()[0].points["recovery"] if one.events):
        assert matching_tasks(VIEWER, point=point.point).count() == point.events


def test_a_rating_counts_once_on_its_results_day_however_late_or_often_it_comes(history):
    move(task := history.play("degraded"), days_ago=10)
    assert (share("acceptance"), board()[1]["acceptance"].unrated) == ((0, 0), 1)
    for accepted in (True, False, False, True):
        give_feedback(OPERATOR, task.id, accepted)
        assert (share("acceptance"), board()[1]["acceptance"].unrated) == ((accepted, 1), 0)
    assert board()[0].points["acceptance"][-11].events == 1


def test_a_failure_that_never_recovers_counts_against_it_until_it_does(history):
    task = history.play("abandoned")
    assert (share("recovery"), share("success")) == ((0, 1), (0, 1))
    history.mended.add(task.id)
    task.resume()
    assert [share(name) for name in ("recovery", "success", "checkpoint_hits")] == [(1, 1)] * 3


@pytest.mark.parametrize(
    "where", [(rollups, "_apply"), (measuring, "_events"), (measuring, "_mark")]
)
def test_a_crash_while_measuring_loses_and_doubles_nothing(history, monkeypatch, where):
    history.play("flaky")
    real = getattr(*where)

    def die(*arguments):
        if where[1] != "_mark":
            real(*arguments)
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(*where, die)
        with pytest.raises(SystemExit):
            measure_tasks()
    assert (share("recovery"), share("success")) == ((1, 1), (1, 1))
    assert not unmeasured().exists()


def test_processes_that_measure_at_once_count_each_task_once(history):
    def measure():
        with orm():
            measure_tasks()

    for _ in range(5):
        for task in [history.play("flaky") for _ in range(3)]:
            measure_again(task.id)
        threads = [threading.Thread(target=measure) for _ in range(4)]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
    assert share("recovery") == (15, 15)


def test_a_failed_call_and_the_fallbacks_that_follow_it_are_one_recovery_but_items_are_many():
    @agent(attempts=1)
    def call(n: int) -> int:
        raise Refusal(503)

    @agent
    def answer(n: int) -> int:
        return call(n)

    @answer.fallback("path")
    def spare(n: int) -> int:
        return call(n)

    @answer.fallback("path")
    def plain(n: int) -> int:
        return n

    assert task_of(lambda: answer.map(range(3))).run() == [0, 1, 2]
    assert (Failure.objects.count(), share("recovery")) == (6, (3, 3))


def test_the_counts_outlive_their_tasks(history):
    history.play("late")
    before = board()[0]
    Task.objects.all().delete()
    assert board()[0] == before
    assert before.figures.ended == 1


def test_waking_from_a_timer_is_no_recovery():
    task = Local(workflow(name="flow")(lambda: sleep(0.05)))
    task.run()
    assert [share(name) for name in ("success", "recovery", "checkpoint_hits")] == [
        (1, 1),
        (0, 0),
        (0, 0),
    ]


def test_too_little_data_is_never_green_and_a_target_decides_the_rest(history):
    def state(scope="all"):
        return board(scope)[1]["acceptance"].state

    for _ in range(19):
        history.play("degraded", rating=True)
    assert state() == "too_little_data"
    history.play("degraded", rating=False)
    assert state() == "met"
    targets.set_target(OPERATOR, "acceptance", target=0.99)
    targets.set_target(OPERATOR, "acceptance", scope="team:claims", target=0.9)
    assert [state(one) for one in ("all", "agent:judge", "team:claims")] == [
        "missed",
        "missed",
        "met",
    ]
    targets.reset_target(OPERATOR, "acceptance", scope="team:claims")
    assert state("team:claims") == "missed"
    for wrong in ({"target": 1}, {"target": math.nan}, {"days": 91}, {"seconds": 8.123}):
        with pytest.raises(InvalidValue):
            targets.set_target(OPERATOR, "recovery", **{"target": 0.9} | wrong)


@pytest.mark.parametrize(
    ("hits", "flagged"), [((60, 69, 0), True), ((60, 70, 0), False), ((90, 60, 0), False)]
)
def test_the_report_flags_two_missed_quarters_in_a_row(hits, flagged):
    first = datetime(now().year, (now().month - 1) // 3 * 3 + 1, 1, tzinfo=UTC)
    for days_before, good in zip((95, 1, 0), hits, strict=True):
        counts = f'{{"hits": {good}, "misses": {100 - good}}}'
        start = (first - timedelta(days=days_before)).timestamp()
        Rollup.objects.create(
            scope="team:=odd", seconds=86_400, start=start, counts=counts, latency="{}"
        )
    Rollup.objects.create(scope="team:=odd", seconds=0, start=0, counts="{}", latency="{}")
    report = quarterly_report.quarterly_report(VIEWER, team="=odd")
    [line] = (one for one in report.lines if one.objective == "checkpoint_hits")
    assert [one.good for one in line.quarters] == [0, *hits]
    assert line.missed_twice is flagged
    assert f'"checkpoint_hits","0.7","","{flagged}"'.lower() in quarterly_report.report_as_csv(
        report
    )


def test_a_retry_is_a_call_that_was_made_again():
    calls = Counter()

    def fail_once(name, error):
        calls[name] += 1
        if calls[name] == 1:
            raise error

    @tool(backoff=Backoff(first=0))
    def book() -> bool:
        fail_once("book", TimeoutError())
        return True

    book.lookup(lambda: True)

    @tool(read_only=True, dependency=fresh_dependency(opens_after=1, probe_every=0.1))
    def read() -> None:
        fail_once("read", Refusal(503))

    task_of(lambda: [book(), read()]).run()
    assert calls == {"book": 1, "read": 2}
    retries = [board(f"agent:{name}")[0].figures.retries_per_failure for name in calls]
    assert retries == [0, 1]
