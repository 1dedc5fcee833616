import contextlib
import json

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from resilience.db.database import now
from resilience.db.models import ApiToken, SignInLink
from tests.apps.flows import napper
from tests.support import cli, reaches


def live(address, **headers):
    return connect(f"{address.replace('http', 'ws')}/live/", additional_headers=headers, proxy=None)


def sign_in(client, name, password):
    client.get("/sign-in/")
    form = {"username": name, "password": password}
    return client.post(
        "/sign-in/", data={**form, "csrfmiddlewaretoken": client.cookies["resilience_csrf"]}
    )


def test_a_viewer_may_read_but_not_act(address, token, link):
    task = napper.start(3_600)
    headers = {"Authorization": f"Bearer {token('viewer')}"}
    with httpx.Client(base_url=f"{address}/api/v1/", headers=headers) as viewer:
        assert viewer.get(f"tasks/{task.id}/").status_code == 200
        assert viewer.post("tasks/", json={"workflow": "napper"}).status_code == 403
        for action in ("pause", "resume", "cancel"):
            assert viewer.post(f"tasks/{task.id}/{action}/").status_code == 403
    with httpx.Client(base_url=address) as browser:
        browser.get(link("viewer"))
        assert 'id="cancel"' not in browser.get(f"/tasks/{task.id}/").text
        form = {"form": "PlanForm", "task": task.id, "do": "cancel"}
        form["csrfmiddlewaretoken"] = browser.cookies["resilience_csrf"]
        assert "needs the operator role" in browser.post(f"/tasks/{task.id}/plan/", data=form).text
    reaches(task, "waiting")


def test_a_cookie_alone_cannot_change_anything(address, link):
    task = napper.start(3_600)
    with httpx.Client(base_url=address) as browser:
        browser.get(link())
        assert browser.get(f"/api/v1/tasks/{task.id}/").status_code == 200
        assert browser.post(f"/api/v1/tasks/{task.id}/cancel/").status_code == 401
        form = {"form": "PlanForm", "task": task.id, "do": "cancel"}
        assert browser.post(f"/tasks/{task.id}/plan/", data=form).status_code == 403


def test_a_link_works_once_and_expires(link):
    used, old = link(), link()
    assert [httpx.get(used).status_code for _ in range(2)] == [302, 403]
    SignInLink.objects.update(expires_at=now())
    assert httpx.get(old).status_code == 403


def test_passwords_are_checked_throttled_and_never_default(address):
    assert "too short" in cli("user", "erin", "--password", input="short\n", ok=False)
    cli("user", "erin", "--password", input="correct horse battery\r\n")
    with httpx.Client(base_url=address) as browser:
        assert sign_in(browser, "admin", "admin").status_code == 200
        assert sign_in(browser, "erin", "correct horse battery").status_code == 302
        cli("user", "erin", "--disable")
        assert browser.get("/tasks/").status_code == 302
        statuses = [sign_in(browser, "erin", "guess").status_code for _ in range(11)]
        assert statuses == [200] * 10 + [429]


def test_the_websocket_needs_credentials_and_its_own_origin(address, link):
    cookie = f"resilience_session={httpx.get(link()).cookies['resilience_session']}"
    for headers in (
        {"Origin": address},
        {"Authorization": "Bearer wrong"},
        {"Cookie": cookie},
        {"Cookie": cookie, "Origin": "http://127.0.0.1:1"},
    ):
        with pytest.raises(InvalidStatus, match="403"):
            live(address, **headers)
    with live(address, Cookie=cookie, Origin=address) as socket:
        assert "tasks" in json.loads(socket.recv(30))


def read_on(socket, messages):
    """Read that many new messages. Any number of earlier ones may be waiting."""
    with contextlib.suppress(TimeoutError):
        while True:
            socket.recv(0)
    for _ in range(messages):
        socket.recv(30)


def test_the_websocket_names_changed_tasks_until_its_token_is_revoked(address):
    token = cli("token", "--role", "viewer").strip()
    assert token not in str(list(ApiToken.objects.values()))
    with live(address, Authorization=f"Bearer {token}") as socket:
        task = napper.start(0)
        assert any(task.id in (json.loads(socket.recv(30))["tasks"] or ()) for _ in range(8))
        cli("token", "--revoke", cli("token", "--list").splitlines()[-1].split()[0])
        with pytest.raises(ConnectionClosed):
            read_on(socket, messages=8)
