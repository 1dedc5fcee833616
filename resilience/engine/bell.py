"""Rings the workers. A lost ring costs a tenth of a second, until a dispatcher looks anyway."""

from typing import Any

from resilience.store.batcher import Batcher
from resilience.store.config import config
from resilience.store.process import per_process

# One ring makes a worker claim all that is ready, so a burst of starts needs few.
_INTERVAL = 0.002
_FAIL_FAST = {"max_retries": 0, "socket_timeout": 1, "socket_connect_timeout": 1}

_worker_in_process = _is_muted = False


def ring(workflow: str) -> None:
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
        from resilience.engine.celery_app import DOORBELL, celery_app, queue_for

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
