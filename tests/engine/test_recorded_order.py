"""A task with a recorded order is stopped, copied, stored and checked like any other."""

import asyncio
import concurrent.futures as futures
import gc
import threading

import pytest

from resilience import agent, ask, current, workflow
from resilience.archive.checkpoint_search import list_checkpoints
from resilience.archive.export_format import check_export
from resilience.archive.task_export import export_task
from resilience.db.connections import off_thread
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.models import Checkpoint, Task
from resilience.engine.event_loop import shared_loop
from resilience.repair.fork import fork_task
from resilience.repair.task_actions import cancel_task, pause_task
from tests.engine.deploying import Deployed
from tests.engine.test_asyncio import Race, passes_of
from tests.storage.lending import archive
from tests.support import OPERATOR, Local, answer, eventually, reaches, run_here

pytestmark = pytest.mark.only_on("sqlite")


def racing(race):
    async def program():
        seen = []
        for finished in asyncio.as_completed([race.quote.aio(name) for name in "abc"]):
            seen.append(race.saw(await finished))
        return "".join(seen)

    return program


def racing_on_a_pool(race):
    def one(name):
        return race.quote(name), current().uuid()

    def program():
        with futures.ThreadPoolExecutor(3) as pool:
            jobs = futures.as_completed([pool.submit(one, name) for name in "abc"])
            return [(race.saw(name), own) for name, own in (job.result() for job in jobs)]

    return program


@pytest.mark.parametrize("inside", ["loop", "pool"])
def test_a_race_inside_a_coroutine_s_thread_has_the_same_winner(inside):
    race = Race("cab")
    job = racing_on_a_pool(race) if inside == "pool" else lambda: asyncio.run(racing(race)())

    async def program():
        return await asyncio.to_thread(job)

    assert [one[0] for one in passes_of(program)[0]] == list("cab")
    assert set(race.calls.values()) == {1}


@pytest.mark.parametrize("first", ["loop", "pool"])
def test_a_race_is_stored_before_a_step_of_another_kind_of_concurrency_starts(first):
    race = Race("cab")

    @agent
    def count_ends() -> int:
        stored = Checkpoint.objects.filter(task_id=current().task_id, kind="order")
        return off_thread(lambda: sum(part.output.count('["end",') for part in stored))

    @workflow
    def flow() -> int:
        if first == "pool":
            racing_on_a_pool(race)()
            return asyncio.run(count_ends.aio())
        asyncio.run(racing(race)())
        with futures.ThreadPoolExecutor() as pool:
            return pool.submit(count_ends).result()

    assert flow.run() == 3


def test_an_agent_s_coroutines_wake_in_the_same_order():
    delays = iter([0.2, 0.001, 0.001, 0.05, 0.001, 0.05])

    async def program():
        async def one(name):
            await asyncio.sleep(next(delays))
            woken.append(name)

        woken = []
        await asyncio.gather(one("a"), one("b"))
        return woken

    assert sorted(passes_of(program, "agent")[0]) == ["a", "b"]


def test_a_fork_an_archive_and_an_export_keep_the_order():
    race, after = Race("cab"), agent(name="after")(lambda seen: seen)

    @workflow
    async def flow() -> str:
        return await after.aio(await racing(race)())

    task = Local(flow)
    assert task.run() == "cab"
    for _ in ("in the database", "in the archive"):
        assert {one.kind for one in list_checkpoints(OPERATOR).results} == {"agent"}
        archive()
    with run_here() as run:
        fork = run(flow, fork_task(OPERATOR, task.id, "after"))
        assert fork.result(30) == "cab"
    key = keyring().public[keyring().key_id].hex()
    for one in (task, fork):
        assert not check_export(export_task(OPERATOR, one.id), key).faults
    assert set(race.calls.values()) == {1}


def test_check_follows_the_order_and_finds_a_changed_call():
    race, after = Race("cab"), agent(name="after")(lambda seen: seen)

    def version(suffix):
        async def flow():
            return await asyncio.gather(after.aio(await racing(race)() + suffix), ask.aio("Go?"))

        return flow

    task = Deployed(version(""))
    assert task.deploy(version("")).findings() == []
    assert task.deploy(version("!")).findings() == [("runs again", "after", "seen")]
    answer(task.deploy(version("")), "answer", True)
    assert (task.run().output, set(race.calls.values())) == (["cab", True], {1})


@pytest.mark.parametrize("stop", ["cancel", "pause", "deadline"])
def test_stopping_a_task_ends_its_waiting_coroutines_quietly(stop, caplog):
    began, may_end, ended = threading.Event(), threading.Event(), []

    @agent
    async def slow() -> None:
        began.set()
        while not may_end.is_set():
            await asyncio.to_thread(may_end.wait, 0.01)

    async def until_stopped(waiting):
        try:
            await waiting
            await marker.aio()
        finally:
            ended.append(waiting)

    @workflow
    async def flow() -> None:
        waits = (slow.aio(), ask.aio("Go?"), asyncio.sleep(3_600), asyncio.Event().wait())
        await asyncio.gather(*map(until_stopped, waits))

    marker = agent(name="marker")(lambda: None)
    loop = shared_loop().watchdog.loop
    before = asyncio.all_tasks(loop)
    task = Local(flow).run_in_background()
    assert began.wait(30)
    if stop == "cancel":
        cancel_task(OPERATOR, task.id)
    elif stop == "pause":
        pause_task(OPERATOR, task.id)
        may_end.set()
    else:
        Task.objects.filter(id=task.id).update(deadline_at=now())
    reaches(task, {"cancel": "cancelled", "pause": "held", "deadline": "failed"}[stop])
    eventually(lambda: len(ended) == 4 and asyncio.all_tasks(loop) <= before)
    ended.clear()
    gc.collect()
    assert [record.message for record in caplog.records if record.name == "asyncio"] == []
