import re
import signal

from resilience.db.config import config
from tests.apps import forking
from tests.support import RESILIENCE


def test_a_forked_child_has_nothing_of_its_workers_and_can_be_terminated(spawn):
    command = (*RESILIENCE, "worker", "--app", forking.__file__)
    worker = spawn.serve("--ready-port", "0", command=command)
    seen = forking.forks.start().result(timeout=60)
    assert seen["ends"] == [-signal.SIGTERM, 7, -signal.SIGTERM]
    assert "console.shutdown" not in seen["handlers"]
    assert (seen["blocked"], seen["wakeup"]) == ([], -1)
    assert int(re.search(r":(\d+)/readyz", worker.output)[1]) not in seen["ports"]
    if config().embedded:
        locks = {lock.stat().st_ino for lock in (config().home / "workers").iterdir()}
        assert locks
        assert locks.isdisjoint(seen["files"])
    else:
        assert int(config().postgres["port"]) not in seen["ports"]
