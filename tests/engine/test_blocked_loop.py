import asyncio
import sys
import threading
import time

import pytest

from resilience import agent, tool, workflow
from resilience.db.models import Effect
from resilience.engine import blocked_loop, interruption
from resilience.monitoring.worker_list import list_workers
from tests.support import OPERATOR, Local, eventually, shown, stopped

pytestmark = pytest.mark.only_on("sqlite")


def task_calling(name, function):
    return Local(workflow(name=name)(lambda: function()))


def next_line():
    return f"test_blocked_loop.py:{sys._getframe(1).f_lineno + 1}"


def test_neighbours_are_not_charged_for_a_block_and_its_line_is_reported():
    waiting, places, sent = [], [], []
    is_over = asyncio.Event()

    async def answer():
        waiting.append(True)
        await is_over.wait()
        await asyncio.sleep(0.01)

    @tool(read_only=True, timeout=1, attempts=1)
    async def read() -> str:
        # As a client's own timeout would.
        async with asyncio.timeout(1):
            await answer()
        return "read"

    @agent(timeout=1, attempts=1)
    def around() -> str:
        return read()

    @tool(timeout=1, lands_within=1.2)
    async def send() -> str:
        await answer()
        sent.append(True)
        return "sent"

    @workflow
    async def impatient() -> str:
        await asyncio.wait_for(answer(), 1)
        return "in time"

    @agent
    async def blocker() -> None:
        waiting.append(True)
        while len(waiting) < 4:
            await asyncio.sleep(0.005)
        places.append(next_line())
        time.sleep(1.3)
        is_over.set()

    reader, sender = task_calling("reads", around), task_calling("sends", send)
    task_calling("blocks", blocker).run_in_background()
    eventually(lambda: waiting)
    sender.run_in_background()
    flow = Local(impatient).run_in_background()
    assert (reader.run(), sender.handle.result(30), sent) == ("read", "sent", [True])
    assert flow.handle.result(30) == "in time"
    assert shown(reader).failures == shown(sender).failures == []
    effect = Effect.objects.get(task_id=sender.id)
    assert effect.lands_by_at > effect.ended_at

    def reported():
        lines = [one for worker in list_workers(OPERATOR) for one in worker.loop_blockers]
        return [one for one in lines if one.place.endswith(places[0]) and one.longest_seconds > 0.5]

    assert [(one.step, one.times) for one in eventually(reported)] == [("blocker", 1)]


def test_a_step_that_blocks_times_out_with_its_line_and_cleans_up(monkeypatch):
    monkeypatch.setattr(interruption, "INTERRUPT_AFTER_SECONDS", 0)
    places, cleaned = [], threading.Event()

    @agent(timeout=0.6, attempts=1)
    async def blocker() -> None:
        try:
            places.append(next_line())
            all(time.sleep(0.01) is None for _ in range(6_000))
        finally:
            for _ in range(20):
                time.sleep(0.01)
            cleaned.set()

    reason = stopped(task_calling("blocks", blocker))
    assert "no answer within its timeout of 0.6 s. It blocked the event loop at " in reason
    assert places[0] in reason
    assert cleaned.wait(20)


def test_neighbours_move_to_a_new_loop_if_a_call_never_returns(monkeypatch):
    monkeypatch.setattr(blocked_loop, "GIVE_UP_AFTER_SECONDS", 0.1)
    loops, never = [], threading.Event()

    @agent(attempts=1)
    async def neighbour() -> str:
        loops.append(asyncio.get_running_loop())
        await asyncio.sleep(60 if len(loops) == 1 else 0)
        return "done"

    @agent(timeout=0.3, attempts=1)
    async def blocker() -> None:
        never.wait()

    task = task_calling("waits", neighbour).run_in_background()
    eventually(lambda: loops)
    try:
        stopped(task_calling("blocks", blocker))
        assert task.handle.result(30) == "done"
    finally:
        never.set()
    assert loops[0] is not loops[1]
    assert shown(task).failures == []
