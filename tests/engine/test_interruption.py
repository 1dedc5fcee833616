import contextlib
import threading
import time

import pytest

from resilience.db.database import database
from resilience.engine import interruption
from resilience.engine.signals import Revoked
from resilience.engine.threads import Job

pytestmark = pytest.mark.only_on("sqlite")


@pytest.fixture(autouse=True)
def _no_patience(monkeypatch):
    monkeypatch.setattr(interruption, "INTERRUPT_AFTER_SECONDS", 0)


def was_interrupted(work):
    """Run `work(begun)`, and try to interrupt it every few milliseconds once it has begun."""
    job, begun, stopped = Job(), threading.Event(), []

    def run():
        try:
            job.run(lambda: work(begun.set))
        except Revoked:
            stopped.append(True)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    assert begun.wait(30)
    job.abandon()
    give_up_at = time.monotonic() + 20
    while job.interrupt_if_overdue():
        assert time.monotonic() < give_up_at, "the code never ended"
        time.sleep(0.003)
    thread.join()
    return bool(stopped)


def forever():
    while True:
        time.sleep(0.001)


def clean_up(done):
    for _ in range(15):
        with contextlib.suppress(OSError):
            time.sleep(0.002)
            raise OSError
    done.append(True)


def test_every_kind_of_cleanup_runs_to_its_end():
    done = []

    class Resource:
        def __enter__(self): ...
        def __exit__(self, *_):
            clean_up(done)

    def work(begun):
        with Resource():
            try:
                begun()
                forever()
            except BaseException:
                clean_up(done)
                raise
            finally:
                clean_up(done)

    assert was_interrupted(work)
    assert len(done) == 3


def test_cleanup_that_had_begun_before_the_interruption_runs_to_its_end():
    done = []

    def after_success(begun):
        try:
            pass
        finally:
            begun()
            clean_up(done)
        forever()

    def after_an_error(begun):
        try:
            raise ValueError
        except ValueError:
            begun()
            clean_up(done)
        forever()

    assert was_interrupted(after_success)
    assert was_interrupted(after_an_error)
    assert len(done) == 2


def test_cleanup_that_never_ends_is_interrupted_too(monkeypatch):
    monkeypatch.setattr(interruption, "CLEANUP_SECONDS", 0.05)

    def work(begun):
        try:
            begun()
            forever()
        finally:
            forever()

    assert was_interrupted(work)


def test_loops_that_swallow_every_interruption_end_and_release_their_locks():
    lock = threading.Lock()

    def swallowing(function):
        while True:
            with lock if function is forever else contextlib.nullcontext():
                try:
                    function()
                except BaseException:
                    continue

    def work(begun):
        begun()
        swallowing(lambda: swallowing(forever))

    assert was_interrupted(work)
    assert not lock.locked()


def test_a_loop_that_retries_is_not_taken_for_cleanup():
    def work(begun):
        while True:
            try:
                raise ConnectionError
            except ConnectionError:
                begun()
                time.sleep(0.02)

    assert was_interrupted(work)


def test_a_database_call_is_never_interrupted():
    read = []

    def work(begun):
        class Values(tuple):
            def __iter__(self):
                begun()
                time.sleep(0.05)
                read.append(True)
                return super().__iter__()

        database().execute("SELECT $1::bigint", Values([1]))
        forever()

    assert was_interrupted(work)
    assert read
