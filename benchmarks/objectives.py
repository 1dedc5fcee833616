"""Time the SLO dashboard over 90 days and 10 million steps, and measure its lag under load."""

import random
import statistics
import time
from collections import Counter, defaultdict

import httpx

from benchmarks.console import LOAD, console_client, time_read
from benchmarks.interfaces import command
from benchmarks.processes import running, worker
from benchmarks.workflows import nap
from benchmarks.workloads import seconds
from resilience.db.setup import open_store
from resilience.slos.objectives import bucket_of
from resilience.slos.task_counts import Counts
from resilience.time_windows import DAY, HOUR, MINUTE

STEPS, DAYS, WORKFLOWS, STEPS_A_TASK = 10_000_000, 90, 4, 10
PATHS = """
    /slos/?window=1h /slos/?window=24h /slos/?window=7d /slos/ /slos/?window=90d
    /slos/?window=90d&scope=team:team_1 /slos/?window=90d&scope=agent:agent_7 /slos/wall/
    /slos/scopes/ /slos/report/ /alerts/ /api/v1/slos/?window=90d /api/v1/slo-scopes/
    /api/v1/slo-report.csv /metrics
"""


def draw(start: int, length: int, rng: random.Random) -> Counts:
    """Return random counts for a period. A tenth of tasks fail once; durations vary 100-fold."""

    def durations(name: str, count: int, usual: float) -> Counter[str]:
        found = Counter(bucket_of(usual * rng.lognormvariate(0, 1.2)) for _ in range(count))
        return Counter({f"{name}:{bucket}": number for bucket, number in found.items()})

    tasks = -(-STEPS * length // (DAYS * DAY * WORKFLOWS * STEPS_A_TASK))
    counts: Counts = defaultdict(Counter)
    for flow in range(WORKFLOWS):
        scopes = f"all team:team_{flow} workflow:flow_{flow}"
        counts[start, scopes] = durations("latency", tasks, 20)
        counts[start, scopes].update(succeeded=tasks, steps=tasks * STEPS_A_TASK)
        for step in range(STEPS_A_TASK):
            agent, failures = f"agent:agent_{flow * STEPS_A_TASK + step}", max(tasks // 100, 1)
            counts[start, agent] = durations("latency", tasks, 1) + Counter(succeeded=tasks)
            failure_counts = Counter(hits=failures, accepted=failures, retries=failures)
            counts[start, f"{scopes} {agent}"] = (
                durations("recovery", failures, 0.8) + failure_counts
            )
    return counts


def seed() -> None:
    from resilience.slos import rollups

    rng, end = random.Random(1), int(time.time()) // HOUR * HOUR
    for day in range(end - DAYS * DAY, end, DAY):
        additions = rollups.Additions()
        for hour in range(day, day + DAY, HOUR):
            length = MINUTE if hour >= end - HOUR else HOUR
            for start in range(hour, hour + HOUR, length):
                additions.replace({}, draw(start, length, rng))
        additions.write()
    steps = rollups.read(rollups.ALL_TIME, 0, ["all"])["all"][0]["steps"]
    print(f"\nObjectives over {DAYS} days and {steps:,} steps: ms at the median, and at p95")


def time_lag(client: httpx.Client) -> None:
    """Time how long a task that has ended takes to appear in its workflow's figures."""
    lags = []
    for count in range(1, 21):
        time.sleep(random.random())
        nap.start(0).result()
        began = time.perf_counter()
        while (
            client.get("/api/v1/slos/?scope=workflow:nap&window=1h").json()["figures"]["ended"]
            < count
        ):
            time.sleep(0.1)
        lags.append(time.perf_counter() - began)
    print(
        f"  Under full load it is {statistics.median(lags):.1f} s behind, at worst {max(lags):.1f}."
    )


def main() -> None:
    open_store()
    seed()
    with console_client() as client:
        for path in PATHS.split():
            time_read(client, path, dict)
        print(f"  `resilience slo --json`: {seconds(lambda: command('slo', '--json')):.2f} s.")
        with worker(), running("-c", LOAD) as load:
            time_lag(client)
            if load.poll() is not None:
                raise RuntimeError("The load stopped early.")


if __name__ == "__main__":
    main()
