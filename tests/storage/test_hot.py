"""The cache serves a task's next pass, and can never make it wrong."""

import signal

import pytest

from resilience.archive.storage_settings import set_lifecycle
from resilience.db import statements
from resilience.db.database import database
from resilience.db.models import Checkpoint
from resilience.db.records import hot_tier
from resilience.db.records.hot_tier import cache
from resilience.repair.editing import edit_checkpoint
from tests.storage.lending import Lender
from tests.support import ADMIN, OPERATOR, eventually, shown


@pytest.fixture
def cached():
    lender = Lender()
    task = lender.task(fails=True)
    eventually(lambda: cache().get(int(task.id)))
    lender.calls.clear()
    return lender, task


@pytest.fixture
def rows_read(monkeypatch):
    counts, execute = [], database().execute

    def counting(statement, parameters=()):
        rows = execute(statement, parameters)
        counts.extend([len(rows)] * (statement == statements.READ_HISTORY))
        return rows

    monkeypatch.setattr(database(), "execute", counting)
    return counts


def test_a_failed_task_resumes_from_the_cache_and_an_edit_is_never_missed(cached, rows_read):
    lender, task = cached
    edit_checkpoint(OPERATOR, task.id, "score", {"credit_score": 1}, "A typo")
    assert (task.run(), lender.calls) == ("no", ["decide"])
    # The edit, and the revision that sets the failure aside.
    assert rows_read == [2]


def test_a_copy_that_is_changed_or_is_another_tasks_is_ignored(cached, rows_read):
    lender, task = cached
    other = lender.task(points=1, fails=True)
    copy = eventually(lambda: cache().get(int(other.id)))
    truth = hot_tier.history(int(task.id))
    own = cache().get(int(task.id))
    rows_read.clear()
    for forged in (copy, own.replace(b"700", b"100"), b"", b"x"):
        cache().put(int(task.id), forged, 60)
        assert hot_tier.history(int(task.id)) == truth
    assert rows_read == [2] * 4


def test_a_history_is_in_the_order_of_writing_with_or_without_a_copy(cached):
    _, task = cached
    copied = [one.path for one in hot_tier.history(int(task.id))]
    cache().forget([int(task.id)])
    # The index has them by path, which is the other way round.
    assert copied == [one.path for one in hot_tier.history(int(task.id))] == ["score", "decide"]


def test_the_cache_hides_no_damage_in_the_database(cached):
    lender, task = cached
    Checkpoint.objects.filter(path="score").update(output='{"name":"Ann","credit_score":100}')
    assert (task.resume(), lender.calls) == ("yes", ["score", "decide"])
    assert shown(task).failures[-1].error_type == "DamagedCheckpoint"


def test_a_copy_lasts_as_long_as_the_setting_says_and_a_success_gets_none():
    lender = Lender()
    set_lifecycle(ADMIN, hot_seconds=3)
    done, failed = lender.task(), lender.task(fails=True)
    eventually(lambda: cache().get(int(failed.id)))
    assert cache().get(int(done.id)) is None
    eventually(lambda: cache().get(int(failed.id)) is None)


@pytest.mark.only_on("postgres")
def test_a_frozen_redis_loses_nothing(cached, redis):
    lender, task = cached
    redis.process.send_signal(signal.SIGSTOP)
    try:
        assert (task.resume(), lender.calls) == ("yes", ["decide"])
    finally:
        redis.process.send_signal(signal.SIGCONT)
    cache().forget([int(task.id)])
