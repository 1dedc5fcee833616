"""A worker inside a test's own process, and the emptying of its store."""

import secrets
from collections.abc import Callable

from django.apps import apps

from resilience.authoring.definitions import registry
from resilience.db import connections, models
from resilience.db.records import ledger
from resilience.dependencies.breakers import Condition
from resilience.dependencies.shared_state import condition_of
from resilience.engine.threads import threads
from resilience.limits import DEFAULT_SLOTS
from resilience.tasks import transitions
from resilience.worker.parking import ParkingLimits
from resilience.worker.runner import Runner

# These tables describe the code and the process, and hold nothing of a test's tasks.
_KEPT = (models.Setting, models.Worker, models.Definition, models.Dependency, models.FailurePattern)


class InProcessWorker(Runner):
    """A worker that serves every defined workflow, even one that a test has only just defined."""

    def __init__(self) -> None:
        super().__init__(registry.workflow_names(), DEFAULT_SLOTS)
        # A replay after every wait shows at once the code that would not survive a restart.
        self.parking.limits = ParkingLimits(tasks=0)

    def nudge(self) -> None:
        """Make the worker look for ready tasks now."""
        self._nudge.set()

    def _claim_ready(self) -> None:
        if self._catalog.is_stale:
            self._catalog.publish()
        for statement in (transitions.CLAIM, transitions.CLAIM_SUSPECTS, transitions.CLAIM_ALONE):
            room = max(self.slots - len(self._passes), 0)
            for running in self._claim(statement, registry.workflow_names(), room):
                self._begin(running)

    def _submit(self, work: Callable[[], None]) -> None:
        threads().spawn(work)


def empty_store() -> None:
    """Delete every task and every operator's setting, and close every breaker."""
    with connections.atomic():
        for model in apps.get_app_config("resilience").get_models():
            if model not in _KEPT:
                model._default_manager.all().delete()
    renew_salt()
    for name in models.Dependency.objects.values_list("name", flat=True):
        condition_of(name).update(lambda old: Condition(old.declared))


def renew_salt() -> None:
    """Make all later idempotency keys new to every service, as after emptying the store."""
    models.Setting.write(ledger.SALT_SETTING, secrets.token_hex(16))
    ledger.secret.cache_clear()
