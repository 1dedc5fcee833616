"""Concurrent code sees on a replay what it saw on the first pass."""

import asyncio
import concurrent.futures as futures
import itertools
import threading
import time
from collections import Counter
from multiprocessing.pool import ThreadPool

import pytest

from resilience import TaskFailed, agent, ask, current, saga, sleep, tool, workflow
from resilience.repair.editing import edit_checkpoint
from resilience.repair.rewind import preview_rewind, rewind_task
from tests.support import (
    AT_ONCE,
    OPERATOR,
    Local,
    answer,
    eventually,
    items_of,
    reaches,
    shown,
    step_paths,
)

pytestmark = pytest.mark.only_on("sqlite")


class Race:
    """Steps that finish in the order given, which is not the order in which they are called."""

    def __init__(self, order):
        self.calls, self.sent, numbers = Counter(), [], itertools.count()
        turn = {name: threading.Event() for name in order}
        turn[order[0]].set()

        @agent
        def quote(name: str) -> str:
            self.calls[name] += 1
            while not (name in turn and turn[name].wait(0.01)) and not current().abandoned:
                time.sleep(0.002)
            return name

        @tool
        def open_folder() -> int:
            self.sent.append(number := next(numbers))
            return number

        def saw(name):
            """Let the next step finish, now that the code has seen this one."""
            for following in order[order.index(name) + 1 :][:1]:
                turn[following].set()
            return name

        self.quote, self.open_folder, self.saw = quote, open_folder, saw


def passes_of(program, where="workflow", times=2):
    """Run a program, fail the task after it, and resume it. Returns what each pass saw."""
    seen = []

    def note(value):
        seen.append(value)
        if len(seen) <= times:
            raise KeyError

    async def in_coroutine():
        value = await program()
        await marker.aio()
        note(value)

    def in_thread():
        value = asyncio.run(program()) if asyncio.iscoroutinefunction(program) else program()
        marker()
        note(value)

    marker = agent(name="marker")(lambda: None)
    if where == "agent":
        inner = agent(name="outer")(in_coroutine)
        task = Local(workflow(name="flow")(lambda: inner()))
    else:
        task = Local(workflow(name="flow")(in_coroutine if where == "workflow" else in_thread))
    for _ in range(times):
        with pytest.raises(TaskFailed, match="KeyError"):
            task.run()
        task.handle.resume()
    task.run()
    assert all(one == seen[0] for one in seen), seen
    return seen[0], task


PLACES = pytest.mark.parametrize("where", ["workflow", "agent", "own loop"])


@PLACES
def test_each_coroutine_keeps_its_own_ids_and_effects(where):
    race = Race("dcba")

    async def one(name):
        await race.quote.aio(name)
        found = name, current().uuid(), await race.open_folder.aio()
        race.saw(name)
        return found

    async def program():
        return await asyncio.gather(*map(one, "abcd"))

    seen, task = passes_of(program, where)
    assert [folder for _, _, folder in seen] == [3, 2, 1, 0]
    assert race.sent == [0, 1, 2, 3]
    assert set(race.calls.values()) == {1}
    assert not [path for path in step_paths(task) if "@" in path]


@PLACES
def test_as_completed_gives_the_same_order(where):
    race = Race("ceadb")

    async def one(name):
        return await race.quote.aio(name), current().uuid()

    async def program():
        seen = []
        for finished in asyncio.as_completed([one(name) for name in "abcde"]):
            seen.append(await finished)
            race.saw(seen[-1][0])
        return seen

    assert "".join(name for name, _ in passes_of(program, where)[0]) == "ceadb"


@PLACES
def test_the_losers_of_a_race_are_not_run_again(where):
    race = Race("b")

    async def program():
        tasks = [asyncio.create_task(race.quote.aio(name)) for name in "abc"]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        await asyncio.wait(pending)
        return [task.result() for task in done], [tasks.index(task) for task in pending]

    assert passes_of(program, where)[0][0] == ["b"]
    assert set(race.calls.values()) == {1}


@pytest.mark.parametrize("where", ["workflow", "agent"])
@pytest.mark.parametrize("way", ["wait_for", "timeout", "wait", "sleep"])
def test_a_timeout_that_fired_fires_again(way, where):
    race = Race("zb")

    async def program():
        slow = asyncio.ensure_future(race.quote.aio("b"))
        try:
            if way == "wait_for":
                await asyncio.wait_for(asyncio.shield(slow), 0.03)
            elif way == "timeout":
                async with asyncio.timeout(0.03):
                    await asyncio.shield(slow)
            elif way == "wait":
                await asyncio.wait([slow], timeout=0.03)
            else:
                await asyncio.sleep(0.03)
        except TimeoutError:
            pass
        was_late = not slow.done()
        race.saw("z")
        return was_late, await slow

    assert passes_of(program, where)[0] == (True, "b")
    assert race.calls == {"b": 1}


def test_a_task_group_cancels_the_same_steps_again():
    race = Race("a")

    async def fails():
        await race.quote.aio("a")
        raise ValueError

    async def never_sends():
        await race.quote.aio("stuck")
        await race.open_folder.aio()

    async def program():
        with pytest.raises(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(one()) for one in (never_sends, fails)]
        return [task.cancelled() for task in tasks]

    assert passes_of(program)[0] == [True, False]
    assert race.sent == []


def test_consumers_of_a_queue_take_the_same_items():
    race = Race("bcdea")

    async def program():
        queue, taken = asyncio.Queue(), []

        async def consume(number):
            while True:
                taken.append((number, race.saw(await race.quote.aio(await queue.get()))))
                queue.task_done()

        consumers = [asyncio.create_task(consume(number)) for number in range(2)]
        for name in "abcde":
            queue.put_nowait(name)
        await queue.join()
        for consumer in consumers:
            consumer.cancel()
        return taken

    assert passes_of(program)[0] == [(1, "b"), (1, "c"), (1, "d"), (1, "e"), (0, "a")]
    assert set(race.calls.values()) == {1}


def test_jobs_on_threads_keep_their_ids_and_their_order():
    race = Race("cab")

    def one(name):
        return race.quote(name), current().uuid()

    async def program():
        seen = []
        for finished in asyncio.as_completed([asyncio.to_thread(one, name) for name in "abc"]):
            seen.append(await finished)
            race.saw(seen[-1][0])
        return seen

    assert "".join(name for name, _ in passes_of(program, "agent")[0]) == "cab"


def test_a_coroutine_that_is_slower_on_the_replay_keeps_its_result():
    rolls, delays = itertools.count(), iter([0, 0.02, 0.05, 0, 0.05, 0])
    roll = agent(name="roll")(lambda: next(rolls))

    async def one():
        # Stands for a request of the agent's own, whose time nothing records.
        await asyncio.to_thread(time.sleep, next(delays))
        return await roll.aio()

    async def program():
        return await asyncio.gather(one(), one())

    assert sorted(passes_of(program, "agent")[0]) == [0, 1]


@pytest.mark.parametrize("way", ["as_completed", "wait", "imap_unordered"])
def test_a_pool_s_jobs_finish_in_the_same_order(way):
    race = Race("cadb")

    def program():
        if way == "imap_unordered":
            with ThreadPool(4) as pool:
                return [race.saw(name) for name in pool.imap_unordered(race.quote, "abcd")]
        with futures.ThreadPoolExecutor(4) as pool:
            left, seen = {pool.submit(race.quote, name) for name in "abcd"}, []
            if way == "as_completed":
                return [race.saw(one.result()) for one in futures.as_completed(left)]
            while left:
                done, left = futures.wait(left, return_when=futures.FIRST_COMPLETED)
                seen += [race.saw(one.result()) for one in done]
            return seen

    assert "".join(passes_of(program, "thread")[0]) == "cadb"


def test_a_job_that_was_cancelled_in_the_queue_does_not_run_on_a_replay():
    race = Race("za")

    def program():
        with futures.ThreadPoolExecutor(1) as pool:
            first, second = pool.submit(race.quote, "a"), pool.submit(race.open_folder)
            is_late = not futures.wait([first], timeout=0.02).done
            time.sleep(0.05)
            was_cancelled = second.cancel()
            race.saw("z")
            return is_late, was_cancelled, first.result()

    assert passes_of(program, "thread")[0] == (True, True, "a")
    assert race.sent == []


def test_a_retry_runs_a_step_again_whose_timeout_had_failed_the_agent():
    calls = Counter()

    @agent
    async def fetch() -> str:
        calls["fetch"] += 1
        await asyncio.sleep(3_600 if calls["fetch"] == 1 else 0)
        return "fetched"

    @agent(backoff=AT_ONCE)
    async def impatient() -> str:
        fetching = asyncio.ensure_future(fetch.aio())
        while not calls:
            await asyncio.to_thread(time.sleep, 0.002)
        return await asyncio.wait_for(fetching, 0.01 if current().attempt == 1 else 30)

    assert workflow(name="flow")(lambda: impatient()).run() == "fetched"


def test_a_resume_runs_a_step_again_whose_timeout_had_failed_the_workflow():
    race, limits = Race("za"), [30, 0.02]

    @workflow
    async def flow() -> str:
        return await asyncio.wait_for(race.quote.aio("a"), limits.pop())

    task = Local(flow)
    with pytest.raises(TaskFailed, match="TimeoutError"):
        task.run()
    race.saw("z")
    assert task.resume() == "a"


def test_a_question_does_not_stop_the_coroutines_beside_it():
    race = Race("a")

    async def work():
        return [await race.quote.aio("a"), await race.open_folder.aio()]

    @workflow
    async def flow() -> list:
        async with asyncio.TaskGroup() as group:
            tasks = group.create_task(ask.aio("Go?")), group.create_task(work())
        return [task.result() for task in tasks]

    task = Local(flow).run_in_background()
    reaches(task, "waiting")
    assert race.sent == [0]
    answer(task, "answer", True)
    reaches(task, "succeeded")
    assert shown(task).output == [True, ["a", 0]]


def test_a_question_that_loses_a_race_leaves_the_inbox():
    race, go_on = Race("za"), threading.Event()
    hold = agent(name="hold")(lambda: go_on.wait(30))

    @workflow
    async def flow() -> str:
        asking, working = map(asyncio.ensure_future, (ask.aio("Go?"), race.quote.aio("a")))
        done, _ = await asyncio.wait([asking, working], return_when=asyncio.FIRST_COMPLETED)
        asking.cancel()
        await asyncio.wait([asking])
        await hold.aio()
        return done.pop().result()

    task = Local(flow).run_in_background()
    eventually(lambda: items_of(task))
    race.saw("z")
    eventually(lambda: not items_of(task))
    go_on.set()
    reaches(task, "succeeded")


def test_asyncio_s_timeout_around_a_wait_survives_the_wait():
    @workflow
    async def flow() -> str:
        try:
            return await asyncio.wait_for(ask.aio("Which?", str), 1.3)
        except TimeoutError:
            return "nobody answered"

    task = Local(flow).run_in_background()
    reaches(task, "waiting")
    reaches(task, "succeeded")
    assert (shown(task).output, items_of(task)) == ("nobody answered", [])


def test_a_step_that_nobody_awaits_still_runs():
    race = Race("a")

    @workflow
    async def flow() -> None:
        left.extend(map(asyncio.ensure_future, (race.open_folder.aio(), sleep.aio(3_600))))

    left = []
    flow.run()
    assert race.sent == [0]


def test_an_async_workflow_has_sagas_children_and_awaitable_handles():
    undone = []

    @tool
    def book(name: str) -> str:
        return name

    @book.undo
    def cancel_booking(result: str) -> None:
        undone.append(result)

    @workflow
    async def child(n: int) -> int:
        await sleep.aio(0)
        return n * 2

    async def trip(name):
        with saga():
            await book.aio(name)
            if name == "hotel":
                raise ValueError

    @workflow
    async def parent() -> list[int]:
        await asyncio.gather(trip("flight"), trip("hotel"), return_exceptions=True)
        handle = await child.start.aio(1)
        return [*await asyncio.gather(child.run.aio(2), child(3)), await handle.result.aio()]

    async def main():
        handle = await parent.options(key="k").start.aio()
        await sleep.aio(0)
        return await parent.options(key="k").run.aio(), await handle.result.aio(timeout=30)

    with futures.ThreadPoolExecutor() as outside:
        assert outside.submit(asyncio.run, main()).result() == ([4, 6, 2], [4, 6, 2])
    assert undone == ["hotel"]


def test_an_edit_keeps_the_order_and_reruns_only_what_it_reaches():
    race, shouted = Race("ba"), []

    @agent
    def shout(text: str) -> str:
        shouted.append(text)
        return text.upper()

    @workflow
    async def flow() -> list[str]:
        async def one(name):
            seen.append(await shout.aio(await race.quote.aio(name)))
            race.saw(name)

        seen = []
        await asyncio.gather(one("a"), one("b"))
        return seen

    task = Local(flow)
    assert task.run() == ["B", "A"]
    edit_checkpoint(OPERATOR, task.id, "quote#2", {".": "x"}, "A test.")
    assert task.run() == ["X", "A"]
    assert shouted == ["b", "a", "x"]
    assert not [one for one in preview_rewind(OPERATOR, task.id, "@input").steps if "@" in one.path]
    rewind_task(OPERATOR, task.id, "@input")
    assert sorted(task.run()) == ["A", "B"]


def test_a_deploy_from_gather_to_a_loop_runs_nothing_again():
    race, is_deployed = Race("ba"), []

    async def one(name):
        return race.saw(await race.quote.aio(name))

    async def program():
        if is_deployed:
            return [await one(name) for name in "ab"]
        is_deployed.append(True)
        return await asyncio.gather(one("a"), one("b"))

    assert passes_of(program)[0] == ["a", "b"]
    assert race.calls == {"a": 1, "b": 1}
