"""Shared by the tests of deploys: a task whose workflow's code can be replaced while it waits."""

import uuid

from resilience import workflow
from resilience.db.models import Task
from resilience.engine.replay.dry_replay import replay_dry
from resilience.tasks import transitions
from resilience.worker.in_process import local_runner
from tests.support import shown


class Deployed:
    """One task of `flow`. Each pass runs on the calling thread, so a test waits for nothing."""

    def __init__(self, function, *args):
        self.name = f"flow-{uuid.uuid4().hex[:8]}"
        self.deploy(function)
        self.handle = self.flow.start(*args)
        self.id = self.handle.id
        self.run()

    def deploy(self, function):
        function.__qualname__ = "flow"
        self.flow = workflow(name=self.name)(function)
        local_runner()._catalog.publish()
        return self

    def run(self):
        """Wake the task, run it until it stops or waits, and return it."""
        if self.status == "waiting":
            transitions.wake(int(self.id), lambda _: None)
        for _ in range(50):
            if not (claimed := local_runner()._claim(transitions.CLAIM, [self.name], 1)):
                return shown(self)
            claimed[0].run()
            local_runner()._retire(claimed[0])
        raise AssertionError("The task never came to rest.")

    @property
    def status(self):
        return self.handle.status()

    def replay_dry(self, **options):
        return replay_dry(Task.objects.get(id=self.id), self.flow, **options)

    def findings(self, **options):
        return [(one.outcome, one.path, one.field) for one in self.replay_dry(**options).findings]
