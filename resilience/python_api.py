"""The implementation of `workflow.start`, `workflow.run` and `TaskHandle` outside a task."""

from typing import Any, TypeVar, cast

from resilience.access.actors import Actor
from resilience.authoring.degradations import Degradation
from resilience.authoring.functions.registry import registry
from resilience.authoring.runtime import Args, Kwargs
from resilience.authoring.workflows import Workflow
from resilience.db import blobs
from resilience.db.connections import off_thread
from resilience.db.keyring import keyring
from resilience.db.records import ledger
from resilience.repair import redo_degraded, task_actions
from resilience.tasks import results, starting
from resilience.validation import parse_id
from resilience.worker import celery_adapter
from resilience.worker.in_process import local_runner

T = TypeVar("T")


class PythonRuntime:
    """The `Runtime` that works directly on the database, as the local user."""

    def start(self, workflow: Workflow[..., Any], args: Args, kwargs: Kwargs) -> str:
        workflow.check_name_is_its_own()
        arguments = workflow.contract.bind(args, kwargs)
        task = starting.describe(workflow.name, arguments.texts, workflow.start_options)
        registry.pin(task.identity, workflow)
        return str(starting.create(task, celery_adapter.notify_workers)[0])

    def run(self, workflow: Workflow[..., T], args: Args, kwargs: Kwargs) -> T:
        workflow.check_name_is_its_own()
        arguments = workflow.contract.bind(args, kwargs)
        return cast(T, workflow.contract.output.decode(local_runner().run(workflow, arguments)))

    def fingerprint(self, text: str) -> str:
        return keyring().keyed_hash("resilience.instance.1", text.encode()).hex()[:16]

    def status(self, task_id: str) -> str:
        return results.read_status(parse_id("task", task_id))

    def result(self, workflow: Workflow[..., T], task_id: str, timeout: float | None) -> T:
        output = results.await_output(parse_id("task", task_id), workflow.name, timeout)
        return cast(T, workflow.contract.output.decode(output))

    def degradations(self, task_id: str) -> list[Degradation]:
        return off_thread(lambda: redo_degraded.list_degradations(Actor.local(), task_id))

    def redo(self, task_id: str, reason: str) -> None:
        off_thread(lambda: redo_degraded.redo_task(Actor.local(), task_id, reason))

    def entity_state(self, entity: str) -> str | None:
        last = starting.retry_through_outage(lambda: ledger.last_move(entity))
        return last and (last.move_from if last.awaits_outcome else last.move_to)

    def put_file(self, content: bytes, task_id: str | None) -> str:
        return off_thread(lambda: blobs.put(content, int(task_id) if task_id else None))

    def read_file(self, digest: str) -> bytes:
        return off_thread(lambda: blobs.read_file(digest))

    def roll_back(self, task_id: str, reason: str) -> None:
        off_thread(lambda: task_actions.roll_back_task(Actor.local(), task_id, reason))

    def pause(self, task_id: str, reason: str) -> None:
        off_thread(lambda: task_actions.pause_task(Actor.local(), task_id, reason))

    def resume(self, task_id: str, reason: str) -> None:
        off_thread(lambda: task_actions.resume_task(Actor.local(), task_id, reason))

    def cancel(self, task_id: str, reason: str) -> None:
        off_thread(lambda: task_actions.cancel_task(Actor.local(), task_id, reason))
