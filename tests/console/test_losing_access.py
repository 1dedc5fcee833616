"""Someone who is disabled or demoted loses that power at once, and has no way back in."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed

from resilience.access import tokens, users
from resilience.access.actors import Actor, Role
from resilience.access.sign_in import create_sign_in_link, redeem_sign_in_link
from resilience.db.models import ApiToken, RestoreRequest, SignInLink
from resilience.errors import Conflict, Forbidden
from resilience.repair import bulk_jobs
from resilience.repair.task_actions import cancel_task
from tests.apps.flows import napper
from tests.console.test_access import live, sign_in
from tests.support import cli, eventually, reaches

SHELL, PASSWORD = Actor.local(), "correct horse battery"


def new_user(role="admin", password=None):
    name = f"u{uuid.uuid4().hex[:8]}"
    users.save_user(SHELL, name, role, password)
    return Actor(name, Role(role))


def token_by(maker, role="admin", **options):
    maker = tokens.actor_for_token(maker) if isinstance(maker, str) else maker
    return tokens.create_token(maker, role, "script", **options)


def call(address, token, method, path, **options):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.request(method, f"{address}{path}", headers=headers, timeout=60, **options)


def code_of(link):
    return link.partition("code=")[2]


def view_of(user):
    return next(one for one in users.list_users(SHELL) if one.name == user.name)


def test_a_disabled_users_token_is_out_for_good(address):
    admin = new_user()
    token = token_by(admin)
    assert call(address, token, "GET", "/metrics").status_code == 200
    assert call(address, token, "DELETE", f"/api/v1/users/{admin.name}/").status_code == 409
    users.disable_user(SHELL, admin.name)
    assert call(address, token, "GET", "/metrics").status_code == 401
    assert call(address, token, "PUT", f"/api/v1/users/{admin.name}/", json={}).status_code == 401
    with pytest.raises(Conflict, match="is disabled"):
        token_by(SHELL, owner=admin.name)
    assert "--enable" in cli("user", admin.name, "--role", "admin")
    cli("user", admin.name, "--enable")
    assert view_of(admin).active
    assert call(address, token, "GET", "/api/v1/tasks/").status_code == 401


def test_a_demoted_users_tokens_are_limited_whoever_owns_them(address):
    admin, other = new_user(), new_user()
    own, lent = token_by(admin), token_by(admin, owner=other.name)
    held = (own, lent, token_by(lent), token_by(SHELL, owner=admin.name))
    users.save_user(SHELL, admin.name, "viewer")
    for token in held:
        assert call(address, token, "GET", "/api/v1/tasks/").status_code == 200
        started = call(address, token, "POST", "/api/v1/tasks/", json={"workflow": "napper"})
        assert started.status_code == 403
    assert [one.acts_as for one in tokens.list_tokens(SHELL)[-4:]] == ["viewer"] * 4
    users.disable_user(SHELL, admin.name)
    assert [tokens.actor_for_token(one) for one in held] == [None] * 4


def test_what_a_token_made_ends_with_it():
    user, first = new_user(), token_by(SHELL, seconds=3_600)
    maker = tokens.actor_for_token(first)
    second = token_by(first)
    third, link = token_by(second), create_sign_in_link(maker, user.name)
    assert len({one.expires_at for one in tokens.list_tokens(SHELL)[-3:]}) == 1
    assert tokens.actor_for_token(second).person == ""
    tokens.revoke_token(SHELL, maker.token_id)
    assert [tokens.actor_for_token(one) for one in (second, third)] == [None, None]
    assert redeem_sign_in_link(code_of(link)) is None
    with pytest.raises(Forbidden, match="no longer works"):
        token_by(maker)


def test_a_token_can_replace_the_one_that_made_it():
    old = tokens.actor_for_token(token_by(SHELL))
    new = token_by(old)
    tokens.revoke_token(tokens.actor_for_token(new), old.token_id)
    assert tokens.actor_for_token(new)


def test_enabling_a_user_revives_no_session_and_no_link(address):
    admin, other = new_user(password=PASSWORD), new_user()
    links = [create_sign_in_link(*who) for who in ((SHELL, admin.name), (admin, other.name))]
    with httpx.Client(base_url=address) as browser:
        sign_in(browser, admin.name, PASSWORD)
        copied = {"Cookie": f"resilience_session={browser.cookies['resilience_session']}"}
        assert httpx.get(f"{address}/tasks/", headers=copied).status_code == 200
        users.disable_user(SHELL, admin.name)
        users.save_user(SHELL, admin.name, None, enable=True)
        assert browser.get("/tasks/").status_code == 302
        assert [redeem_sign_in_link(code_of(one)) for one in links] == [None, None]
        sign_in(browser, admin.name, PASSWORD)
        assert browser.get("/tasks/").status_code == 200
    assert httpx.get(f"{address}/tasks/", headers=copied).status_code == 302


def test_a_demoted_admins_link_for_another_admin_ends():
    admin, other = new_user(), new_user()
    link = create_sign_in_link(admin, other.name)
    for role in ("operator", "admin"):
        users.save_user(SHELL, admin.name, role)
    assert redeem_sign_in_link(code_of(link)) is None


def test_an_open_websocket_hears_of_no_task_after_its_user_is_disabled(address, link):
    user = new_user("viewer")
    token = token_by(SHELL, "viewer", owner=user.name)
    session = httpx.get(link("viewer", user.name)).cookies["resilience_session"]
    with (
        live(address, Authorization=f"Bearer {token}") as by_token,
        live(address, Cookie=f"resilience_session={session}", Origin=address) as by_cookie,
    ):
        for socket in (by_token, by_cookie):
            # Its periodic check has just passed, and the next is five seconds away.
            while json.loads(socket.recv(30))["tasks"] is not None:
                pass
        cli("user", user.name, "--disable")
        task, heard = napper.start(0), []
        for socket in (by_token, by_cookie):
            with pytest.raises(ConnectionClosed):
                heard.extend(socket.recv(30) for _ in range(50))
    assert not any(task.id in (json.loads(one)["tasks"] or ()) for one in heard)


@pytest.mark.parametrize(("change", "status"), [("disable", 401), ("demote", 403)])
def test_a_request_that_was_waiting_gets_no_result(address, change, status):
    user, task = new_user("operator"), napper.start(3_600)
    token = token_by(SHELL, "operator", owner=user.name)
    with ThreadPoolExecutor() as pool:
        path = f"/api/v1/tasks/{task.id}/result/?wait=20"
        answer = pool.submit(call, address, token, "GET", path)
        eventually(lambda: ApiToken.objects.get(owner=user.name).used_at)
        if change == "disable":
            users.disable_user(SHELL, user.name)
        else:
            users.save_user(SHELL, user.name, "viewer")
        cancel_task(SHELL, task.id)
        assert answer.result().status_code == status


@pytest.mark.parametrize("change", ["disable", "demote", "revoke"])
def test_work_that_was_left_for_later_stops(address, change):
    user, tasks = new_user("operator"), [napper.start(3_600) for _ in range(3)]
    script = tokens.actor_for_token(token_by(SHELL, "operator", owner=user.name))
    for task in tasks:
        reaches(task, "waiting")
    jobs = [
        bulk_jobs.start_job(by, "cancel", {"workflow": "napper"}, "tidy", pace=0.001)
        for by in (user, script, SHELL)
    ]
    # As a resume leaves it for a task in deep storage. No bundle is named, so nothing acts on it.
    request = json.dumps([script.name, "", []])
    RestoreRequest.objects.create(task_id=0, resume=request)
    try:
        if change == "disable":
            users.disable_user(SHELL, user.name)
        elif change == "demote":
            users.save_user(SHELL, user.name, "viewer")
        else:
            tokens.revoke_token(SHELL, script.token_id)
        assert RestoreRequest.objects.get(task_id=0).resume == ""
    finally:
        RestoreRequest.objects.filter(task_id=0).delete()
    states = [bulk_jobs.show_job(SHELL, job).state for job in jobs]
    assert states == ["running" if change == "revoke" else "stopped", "stopped", "running"]


@pytest.fixture
def access(stranger, link):
    stranger.goto(link("admin"))
    stranger.goto("/access/")
    return stranger


@pytest.mark.only_on("postgres")
def test_setting_a_password_changes_nothing_else(access):
    viewer = new_user("viewer")
    users.disable_user(SHELL, viewer.name)
    access.reload()
    form = access.get_by_role("form", name="Set a password")
    form.get_by_label("User").select_option(viewer.name)
    form.get_by_label("Password").fill(PASSWORD)
    form.get_by_role("button").click()
    expect(access.get_by_text("is still disabled")).to_be_visible()
    saved = view_of(viewer)
    assert (saved.role, saved.active, saved.signs_in_by) == ("viewer", False, "password")


@pytest.mark.only_on("postgres")
def test_an_old_page_undoes_no_other_admins_change(access):
    user = new_user()
    access.goto(f"/access/?search={user.name}")
    users.save_user(SHELL, user.name, "viewer")
    users.disable_user(SHELL, user.name)
    row = access.get_by_role("form", name=f"User {user.name}")
    row.get_by_role("button", name="Save").click()
    expect(row.get_by_role("alert")).to_contain_text("has the viewer role, and is disabled")
    expect(row.get_by_role("button", name="Enable")).to_be_visible()
    assert (view_of(user).role, view_of(user).active) == ("viewer", False)
    row.get_by_role("button", name="Enable").click()
    expect(access.get_by_role("alert")).to_contain_text("The user is enabled")
    expect(row.get_by_role("button", name="Disable")).to_be_visible()
    assert (view_of(user).role, view_of(user).active) == ("viewer", True)


@pytest.mark.only_on("postgres")
def test_a_refused_token_form_keeps_all_and_a_reload_makes_no_second_secret(access):
    owner = new_user()
    access.goto(f"/access/?search={owner.name}")
    form = access.get_by_role("form", name="New token")
    form.get_by_label("What it is for").fill("billing")
    form.get_by_label("Owner").select_option(owner.name)
    form.get_by_label("Role").select_option("admin")
    form.get_by_label("Days").fill("99999999")
    form.get_by_label("napper").check()
    form.get_by_role("button").click()
    expect(access.get_by_role("alert")).to_contain_text("lifetime")
    expect(access.get_by_role("form", name="Add a user").get_by_label("Role")).to_have_value(
        "operator"
    )
    form.get_by_label("Days").fill("9")
    form.get_by_role("button").click()
    expect(access.locator("#secret")).to_be_visible()
    access.reload()
    expect(access.get_by_text("already been sent")).to_be_visible()
    [made] = [one for one in tokens.list_tokens(SHELL) if one.owner == owner.name]
    assert (made.name, made.role, made.workflows) == ("billing", "admin", ["napper"])

    access.get_by_role("form", name=f"User {owner.name}").get_by_role("button", name="Link").click()
    expect(access.locator("#secret")).to_be_visible()
    access.reload()
    expect(access.get_by_text("already been sent")).to_be_visible()
    assert SignInLink.objects.filter(username=owner.name).count() == 1


@pytest.mark.only_on("postgres")
def test_a_refused_destination_form_keeps_its_choices(access):
    access.goto("/destinations/")
    form = access.get_by_role("form", name="Add a destination")
    form.get_by_label("Address").fill("nonsense")
    form.get_by_label("Name").fill("billing")
    form.get_by_label("Send only urgent alerts").check()
    form.get_by_label("Instead of alerts").fill("napper")
    form.get_by_role("button").click()
    expect(access.get_by_role("alert")).to_be_visible()
    expect(form.get_by_label("Send only urgent alerts")).to_be_checked()
    expect(form.get_by_label("Instead of alerts")).to_have_value("napper")
