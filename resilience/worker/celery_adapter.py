"""The Celery app. Its one message is a doorbell: "a task of this workflow is ready"."""

from typing import Any

from celery import Celery

from resilience.db.config import config
from resilience.db.per_process import Batcher, per_process

DOORBELL = "resilience.look"


def queue_for(workflow: str) -> str:
    """A queue for each workflow, so that a ring reaches a worker that can answer it."""
    return f"{config().namespace}.{workflow}"


@per_process
def celery_app() -> Celery:
    # Not the current app, and deaf to CELERY_BROKER_URL: users may have a Celery of their own.
    app = Celery("resilience", set_as_current=False, fixups=[])
    redis = config().redis
    broker = redis.server if redis else "memory://localhost/"
    # Restoring unacknowledged messages can kill a worker when Redis dies, and rings need no acks.
    over_redis = {"ack_emulation": False, "socket_timeout": 5, "socket_connect_timeout": 2}
    app.conf.update(
        broker_read_url=broker,
        broker_write_url=broker,
        broker_transport_options=over_redis | redis.options
        if redis
        else {"polling_interval": 0.01},
        broker_use_ssl=redis.tls if redis and redis.tls else False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        accept_content=["json"],
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_disable_rate_limits=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


# One ring makes a worker claim all that is ready, so a burst of starts needs few.
_INTERVAL = 0.002
_FAIL_FAST = {"max_retries": 0, "socket_timeout": 1, "socket_connect_timeout": 1}

_worker_in_process = _is_muted = False


def notify_workers(workflow: str) -> None:
    # The in-memory transport reaches no other process.
    if (config().redis_url or _worker_in_process) and not _is_muted:
        _bell().add(workflow)


def mute() -> None:
    """For a command: loading Celery takes longer than a dispatcher takes to look."""
    global _is_muted
    _is_muted = True


def listen_in_process() -> None:
    global _worker_in_process
    _worker_in_process = True


class _Publisher:
    def __init__(self) -> None:
        self._producer: Any = None

    def __call__(self, workflows: set[str]) -> None:

        app = celery_app()
        if self._producer is None:
            asked = address.options if (address := config().redis) else {}
            connection = app.connection_for_write(transport_options=_FAIL_FAST | asked)
            self._producer = app.amqp.Producer(connection, auto_declare=False)
        try:
            for workflow in workflows:
                app.send_task(
                    DOORBELL,
                    queue=queue_for(workflow),
                    producer=self._producer,
                    retry=False,
                    ignore_result=True,
                )
        except Exception:
            broken, self._producer = self._producer, None
            broken.connection.collect()
            raise


@per_process
def _bell() -> Batcher[str]:
    return Batcher("rings to the workers", _Publisher(), _INTERVAL)
