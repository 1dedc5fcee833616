"""The database loses its latest writes, as in a failover to a replica that was behind."""

import contextlib
from datetime import timedelta

import pytest

from resilience import workflow
from resilience.archive.storage_settings import set_lifecycle
from resilience.db.database import now
from resilience.db.models import Failover, Task
from resilience.tasks import transitions
from resilience.worker.in_process import local_runner
from tests.effects.target import happened, make_tool
from tests.storage.lending import archive
from tests.support import ADMIN, Local, task_of


@contextlib.contextmanager
def forgetting():
    """After the block, tasks are as they were before it, and the failover has been noticed."""
    tasks = list(Task.objects.all())
    yield
    last = Task.objects.order_by("id").last().pk
    Task.objects.all().delete()
    Task.objects.bulk_create(tasks)
    # Long enough ago that no request from before it can still land.
    noticed_at = now() - timedelta(minutes=1)
    Failover.objects.create(
        kind="promotion", noticed_at=noticed_at, last_task_id=0, first_id=last + 1
    )


@pytest.fixture(autouse=True)
def _no_failover_afterwards():
    yield
    Failover.objects.all().delete()


@pytest.mark.parametrize("kind", ["idempotent", "lookup"])
@pytest.mark.parametrize("where", ["task", "child"])
def test_a_task_that_survives_does_not_repeat_a_forgotten_effect(shop, kind, where):
    pay = make_tool(shop, kind)
    errand = workflow(name="errand")(lambda order: pay(order))
    orders, send = ["a", "a"], errand if where == "child" else pay
    task = task_of(lambda: [send(order) for order in orders])
    with forgetting():
        receipts = task.run()
    orders.append("b")
    assert (task.run()[:2], happened(shop)) == (receipts, ["a", "a", "b"])


@pytest.mark.parametrize("known_by", ["business key", "task's key", "nothing"])
def test_a_task_that_is_lost_and_started_again_is_known_to_the_target(shop, known_by):
    key = {"key": lambda order: order} if known_by == "business key" else {}
    pay = make_tool(shop, "idempotent", **key)
    flow = workflow(name="flow")(lambda: pay("a"))
    flow = flow.options(key="order a") if known_by == "task's key" else flow
    with forgetting():
        flow.run()
    flow.run()
    assert len(happened(shop)) == (2 if known_by == "nothing" else 1)


def test_a_key_that_a_deletion_has_freed_starts_new_work(shop):
    pay = make_tool(shop, "idempotent")
    flow = workflow(name="flow")(lambda: pay("a")).options(key="nightly")
    flow.run()
    Local(workflow(name="newer")(lambda: None)).run()
    set_lifecycle(ADMIN, keep_tasks=1, confirm_tasks=1)
    archive()
    flow.run()
    assert happened(shop) == ["a", "a"]


def test_a_claim_that_was_lost_cannot_write_once_the_same_worker_has_claimed_again():
    task_of(lambda: None)
    worker = local_runner()

    def claim():
        [running] = worker._claim(transitions.CLAIM, ["flow"], 1)
        worker._retire(running)
        return running

    with forgetting():
        lost = claim()
    standing = claim()
    assert (lost.claim.id, lost.release()) == (standing.claim.id, None)
    assert standing.release()
