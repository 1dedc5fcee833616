"""The `celery` command tells the truth about a worker, and cannot control it."""

import json
import signal
import sys

import pytest
import redis as redis_client

from resilience.db.models import Worker
from resilience.worker.celery_adapter import celery_app
from tests.apps.flows import relay
from tests.support import eventually, run

pytestmark = pytest.mark.only_on("postgres")

CELERY = (sys.executable, "-m", "celery", "-A", "resilience.worker.celery_adapter")
PONG = {"ok": "pong"}


def send(command, *nodes, timeout=1, **arguments):
    """Send a command from this process, which is quicker than `celery`, and return the replies."""
    # A pooled connection may be from before a restart of Redis.
    with celery_app().connection_for_write() as connection:
        return celery_app().control.broadcast(
            command, arguments, list(nodes), connection, reply=True, timeout=timeout
        )


def node_of(worker):
    """Return the worker's Celery name, once it has subscribed to commands."""
    node = f"resilience@{Worker.objects.get(pid=worker.pid).id}"
    eventually(lambda: send("ping", node))
    return node


def inspect(command, *nodes):
    # With destinations, the command ends as soon as all of them have answered.
    options = ("--json", "--timeout", 45, "--destination", ",".join(nodes))
    return json.loads(run(*CELERY, "inspect", command, *options))


def test_ping_and_active_follow_a_worker_from_start_to_exit(spawn, diary):
    worker = spawn.worker("--slots", 1)
    node = node_of(worker)
    assert inspect("ping", node) == {node: PONG}
    running = relay.start(diary.folder, ["private input"], ["private input"])
    eventually(diary.entries)
    queued = relay.start(diary.folder, ["next"], [])
    assert inspect("active", node) == {node: [{"id": running.id, "name": "relay"}]}
    diary.open("private input")
    assert all(task.result(45) for task in (running, queued))
    eventually(lambda: send("active", node) == [{node: []}])
    worker.terminate()
    worker.wait(45)
    assert "No nodes replied" in run(*CELERY, "inspect", "ping", "--timeout", 0.3, ok=False)


def test_every_other_command_is_refused_and_changes_nothing(spawn, diary):
    worker = spawn.worker()
    node = node_of(worker)
    task = relay.start(diary.folder, ["gate"], ["gate"])
    eventually(diary.entries)
    commands = {
        "revoke": {"task_id": task.id, "terminate": True, "signal": "SIGKILL"},
        "terminate": {"task_id": task.id, "signal": "SIGKILL"},
        "shutdown": {},
        "pool_grow": {"n": 5},
        "cancel_consumer": {"queue": "any"},
        "conf": {},
        "stats": {},
    }
    for command, arguments in commands.items():
        [reply] = send(command, node, timeout=45, **arguments)
        assert "answers only" in reply[node]["error"], command
    exchange = celery_app().control.mailbox.exchange
    with celery_app().connection_for_write() as connection:
        connection.Producer(exchange=exchange).publish(["not a command"])
    assert send("ping", node, timeout=45) == [{node: PONG}]
    assert "could not be answered" in worker.output
    diary.open("gate")
    assert task.result(45) == [f"gate@{worker.pid}"]
    assert "consumer stopped" not in worker.output


def test_only_this_installations_workers_answer_even_after_redis_restarts(spawn, postgres, redis):
    nodes = [node_of(worker) for worker in (spawn.worker(), spawn.worker())]
    other = {"RESILIENCE_DATABASE_URL": postgres.new_database()}
    assert "No nodes replied" in run(*CELERY, "inspect", "ping", env=other, ok=False)
    # Workers exit without unbinding, so a binding for each would pile up.
    bindings = f"_kombu.binding.{celery_app().control.mailbox.exchange.name}"
    assert redis_client.Redis.from_url(redis.url).scard(bindings) == 1
    redis.stop(signal.SIGKILL)
    redis.start()
    eventually(lambda: len(send("ping", *nodes)) == 2)
    assert inspect("ping", *nodes) == dict.fromkeys(nodes, PONG)


def test_embedded_mode_starts_and_runs_tasks_without_importing_celery(tmp_path):
    program = (
        "import sys; from tests.apps.flows import napper; napper.start(0); print(napper.run(0));"
        "print([name for name in ('celery', 'kombu') if name in sys.modules])"
    )
    embedded = dict.fromkeys(("RESILIENCE_DATABASE_URL", "RESILIENCE_REDIS_URL"), "")
    embedded |= {"RESILIENCE_HOME": str(tmp_path), "RESILIENCE_ARCHIVE": ""}
    assert run(sys.executable, "-c", program, env=embedded).split() == ["awake", "[]"]
    assert "through Redis" in run(*CELERY, "inspect", "ping", env=embedded, ok=False)
