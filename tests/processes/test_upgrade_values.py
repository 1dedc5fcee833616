"""Tasks that release 0.3.0 left in flight go on, although their values are now stored otherwise."""

import sys
from pathlib import Path

import pytest

from tests.apps.diary import Diary
from tests.processes.test_upgrade import LOAD
from tests.support import ROOT, embedded_in, run

# Task 1 waits for its child, task 2, which has asked a question. Task 3 waits for an approval.
GO_ON = """
from resilience.db.setup import open_store
connection.close()
from django.core.management import call_command
call_command("migrate", verbosity=0)
open_store()
from resilience.db.models import Question
from tests.apps.released_values import case, claim, close, record_again
from tests.engine.deploying import Deployed
from tests.support import answer
from resilience.worker.in_process import local_runner

# A pass runs on this thread, so it must not park.
local_runner().parking.limits = local_runner().parking.limits._replace(tasks=0)

def run(flow, number):
    task = Deployed.__new__(Deployed)
    task.name, task.flow, task.handle, task.id = flow.name, flow, flow.task(number), str(number)
    return task.run().status

print(run(claim, 1), run(close, 2), run(claim, 3), Question.objects.count())
answer(close.task(2), "answer", True)
answer(claim.task(3), "approve")
print(run(close, 2), run(claim, 1), run(claim, 3))
print(run(record_again, record_again.start().id))
given = case().model_copy(update={"decision": type(case().decision).__base__()})
print(claim.options(key="first").start(given).id)
"""


@pytest.mark.only_on("sqlite")
def test_tasks_in_flight_finish_with_nothing_run_twice_and_nobody_asked_again(tmp_path):
    stored = Path(__file__).with_name("values_stored_by_0.3.json")
    env = embedded_in(tmp_path / "home") | {"PYTHONPATH": ROOT}
    said = run(sys.executable, "-c", LOAD + GO_ON, stored, env=env, cwd=tmp_path).splitlines()
    assert said == ["waiting waiting waiting 3", "succeeded succeeded waiting", "succeeded", "1"]
    assert Diary(tmp_path).entries() == ["pay"]
