"""Run 1,000 tasks against a dependency that is down, and time how soon a new pattern applies."""

import contextlib
import itertools
import os
import subprocess
import threading
import time
from collections import Counter

from benchmarks.outage_workflows import diagnose, price
from benchmarks.processes import running
from resilience.db.setup import open_store
from resilience.testing.loopback import Call, Loopback

WORKERS, TASKS, OUTAGE_SECONDS = 4, 1_000, 20
# A call that was let through just before the opening still has to reach the service.
_IN_FLIGHT_SECONDS = 0.5
_WORKER = ("-m", "console", "worker", "--app", "benchmarks.outage_workflows")


class Service(Loopback):
    """A local service that answers 503 until it is switched on, and records when calls arrive."""

    def __init__(self) -> None:
        super().__init__()
        self.is_up = threading.Event()
        self.arrivals: list[float] = []

    def handle(self, call: Call) -> None:
        self.arrivals.append(time.time())
        call.answer(200, {"cents": 1}) if self.is_up.is_set() else call.answer(503, {})


def outage(service: Service) -> None:
    """Count the calls that reach the service before, during and after an open breaker."""
    from resilience.db.models import Failure, Question, Task
    from resilience.dependencies.shared_state import condition_of

    for item in range(TASKS):
        price.start(item)
    time.sleep(OUTAGE_SECONDS)
    opened_at = condition_of("quotes").view().opened_at
    assert opened_at is not None, "the breaker never opened"
    since = [moment - opened_at for moment in service.arrivals]
    late = [moment for moment in since if moment > _IN_FLIGHT_SECONDS]
    early = sum(moment <= 0 for moment in since)
    print(f"  {early} calls came before the breaker opened.")
    print(f"  {len(since) - early - len(late)} came in the half second after.")
    print(f"  Then {len(late)}, at {', '.join(f'{moment:.1f}' for moment in late[:20])} s.")
    service.is_up.set()
    returned_at = time.time()
    while Task.objects.filter(ended_at=None).exists() and time.time() < returned_at + 120:
        time.sleep(0.1)
    after = [moment for moment in service.arrivals if moment >= returned_at]
    each_second = Counter(int(moment - after[0]) for moment in after)
    print(f"  A probe found it back after {after[0] - returned_at:.1f} s.")
    print(
        f"  Calls in each second from then: {[each_second[n] for n in range(max(each_second) + 1)]}"
    )
    statuses = Counter(Task.objects.values_list("status", flat=True))
    charged, asked = Failure.objects.filter(waived=False).count(), Question.objects.count()
    print(f"  Tasks: {dict(statuses)}. Attempts charged: {charged}. Questions: {asked}.")


def propagation() -> None:
    """Time how long a changed pattern takes to reach every worker."""
    from resilience.access.actors import Actor
    from resilience.diagnosis.pattern_editing import save_pattern

    delays = []
    for cause in itertools.islice(itertools.cycle(["quota", "content_filter"]), 10):
        save_pattern(Actor.local(), {"name": "own.x", "keywords": "polished", "cause": cause})
        saved_at, workers, last_stale = time.monotonic(), set[int](), 0.0
        while len(workers) < WORKERS or time.monotonic() < saved_at + 1.5:
            began = time.monotonic() - saved_at
            for task in [diagnose.start() for _ in range(WORKERS)]:
                worker, found = task.result(30)
                workers.add(worker)
                last_stale = last_stale if found == cause else began
        delays.append(last_stale)
    print(
        f"  Over 10 changes, no task begun more than {max(delays):.2f} s later met the old pattern."
    )


def main() -> None:
    open_store()
    with Service() as service, contextlib.ExitStack() as stack:
        os.environ["SERVICE_URL"] = service.url
        for _ in range(WORKERS):
            stack.enter_context(running(*_WORKER, stderr=subprocess.DEVNULL))
        print(f"\n{TASKS:,} tasks on a dead dependency, with {WORKERS} workers")
        outage(service)
        propagation()


if __name__ == "__main__":
    main()
