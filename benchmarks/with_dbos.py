"""One round of the comparisons for DBOS, with several tunings. Its best one counts in each."""

import json
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from dbos import DBOS, DBOSClient

from benchmarks import workloads
from benchmarks.processes import running

URL = os.environ["BENCH_DATABASE_URL"]
RESULT_POLL_SECONDS = 0.001
# The default of DBOS is to poll the queue once a second.
QUEUE_POLL_MS = (20, 5, 1)


@DBOS.step()  # type: ignore[untyped-decorator]
def advance(text: str) -> str:
    return workloads.next_text(text)


@DBOS.workflow(name="chain")  # type: ignore[untyped-decorator]
def chain(steps: int) -> str:
    text = workloads.FIRST_TEXT
    for _ in range(steps):
        text = advance(text)
    return text


def launch() -> None:
    DBOS(config={"name": "bench", "system_database_url": URL, "log_level": "ERROR"})
    DBOS.launch()


def serve(poll_ms: int) -> None:
    launch()
    DBOS.register_queue("work", polling_interval_sec=poll_ms / 1000, on_conflict="always_update")
    print("ready", flush=True)
    threading.Event().wait()


def one(start: Callable[[int], Any], steps: int) -> str:
    return str(start(steps).get_result(polling_interval_sec=RESULT_POLL_SECONDS))


def burst(start: Callable[[int], Any], tasks: int, steps: int) -> list[str]:
    handles = [start(steps) for _ in range(tasks)]
    return [handle.get_result(polling_interval_sec=0.02) for handle in handles]


def main() -> None:
    queued, bursts = {}, {}
    for poll_ms in QUEUE_POLL_MS:
        with running("-m", "benchmarks.with_dbos", str(poll_ms)):
            client = DBOSClient(system_database_url=URL)
            enqueue = partial(client.enqueue, {"queue_name": "work", "workflow_name": "chain"})
            tuning = f"queue polled every {poll_ms} ms"
            queued[tuning] = workloads.short_task_ms(partial(one, enqueue))
            bursts[tuning] = workloads.burst_steps_per_second(partial(burst, enqueue))
            client.destroy()
    launch()
    DBOS.delete_queue("work")
    in_process = partial(burst, partial(DBOS.start_workflow, chain))
    bursts["no queue"] = workloads.burst_steps_per_second(in_process)
    chained = {"defaults": workloads.chain_ms_per_step(chain)}
    direct = {"defaults": workloads.short_task_ms(chain)}
    print(json.dumps({"chain": chained, "direct": direct, "queued": queued, "burst": bursts}))
    DBOS.destroy()


if __name__ == "__main__":
    serve(int(sys.argv[1])) if sys.argv[1:] else main()
