"""Whatever hosts compare uses the database's clock, whatever a host's own clock says."""

import asyncio
import re
import time
from datetime import timedelta

import pytest
import time_machine
from channels.layers import channel_layers
from django.db.models.functions import Now

from resilience import tool
from resilience.db.database import Clock
from resilience.db.models import Effect, Task
from resilience.dependencies.shared_state import condition_of
from resilience.errors import StoreUnavailable
from resilience.monitoring.worker_list import list_workers
from tests.apps.flows import welcome
from tests.support import ROOT, VIEWER, cli, eventually, fresh_dependency, task_of

on_postgres = pytest.mark.only_on("postgres")


class World:
    """A host whose clock is `ahead` of the database's, at the end of a slow network."""

    def __init__(self):
        self.true, self.steady, self.ahead = 1e9, 0.0, 120.0
        self.delays, self.queries, self.is_down = [], 0, False
        self.clock = Clock(self.ask, self)

    def time(self):
        return self.true + self.ahead

    def monotonic(self):
        return self.steady

    def wait(self, seconds):
        self.true, self.steady = self.true + seconds, self.steady + seconds

    def ask(self):
        self.queries += 1
        if self.is_down:
            raise StoreUnavailable("down")
        there, back = self.delays.pop(0) if self.delays else (0.001, 0.001)
        self.wait(there)
        answer = self.true
        self.wait(back)
        return answer

    def is_right(self):
        return abs(self.clock.read() - self.true) < 0.01


@pytest.fixture
def world():
    return World()


def test_reading_the_clock_costs_no_query_while_something_sets_it(world):
    for _ in range(1_000):
        world.clock.set(world.ask)
        world.wait(0.5)
        assert world.is_right()
    assert (world.queries, round(world.clock.skew())) == (1_000, 120)


def test_a_step_of_the_hosts_clock_does_not_move_it_even_in_an_outage(world):
    assert world.is_right()
    world.is_down, world.ahead = True, -3_600
    assert all(world.is_right() for _ in range(10))
    assert world.queries == 2


def test_it_is_right_at_once_after_a_suspend_and_soon_after_the_database_steps(world):
    assert world.is_right()
    world.true += 7_200
    assert world.is_right()
    world.true, world.ahead = world.true + 30, world.ahead - 30
    world.wait(61)
    assert world.is_right()


def test_a_slow_answer_does_not_move_it(world):
    world.delays = [(5, 0)]
    assert world.is_right()
    for delay in ((9, 0), (0, 9)):
        world.delays = [delay]
        world.clock.set(world.ask)
        assert world.is_right()


@on_postgres
@pytest.mark.parametrize("ahead", [120, -120])
def test_a_host_with_a_wrong_clock_stores_the_databases_times(ahead):
    service, began = fresh_dependency(rate=20), time.time()
    pay = tool(name="pay", dependency=service)(lambda: "paid")
    with time_machine.travel(began + ahead):
        delayed = welcome.options(delay=30).start("Bo")
        task_of(lambda: pay()).run()
    left = Task.objects.annotate(at=Now()).values_list("wake_at", "at").get(id=delayed.id)
    assert timedelta(0) < left[0] - left[1] <= timedelta(seconds=30.1)
    assert began - 1 < Effect.objects.get().sent_at.timestamp() < time.time() + 1
    assert began - 1 < condition_of(service.name).view().next_call_at < time.time() + 1


@on_postgres
def test_a_workers_skew_is_shown():
    ahead = [pytest.approx(120, abs=5)]
    with time_machine.travel(time.time() + 120):
        eventually(lambda: [one.clock_skew for one in list_workers(VIEWER)] == ahead)
        shown = re.findall(r"([-+][\d.]+) s", cli("workers"))
    assert list(map(float, shown)) == ahead


@on_postgres
def test_a_host_that_is_ahead_cuts_off_no_live_updates():
    async def hear():
        layer = channel_layers.make_backend("default")
        channel = await layer.new_channel()
        await layer.group_add("skewed", channel)
        with time_machine.travel(time.time() + 120):
            await layer.group_send("skewed", {"type": "changed"})
        try:
            return await asyncio.wait_for(layer.receive(channel), 5)
        finally:
            await layer.close_pools()

    assert asyncio.run(hear()) == {"type": "changed"}


def test_only_the_clock_reads_the_hosts_time():
    folders = ("resilience", "console")
    readers = {
        path.name
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        if not {"migrations", "integrations", "testing"} & set(path.relative_to(ROOT).parts)
        and re.search(r"\btime\.time\(|\b(datetime|timezone)\.now\(", path.read_text())
    }
    assert readers == {"database.py"}
