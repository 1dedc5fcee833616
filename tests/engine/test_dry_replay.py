"""A dry replay says what new code would do to a task, and calls and writes nothing."""

import asyncio
import contextlib
import os
import socket
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from django.apps import apps

from resilience import File, agent, ask, current, emit, parallel, sleep, tool, workflow
from resilience.db.models import Task
from resilience.engine.replay.dry_replay import Outcome
from resilience.fallback_rules.rule_warnings import counters
from resilience.monitoring.deploy_check import check_open_tasks
from resilience.monitoring.preflight import _open_tasks
from tests.engine.deploying import Deployed
from tests.support import answer, fresh_dependency

HOUR = 3_600
# The heartbeat and the maintenance jobs of the tests' own runner write to these.
_NOT_OF_A_TASK = {"Worker", "JobLease", "Setting", "Definition"}


def every_row():
    counters().send()
    models = apps.get_app_config(Task._meta.app_label).get_models()
    return {
        model.__name__: list(model._default_manager.order_by("pk").values())
        for model in models
        if model.__name__ not in _NOT_OF_A_TASK
    }


@pytest.fixture
def shop():
    """A few steps, with the log of their calls."""

    class Shop:
        log = []  # noqa: RUF012

        @staticmethod
        @agent(name="quote")
        def quote(order: dict) -> int:
            Shop.log.append("quote")
            return 100

        @staticmethod
        @tool(name="pay")
        def pay(cents: int) -> None:
            Shop.log.append("pay")

    return Shop


def waiting_inside(before, **options):
    """Return a workflow whose agent runs `before`, and then waits for a person."""

    @agent(name="helper", **options)
    def helper() -> bool:
        before()
        return ask("Go on?", bool)

    return lambda: helper()


def test_no_table_and_no_target_changes_whatever_the_new_code_does(shop):
    service = fresh_dependency(concurrency=2)
    child = workflow(name="child")(lambda: 1)

    def deploy(is_new):
        @agent(name="price", schema_version=1 + is_new)
        def price() -> int:
            return 1

        @agent(name="helper", dependency=service)
        def helper() -> None:
            emit(f"new: {is_new}")
            if is_new:
                current().now()
            shop.pay.options(key="moved" if is_new else "first")(5)
            ask("Sure?", bool)
            shop.pay(6)

        helper.fallback("path")(agent(name="otherwise")(lambda: None))
        if is_new:
            price.migration(1)(lambda old: old)
        new_work = [lambda: shop.quote({}), child.start, lambda: ask("New?", bool)]
        new_work += [lambda: sleep(HOUR), lambda: File.from_bytes(b"new", "new.txt")]
        return lambda: [price(), parallel(helper, *new_work * is_new)]

    task = Deployed(deploy(False))
    answer(task, "answer", True)
    before, shop.log[:] = every_row(), []
    replay = task.deploy(deploy(True)).replay_dry()
    assert (every_row(), shop.log) == (before, [])
    assert replay.unreached_effects == []
    assert [(one.outcome, one.detail) for one in replay.findings] == [
        (Outcome.UNCHECKED, "Its own code writes to the store.")
    ]


def test_unchanged_code_has_no_finding_wherever_its_tasks_stand(shop):
    @agent(attempts=1)
    def broken() -> None:
        shop.pay(1)
        raise KeyError("a bug")

    @tool(approval=True)
    def close() -> None: ...

    @tool(attempts=1)
    def lost() -> None:
        raise TimeoutError

    child = workflow(name="unserved")(lambda: 1)
    ends = (
        lambda: sleep(HOUR),
        lambda: ask("Sure?", bool),
        close,
        child,
        broken,
        lost,
        lambda: 1 / 0,
    )

    def ending_with(end):
        return lambda: [shop.quote({}), shop.pay(2), end()]

    tasks = [Deployed(ending_with(end)) for end in ends]
    assert [task.status for task in tasks] == [*["waiting"] * 4, "failed", "held", "failed"]
    assert [task.findings() for task in tasks] == [[]] * len(ends)


def test_a_side_effect_that_the_code_has_dropped_is_found_beyond_a_long_sleep(shop):
    task = Deployed(lambda: [shop.pay(5), sleep(HOUR)])
    assert task.deploy(lambda: sleep(HOUR)).findings() == [(Outcome.HOLDS, "pay", "")]


def test_a_new_step_ends_the_replay_and_the_report_says_what_lies_beyond_it(shop):
    task = Deployed(lambda: [shop.pay(5), sleep(HOUR)])
    task.deploy(lambda: [shop.quote({}), shop.pay(5), sleep(HOUR)])
    [check] = _open_tasks()
    assert (check.ok, shop.log) == (True, ["pay"])
    assert check.detail.endswith("the replay ends at `quote`. It has not reached `pay`.")


def test_an_error_in_the_new_code_is_found_inside_an_unfinished_agent():
    task = Deployed(waiting_inside(lambda: None))
    task.deploy(waiting_inside(lambda: {}["typo"]))
    [check] = _open_tasks()
    assert (check.ok, check.detail) == (
        False,
        f"task {task.id} would fail at `helper`. KeyError: 'typo'",
    )


@pytest.mark.only_on("sqlite")
def test_an_agents_own_code_reaches_nothing_outside_even_if_it_hides_the_refusal(tmp_path):
    kept = tmp_path / "kept"
    kept.touch()
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        open_before, (accepted, _) = socket.create_connection(address), server.accept()

        def connect():
            socket.create_connection(address).close()

        def hidden():
            with contextlib.suppress(BaseException):
                connect()

        def on_a_thread():
            (thread := threading.Thread(target=hidden)).start()
            thread.join()

        def in_a_pool():
            with ThreadPoolExecutor() as pool:
                pool.submit(connect).result()

        async def post():
            async with httpx.AsyncClient(trust_env=False, verify=False) as client:
                await client.post("http://{}:{}".format(*address))

        calls = {
            "uses the network": [
                *(connect, hidden, on_a_thread, in_a_pool),
                lambda: open_before.sendall(b"pay"),
                lambda: asyncio.run(post()),
            ],
            "starts or signals a process": [
                lambda: subprocess.run(["touch", tmp_path / "made"], check=True),
                lambda: os.system(f"touch {tmp_path}/made"),
            ],
            "changes a file": [(tmp_path / "made").touch, kept.unlink],
            "uses a database": [lambda: sqlite3.connect(tmp_path / "made")],
        }
        task = Deployed(waiting_inside(lambda: None))
        for what, some in calls.items():
            for call in some:
                found = task.deploy(waiting_inside(call)).replay_dry().findings
                assert {(one.outcome, one.detail) for one in found} == {
                    (Outcome.UNCHECKED, f"Its own code {what}.")
                }
        with open_before, accepted:
            for listener, read in ((server, server.accept), (accepted, lambda: accepted.recv(9))):
                listener.setblocking(False)
                with pytest.raises(BlockingIOError):
                    read()
        assert list(tmp_path.iterdir()) == [kept]
        connect()


@pytest.mark.only_on("postgres")
def test_an_agents_own_connection_to_postgresql_is_refused_too(postgres):
    import psycopg

    with psycopg.connect(postgres.new_database(), autocommit=True) as own:
        task = Deployed(waiting_inside(lambda: None))
        task.deploy(waiting_inside(lambda: own.execute("CREATE TABLE made ()")))
        assert task.findings() == [(Outcome.UNCHECKED, "helper", "")]
        assert own.execute("SELECT to_regclass('made')").fetchone() == (None,)


@pytest.mark.only_on("sqlite")
def test_sleeps_take_no_time_and_a_loop_that_polls_ends(shop):
    def polling():
        while True:
            sleep(HOUR)

    task = Deployed(waiting_inside(lambda: None))
    assert task.deploy(waiting_inside(lambda: time.sleep(HOUR))).findings() == []
    replay = task.deploy(polling).replay_dry()
    assert ([one.outcome for one in replay.findings], replay.timed_out) == (["unchecked"], False)


@pytest.mark.only_on("sqlite")
def test_code_that_hangs_does_not_hang_the_check_and_stays_isolated(tmp_path):
    release, tried = threading.Event(), threading.Semaphore(0)

    def hang():
        release.wait()
        try:
            (tmp_path / "late").touch()
        finally:
            tried.release()

    task = Deployed(waiting_inside(lambda: None))
    for _ in range(4):
        task.flow.start()
    task.run()
    task.deploy(lambda: hang())
    [found] = check_open_tasks(seconds=0.05).disturbances
    release.set()
    assert all(tried.acquire(timeout=30) for _ in range(3))
    assert (len(found.tasks), found.stops_tasks, list(tmp_path.iterdir())) == (5, False, [])
    assert found.finding.detail == "Its own code did not return within 0.05 s."


@pytest.mark.parametrize("together", [False, True])
def test_an_async_workflow_is_replayed_and_its_order_is_not_stored(shop, together):
    async def buy(order):
        await shop.pay.aio(await shop.quote.aio(order) + len(order))

    def version(town):
        async def flow():
            orders = [{"town": town}, {}]
            await (asyncio.gather(*map(buy, orders)) if together else buy(orders[0]))
            await sleep.aio(HOUR)

        return flow

    task = Deployed(version("Bonn"))
    before, shop.log[:] = every_row(), []
    assert task.findings() == []
    [(outcome, path, field)] = task.deploy(version("Kiel")).findings()
    assert (outcome, path.partition("#")[0], field) == ("runs again", "quote", "order.town")
    assert (every_row(), shop.log) == (before, [])
