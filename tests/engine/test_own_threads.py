"""A step on a thread pool is a step of its task. On any other thread or process it is refused."""

import asyncio
import contextvars
import itertools
import multiprocessing
import queue
import threading
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

from resilience import TaskHeld, agent, ask, current, saga, tool, workflow
from resilience.db.models import Task
from tests.support import (
    AT_ONCE,
    Local,
    answer,
    eventually,
    items_of,
    reaches,
    shown,
    step_paths,
    stopped,
    task_of,
)

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def older_pool():
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda wait: wait(), [threading.Barrier(2).wait] * 2))
        yield pool


def replayed(task):
    """The output of a task whose first pass fails, once it is resumed."""
    assert "Interrupted" in stopped(task)
    return task.resume()


def fails_once():
    passes = itertools.count()

    def interrupt():
        if not next(passes):
            raise RuntimeError("Interrupted")

    return interrupt


def with_executor(function, items):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, items))


def with_thread_pool(use):
    def fan_out(function, items):
        with ThreadPool(2) as pool:
            return list(use(pool, function, items))

    return fan_out


POOLS = {
    "executor": with_executor,
    "map": with_thread_pool(lambda pool, function, items: pool.map(function, items)),
    "imap": with_thread_pool(lambda pool, function, items: pool.imap(function, iter(items))),
    "starmap": with_thread_pool(lambda pool, function, items: pool.starmap(function, zip(items))),
    "apply": with_thread_pool(lambda pool, f, items: [pool.apply(f, [item]) for item in items]),
}


@pytest.mark.parametrize("fan_out", POOLS.values(), ids=POOLS)
def test_agents_effects_and_children_on_a_pool_run_once(fan_out):
    calls, interrupt = [], fails_once()
    draft = agent(name="draft")(lambda name: calls.append(f"draft {name}") or name.title())
    send = tool(name="send")(lambda name: calls.append(f"send {name}"))
    mail = workflow(name="mail")(lambda name: send(f"{name} by child"))

    def campaign():
        drafts = fan_out(draft, ["ann", "bob"])
        fan_out(lambda name: [send(name), mail(name)], ["ann", "bob"])
        interrupt()
        return drafts

    task = task_of(campaign)
    assert replayed(task) == ["Ann", "Bob"]
    assert len(calls) == len(set(calls)) == 6
    assert Task.objects.filter(parent_id=task.id).count() == 2


@pytest.mark.parametrize("inside", ["workflow", "agent", "async agent"])
def test_a_replay_in_another_order_swaps_nothing_between_threads(inside, older_pool):
    draw = agent(name="draw")(lambda: uuid.uuid4().hex)
    seen, done = [], [threading.Event() for _ in range(4)]

    def work(n):
        # On the first pass job 0 goes first, and on the second job 1.
        turn = 2 * len(seen) + (n + len(seen)) % 2
        if turn % 2:
            done[turn - 1].wait()
        found = [draw(), str(current().uuid())]
        done[turn].set()
        return found

    def note(found):
        seen.append(found)
        if len(seen) == 1:
            raise TimeoutError("Interrupted")

    def blocking():
        note(list(older_pool.map(work, range(2))))

    async def asynchronous():
        loop = asyncio.get_running_loop()
        note(await asyncio.gather(*[loop.run_in_executor(None, work, n) for n in range(2)]))

    if inside == "workflow":
        replayed(task := task_of(blocking))
        assert "thread[work#2]/draw" in step_paths(task)
    else:
        outer = agent(name="outer", backoff=AT_ONCE)(
            blocking if inside == "agent" else asynchronous
        )
        task_of(lambda: outer()).run()
    assert seen[0] == seen[1]
    assert seen[0][0] != seen[0][1]


def test_steps_called_as_jobs_finish_are_found_again_in_any_order():
    calls, interrupt, orders = [], fails_once(), [[0, 1], [1, 0]]
    fetch = agent(name="fetch")(lambda n: n)
    file = agent(name="file")(lambda n: calls.append(n))

    def flow():
        order, turns = orders.pop(), [threading.Event(), threading.Event()]
        turns[order[0]].set()
        with ThreadPoolExecutor(2) as pool:
            # Nothing records the order of a queue that the jobs fill themselves.
            results = queue.SimpleQueue()
            for n in range(2):
                pool.submit(lambda n: turns[n].wait() and results.put(fetch(n)), n)
            for _ in range(2):
                file(results.get())
                turns[order[1]].set()
        interrupt()

    replayed(task_of(flow))
    assert calls == [1, 0]


def test_a_shared_pool_gives_each_job_to_its_own_task(older_pool):
    both, whose = threading.Barrier(2), agent(name="whose")(lambda n: current().task_id)

    @workflow
    def flow() -> list[str]:
        both.wait()
        return list(older_pool.map(whose, range(6)))

    tasks = [Local(flow).run_in_background() for _ in range(2)]
    for task in tasks:
        assert task.handle.result(45) == [task.id] * 6
    assert older_pool.submit(agent(name="plain")(lambda: "outside")).result() == "outside"
    assert older_pool.submit(workflow(name="alone")(lambda: 1).run).result() == 1


@pytest.mark.parametrize("fan_out", [POOLS["executor"], POOLS["imap"]], ids=["executor", "imap"])
def test_a_waiting_job_keeps_its_thread_and_frees_the_tasks_slot(fan_out):
    paid = []
    pay = tool(name="pay")(lambda n: paid.append(n))

    def approve_and_pay(n):
        ask(f"Pay {n}?")
        pay(n)

    task = task_of(lambda: fan_out(approve_and_pay, range(3))).run_in_background()
    reaches(task, "waiting")
    assert sorted(item.prompt for item in items_of(task)) == ["Pay 0?", "Pay 1?"]
    for _ in range(3):
        answer(task, "answer", True)
    task.handle.result(45)
    assert sorted(paid) == [0, 1, 2]


def test_a_hold_reaches_the_task_though_nobody_reads_the_jobs_result(older_pool):
    pay = tool(name="pay")(lambda: 1 / 0)
    task = task_of(lambda: older_pool.submit(lambda: pay()) and None)
    with pytest.raises(TaskHeld, match="outcome is unknown"):
        task.run()


def test_an_agent_waits_for_its_steps_and_not_for_other_work(older_pool):
    release, send = threading.Event(), tool(name="send")(lambda: None)

    @agent
    def hasty() -> None:
        older_pool.submit(release.wait)
        older_pool.submit(send)

    task = task_of(lambda: hasty())
    task.run()
    release.set()
    assert [effect.state for effect in shown(task).effects] == ["done"]


def test_a_jobs_own_job_may_outlive_it():
    send = tool(name="send")(lambda: None)
    with ThreadPoolExecutor(1) as pool:
        task = task_of(lambda: pool.submit(lambda: pool.submit(send)) and None)
        task.run()
    assert [effect.state for effect in shown(task).effects] == ["done"]


def test_a_task_does_not_wait_for_jobs_that_their_pool_has_dropped():
    with ThreadPool(1) as shared:
        task = task_of(lambda: shared.map(lambda n: 1 / n, [0, 1, 2], chunksize=3))
        assert "ZeroDivisionError" in stopped(task)


def test_a_saga_undoes_what_its_jobs_did():
    undone, book = [], tool(name="book")(lambda n: n)
    book.undo(lambda result: undone.append(result))

    def flow():
        with saga():
            with_executor(book, [1, 2])
            raise RuntimeError("No flight")

    stopped(task_of(flow))
    assert sorted(undone) == [1, 2]


def test_a_job_sees_no_more_of_its_submitters_context_than_before():
    variable = contextvars.ContextVar("theirs", default="unset")
    task = task_of(lambda: [variable.set("set") and None, *with_executor(variable.get, ["unset"])])
    assert task.run() == [None, "unset"]


@agent
def double(n: int) -> int:
    return 2 * n


def doubled(n):
    return double(n)


def on_a_thread(target):
    thread = threading.Thread(target=target, args=[1])
    thread.start()
    thread.join()


def in_a_callback(function):
    release = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(release.wait).add_done_callback(lambda _: function(1))
        release.set()


def on_a_process_executor(function):
    with ProcessPoolExecutor(1, FORK) as pool:
        return list(pool.map(function, [1]))


def on_a_process_pool(function):
    pool = FORK.Pool(1)
    try:
        return pool.map(function, [1])
    finally:
        pool.close()
        pool.join()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    ("elsewhere", "function"),
    [
        *itertools.product(
            [on_a_thread, on_a_process_executor, on_a_process_pool], [double, doubled]
        ),
        (in_a_callback, doubled),
    ],
)
def test_a_step_anywhere_else_fails_the_task_and_says_what_to_write(elsewhere, function):
    outer = agent(name="outer", attempts=1)(lambda: elsewhere(function))
    for flow in (lambda: elsewhere(function), lambda: outer()):
        assert "Use `step.map(items)`, `parallel(...)` or a" in stopped(task_of(flow))


def test_work_that_calls_no_step_runs_anywhere():
    def flow():
        on_a_thread(abs)
        process = FORK.Process(target=abs, args=[1])
        process.start()
        process.join()
        return [on_a_process_executor(abs), on_a_process_pool(abs), process.exitcode]

    assert task_of(flow).run() == [[1], [1], 0]


def test_a_thread_that_a_task_started_can_serve_callers_who_bring_their_context():
    inbox, found = queue.SimpleQueue(), []

    def serve():
        while work := inbox.get():
            found.append(work())

    task_of(lambda: threading.Thread(target=serve).start()).run()
    context = contextvars.copy_context()
    inbox.put(lambda: context.run(double, 2))
    inbox.put(None)
    assert eventually(lambda: found) == [4]
