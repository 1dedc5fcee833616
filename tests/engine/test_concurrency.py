import asyncio
import threading
import time
from collections import Counter

import pytest

from resilience import Backoff, StepFailed, TaskFailed, agent, current, parallel, sleep, workflow
from tests.support import AT_ONCE, Local, eventually, reaches, shown, step_paths, stopped, task_of


def test_parallel_branches_run_together_under_paths_of_their_own():
    both = threading.Barrier(2, timeout=20)

    @agent
    def meet(name: str) -> str:
        both.wait()
        return name

    @workflow
    def flow() -> tuple[str, str]:
        return parallel(lambda: meet("a") + meet("b"), lambda: meet("c") + meet("d"))

    task = Local(flow)
    assert task.run() == ("ab", "cd")
    assert sorted(step_paths(task)) == [
        f"parallel[{branch}]/{step}" for branch in (0, 1) for step in ("meet", "meet#2")
    ]


def test_map_keeps_order_and_reaches_but_never_passes_its_limit():
    running, peak, three = set(), [], threading.Barrier(3, timeout=20)

    @agent
    def scale(n: int, by: int) -> int:
        running.add(n)
        three.wait()
        peak.append(len(running))
        three.wait()
        running.discard(n)
        return n * by

    flow = workflow(name="flow")(lambda: [scale.map(range(12), limit=3, by=2), scale.map([], by=1)])
    assert flow.run() == [[2 * n for n in range(12)], []]
    assert max(peak) == 3


def test_map_can_collect_errors():
    @agent
    def invert(n: int) -> float:
        return 1 / n

    @workflow
    def flow() -> list[float | str]:
        results = invert.map([1, 0, 2], errors="collect")
        return [one.error_type if isinstance(one, StepFailed) else one for one in results]

    task = Local(flow)
    assert task.run() == [1, "ZeroDivisionError", 0.5]
    assert shown(task).degraded


def test_one_resume_retries_all_of_a_maps_failures_and_keys_follow_a_shifted_list():
    calls, broken, names = Counter(), {"b", "d"}, ["a", "b", "c", "d"]

    @agent
    def read(name: str) -> str:
        calls[name] += 1
        if name in broken:
            raise ValueError(name)
        return name

    task = Local(workflow(name="flow")(lambda: read.map(names, key=str)))
    with pytest.raises(TaskFailed, match=r"`read\[b\]` failed"):
        task.run()
    broken.clear()
    names.insert(0, "new")
    assert task.resume() == names
    assert calls == {"new": 1, "a": 1, "b": 2, "c": 1, "d": 2}


def test_two_items_with_one_key_are_refused():
    echo = agent(name="echo")(lambda x: x)
    with pytest.raises(TaskFailed, match=r"Two steps are named `echo\[x\]`"):
        workflow(name="flow")(lambda: echo.map("xx", key=str)).run()


def test_a_branch_in_backoff_does_not_wait_for_a_slow_neighbour():
    recovered = threading.Event()

    @agent(backoff=Backoff(first=2.2))
    def flaky() -> None:
        if current().attempt == 1:
            raise TimeoutError
        recovered.set()

    slow = agent(name="slow")(lambda: recovered.wait(30))
    assert workflow(name="flow")(lambda: parallel(flaky, slow)).run() == (None, True)


def test_a_task_waits_once_all_its_branches_do_and_keeps_their_work():
    @agent
    def work() -> str:
        time.sleep(0.1)
        return "kept"

    flow = workflow(name="flow")(lambda: parallel(lambda: sleep(7_200), work, lambda: sleep(3_600)))
    task = Local(flow).run_in_background()
    reaches(task, "waiting")
    detail = shown(task)
    assert detail.step == "parallel[2]/sleep"
    assert {step.path: step.output for step in detail.steps}["parallel[1]/work"] == "kept"


def test_async_agents_nest_and_share_one_loop():
    loops, together = set(), asyncio.Barrier(3)

    @agent
    def plain(n: int) -> int:
        return leaf(n)

    @agent
    async def leaf(n: int) -> int:
        loops.add(asyncio.get_running_loop())
        if n < 10:
            await together.wait()
        return n

    @agent
    async def root() -> list[int]:
        async def blocking_call() -> int:
            return plain(3)

        return [*await asyncio.gather(leaf(1), plain.aio(2), blocking_call()), plain(10)]

    task = Local(workflow(name="flow")(lambda: root()))
    assert task.run() == [1, 2, 3, 10]
    assert len(loops) == 1
    assert "root/plain#3/leaf" in step_paths(task)


def test_an_async_agent_is_cancelled_by_its_timeout():
    cancelled = threading.Event()

    @agent(timeout=1, attempts=1)
    async def hang() -> None:
        try:
            await asyncio.sleep(3_600)
        finally:
            cancelled.set()

    with pytest.raises(TaskFailed, match=r"StepTimeout: no answer within its timeout of 1 s"):
        workflow(name="flow")(lambda: hang()).run()
    assert cancelled.wait(20)


def test_giving_up_on_an_awaited_step_abandons_only_that_step():
    @agent
    async def hang() -> None:
        await asyncio.sleep(3_600)

    @agent
    async def quick() -> str:
        return "went on"

    @agent
    async def impatient() -> str:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(hang(), 0.1)
        return await quick()

    assert workflow(name="flow")(lambda: impatient()).run() == "went on"


def test_gathered_steps_keep_their_work_when_one_of_them_waits():
    calls = Counter()

    @agent(backoff=Backoff(first=2.2))
    async def fetch(name: str) -> str:
        calls[name] += 1
        await asyncio.sleep(0.2 if name == "slow" else 0)
        if name == "flaky" and current().attempt == 1:
            raise TimeoutError
        return name

    @agent(backoff=AT_ONCE)
    async def both() -> list[str]:
        return await asyncio.gather(fetch("flaky"), fetch("slow"))

    assert workflow(name="flow")(lambda: both()).run() == ["flaky", "slow"]
    assert calls == {"flaky": 2, "slow": 1}


def test_run_works_inside_a_running_event_loop():
    @agent
    async def answer() -> int:
        return 42

    async def main():
        results.append(workflow(name="flow")(lambda: answer()).run())

    results = []
    threading.Thread(target=asyncio.run, args=(main(),)).start()
    assert eventually(lambda: results) == [42]


def test_many_tasks_at_once_each_get_their_own_checkpoints():
    step = agent(name="step")(lambda n: n + 1)

    @workflow
    def count_up(n: int) -> int:
        for _ in range(10):
            n = step(n)
        return n

    flow = workflow(name="flow")(lambda: count_up.map(range(0, 6_000, 100), limit=60))
    assert flow.run() == list(range(10, 6_000, 100))


def test_many_calls_with_one_input_in_a_coroutine_replay_in_their_order():
    rolls, seen = iter(range(100)), []

    @agent
    def roll() -> int:
        return next(rolls)

    @agent(backoff=AT_ONCE)
    async def play() -> None:
        seen.append([await roll.aio() for _ in range(12)])
        if len(seen) == 1:
            raise KeyError

    task = task_of(lambda: play())
    stopped(task)
    task.resume()
    assert seen == [list(range(12))] * 2
