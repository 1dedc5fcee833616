"""The topology of `deploy/`, as processes behind nginx with its own settings."""

import itertools
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import yaml
from websockets.sync.client import connect

from console.cli import main
from resilience import Client
from resilience.access import tokens
from resilience.db.models import Failure, Task
from resilience.testing.servers import find_program, free_port
from tests.support import ADMIN, ROOT, eventually

pytestmark = pytest.mark.only_on("postgres")

AGENTS = """
import time
from resilience import agent, current, tool, workflow
from resilience.integrations.http import Http

target = Http("{url}")

@agent(version="{version}")
def think(number: int) -> int:
    time.sleep(0.1)
    return {version}

@agent
def check(number: int) -> None: ...

@tool
def charge(number: int) -> None:
    target.post("/", json={{"number": number}})

@workflow
def order(number: int) -> list[int]:
    {new_step}
    first = think(number)
    charge(number)
    return [first, *(think(number) for _ in range(4))]
"""


@pytest.fixture
def proxy(spawn, tmp_path):
    port, webs = free_port(), [free_port(), free_port()]
    site = (ROOT / "deploy" / "nginx.conf").read_text().replace("8080", f"127.0.0.1:{port}")
    for number, web in enumerate(webs, 1):
        site = site.replace(f"web-{number}:8000", f"127.0.0.1:{web}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    top = "daemon off; master_process off; pid pid; error_log stderr notice; events {}"
    (tmp_path / "nginx.conf").write_text(f"{top} http {{ access_log off; {folders}\n{site} }}")
    spawn(find_program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr", until="nginx/")
    return f"http://127.0.0.1:{port}", webs


def readiness_of(worker):
    return httpx.get(worker.output.partition("Readiness")[2].split()[0], timeout=10)


def test_a_rolling_restart_onto_changed_code_loses_no_task(proxy, spawn, receiver, tmp_path):
    (address, ports), token = proxy, tokens.create_token(ADMIN, "operator", "deploy")
    for version, new_step in ((1, ""), (2, "check(number)")):
        code = AGENTS.format(url=receiver.url, version=version, new_step=new_step)
        (tmp_path / f"release_{version}.py").write_text(code)

    def worker(version):
        started = spawn.serve("worker", "--app", f"release_{version}.py", "--ready-port", 0)
        eventually(lambda: readiness_of(started).text == "ready\n")
        return started

    def web(port):
        return spawn.serve("web", "--port", port, env={"RESILIENCE_CONSOLE_URL": address})

    def stop(process):
        process.send_signal(signal.SIGTERM)
        assert process.wait(40) == 0

    def hears_of_tasks():
        headers = {"Authorization": f"Bearer {token}"}
        with connect(f"ws{address[4:]}/live/", additional_headers=headers) as socket:
            return eventually(lambda: json.loads(socket.recv(30))["tasks"])

    def customer():
        with Client(address, token) as client:
            while not done.is_set():
                number = next(numbers)
                outputs[number] = client.result(client.start("order", {"number": number}), 60)

    workers, webs = [worker(1), worker(1)], [web(port) for port in ports]
    numbers, outputs, done = itertools.count(), {}, threading.Event()
    with ThreadPoolExecutor(8) as pool:
        customers = [pool.submit(customer) for _ in range(8)]
        try:
            assert hears_of_tasks()
            eventually(lambda: outputs)
            for old_worker, old_web, port in zip(workers, webs, ports, strict=True):
                worker(2)
                stop(old_worker)
                stop(old_web)
                web(port)
            assert hears_of_tasks()
            eventually(lambda: [2] * 5 in list(outputs.values()))
        finally:
            done.set()
        for one in customers:
            one.result()
    assert sorted(call.body["number"] for call in receiver.calls) == list(range(len(outputs)))
    assert list(Task.objects.values_list("status", flat=True)) == ["succeeded"] * len(outputs)
    assert [1] * 5 in outputs.values()
    assert not Failure.objects.exists()


def test_a_worker_that_cannot_consume_is_not_ready(spawn, redis):
    worker = spawn.worker("--ready-port", 0)
    eventually(lambda: readiness_of(worker).status_code == 200)
    redis.process.send_signal(signal.SIGSTOP)
    try:
        answer = readiness_of(worker)
    finally:
        redis.process.send_signal(signal.SIGCONT)
    assert (answer.status_code, "did not come back" in answer.text) == (503, True)
    eventually(lambda: readiness_of(worker).status_code == 200)


def test_the_compose_file_runs_commands_that_exist():
    services = yaml.safe_load((ROOT / "deploy" / "compose.yaml").read_text())["services"]
    ours = [one["command"] for one in services.values() if "build" in one]
    for name, *options in ours:
        main.commands[name].make_context(name, options)
    assert sorted(name for name, *_ in ours) == ["migrate", "web", "web", "worker"]
