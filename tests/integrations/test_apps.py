"""Existing apps: the clients, events, the webhook, and another Django project."""

import asyncio
import json
import sqlite3
import sys
import threading
from contextlib import closing

import httpx
import pytest

from resilience import (
    AsyncClient,
    Client,
    Forbidden,
    KeyConflict,
    ResultTimeout,
    TaskFailed,
    read_webhook,
)
from resilience.access import tokens
from resilience.alerts.destinations import add_destination
from resilience.db.models import Delivery, Event, Task
from resilience.testing.loopback import Loopback
from resilience.testing.servers import free_port
from tests.manual.pages import blocks
from tests.support import ADMIN, ROOT, Spawner, cli, eventually, run

APP = ROOT / "tests" / "apps" / "returns.py"


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    with Spawner(tmp_path_factory.mktemp("console")) as spawn:
        spawn.serve("worker", "--app", APP, "--queue", "returns")
        server = spawn.serve("web", "--port", 0)
        token = tokens.create_token(ADMIN, "operator", "apps")
        yield {"RESILIENCE_CONSOLE_URL": server.address, "RESILIENCE_TOKEN": token}
        assert "Traceback" not in server.output


@pytest.fixture
def client(console):
    with Client(*console.values()) as made:
        yield made


def test_an_app_follows_a_task_and_answers_its_approval(client):
    task, seen = client.start("take_back", {"order": "costly"}, key="costly"), []
    assert client.start("take_back", {"order": "costly"}, key="costly") == task
    with pytest.raises(KeyConflict):
        client.start("take_back", {"order": "other"}, key="costly")
    for event in client.events(task):
        seen.append(event)
        if event.data == "waiting":
            [item] = client.inbox(task)
            client.answer(item["id"], "approve")
    emitted = [(one.path, one.number, one.data) for one in seen if one.kind == "emit"]
    # The pass after the approval emits the first again, and nobody hears it twice.
    assert emitted == [
        ("", 0, "begun"),
        ("inspect_parcel", 0, {"parcel": "opened"}),
        ("inspect_parcel", 1, {"parcel": "checked"}),
    ]
    assert (seen[-1].data, client.result(task)) == ("succeeded", 500)
    assert [one.data for one in client.events(task, seen[-1].id)] == ["succeeded"]
    assert cli("events", task).splitlines()[1] == 'inspect_parcel  {"parcel":"opened"}'
    client.feedback(task, accepted=True)
    cli("erase", task, "--yes")
    assert not Event.objects.exists()


def test_the_async_client_says_why_there_is_no_result(console):
    async def main():
        async with AsyncClient(*console.values()) as client:
            with pytest.raises(TaskFailed, match="AssertionError"):
                await client.result(await client.start("take_back", {"order": "broken"}))
            # That worker serves another queue.
            task = await client.start("elsewhere", {})
            with pytest.raises(ResultTimeout, match="No worker serves"):
                await client.result(task, timeout=0.3)
            await client.cancel(task)
            return [one.data async for one in client.events(task)]

    found = []
    thread = threading.Thread(target=lambda: found.extend(asyncio.run(main())))
    thread.start()
    thread.join()
    assert found == ["cancelled"]


def test_a_start_whose_answer_is_lost_makes_one_task(console):
    class Lossy(Loopback):
        ids = []  # noqa: RUF012

        def handle(self, call):
            address = console["RESILIENCE_CONSOLE_URL"] + call.path
            headers = {"Authorization": call.headers["Authorization"]}
            answer = httpx.post(address, content=call.content, headers=headers)
            self.ids.append(answer.json()["id"])
            if len(self.ids) > 1:
                call.answer(answer.status_code, answer.json())

    with Lossy() as proxy, Client(proxy.url, console["RESILIENCE_TOKEN"]) as client:
        assert [client.start("elsewhere", {})] * 2 == proxy.ids


def test_the_client_loads_no_django(console):
    code = "import sys, resilience; resilience.Client().inbox(); print('django' in sys.modules)"
    assert run(sys.executable, "-c", code, env=console) == "False\n"


def test_the_manuals_fastapi_app_streams_and_hears_of_the_ending(
    console, spawn, tmp_path, receiver
):
    (tmp_path / "app.py").write_text(blocks("docs/integrations.md", "From your app")[0])
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    secret = add_destination(ADMIN, "app", f"{address}/ended", workflows=["take_back"]).secret
    other = add_destination(ADMIN, "all", receiver.url, workflows=["*"]).secret
    command = (sys.executable, "-m", "uvicorn", "app:app", "--port", port)
    app = spawn(*command, env={**console, "WEBHOOK_SECRET": secret}, until="Uvicorn running")
    lines = httpx.post(f"{address}/returns/A1", timeout=30).text.splitlines()
    assert {"parcel": "checked"} in map(json.loads, lines)
    assert lines[-1] == '"succeeded"'
    eventually(lambda: Delivery.objects.filter(state="sent").count() == 2)
    assert app.output.count("A1 task.succeeded") == 1
    [call] = receiver.calls
    assert read_webhook(other, call.headers, call.content)["data"]["workflow"] == "take_back"
    with pytest.raises(Forbidden):
        read_webhook(other, call.headers, call.content.replace(b"A1", b"A2"))
    forged = httpx.post(f"{address}/ended", content=call.content, headers=dict(call.headers))
    assert forged.status_code == 403


SETTINGS = """
SECRET_KEY, ALLOWED_HOSTS, ROOT_URLCONF, TIME_ZONE = "test", ["*"], "mysite.urls", "Asia/Tokyo"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.sqlite3"}}
"""
MODELS = """
from django.db import models
class Order(models.Model):
    number = models.TextField()
    is_returned = models.BooleanField(default=False)
"""
MORE = """
@agent
async def forget_users() -> int:
    from django.contrib.auth.models import User
    await User.objects.acreate(username="ann")
    return (await User.objects.all().adelete())[0]

@workflow
def forget() -> int:
    return forget_users()

from django.db import transaction
from resilience import sleep

@transaction.atomic
def add_and_wait():
    Order.objects.create(number="B2")
    sleep(3_600)

@workflow
def in_a_transaction() -> None:
    agent(name="adds")(lambda: add_and_wait())()
"""


def test_the_manuals_django_project_starts_tasks_whose_agents_use_its_orm(
    console, client, spawn, tmp_path
):
    files = {
        "mysite/settings.py": SETTINGS,
        "mysite/urls.py": "from django.urls import path\nfrom shop.agents import close\n"
        "urlpatterns = [path('<order>', close)]",
        "shop/__init__.py": "",
        "shop/models.py": MODELS,
        "shop/agents.py": blocks("docs/integrations.md", "From another Django project")[0] + MORE,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    django = (sys.executable, "-m", "django")
    env = {**console, "DJANGO_SETTINGS_MODULE": "mysite.settings", "PYTHONUNBUFFERED": "1"}
    run(*django, "migrate", "--run-syncdb", env=env, cwd=tmp_path)
    port = free_port()
    spawn(*django, "runserver", port, "--noreload", env=env, until="Quit the server")
    spawn.serve("worker", "--app", "shop.agents", "--django-settings", "mysite.settings")
    with closing(sqlite3.connect(tmp_path / "shop.sqlite3", isolation_level=None)) as theirs:
        theirs.execute("INSERT INTO shop_order VALUES (1, 'A1', 0)")
        assert httpx.get(f"http://127.0.0.1:{port}/A1", timeout=40).json() == {"closed": 1}
        assert theirs.execute("SELECT is_returned FROM shop_order").fetchall() == [(1,)]
        assert "resilience" not in str(theirs.execute("SELECT name FROM sqlite_master").fetchall())
        client.start("in_a_transaction", {})
        eventually(Task.objects.filter(workflow="in_a_transaction", status="waiting").exists)
        # A parked transaction would keep SQLite's one lock for writing.
        assert theirs.execute("DELETE FROM shop_order").rowcount == 1
    assert client.result(client.start("forget", {}), 30) == 1
