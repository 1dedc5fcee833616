"""Concurrent tasks that release 0.3.0 left in flight go on, although it recorded no order."""

import sys
from pathlib import Path

import pytest

from tests.apps.diary import Diary
from tests.processes.test_upgrade import LOAD
from tests.support import ROOT, embedded_in, run

# Tasks 1, 3 and 5 wait for an answer. The worker of tasks 2 and 4 was killed.
GO_ON = """
from resilience.db.setup import open_store
connection.close()
open_store()
from tests.apps.released_concurrency import in_agent, in_own_loop, in_pool
from tests.support import answer, run_here

with run_here() as run:
    flows = (in_agent, in_agent, in_agent, in_own_loop, in_pool)
    tasks = [run(flow, number) for number, flow in enumerate(flows, 1)]
    for task in tasks[::2]:
        answer(task, "answer", True)
    print(*("".join(paid[0] for paid in task.result(45)) for task in tasks))
"""


@pytest.mark.only_on("sqlite")
def test_coroutines_and_threads_keep_their_ids_and_winners_and_nothing_runs_twice(tmp_path):
    stored = Path(__file__).with_name("concurrency_stored_by_0.3.json")
    env = embedded_in(tmp_path / "home") | {"PYTHONPATH": ROOT}
    (diary := Diary(tmp_path)).open("upgraded")
    said = run(sys.executable, "-c", LOAD + GO_ON, stored, env=env, cwd=tmp_path)
    assert said.split() == ["abc", "abc", "abc", "cba", "abc"]
    # Only the step in which the worker was killed runs again.
    assert diary.entries() == ["last", "last"]
