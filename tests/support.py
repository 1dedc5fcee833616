"""Shared by the tests: waiting, looking at tasks, and real processes."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import pytest
from django.db import transaction

from resilience import Backoff, TaskError, dependency, tool, workflow
from resilience.access.actors import Actor, Role
from resilience.db.database import now
from resilience.db.models import Definition, Task
from resilience.dependencies.operator_controls import list_dependencies
from resilience.diagnosis.pattern_editing import save_pattern
from resilience.diagnosis.pattern_store import patterns_in_force
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.monitoring.task_detail import show_task
from resilience.repair.inbox import answer_item, list_inbox
from resilience.worker import catalog
from resilience.worker.in_process import local_runner

ROOT = Path(__file__).parent.parent
APP = str(ROOT / "tests" / "apps" / "flows.py")
RESILIENCE = (sys.executable, "-m", "console")
ADMIN = Actor("ada", Role.ADMIN)
OPERATOR = Actor("dana", Role.OPERATOR)
COLLEAGUE = Actor("sam", Role.OPERATOR)
VIEWER = Actor("vic", Role.VIEWER)
AT_ONCE = Backoff(first=0)


def eventually(condition, seconds=45):
    give_up_at = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up_at, "the condition never held"
        time.sleep(0.02)
    return found


def reaches(task, status):
    eventually(lambda: task.status() == status)


def shown(task):
    return show_task(OPERATOR, getattr(task, "id", task))


def step_paths(task):
    return [step.path for step in shown(task).steps]


def items_of(task):
    return list_inbox(OPERATOR, task=task.id).results


def answer(task, choice, *value, by=OPERATOR):
    """Answer the task's oldest item, and return it."""
    item = eventually(lambda: items_of(task))[0]
    answer_item(by, item.id, choice, *value)
    return item


def make_due(task):
    """Move a waiting task's alarm to now. Its timers are still checked when it replays."""
    assert Task.objects.filter(id=task.id, status="waiting").update(wake_at=now())


class Local:
    """One task, run in this process as many times as a test likes."""

    def __init__(self, flow, *args, **options):
        self.flow = flow.options(key=uuid.uuid4().hex, **options)
        self.args = args
        self.handle = self.flow.start(*args)
        self.id = self.handle.id
        self.status = self.handle.status

    def run(self):
        return self.flow.run(*self.args)

    def run_in_background(self):
        def run():
            # The test reads the outcome from the task, and deletes the task when it ends.
            with contextlib.suppress(TaskError, LookupError):
                self.run()

        threading.Thread(target=run, daemon=True).start()
        return self

    def resume(self):
        self.handle.resume()
        return self.run()


@contextlib.contextmanager
def run_here():
    """Gives a function that makes this process run a task that nobody waits for, such as a fork."""
    awaited = []

    def run(flow, number):
        awaited.append((number, flow))
        local_runner()._awaited.append(awaited[-1])
        return flow.task(number)

    try:
        yield run
    finally:
        for entry in awaited:
            local_runner()._awaited.remove(entry)


def task_of(function, **options):
    return Local(workflow(name="flow", **options)(function))


def switch_user(page, link):
    """Leave the open page first. It would go on using its session, which the sign-in ends."""
    page.goto("about:blank")
    page.goto(link)


def environment(**changes):
    merged = {**os.environ, "DJANGO_ALLOW_ASYNC_UNSAFE": None, **changes}
    return {name: str(value) for name, value in merged.items() if value is not None}


def embedded_in(home):
    unset = ("RESILIENCE_DATABASE_URL", "RESILIENCE_REDIS_URL", "RESILIENCE_ARCHIVE")
    return {"RESILIENCE_HOME": home, **dict.fromkeys(unset)}


def run(*command, env=None, ok=True, **options):
    done = subprocess.run(
        [str(part) for part in command],
        capture_output=True,
        text=True,
        env=environment(**env or {}),
        **options,
    )
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    return done.stdout if ok else done.stdout + done.stderr


def cli(*arguments, **options):
    output = run(*RESILIENCE, *arguments, **options)
    assert "click/core.py" not in output, "a command must fail with a message, not a traceback"
    return output


class Process(subprocess.Popen):
    log: Path

    @property
    def output(self):
        return self.log.read_text()

    @property
    def address(self):
        return re.search(r"Console +(http\S+)", self.output)[1]


class Spawner(contextlib.ExitStack):
    worker_command = (*RESILIENCE, "worker", "--app", APP)

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def __call__(self, *command, env=None, until=None):
        log = self.folder / f"{uuid.uuid4().hex}.log"
        with log.open("w") as file:
            process = Process(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd=self.folder,
                env=environment(**env or {}),
            )
        process.log = log
        self.callback(self._end, process)
        if until:
            eventually(lambda: until in process.output or process.poll() is not None)
            assert until in process.output, process.output
        return process

    def serve(self, *arguments, env=None, command=RESILIENCE):
        return self(*command, *arguments, env=env, until="is ready.")

    def worker(self, *options, env=None):
        return self.serve(*options, env=env, command=self.worker_command)

    @staticmethod
    def _end(process):
        process.send_signal(signal.SIGCONT)
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()
        process.wait()
        print(process.output)


class Refusal(Exception):
    """As an SDK would raise it."""

    def __init__(self, status, message="no", **headers):
        super().__init__(message)
        self.status_code = status
        self.headers = {name.replace("_", "-"): value for name, value in headers.items()}


def actions(task):
    return [(failure.path, failure.action) for failure in shown(task).failures]


def add_pattern(**fields):
    save_pattern(OPERATOR, {"name": "own.test", **fields})
    patterns_in_force().get(within=0)


def fresh_dependency(**limits):
    return dependency(f"service-{uuid.uuid4().hex[:8]}", **limits)


def breaker_of(service):
    return next(one for one in list_dependencies(OPERATOR) if one.name == service.name)


def publish(definition):
    """Now, and as its only version. This process's heartbeat may be publishing it too."""
    with transaction.atomic():
        Definition.objects.filter(kind=definition.kind, name=definition.name).delete()
        catalog.save([catalog.describe(definition)])


def steer(operation, step, *arguments, by=OPERATOR, **options):
    """Change a setting of a step, as this process has just defined it, and see that at once."""
    publish(step)
    done = operation(by, step.name, *arguments, **options)
    controls_in_force().get(within=0)
    return done


def fell_back(task):
    return [(one.layer, one.rule, one.detail, one.cause) for one in task.handle.degradations()]


def stopped(task):
    """Run it until it fails or is held."""
    with pytest.raises(TaskError) as raised:
        task.run()
    return raised.value.reason


def counting_company(service):
    """A tool, and for each of its calls how many were in flight."""
    lock, running, most = threading.Lock(), [], []

    @tool(read_only=True, dependency=service)
    def look(item: int) -> int:
        with lock:
            running.append(item)
            most.append(len(running))
        time.sleep(0.05)
        running.remove(item)
        return item

    return look, most
