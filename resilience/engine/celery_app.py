"""The Celery app. Its one message is a doorbell: "a task of this workflow is ready"."""

from celery import Celery

from resilience.store.config import config
from resilience.store.process import per_process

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
