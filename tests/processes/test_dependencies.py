"""What several workers share: a breaker, a limit, a repair and the patterns."""

import time

import pytest

from resilience import TaskFailed
from resilience.db.models import Failure, Task
from resilience.dependencies.operator_controls import set_limits
from tests.apps.flows import convert, exchange
from tests.support import OPERATOR, add_pattern, breaker_of, eventually, shown


@pytest.fixture
def workers(spawn):
    return [spawn.worker("--slots", 8) for _ in range(2)]


def test_a_dead_dependency_gets_only_probes_and_every_task_outlasts_it(workers, diary):
    diary.open("down")
    tasks = [convert.start(diary.folder) for _ in range(60)]
    eventually(lambda: breaker_of(exchange).waiting >= 58)
    began, calls_before = time.monotonic(), len(diary.entries())
    eventually(lambda: len(diary.entries()) >= calls_before + 3)
    assert len(diary.entries()) - calls_before <= (time.monotonic() - began) / 0.5 + 2
    diary.open("up")
    assert [task.result(45) for task in tasks] == ["1.07"] * 60
    assert Failure.objects.filter(waived=False).count() < 5


def test_a_dead_worker_gives_up_its_seat(workers, diary):
    set_limits(OPERATOR, exchange.name, None, 1)
    # Longer than a worker trusts its copy of the limits.
    time.sleep(0.1)
    diary.open("slow")
    tasks = [convert.start(diary.folder) for _ in range(4)]
    eventually(lambda: breaker_of(exchange).waiting == 3 and diary.entries())
    assert diary.entries() == ["quote"]
    next(worker for worker in workers if diary.entries(by=worker)).kill()
    eventually(lambda: len(diary.entries()) == 2)
    diary.open("done")
    assert [task.result(45) for task in tasks] == ["1.07"] * 4


def test_one_worker_repairs_a_key_and_all_of_them_use_the_new_one(workers, diary):
    diary.open("expired")
    tasks = [convert.start(diary.folder) for _ in range(30)]
    assert [task.result(45) for task in tasks] == ["1.07"] * 30
    assert diary.entries().count("repair") == 1
    assert not Task.objects.exclude(degraded="").exists()


def test_a_new_pattern_reaches_a_running_worker(spawn, diary):
    spawn.worker()
    diary.open("polishing")

    def attempts():
        task = convert.start(diary.folder)
        with pytest.raises(TaskFailed):
            task.result(45)
        return shown(task).failure_count

    assert attempts() == 1
    add_pattern(keywords="being polished", cause="conflict")
    eventually(lambda: attempts() == 3)
