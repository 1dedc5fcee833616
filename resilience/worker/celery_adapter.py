"""All use of Celery: sending and receiving wake-up messages, the pool, and `celery inspect`.

The one message says that a task of a workflow is ready. It names no task, so losing or repeating
it is harmless. Celery is slow to load, so it is imported only by the functions that need it.
"""

import logging
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from resilience.db.config import config
from resilience.db.per_process import Batcher, per_process
from resilience.engine.threads import Threads
from resilience.errors import SetupError

logger = logging.getLogger(__name__)

WAKE_UP_MESSAGE = "resilience.look"

# One message makes a worker claim all that is ready, so a burst of starts needs few messages.
_BATCH_SECONDS = 0.002
_FAIL_FAST = {"max_retries": 0, "socket_timeout": 1, "socket_connect_timeout": 1}
_REFUSAL = (
    "This worker answers only `inspect ping` and `inspect active`. "
    "Use the `resilience` command to control tasks, and SIGTERM to stop a worker."
)

_has_consumer = _is_muted = False


def queue_for(workflow: str) -> str:
    """Return the name of a workflow's queue, which only workers that serve the workflow read."""
    return f"{config().namespace}.{workflow}"


@per_process
def celery_app() -> Any:
    """Return this process's Celery app."""
    from celery import Celery

    # Users may have a Celery app of their own. So this one does not become the current app, and
    # it sets the read and write URLs, which CELERY_BROKER_URL does not override.
    app = Celery("resilience", set_as_current=False, fixups=[])
    redis = config().redis
    broker = redis.server if redis else "memory://localhost/"
    # Restoring unacknowledged messages can kill a worker when Redis dies, and ours need no acks.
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
        # Celery's own commands would let anyone who can reach Redis stop a worker or read its
        # settings, with no role and no audit entry. `_inspect_step` answers in their place.
        worker_enable_remote_control=False,
        # Each installation has its own. The colon keeps it apart from every workflow's queue.
        control_exchange=f"{config().namespace}:control",
        worker_disable_rate_limits=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


def __getattr__(name: str) -> Any:
    """Provide `app`, the attribute that `celery -A resilience.worker.celery_adapter` looks for."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if config().redis is None:
        raise SetupError(
            "The `celery` command reaches workers through Redis. "
            "Set RESILIENCE_DATABASE_URL and RESILIENCE_REDIS_URL as they are set for the workers."
        )
    return celery_app()


def notify_workers(workflow: str) -> None:
    """Tell the workers that a task of the workflow is ready. The message goes in the background."""
    # The in-memory transport reaches no other process.
    if (config().redis_url or _has_consumer) and not _is_muted:
        _batcher().add(workflow)


def mute() -> None:
    """Send no wake-up messages from this process.

    This suits a short command: workers find its task by polling sooner than Celery would load.
    """
    global _is_muted
    _is_muted = True


class _Publisher:
    """Sends a wake-up message for each workflow in a batch, over a connection that it keeps."""

    def __init__(self) -> None:
        self._producer: Any = None
        self._message: Any = None

    def __call__(self, workflows: set[str]) -> None:
        app = celery_app()
        if self._producer is None:
            options = address.options if (address := config().redis) else {}
            connection = app.connection_for_write(transport_options=_FAIL_FAST | options)
            self._producer = app.amqp.Producer(connection, auto_declare=False)
            # Made once, since `send_task` takes longer to make the message than to send it.
            self._message = app.amqp.create_task_message(str(uuid.uuid4()), WAKE_UP_MESSAGE)
        try:
            for workflow in workflows:
                self._producer.publish(
                    self._message.body,
                    headers=self._message.headers,
                    exchange="",
                    routing_key=queue_for(workflow),
                    retry=False,
                )
        except Exception:
            broken, self._producer = self._producer, None
            broken.connection.collect()
            raise


@per_process
def _batcher() -> Batcher[str]:
    return Batcher("wake-up messages", _Publisher(), _BATCH_SECONDS)


class CeleryWorker:
    """A Celery worker on a thread of this process. A process has at most one.

    It reads the queues of `workflows`, and calls `on_wake_up` with the queue's name for each
    message. `running_tasks` returns the workflow of each running task, by the task's id.
    """

    def __init__(
        self,
        worker_id: str,
        workflows: Iterable[str],
        slots: int,
        on_wake_up: Callable[[str], None],
        running_tasks: Callable[[], Mapping[int, str]],
    ) -> None:
        self._hostname = f"resilience@{worker_id}"
        self._queues = [queue_for(workflow) for workflow in workflows]
        self._slots = slots
        self._controller: Any = None

        def receive(message: Any, *_: object, **__: object) -> None:
            message.ack()
            on_wake_up(message.delivery_info["routing_key"])

        # A message is handled as it arrives, since it has no arguments, result or retries for
        # Celery to trace. Celery's reference lists `Task.Strategy`, but not how it is called. No
        # documented hook replaces the handling of a task message.
        strategy = staticmethod(lambda *_, **__: receive)
        app = celery_app()
        app.task(name=WAKE_UP_MESSAGE, shared=False, lazy=False, Strategy=strategy)(on_wake_up)
        if config().redis:
            app.steps["consumer"].add(_inspect_step(running_tasks))

    def start(self) -> None:
        """Start Celery, or start it again after it has stopped. This does not wait for Redis."""
        global _has_consumer
        # Not `app.Worker`, which would take over the process's signals and logging.
        self._controller = celery_app().WorkController(
            hostname=self._hostname,
            pool_cls=_pool_class(),
            concurrency=self._slots,
            queues=self._queues,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        thread = threading.Thread(target=self._controller.start, name="celery", daemon=True)
        thread.start()
        while not self.is_running and thread.is_alive():
            thread.join(0.005)
        _has_consumer = True

    @property
    def is_running(self) -> bool:
        """Whether Celery has started and not stopped. It keeps running while Redis is down."""
        from celery.bootsteps import RUN

        # `state` is not documented, but the `worker_ready` signal comes only once Redis answers.
        return bool(self._controller.blueprint.state == RUN)

    def submit(self, work: Callable[[], None]) -> None:
        """Run `work` in the pool. This sends no message, so it works while Redis is down."""
        self._controller.pool.apply_async(work)


def _pool_class() -> type:
    from celery.concurrency.base import BasePool

    class Pool(BasePool):  # type: ignore[misc]
        """A pool whose idle threads end. Celery's own keeps each thread, with its memory."""

        signal_safe = False

        def on_start(self) -> None:
            # Separate from the threads for users' code, whose thread state must not reach a pass.
            self._threads = Threads()

        def on_apply(self, target: Callable[..., object], args: Any, kwargs: Any, **_: Any) -> None:
            self._threads.spawn(partial(target, *args, **kwargs))

    return Pool


def _inspect_step(running_tasks: Callable[[], Mapping[int, str]]) -> type:
    """Return a bootstep that answers `inspect ping` and `inspect active`, and refuses the rest."""
    from celery.bootsteps import ConsumerStep

    def ping(_state: object, **_: object) -> dict[str, str]:
        return {"ok": "pong"}

    def active(_state: object, **_: object) -> list[dict[str, str]]:
        return [{"id": str(id_), "name": name} for id_, name in sorted(running_tasks().items())]

    def refuse(_state: object, **_: object) -> dict[str, str]:
        return {"error": _REFUSAL}

    def ignore(_message: object, error: Exception) -> None:
        logger.warning("A `celery` command could not be answered (%s).", type(error).__name__)

    class Inspect(ConsumerStep):  # type: ignore[misc]
        def __init__(self, parent: Any, **options: Any) -> None:
            super().__init__(parent, **options)
            self._hostname = parent.hostname

        def get_consumers(self, channel: Any) -> list[Any]:
            mailbox = celery_app().control.mailbox
            handlers = defaultdict(lambda: refuse, ping=ping, active=active)
            node = mailbox.Node(self._hostname, channel=channel, handlers=handlers)

            def answer(body: Any, message: Any) -> None:
                try:
                    node.handle_message(body, message)
                except Exception as error:
                    # An error that escaped would stop the wake-up messages too.
                    ignore(message, error)

            # Redis broadcasts to every subscriber, whatever its queue is called. With one name
            # for all workers, a restart leaves no new binding in Redis.
            queue = mailbox.get_queue("workers")
            options = {"no_ack": True, "accept": ["json"], "on_decode_error": ignore}
            return [celery_app().amqp.Consumer(channel, [queue], callbacks=[answer], **options)]

    return Inspect
