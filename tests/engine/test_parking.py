"""A waiting pass stays in its worker's memory, and does just what a replay would have done."""

import asyncio
import gc
import itertools
import random
import secrets
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from resilience import Budget, agent, ask, emit, parallel, sleep, tool, workflow
from resilience.archive.verification import verify_checkpoints
from resilience.db.database import database, now, timestamp
from resilience.db.models import Checkpoint, Event, Task, Worker
from resilience.db.records import ledger
from resilience.engine.effects import reconciliation
from resilience.engine.replay.passes import Pass
from resilience.fallback_rules.rule_editing import set_level
from resilience.monitoring.worker_list import list_workers
from resilience.repair.editing import edit_checkpoint
from resilience.repair.inbox import answer_item
from resilience.slos import measuring
from resilience.tasks import transitions
from resilience.worker.in_process import local_runner
from tests.engine.deploying import Deployed
from tests.support import ADMIN, OPERATOR, eventually, fresh_dependency, items_of, shown, steer

HOUR = 3_600


class Driven(Deployed):
    """A task that this process runs, parked or not, whenever the test says so."""

    starts = 0

    def deploy(self, function):
        def flow():
            self.starts += 1
            return function()

        async def async_flow():
            self.starts += 1
            return await function()

        return super().deploy(async_flow if asyncio.iscoroutinefunction(function) else flow)

    def run(self):
        runner = local_runner()
        transitions.wake_due(lambda _: None)
        while claimed := runner._claim(transitions.CLAIM, [self.name], 1):
            runner._begin(claimed[0])
            give_up_at = time.monotonic() + 45
            while not runner.is_idle:
                assert time.monotonic() < give_up_at, "the pass kept its slot"
                time.sleep(0.001)
        return self.status

    def answer(self, value=1, *, then_run=True):
        """Answer the first of its questions by their text."""
        answer_item(OPERATOR, min(items_of(self), key=lambda item: item.prompt).id, "answer", value)
        return then_run and self.run()

    @property
    def row(self):
        return Task.objects.filter(id=self.id)


@agent
def double(number: int) -> int:
    return 2 * number


def in_a_pool(function, items):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, items))


async def gathered(step, items):
    return await asyncio.gather(*(step.aio(item) for item in items))


SHAPES = {
    "loop": lambda step, items: [step(item) for item in items],
    "map": lambda step, items: step.map(items),
    "parallel": lambda step, items: parallel(*(lambda n=n: step(n) for n in items)),
    "pool": in_a_pool,
    "asyncio.run": lambda step, items: asyncio.run(gathered(step, items)),
    "async agent": lambda step, items: _gather_in_an_agent(step)(items),
}


def _gather_in_an_agent(step):
    @agent(name="gather")
    async def gather(items: list[int]) -> list[int]:
        return await gathered(step, items)

    return gather


@pytest.mark.parametrize("shape", SHAPES)
def test_no_code_runs_twice_for_a_wait_and_the_task_holds_no_slot(parking, shape):
    began = []

    @agent
    def clerk(number: int) -> int:
        began.append(number)
        return double(ask(f"And {number}?", int))

    task = Driven(lambda: SHAPES[shape](clerk, [1, 2]))
    assert (task.status, shown(task).worker, len(parking)) == ("waiting", None, 1)
    assert (task.answer(3), task.answer(4)) == ("waiting", "succeeded")
    assert list(task.handle.result()) == [6, 8]
    assert (task.starts, sorted(began), len(parking), parking.bytes) == (1, [1, 2], 0, 0)


def test_a_parent_that_runs_in_its_caller_s_process_is_not_replayed_for_each_child(parking):
    child, starts = workflow(name="child")(lambda number: number), []

    @workflow(deadline=HOUR)
    def parent() -> list[int]:
        starts.append(1)
        return [child(number) for number in range(3)]

    assert (parent.run(), starts) == ([0, 1, 2], [1])


def test_a_wake_reads_and_writes_as_much_after_many_waits_as_after_few(parking, monkeypatch):
    def loop():
        for turn in itertools.count():
            emit(double(ask(f"Turn {turn}?", int)))

    def rows_of_a_wake():
        task.answer(then_run=False)
        with monkeypatch.context() as patch:
            patch.setattr(database(), "execute", counting)
            rows.clear()
            task.run()
        return sum(rows)

    def counting(statement, *values):
        found = execute(statement, *values)
        if any(name in statement for name in ("checkpoint", "question", "failure")):
            rows.append(len(found))
        return found

    task, rows, execute = Driven(loop), [], database().execute
    counts = [rows_of_a_wake() for _ in range(12)]
    assert counts[1] == counts[-1] > 0
    assert Event.objects.filter(task_id=task.id).count() == 12


def test_a_long_task_is_not_measured_again_at_each_wake_but_is_at_its_end(parking, monkeypatch):
    monkeypatch.setattr(measuring, "_LONG_HISTORY", 1)
    monkeypatch.setattr(measuring, "_PAUSE_FOR_A_STEP", timedelta(hours=1))
    monkeypatch.setattr(measuring, "_paced", {})
    task, is_behind = Driven(lambda: [double(1), asks(), asks()]), []
    for act in (task.run, task.answer, task.answer):
        act()
        measuring.measure_tasks()
        is_behind.append(measuring.unmeasured().filter(id=task.id).exists())
    assert is_behind == [False, True, False]


def test_a_pass_stays_running_while_one_branch_works_and_the_other_goes_on_when_woken(parking):
    has_answer, statuses = threading.Event(), []

    def work():
        eventually(lambda: items_of(task))
        statuses.append(task.status)
        answer_item(OPERATOR, items_of(task)[0].id, "answer", 5)
        has_answer.wait(45)

    def flow():
        ask("Begin?", int)
        return parallel(lambda: [ask("Now?", int), has_answer.set()][0], work)[0]

    task = Driven(flow)
    assert (task.answer(), task.handle.result(), statuses) == ("succeeded", 5, ["running"])


def test_time_parked_counts_against_the_deadline_and_against_no_timeout_or_budget(parking):
    @agent(timeout=0.25, budget=Budget(attempts=1))
    def clerk() -> int:
        return ask("Sure?", int)

    task = Driven(lambda: [clerk(), ask("Again?", int)])
    time.sleep(0.3)
    answered_at = now()
    assert (task.answer(), task.starts, shown(task).failures) == ("waiting", 1, [])
    assert Checkpoint.objects.get(task_id=task.id, path="clerk").started_at >= answered_at
    task.row.update(deadline_at=now())
    assert task.answer() == "failed"


def test_an_agent_that_hangs_after_its_wait_still_times_out(parking):
    @agent(timeout=0.1, attempts=1)
    def clerk() -> None:
        ask("Sure?", int)
        release.wait()

    release = threading.Event()
    task = Driven(lambda: clerk())
    assert task.answer() == "failed"
    release.set()
    assert [failure.error_type for failure in shown(task).failures] == ["StepTimeout"]


@pytest.mark.parametrize("is_answered", [True, False])
def test_a_timeout_of_asyncio_runs_on_while_parked_and_loses_to_an_answer(
    parking, monkeypatch, is_answered
):
    async def flow():
        try:
            return await asyncio.wait_for(ask.aio("Sure?", int), HOUR)
        except TimeoutError:
            return "late"

    task = Driven(flow)
    assert abs(task.row.get().wake_at - now() - timedelta(hours=1)) < timedelta(minutes=1)
    if is_answered:
        task.answer(7, then_run=False)
    monkeypatch.setattr("resilience.db.database.timestamp", lambda: timestamp() + HOUR)
    assert task.run() == "succeeded"
    assert (task.handle.result(), task.starts) == (7 if is_answered else "late", 1)


LOCK, SEMAPHORE, ASYNC_LOCK = threading.Lock(), threading.Semaphore(1), asyncio.Lock()
SHARED_POOL = ThreadPoolExecutor(1)


@agent
def asks() -> int:
    return ask("Sure?", int)


def with_a_lock():
    with LOCK:
        return asks()


def with_a_semaphore_acquired():
    SEMAPHORE.acquire()
    try:
        return asks()
    finally:
        SEMAPHORE.release()


async def with_a_lock_around_coroutines():
    async with ASYNC_LOCK:
        return (await asyncio.gather(asks.aio()))[0]


HOLDERS = {
    "lock": (with_a_lock, lambda: not LOCK.locked()),
    "semaphore": (with_a_semaphore_acquired, lambda: SEMAPHORE._value == 1),
    "asyncio": (with_a_lock_around_coroutines, lambda: not ASYNC_LOCK.locked()),
    "pool": (
        lambda: SHARED_POOL.submit(asks).result(),
        lambda: SHARED_POOL.submit(bool, 1).result(9),
    ),
}


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("held", HOLDERS)
def test_code_that_holds_what_other_tasks_need_is_unwound_and_not_parked(parking, held):
    function, is_free = HOLDERS[held]
    holder = agent(name="holder")(function)
    task = Driven(lambda: holder())
    assert (task.status, is_free()) == ("waiting", True)
    # The workflow around the agent holds nothing, so it has stayed.
    assert (task.answer(3), task.handle.result(), task.starts) == ("succeeded", 3, 1)


@pytest.mark.only_on("sqlite")
def test_no_garbage_is_collected_while_a_wait_reads_other_threads_stacks(parking, monkeypatch):
    """On Python 3.11, that can stop the whole process."""

    def read():
        could_collect.append(gc.isenabled())
        return original()

    original, could_collect = sys._current_frames, []
    monkeypatch.setattr(sys, "_current_frames", read)
    assert Driven(lambda: asks()).status == "waiting"
    assert set(could_collect) == {False}
    eventually(gc.isenabled)


def test_a_concurrency_permit_is_given_back_for_a_wait(parking):
    clerk = agent(name="clerk", dependency=fresh_dependency(concurrency=1))(lambda: asks())
    first, second = Driven(lambda: clerk()), Driven(lambda: clerk())
    assert items_of(first)
    assert (second.answer(), first.answer()) == ("succeeded", "succeeded")


def test_a_thread_that_was_taken_to_be_waiting_wakes_its_task_for_its_next_step(parking):
    def flow():
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(asks)
            go_on.wait(45)
            return double(2) + answer.result()

    go_on = threading.Event()
    task = Driven(flow)
    assert task.status == "waiting"
    go_on.set()
    eventually(lambda: task.status == "queued")
    assert (task.run(), "double" in [step.path for step in shown(task).steps]) == ("waiting", True)
    assert (task.answer(3), task.handle.result(), task.starts) == ("succeeded", 7, 1)


def run_elsewhere(task):
    """Give the task one pass on another worker."""
    lease = {"lease_ends_at": now() + timedelta(minutes=1), "has_presence": False}
    other = Worker.objects.create(id=secrets.token_hex(7), pid=0, slots=1, workflows=[], **lease)
    values = (other.id, now(), [task.name], 1, transitions.epoch_step())
    rows = database().execute(transitions.CLAIM, values)
    for row in rows:
        Pass(transitions.Claim(*row), task.flow, lambda _: None).run()
    other.delete()
    return bool(rows)


def wake(task):
    transitions.wake(int(task.id), lambda _: None)


CHANGES = {
    "another pass": lambda task: [wake(task), task.row.update(parked_by=None), run_elsewhere(task)],
    "pause": lambda task: [task.handle.pause(), task.handle.resume()],
    "edit": lambda task: edit_checkpoint(OPERATOR, task.id, "double", {".": 2}, "A test."),
    "fork": lambda task: task.row.update(counterpart_id=task.id),
    "deploy": lambda task: agent(name="newer")(lambda: 1),
    "level": lambda task: steer(set_level, with_a_fallback, "path", "A test."),
    # A failover has lost the pass's last write, and the task is then taken back.
    "failover": lambda task: task.row.update(epoch=task.claimed_at + 1),
    "signature": lambda task: task.row.update(signature="[]"),
}

with_a_fallback = agent(name="with_a_fallback")(lambda: 1)
with_a_fallback.fallback("path")(agent(name="stand_in")(lambda: 2))


@pytest.mark.parametrize("change", CHANGES)
def test_a_parked_pass_is_dropped_if_anything_but_a_wake_up_has_happened(parking, change):
    cleaned_up = threading.Event()

    def flow():
        task_epochs.append(Task.objects.latest("id").epoch)
        try:
            return [double(1), asks()]
        finally:
            cleaned_up.set()

    task_epochs = []
    task = Driven(flow)
    task.claimed_at, _ = task_epochs[0], task.run()
    CHANGES[change](task)
    wake(task)
    task.run()
    assert cleaned_up.wait(45)
    assert (task.status, task.starts > 1) == (
        ("held", False) if change == "signature" else ("waiting", True)
    )


def test_an_outcome_that_another_pass_reports_late_drops_the_parked_pass(parking, monkeypatch):
    @tool(attempts=1, lands_within=HOUR)
    def pay() -> None:
        raise TimeoutError

    pay.lookup(lambda: None)
    monkeypatch.setattr(reconciliation, "next_look", lambda _: now() + timedelta(hours=1))
    task = Driven(lambda: pay())
    [entry] = ledger.of_task(int(task.id))
    wake(task)
    assert (task.run(), task.starts, entry.awaits_outcome) == ("waiting", 1, True)
    assert ledger.write(entry, entry.changed(state="done", output="null"), None)
    wake(task)
    assert (task.run(), task.starts) == ("succeeded", 2)


def test_a_task_with_much_to_replay_is_left_to_its_worker_for_a_moment(parking):
    short, in_an_agent = Driven(lambda: ask("Sure?", int)), Driven(lambda: asks())
    wake(short)
    assert run_elsewhere(short)
    wake(in_an_agent)
    until = in_an_agent.row.get().reserved_until
    assert until - now() < timedelta(seconds=0.5)
    in_an_agent.row.update(reserved_until=until + timedelta(minutes=1))
    assert not run_elsewhere(in_an_agent)
    in_an_agent.row.update(parked_by="one that is gone")
    assert run_elsewhere(in_an_agent)
    wake(in_an_agent)
    in_an_agent.row.update(parked_by=local_runner().id, reserved_until=now())
    assert run_elsewhere(in_an_agent)


def test_a_full_worker_drops_the_passes_that_are_cheapest_to_replay(parking):
    def many(task):
        for _ in range(2):
            task.flow.start()
        task.run()
        return task

    parking.limits = parking.limits._replace(tasks=4)
    cheap = many(Driven(lambda: ask("Sure?", int)))
    costly = many(Driven(lambda: asks()))
    assert (len(parking), parking.take(int(cheap.id))) == (4, None)
    # Now more arrive than there is room for, and those that came first stay.
    many(costly)
    assert (len(parking), costly.answer(), costly.starts) == (4, "succeeded", 5)


def test_parked_passes_are_bounded_in_bytes_and_in_age_and_are_shown(parking):
    large = agent(name="large")(lambda: "x" * 200_000)
    parking.limits = parking.limits._replace(bytes=300_000)
    too_large = Driven(lambda: [large(), ask("Sure?", int)])
    small = Driven(lambda: sleep(HOUR))
    assert (too_large.status, small.status, len(parking)) == ("waiting", "waiting", 1)

    def shown_here():
        return next(one for one in list_workers(OPERATOR) if one.id == local_runner().id)

    eventually(lambda: shown_here().parked_bytes == parking.bytes)
    parking.drop_outdated()
    assert len(parking) == shown_here().parked == 1
    parking.limits = parking.limits._replace(seconds=0)
    parking.drop_outdated()
    assert len(parking) == 0


def test_a_cancelled_or_erased_task_leaves_its_worker_s_memory(parking):
    cancelled, erased = Driven(lambda: sleep(HOUR)), Driven(lambda: sleep(HOUR))
    cancelled.handle.cancel()
    erased.row.delete()
    parking.drop_outdated()
    assert len(parking) == 0


def story(seed):
    """Drive a random workflow through random events, and return all that it has left behind."""
    chance, sent, seen = random.Random(seed), [], []
    shapes = [chance.choice(["loop", "map", "parallel", "async agent"]) for _ in range(3)]

    def deploy(bonus):
        @tool(name="pay")
        def pay(cents: int) -> None:
            sent.append(cents)

        @agent(name="clerk")
        def clerk(number: int) -> int:
            return double(number) + ask(f"And {number}?", int)

        def flow():
            total = double(1)
            for shape in shapes:
                total = sum(SHAPES[shape](clerk, [total, total + 1]))
                pay(total)
            return total + bonus

        return flow

    task = Driven(deploy(0))
    events = {
        "answer": lambda: items_of(task) and task.answer(chance.randrange(9), then_run=False),
        "wake": lambda: wake(task),
        "kill": lambda: local_runner().parking.drop_all(),
        "pause": lambda: [task.handle.pause(), task.handle.resume()],
        "deploy": lambda: task.deploy(deploy(chance.randrange(9))),
        "edit": lambda: edit_checkpoint(OPERATOR, task.id, "double", {".": 5}, "A test."),
        "cancel": task.handle.cancel,
    }
    while task.status == "waiting":
        [event] = chance.choices(list(events), [24, 2, 2, 1, 2, 1, 1])
        events[event]()
        seen.append((event, task.run(), sorted(item.prompt for item in items_of(task))))
    assert verify_checkpoints(ADMIN, task.id).faults == []
    stored = Checkpoint.objects.filter(task_id=task.id).exclude(kind="order")
    records = sorted(stored.values_list("path", "revision", "state", "output"))
    return (seen, sent, records, task.row.get().output), task.starts


@pytest.mark.slow
def test_a_parked_pass_and_a_replayed_one_agree(parking):
    starts, events, usual = Counter(), set(), parking.limits
    for seed in range(6):
        results = {}
        for limits_ in (usual, usual._replace(tasks=0)):
            parking.limits = limits_
            results[limits_], count = story(seed)
            starts[limits_] += count
        parked, replayed = results.values()
        assert parked == replayed, f"seed {seed}"
        events |= {event for event, *_ in parked[0]}
    assert events >= {"edit", "cancel", "kill", "deploy"}
    assert 2 * starts[usual] < starts[limits_]
