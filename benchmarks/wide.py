"""Time each main feature through each interface, at a usual size and at ten times that size.

Python runs a task in its own process. The other interfaces start it on a worker, and wait for it.
"""

import json
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from benchmarks import workflows
from benchmarks.interfaces import command
from benchmarks.processes import running, worker
from benchmarks.workloads import seconds
from resilience.db.config import config
from resilience.db.connections import off_thread
from resilience.db.setup import open_store
from resilience.testing.servers import free_port

Interface = Callable[..., object]
INTERFACES = ("Python", "REST", "CLI", "page")


class Console:
    """A signed-in client of the console's REST API and pages."""

    def __init__(self, http: httpx.Client) -> None:
        self._http = http

    def rest(self, path: str, body: Any = None, **query: Any) -> Any:
        method = "GET" if body is None else "POST"
        return (
            self._http.request(method, f"/api/v1/{path}", json=body, params=query)
            .raise_for_status()
            .json()
        )

    def page(self, path: str, form: dict[str, Any] | None = None, **query: Any) -> httpx.Response:
        """Get a page, or post a form and get the page that it redirects to."""
        signed = form and {**form, "csrfmiddlewaretoken": self._http.cookies["resilience_csrf"]}
        answer = self._http.request("POST" if form else "GET", path, data=signed, params=query)
        return answer.raise_for_status()


def row(
    title: str, sizes: tuple[int, ...], interfaces: list[Interface | None], prepare: Interface = int
) -> None:
    """Print a table row that times each interface at each size. `prepare` makes the argument."""
    cells = [
        " / ".join(f"{1000 * seconds(partial(interface, prepare(size))):,.0f}" for size in sizes)
        if interface
        else ""
        for interface in interfaces
    ]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def starts(console: Console, name: str, argument: str) -> list[Interface | None]:
    """Return, for each interface, a function that starts a workflow and waits for its result."""
    flow = getattr(workflows, name)

    def by_rest(size: int) -> object:
        task = console.rest("tasks/", {"workflow": name, "input": {argument: size}})["id"]
        assert console.rest(f"tasks/{task}/result/", wait=25)["status"] == "succeeded"
        return task

    def by_command(size: int) -> object:
        started = command("start", name, "--input", json.dumps({argument: size}), "--json")
        return flow.task(json.loads(started)["id"]).result()

    def by_page(size: int) -> object:
        form = {"form": "StartForm", "workflow": name, "do": "save"}
        form |= {"document": json.dumps({argument: size}), "form_key": uuid.uuid4().hex}
        return flow.task(console.page(f"/workflows/{name}/", form).url.path.split("/")[2]).result()

    return [flow.run, by_rest, by_command, by_page]


def running_tasks(console: Console) -> None:
    row("A task of 1 step, of 10", (1, 10), starts(console, "chain", "steps"))
    row("Fan-out of 1,000, 10,000", (1_000, 10_000), starts(console, "fan_out", "items"))
    row("An output of 1 MB, 10 MB", (10**6, 10**7), starts(console, "echo", "size"))
    row("100, 1,000 effects", (100, 1_000), starts(console, "chain_of_effects", "steps"))
    console.rest("agents/guarded/level/", {"level": "path"})
    time.sleep(1)
    row("100, 1,000 fallbacks", (100, 1_000), starts(console, "guarded_chain", "steps"))


def failed(folder: Path, count: int, steps: int) -> tuple[str, list[Any]]:
    """Make failed tasks with one subject, then fix the cause. Returns the subject and the tasks."""
    from resilience.db.models import Task

    subject = uuid.uuid4().hex
    flow = workflows.stopped_by.options(subject=subject)
    tasks = [flow.start(str(folder / subject), steps) for _ in range(count)]
    while off_thread(Task.objects.filter(subject=subject, ended_at=None).exists):
        time.sleep(0.05)
    (folder / subject).write_text("here")
    return subject, tasks


def repairs(console: Console, folder: Path) -> None:
    def then_wait(act: Callable[[Any], object]) -> Interface:
        return lambda task: (act(task), task.result())

    def long_task(steps: int) -> Any:
        return failed(folder, 1, steps)[1][0]

    resumes: list[Callable[[Any], object]] = [
        lambda task: task.resume(),
        lambda task: console.rest(f"tasks/{task.id}/resume/", {}),
        lambda task: command("resume", task.id),
        lambda task: console.page(f"/tasks/{task.id}/", {"form": "ResumeForm", "task": task.id}),
    ]
    row(
        "Resume after 1,000, 10,000 steps",
        (1_000, 10_000),
        list(map(then_wait, resumes)),
        long_task,
    )
    form = {"document": '"edited"', "reason": "timing", "do": "resume", "revision": 1}
    form["form"] = "EditForm"
    body = {"step": "need_a_file", "set": {".": "edited"}, "reason": "timing"}
    options = ("need_a_file", "--set", '.="edited"', "--reason", "timing")
    edits: list[Callable[[Any], object]] = [
        lambda task: console.rest(f"tasks/{task.id}/edit/", body),
        lambda task: command("edit", task.id, *options),
        lambda task: console.page(
            f"/tasks/{task.id}/edit/", form | {"task": task.id}, step="need_a_file"
        ),
    ]
    row("Edit after 100, 1,000 steps", (100, 1_000), [None, *map(then_wait, edits)], long_task)


def in_bulk(console: Console, folder: Path) -> None:
    def then_wait(begin: Callable[[str], object]) -> Interface:
        def wait(made: tuple[str, list[Any]]) -> None:
            begin(made[0])
            while any(job["state"] == "running" for job in console.rest("bulk/")["results"]):
                time.sleep(0.2)
            for task in made[1]:
                task.result()

        return wait

    job = {"action": "resume", "reason": "timing", "pace": 1_000}
    options = ("--yes", "--reason", "timing", "--pace", "1000")
    rest, cli, page = (
        then_wait(lambda subject: console.rest("bulk/", {**job, "filters": {"subject": subject}})),
        then_wait(lambda subject: command("bulk", "resume", "--subject", subject, *options)),
        then_wait(
            lambda subject: console.page(
                "/bulk/new/", {**job, "form": "StartJobForm"}, subject=subject, action="resume"
            )
        ),
    )
    prepare = partial(failed, folder, steps=0)
    row("Bulk resume of 1,000 tasks", (1_000,), [None, rest, cli, page], prepare)
    # Every interface starts the same kind of job, so one is enough at this size.
    row("Bulk resume of 10,000 tasks", (10_000,), [None, rest, None, None], prepare)


def storing(console: Console) -> None:
    from resilience.db.models import Checkpoint

    searches: list[Interface | None] = [
        None,
        lambda size: console.rest("checkpoints/", agent="advance", limit=size),
        lambda size: command("search", "--agent", "advance", "--limit", str(size)),
        lambda size: console.page("/checkpoints/", agent="advance", limit=size),
    ]
    row(
        f"Search {off_thread(Checkpoint.objects.count):,} checkpoints for 50, 500",
        (50, 500),
        searches,
    )
    row("Archive them", (0,), [None, None, lambda _: command("archive", "--older-than", "0"), None])
    row(f"The same search, with {off_thread(Checkpoint.objects.count):,} left", (50, 500), searches)


def main() -> None:
    open_store()
    print(f"\n| ms, on {config().describe().split()[0]} | {' | '.join(INTERFACES)} |")

    def imports(_: int) -> None:
        subprocess.run([sys.executable, "-c", "import resilience"], check=True)

    row("`import resilience`; `--help`", (0,), [imports, None, lambda _: command("--help"), None])
    row("A command that reads the store", (0,), [None, None, lambda _: command("workers"), None])
    port = free_port()
    headers = {"Authorization": f"Bearer {command('token', '--role', 'operator')}"}
    with (
        worker(),
        running("-m", "console", "web", "--port", str(port)),
        tempfile.TemporaryDirectory() as folder,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120, follow_redirects=True
        ) as http,
    ):
        http.get(command("link"))
        console = Console(http)
        # Every path's first use loads its code.
        for interface in filter(None, starts(console, "chain", "steps")):
            interface(1)
        running_tasks(console)
        repairs(console, Path(folder))
        in_bulk(console, Path(folder))
        storing(console)


if __name__ == "__main__":
    main()
