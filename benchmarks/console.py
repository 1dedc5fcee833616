"""Time every page and list on a large database, and live updates to many browsers under load."""

import asyncio
import json
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import md5

import httpx
from websockets.asyncio.client import connect

from benchmarks.interfaces import command
from benchmarks.processes import running, worker
from benchmarks.workflows import chain, chain_of_effects, nap, stumble, survey
from benchmarks.workloads import seconds
from resilience.db.setup import open_store
from resilience.testing.servers import free_port

REQUESTS = 40
BROWSERS = 100
EVENTS = 40
LOAD = """
from benchmarks.workflows import chain
print(flush=True)
tasks = [chain.start(10) for _ in range(300)]
while True:
    tasks.pop(0).result()
    tasks.append(chain.start(10))
"""
PAGES = """
    / /?window=24h /?window=30d /incidents/ /incidents/{incident}/
    /inbox/ /tasks/ /tasks/?status=failed
    /tasks/?workflow=echo&degraded=true /tasks/?since=1h /tasks/?group={group}
    /tasks/?agent=agent_3&version=2 /tasks/?before={task} /tasks/{task}/ /tasks/{long}/?step=advance
    /tasks/{long}/edit/?step=advance /tasks/{long}/rewind/?step=advance /failures/
    /failures/?window=1h /failures/?window=7d&cause=auth&impact=blocking /failures/?search=quota
    /failures/{group}/ /failures/{outage}/ /tasks/?group={outage}&stopped=true
    /bulk/new/?action=resume&group={outage}&stopped=true&resumable=true
    /bulk/ /bulk/new/?status=failed
    /bulk/new/?dependency=service_1&impact=blocking /bulk/new/?action=redo
    /bulk/new/?action=rerun&agent=agent_3&version=2 /workflows/ /workflows/chain/ /agents/
    /agents/advance/ /patterns/ /dependencies/ /workers/ /audit/ /audit/?search=nobody /access/
    /api-docs/ /search/?q=customer-{subject}
"""
LISTS = """
    overview/ tasks/ tasks/?limit=500 tasks/?status=held tasks/?dependency=service_2 checkpoints/
    checkpoints/?agent=agent_7&version=1 checkpoints/?agent=nobody failures/ failures/?agent=nobody
    failures/?category=tool&window=1h failure-groups/ failure-facets/ inbox/ proposals/ bulk/ audit/
    workflows/ schedules/ workers/ agents/ agents/advance/examples/?limit=50 dependencies/ patterns/
"""


def p95(samples: list[float]) -> float:
    """Return the 95th percentile, in milliseconds, of samples in seconds."""
    return 1000 * statistics.quantiles(samples, n=20, method="inclusive")[-1]


def seed() -> str:
    """Fill the database with a long history, and return the id of a task of 5,000 steps."""
    from django.db import connection

    from benchmarks import history
    from resilience.diagnosis.counting import count_all_failures, group_new_failures
    from resilience.monitoring.incident_tracking import review_all_incidents
    from resilience.slos.measuring import measure_tasks

    chain.run(2)
    chain_of_effects.run(1)
    stumble.run(1)
    command("link")
    history.fill()
    with connection.cursor() as cursor:
        # Autovacuum would have done this if the rows had arrived over a day.
        cursor.execute("ANALYZE")
        began = time.perf_counter()
        while group_new_failures():
            pass
        count_all_failures()
        print(f"  Grouping and counting the failures took {time.perf_counter() - began:.0f} s.")
        print(f"  Measuring the tasks took {seconds(measure_tasks):.0f} s.")
        print(f"  Assigning the tasks to incidents took {seconds(review_all_incidents):.0f} s.")
        cursor.execute("VACUUM ANALYZE")
    long = chain.options(key="long")
    long.run(5_000)
    return long.start(5_000).id


@contextmanager
def console_client() -> Iterator[httpx.Client]:
    """Start a web process and a worker, and yield an HTTP client that is signed in as an admin."""
    port = free_port()
    with worker(), running("-m", "console", "web", "--port", str(port)):
        headers = {"Authorization": f"Bearer {command('token', '--role', 'admin')}"}
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120
        ) as client:
            client.get(command("link"))
            yield client


def time_read(
    client: httpx.Client, path: str, placeholders: Callable[[], dict[str, object]]
) -> None:
    """Request one path many times, and print the median and p95 of the response time."""
    samples = []
    for _ in range(REQUESTS + 1):
        url, began = path.format(**placeholders()), time.perf_counter()
        response = client.get(url)
        samples.append(time.perf_counter() - began)
        if response.status_code not in (200, 302):
            raise RuntimeError(f"{url} answered {response.status_code}.")
    # The first request also compiles the page's templates.
    median = 1000 * statistics.median(samples[1:])
    print(f"  {path:<66}{median:>7.0f}{p95(samples[1:]):>7.0f}", flush=True)


def time_reads(client: httpx.Client, long: str) -> None:
    from benchmarks.history import FIRST, OUTAGE_STEP, TASKS

    rng = random.Random(1)
    groups = [one["id"] for one in client.get("/api/v1/failure-groups/").json()["results"]]
    [outage] = client.get(f"/api/v1/failure-groups/?search={OUTAGE_STEP}").json()["results"]
    worst = client.get("/api/v1/incidents/").json()["results"][0]
    print(f"  The group `outage` and the `incident` have stopped {worst['tasks']:,} tasks.")
    fixed = {"long": long, "outage": outage["id"], "incident": worst["id"]}

    def placeholders() -> dict[str, object]:
        n = rng.randrange(TASKS)
        trace, group = md5(f"t{n}".encode()).hexdigest(), rng.choice(groups)
        return {**fixed, "task": FIRST + n, "group": group, "subject": n // 5, "trace": trace}

    traces = ["/search/?q={trace}", "/api/v1/tasks/?search={trace}"]
    for path in (*PAGES.split(), *(f"/api/v1/{one}" for one in LISTS.split()), *traces):
        time_read(client, path, placeholders)


def time_bulk(client: httpx.Client) -> None:
    body = {"action": "pause", "filters": {"workflow": "survey"}, "reason": "timing", "pace": 1_000}
    for asking in [survey.start() for _ in range(1_000)]:
        while asking.status() != "waiting":
            time.sleep(0.01)
    began = time.perf_counter()
    job = client.post("/api/v1/bulk/", json=body).raise_for_status().json()
    while client.get(f"/api/v1/bulk/{job['id']}/").json()["state"] == "running":
        time.sleep(0.2)
    print(f"  A bulk job at most: {job['total'] / (time.perf_counter() - began):.0f} tasks/s.")
    took = seconds(lambda: client.get("/api/v1/tasks.csv").raise_for_status())
    print(f"  All the tasks as CSV: {took:.1f} s.")


async def time_events(port: int, headers: dict[str, str], page: str) -> None:
    """Time how long the start of a task takes to reach the last WebSocket.

    With a `page`, each listener also reloads that page as often as the console's own script does.
    """
    heard: dict[str, list[float]] = {}
    reads: list[float] = []
    browser = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=120)
    await browser.get(await asyncio.to_thread(command, "link"))

    async def listen() -> None:
        seen: set[str] = set()
        async with connect(
            f"ws://127.0.0.1:{port}/live/", additional_headers=headers, proxy=None
        ) as socket:
            async for message in socket:
                for task in set(json.loads(message)["tasks"] or ()) - seen:
                    seen.add(task)
                    heard.setdefault(task, []).append(time.perf_counter())

    async def read_again() -> None:
        await asyncio.sleep(random.uniform(0, 5))
        while page:
            began = time.perf_counter()
            (await browser.get(page, headers={"X-Reread": "1"})).raise_for_status()
            reads.append(time.perf_counter() - began)
            await asyncio.sleep(max(0.25, 2 * reads[-1]))

    listeners, delays = (
        [asyncio.create_task(job()) for job in (listen, read_again) * BROWSERS],
        [],
    )
    # The first announcement of a process also loads its Redis client.
    await asyncio.to_thread(nap.start, 0)
    await asyncio.sleep(5)
    for _ in range(EVENTS):
        began = time.perf_counter()
        task = await asyncio.to_thread(nap.start, 0)
        async with asyncio.timeout(10):
            while len(heard.get(task.id, ())) < BROWSERS:
                await asyncio.sleep(0.02)
        delays.append(max(heard[task.id]) - began)
        await asyncio.sleep(random.uniform(0.2, 0.6))
    for listener in listeners:
        listener.cancel()
    median, worst = 1000 * statistics.median(delays), 1000 * max(delays)
    print(f"  An event reaches {BROWSERS} sockets in {median:.0f} ms, and at worst {worst:.0f}.")
    if page:
        print(f"    That is while each reads {page}, in {1000 * statistics.median(reads):.0f} ms.")
    await asyncio.gather(*listeners, browser.aclose(), return_exceptions=True)


@contextmanager
def after_timing_pages() -> Iterator[httpx.Client]:
    """Build the large database and time its pages. Then yield the client, for other timings."""
    open_store()
    print("\nThe console on a large database: ms at the median, and at p95")
    long = seed()
    with console_client() as client:
        time_reads(client, long)
        yield client


def main() -> None:
    with after_timing_pages() as client:
        time_bulk(client)
        headers = {"Authorization": client.headers["Authorization"]}
        with worker(), running("-c", LOAD):
            for page in ("", "/"):
                asyncio.run(time_events(client.base_url.port or 80, headers, page))


if __name__ == "__main__":
    main()
