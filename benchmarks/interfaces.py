"""Time each feature through each interface, at two sizes, on the store in the environment."""

import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import httpx

from benchmarks.processes import running, worker
from benchmarks.workflows import (
    chain,
    chain_of_effects,
    chat,
    echo,
    family,
    fan_out,
    guarded_chain,
    slow_chain,
    stumble,
    survey,
)
from benchmarks.workloads import seconds
from resilience import llm
from resilience.db.config import config
from resilience.db.setup import open_store
from resilience.testing.models import ModelServer
from resilience.testing.servers import free_port


def show(what: str, *works: Callable[[], object], repeats: int = 3) -> None:
    """Print a row with the median time of each piece of work, in milliseconds."""
    times = (statistics.median(seconds(work) for _ in range(repeats)) for work in works)
    print(f"  {what:<52}" + "".join(f"{1000 * took:>10,.1f}" for took in times), flush=True)


def command(*arguments: str) -> str:
    """Run a `resilience` command in a new process, and return its output."""
    done = subprocess.run(
        [sys.executable, "-m", "console", *arguments], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout.strip()


def through_python() -> None:
    chain.run(1)
    show(
        "map over 100, 10,000 items",
        lambda: fan_out.run(100),
        lambda: fan_out.run(10_000),
        repeats=1,
    )
    show("a step's output of 1 MB, 16 MB", lambda: echo.run(2**20), lambda: echo.run(2**24))
    show(
        "100, 5,000 effects in a row",
        lambda: chain_of_effects.run(100),
        lambda: chain_of_effects.run(5_000),
        repeats=1,
    )
    show("10, 1,000 children", lambda: family.run(10), lambda: family.run(1_000), repeats=1)


def through_the_console(client: httpx.Client) -> None:
    tasks = [chain.start(steps) for steps in (10, 10_000)]
    for task in tasks:
        task.result()
    for asking in [survey.start() for _ in range(200)]:
        while asking.status() != "waiting":
            time.sleep(0.01)

    def both(make: Callable[[str], object]) -> list[Callable[[], object]]:
        return [lambda: make(tasks[0].id), lambda: make(tasks[1].id)]

    def get(path: str) -> object:
        return client.get(path).raise_for_status()

    def edit_and_replay(task_id: str) -> None:
        step = "advance#10" if task_id == tasks[0].id else "advance#10000"
        body = {"step": step, "set": {".": "edited"}, "reason": "timing"}
        client.post(f"/api/v1/tasks/{task_id}/edit/", json=body).raise_for_status()
        chain.task(task_id).result()

    start = {"workflow": "chain", "input": {"steps": 1}}
    show(
        "REST: start",
        lambda: client.post("/api/v1/tasks/", json=start).raise_for_status(),
        repeats=9,
    )
    show(
        "REST: list 50, 500 tasks",
        lambda: get("/api/v1/tasks/"),
        lambda: get("/api/v1/tasks/?limit=500"),
    )
    show("page: the task list, the inbox", lambda: get("/tasks/"), lambda: get("/inbox/"))
    show(
        "page: a task of 10, 10,000 steps", *both(lambda task: get(f"/tasks/{task}/?step=advance"))
    )
    show("REST: the same", *both(lambda task: get(f"/api/v1/tasks/{task}/")))
    show("CLI: show --json of the same", *both(lambda task: command("show", task, "--json")))
    show("CLI: verify of the same", *both(lambda task: command("verify", task)))
    show("REST: edit its last step, until it has replayed", *both(edit_and_replay))


def through_diagnosis(client: httpx.Client) -> None:
    from resilience.db.models import Failure
    from resilience.diagnosis.counting import group_new_failures

    def get(path: str) -> Callable[[], object]:
        return lambda: client.get(path).raise_for_status()

    with ModelServer() as server:
        server.when("", "Fine.")
        llm.configure("default", model="simulated", base_url=server.base_url)
        chat.run(1)
        show(
            "Python: 10, 300 calls to a scripted model", lambda: chat.run(10), lambda: chat.run(300)
        )
    show(
        "Python: 10, 1,000 diagnosed failures", lambda: stumble.run(10), lambda: stumble.run(1_000)
    )
    sample = Failure.objects.values().latest("id") | {"id": None, "group_id": None}
    for batch in range(20):
        Failure.objects.bulk_create(
            Failure(
                **sample | {"name": f"agent_{n % 100}", "message": f"Order {batch}-{n} is busy"}
            )
            for n in range(5_000)
        )

    def file_all() -> None:
        while group_new_failures():
            pass

    show("Python: group 100,000 failures", file_all, repeats=1)
    group = client.get("/api/v1/failure-groups/").json()["results"][0]["id"]
    show("page: their groups, one group", get("/failures/"), get(f"/failures/{group}/"))
    show("REST: 50, 500 failures", get("/api/v1/failures/"), get("/api/v1/failures/?limit=500"))
    show("page: the patterns, the dependencies", get("/patterns/"), get("/dependencies/"))
    trial = {
        "pattern": {"name": "own.busy", "keywords": "busy", "cause": "conflict"},
        "dry_run": True,
    }
    show(
        "REST: a dry run on 5,000",
        lambda: client.post("/api/v1/patterns/", json=trial).raise_for_status(),
    )
    lines = [b'{"status": 429, "message": "Slow down, order %d"}\n' % n for n in range(10_000)]
    classify = [sys.executable, "-m", "console", "classify"]
    show(
        "CLI: classify 1, 10,000 lines",
        lambda: subprocess.check_output(classify, input=lines[0]),
        lambda: subprocess.check_output(classify, input=b"".join(lines)),
    )


def through_fallback_rules(client: httpx.Client) -> None:
    def get(path: str) -> Callable[[], object]:
        return lambda: client.get(path).raise_for_status()

    def set_level(level: str) -> object:
        body = {"level": level}
        return client.post("/api/v1/agents/guarded/level/", json=body).raise_for_status()

    for task in [guarded_chain.start(10) for _ in range(500)]:
        task.result()
    show(
        "REST, CLI: set a level",
        lambda: set_level("path"),
        lambda: command("level", "guarded", "path"),
    )
    time.sleep(1)
    show(
        "Python: 10, 1,000 steps forced to a fallback",
        lambda: guarded_chain.run(10),
        lambda: guarded_chain.run(1_000),
    )
    set_level("auto")
    show("page: the board of agents, one agent", get("/agents/"), get("/agents/guarded/"))
    examples = "/api/v1/agents/guarded/examples/?unrated=true&limit="
    show("REST: export 50, 1,000 examples", get(f"{examples}50"), get(f"{examples}1000"))


def main() -> None:
    open_store()
    print(f"\nms, on {config().describe().split()[0]}")
    through_python()
    port = free_port()
    with worker() as busy, running("-m", "console", "web", "--port", str(port)):
        headers = {"Authorization": f"Bearer {command('token', '--role', 'operator')}"}
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60
        ) as client:
            client.get(command("link"))
            through_the_console(client)
            through_fallback_rules(client)
            through_diagnosis(client)
        stuck = slow_chain.start(1, 500)
        while stuck.status() != "running":
            time.sleep(0.01)
        busy.send_signal(signal.SIGINT)
        show("Ctrl-C with a step in flight", busy.wait, repeats=1)


if __name__ == "__main__":
    main()
