import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from resilience import InvalidValue, agent, workflow
from resilience.db.connections import orm
from resilience.db.database import now
from resilience.db.models import Schedule, Task
from resilience.tasks.cron import next_due
from resilience.worker.in_process import local_runner
from resilience.worker.scheduled_starts import start_due
from resilience.workflows import schedules
from resilience.workflows.workflow_actions import pause_workflow, release_workflow
from tests.apps.flows import napper, welcome
from tests.support import OPERATOR, Local, cli, eventually, publish, reaches, shown


@pytest.fixture
def digest():
    @workflow
    def digest(team: str) -> str:
        return team

    publish(digest)
    return digest


def save(**changes):
    fields = {"workflow": "digest", "cron": "0 9 * * *", "input": {"team": "ops"}, **changes}
    schedules.save_schedule(OPERATOR, "daily", **fields)


def come_due(ago):
    Schedule.objects.update(next_at=now() - timedelta(days=ago))


def look(_=None):
    with orm():
        start_due(lambda _: None)


def test_a_paused_workflow_stops_between_steps_and_goes_on_when_released():
    ran, gate = [], threading.Event()

    @agent
    def leg(n: int) -> None:
        ran.append(n)
        gate.wait(30)

    @workflow
    def trek() -> None:
        for n in range(3):
            leg(n)

    running = Local(trek).run_in_background()
    eventually(lambda: ran)
    pause_workflow(OPERATOR, "trek", "a migration")
    eventually(lambda: all(one.task.leaving for one in local_runner()._passes))
    gate.set()
    reaches(running, "queued")
    threading.Thread(target=trek.run, daemon=True).start()
    eventually(lambda: Task.objects.filter(status="queued").count() == 2)
    assert (ran, "is paused" in shown(running).reason) == ([0], True)

    release_workflow(OPERATOR, "trek")
    eventually(lambda: Task.objects.filter(status="succeeded").count() == 2)
    assert sorted(ran) == [0, 0, 1, 1, 2, 2]


def test_each_turn_starts_one_task_however_many_workers_look(digest):
    save(subject="ops")
    look()
    assert not Task.objects.exists()
    come_due(ago=3)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(look, range(6)))
    task = Task.objects.get()
    assert (task.input, task.subject) == ('{"team":"ops"}', "ops")
    assert Schedule.objects.get().next_at > now()


def test_a_crash_after_the_start_does_not_start_another(digest):
    save()
    come_due(ago=1)
    due_at = Schedule.objects.get().next_at
    look()
    Schedule.objects.update(next_at=due_at, last_task_id=None)
    look()
    assert Task.objects.count() == 1


@pytest.mark.parametrize(("overlaps", "count"), [(False, 1), (True, 2)])
def test_a_turn_is_skipped_while_the_last_task_is_going(digest, overlaps, count):
    save(overlaps=overlaps)
    for ago in (2, 1):
        come_due(ago)
        look()
    assert Task.objects.count() == count


def test_a_schedule_that_is_off_is_never_due(digest):
    save()
    schedules.switch_schedule(OPERATOR, "daily", False)
    assert schedules.show_schedule(OPERATOR, "daily").next_at is None
    save(zone=" asia/tokyo ")
    assert schedules.show_schedule(OPERATOR, "daily").next_at.hour == 0


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "0 0 31 2 *"}, "Bad day"),
        ({"zone": "../../etc/passwd"}, "not a time zone"),
        ({"input": {"tema": "ops"}}, "team"),
    ],
)
def test_a_bad_schedule_is_refused_by_name(digest, change, why):
    with pytest.raises(InvalidValue, match=why):
        save(**change)


@pytest.mark.parametrize(
    "start", [datetime(2027, 3, 26, tzinfo=UTC), datetime(2027, 10, 29, tzinfo=UTC)]
)
def test_a_daily_time_comes_once_a_day_when_the_clocks_change(start):
    days, moment = [], start
    for _ in range(5):
        moment = next_due("30 2 * * *", "Europe/Berlin", moment)
        days.append((moment - start).days)
    assert days == [0, 1, 2, 3, 4]


def test_a_real_worker_starts_a_schedule_and_obeys_a_pause(spawn):
    spawn.worker()
    cli(
        "schedules",
        "nap",
        "--workflow",
        "napper",
        "--cron",
        "0 0 1 1 *",
        "--input",
        '{"seconds": 0}',
    )
    cli("workflows", "napper", "--pause")
    come_due(ago=1)
    task = napper.task(eventually(lambda: Schedule.objects.get().last_task_id))
    welcome.start("Bo").result(45)
    assert task.status() == "queued"
    cli("workflows", "napper", "--release")
    assert task.result(45) == "awake"
