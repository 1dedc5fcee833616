"""A task that has ended leaves nothing behind in its worker."""

import asyncio
import gc
import weakref

import pytest

from resilience import agent, workflow
from resilience.authoring.runtime import active_scope
from tests.support import eventually

pytestmark = pytest.mark.only_on("sqlite")


@pytest.fixture
def no_collection():
    gc.disable()
    yield
    gc.enable()


def test_a_pass_is_freed_without_a_garbage_collection(no_collection):
    tasks = []

    @agent
    def reply(history: list[str]) -> str:
        tasks.append(weakref.ref(active_scope.get().task.values))
        return "x" * 5_000

    @workflow
    def chat() -> int:
        history = []
        for _ in range(4):
            history.append(reply(history))
        return len(reply.map([history] * 2))

    assert chat.run() == 2
    eventually(lambda: tasks[0]() is None)


def test_the_event_loop_keeps_no_task_that_has_ended():
    tasks = []

    @agent
    async def think() -> None:
        tasks.append(weakref.ref(active_scope.get().task))
        await asyncio.gather(asyncio.sleep(0.001), asyncio.sleep(0))

    @workflow
    async def ponder() -> None:
        await think()

    def is_freed():
        gc.collect()
        return tasks[1]() is None

    # The loop itself may have been made in the context of the first.
    for _ in range(3):
        ponder.run()
    eventually(is_freed)
