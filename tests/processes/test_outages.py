"""PostgreSQL and Redis fail under real workers. No task is lost, and no worker dies."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import redis as redis_client
from django.db import connection
from django.db.transaction import atomic

from resilience.db import connections
from resilience.db.connections import drop_dead_connections, orm
from resilience.db.models import FailureGroup, Setting, Worker
from resilience.errors import StoreUnavailable
from tests.apps.flows import exam, napper, relay
from tests.processes.servers import PgBouncer
from tests.support import APP, cli, eventually, reaches, shown

pytestmark = pytest.mark.only_on("postgres")

# A worker that will not find a task unless Celery delivers a ring.
DEAF_DISPATCHER = {"TEST_DISPATCH_SECONDS": 3_600}


def start_many(diary, label, count=10):
    return [relay.start(diary.folder, [f"{label}{n}", "gate"], ["gate"]) for n in range(count)]


def test_a_ring_through_celery_reaches_the_worker_even_after_redis_restarts(spawn, diary, redis):
    def a_ring_is_answered():
        relay.start(diary.folder, ["rung"], [])
        return diary.entries().count("rung") > before

    spawn.worker(env=DEAF_DISPATCHER)
    before = 0
    eventually(a_ring_is_answered)
    redis.stop(signal.SIGKILL)
    eventually(lambda: Worker.objects.filter(in_flight={}).count() == 2)
    before = len(diary.entries())
    redis.start()
    eventually(a_ring_is_answered)


@pytest.mark.parametrize("fault", ["killed", "flushed", "frozen"])
def test_tasks_start_and_finish_while_redis_is(fault, spawn, diary, redis):
    worker = spawn.worker("--slots", 4)
    tasks = start_many(diary, "before")
    if fault == "killed":
        redis.stop(signal.SIGKILL)
    elif fault == "frozen":
        redis.process.send_signal(signal.SIGSTOP)
    else:
        redis_client.Redis.from_url(redis.url).flushall()
    try:
        tasks += start_many(diary, "during")
        diary.open("gate")
        assert all(task.result(45) for task in tasks)
    finally:
        if fault == "killed":
            redis.start()
        redis.process.send_signal(signal.SIGCONT)
    assert relay.start(diary.folder, ["after"], []).result(45) == [f"after@{worker.pid}"]
    assert len(diary.entries()) == 41


def test_a_worker_starts_and_works_while_redis_is_down(spawn, diary, redis):
    redis.stop()
    try:
        spawn.worker()
        assert relay.start(diary.folder, ["a"], []).result(45)
        assert "FAIL broker" in cli("check", "--app", APP, ok=False)
    finally:
        redis.start()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT], ids=["restart", "crash"])
def test_steps_that_finish_while_postgres_is_down_are_saved_afterwards(how, spawn, diary, postgres):
    workers = [spawn.worker(), spawn.worker()]
    health = f"{spawn.serve('web', '--port', 0).address}/healthz"
    tasks = start_many(diary, "task", 20)
    eventually(lambda: len(diary.entries()) == 40)
    postgres.stop(how)
    try:
        diary.open("gate")
        eventually(lambda: all("is waiting" in worker.output for worker in workers))
        assert httpx.get(health, timeout=30).status_code == 503
    finally:
        postgres.start()
        connection.close()
        drop_dead_connections()
    assert all(task.result(45) for task in tasks)
    assert len(diary.entries()) == 40
    assert not any(shown(task).failures for task in tasks)
    assert relay.start(diary.folder, ["after"], []).result(45)
    assert [worker.poll() for worker in workers] == [None, None]
    eventually(lambda: httpx.get(health, timeout=30).status_code == 200)


def test_behind_pgbouncer_a_worker_relies_on_its_lease(spawn, diary, postgres):
    with PgBouncer(postgres) as pooler:
        url = postgres.url(connection.settings_dict["NAME"])
        pooled = url.replace(f":{postgres.port}/", f":{pooler.port}/")
        worker = spawn.worker(env={"RESILIENCE_DATABASE_URL": pooled})
        diary.open("gate")
        assert all(task.result(45) for task in start_many(diary, "task", 30))
        assert not Worker.objects.get(pid=worker.pid).has_presence
        worker.terminate()
        worker.wait(30)


def test_a_process_that_freezes_in_a_transaction_loses_its_locks(monkeypatch):
    is_frozen, thaws = threading.Event(), threading.Event()

    def freeze():
        with orm(), connections.atomic():
            Setting.write("contended", "frozen")
            is_frozen.set()
            thaws.wait(40)
            Setting.write("contended", "thawed")

    with ThreadPoolExecutor(1) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(connections, "LEASE_SECONDS", 1)
            frozen = pool.submit(freeze)
            assert is_frozen.wait(30)
        Setting.write("contended", "another's")
        thaws.set()
        with pytest.raises(StoreUnavailable):
            frozen.result()
    assert Setting.read("contended") == "another's"


def test_a_lock_on_a_group_of_failures_holds_up_no_timer(spawn, diary):
    spawn.worker()
    reaches(exam.start(diary.folder), "failed")
    eventually(FailureGroup.objects.exists)
    # Django's own, which has no time limit.
    with atomic():
        list(FailureGroup.objects.select_for_update())
        reaches(exam.start(diary.folder), "failed")
        assert napper.start(2).result(45)
