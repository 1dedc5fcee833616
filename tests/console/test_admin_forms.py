"""The forms for users, tokens and storage lose nobody's work, and keep no secret."""

import html
import re

import httpx
import pytest
from click.testing import CliRunner
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from console.cli import access as commands
from resilience.access import tokens, users
from resilience.access.actors import Actor
from resilience.archive.retention import lifecycle
from resilience.archive.storage_settings import set_lifecycle
from resilience.db.models import ApiToken, AuditEntry
from tests.console.form_examples.access import new_name, new_user
from tests.console.form_examples.archive import ages
from tests.storage.lending import Lender, places_with
from tests.support import ADMIN

pytestmark = pytest.mark.only_on("postgres")


@pytest.fixture
def browser(address, link):
    with httpx.Client(base_url=address, timeout=30, follow_redirects=True) as client:
        client.get(link("admin", new_name()))
        yield client


def send(browser, path, form, **values):
    own = {"form": form, "form_key": new_name()}
    own["csrfmiddlewaretoken"] = browser.cookies["resilience_csrf"]
    return html.unescape(browser.post(path, data=own | values).text)


def errors_in(page):
    return dict(re.findall(r'-(\w+)_error"\s+class="errors"\s+role="alert">(.*?) ?</p>', page))


def reasons(count):
    return list(AuditEntry.objects.order_by("-id").values_list("reason", flat=True)[:count])[::-1]


def test_the_access_page_shows_each_user_and_token_on_one_of_its_pages(browser):
    team = new_name()
    names = [f"{team}-{number:02}" for number in range(21)]
    for name in names:
        users.save_user(ADMIN, name, "viewer")
        tokens.create_token(Actor.local(), "viewer", f"app-{name}")

    def follow(page, of):
        link = re.search(rf'Pages of {of}.*?href="([^"]+)">Next', page, re.DOTALL)[1]
        return browser.get(f"/access/{html.unescape(link)}").text

    def listed(page):
        return re.findall(rf"<strong>((?:app-)?{team}-\d+)</strong>", page)

    first, apps = browser.get(f"/access/?search={team}").text, [f"app-{n}" for n in names[::-1]]
    assert listed(first) == names[:20] + apps[:20]
    assert listed(follow(follow(first, "users"), "tokens")) == names[20:] + apps[20:]
    User.objects.filter(username__in=names).delete()
    ApiToken.objects.filter(name__in=apps).delete()


def test_each_error_is_at_its_field(browser):
    taken, gone = new_user().name, new_user().name
    users.disable_user(ADMIN, gone)
    user = ("/access/", "NewUserForm", {"user_name": new_name(), "role": "admin"})
    token = ("/access/", "NewTokenForm", {"token_name": "app", "owner": taken, "role": "viewer"})
    storage = ("/storage/", "LifecycleForm", ages(None) | {"keep": "keep_days", "count": "9"})
    erasure = ("/erasures/", "ErasureForm", {})
    for (path, form, values), field, typed, error in (
        (user, "user_name", taken, "already a user named"),
        (user, "user_name", "Ann Lee", "only letters"),
        (token, "owner", gone, "is disabled"),
        (token, "lifetime", "9999", "at most ten years"),
        (storage, "warm_after_seconds", "a week", "is not a duration"),
        (storage, "count", "99999", "from 1 to 36,600"),
        (erasure, "task", "99999999", "99999999"),
    ):
        page = send(browser, path, form, **values | {field: typed, "reason": "Ticket 7"})
        assert list(errors_in(page)) == [field], typed
        assert error in errors_in(page)[field]
        assert f'value="{typed}"' in page
        assert 'value="Ticket 7"' in page
    assert {one.role for one in users.list_users(ADMIN) if one.name == taken} == {"operator"}


def test_no_password_or_secret_is_stored_or_shown_again(browser):
    name, password = new_name(), "zq correct horse"
    refused = send(browser, "/access/", "NewUserForm", user_name="a b", password=password)
    assert "Type the password again." in refused
    weak = send(browser, "/access/", "NewUserForm", user_name=name, role="admin", password="zq-1")
    assert "too short" in errors_in(weak)["password"]
    own = re.search(r'data-user="(\w+)"', weak)[1]
    saved = send(browser, "/access/", "PasswordForm", user_name=own, password=password)
    assert f"The password of {own} is saved." in saved
    made = send(browser, "/access/", "NewTokenForm", token_name="app", owner=own, role="viewer")
    secret = re.search(r"rsl_[\w-]+", made)[0]
    later = [browser.get("/access/").text, *(str(s.get_decoded()) for s in Session.objects.all())]
    assert not re.search(f"{password}|zq-1|{secret}", "".join([refused, weak, saved, *later]))
    assert places_with(secret) == set()


def test_a_change_of_access_keeps_its_reason_by_every_way(browser, api, token, monkeypatch):
    name = new_name()
    send(browser, "/access/", "NewUserForm", user_name=name, role="viewer", reason="1")
    new = {"token_name": "app", "owner": name, "role": "viewer"}
    send(browser, "/access/", "NewTokenForm", **new, reason="2")
    send(browser, "/access/", "RevokeTokenForm", token=ApiToken.objects.latest("id").pk, reason="3")
    send(browser, "/access/", "UserForm", user_name=name, based_on="x", do="disable", reason="4")
    assert reasons(5) == ["1", "1", "2", "3", "4"]

    api.headers["Authorization"] = f"Bearer {token('admin')}"
    [seen] = [one for one in api.get("users/").json()["results"] if one["name"] == name]
    body = {"enable": True, "based_on": seen["version"], "reason": "5"}
    assert api.put(f"users/{name}/", json=body).is_success
    assert api.put(f"users/{name}/", json=body | {"role": "admin"}).status_code == 409
    api.post(f"users/{name}/link/", json={"reason": "6"})
    assert reasons(2) == ["5", "6"]

    # This process has the database open already.
    monkeypatch.setattr(commands, "connect", Actor.local)
    for command, words in (
        (commands.user, f"{name} --role operator --reason 7"),
        (commands.link, f"{name} --reason 8"),
        (commands.token, "--role viewer --reason 9"),
        (commands.token, f"--revoke {ApiToken.objects.latest('id').pk} --reason 10"),
        (commands.user, f"{name} --disable --reason 11"),
    ):
        assert CliRunner().invoke(command, words).exit_code == 0
    assert reasons(5) == ["7", "8", "9", "10", "11"]


def test_storage_settings_replace_no_change_that_their_sender_has_not_seen(browser, api, token):
    api.headers["Authorization"] = f"Bearer {token('admin')}"
    typed, seen = ages(None), api.get("storage/").json()["lifecycle_version"]
    theirs = set_lifecycle(ADMIN, warm_after_seconds=lifecycle().warm_after_seconds + 3_600)
    assert api.post("storage/", json={"hot_seconds": 1, "based_on": seen}).status_code == 409
    page = send(browser, "/storage/", "LifecycleForm", **typed)
    assert theirs.in_words in page
    assert lifecycle() == theirs
    page = send(browser, "/storage/", "LifecycleForm", **typed | {"based_on": theirs.version})
    assert "The storage settings are saved" in page
    assert lifecycle().hot_seconds == theirs.hot_seconds + 60


def test_a_link_previews_the_erasure_of_a_task(browser):
    task = Lender().task()
    page = browser.get("/erasures/", params={"task": task.id}).text
    plan = re.search(r'name="plan_version" value="(.+?)"', page)[1]
    assert task.status() == "succeeded"
    values = {"task": task.id, "plan_version": plan, "do": "erase"}
    assert re.search(
        r"Erasure \d+ (is done|has started)",
        send(browser, f"/erasures/?task={task.id}", "ErasureForm", **values),
    )


def test_a_form_comes_back_filled_in_after_a_new_sign_in_in_another_tab(chromium, address, link):
    admin, name = new_name(), new_name()
    with chromium.new_context(base_url=address) as context:
        first, second = context.new_page(), context.new_page()
        first.goto(link("admin", admin))
        first.goto("/access/")
        form = first.get_by_role("form", name="Add a user")
        form.get_by_label("Name").fill(name)
        form.get_by_label("Role").select_option("viewer")
        form.get_by_label("Password").fill("zq correct horse")
        form.get_by_label("Reason").fill("New on call")
        second.goto("/access/")
        second.get_by_role("button", name="Sign out").click()
        expect(second.get_by_role("button", name="Sign in")).to_be_visible()
        second.goto(link("admin", admin))

        form.get_by_role("button").click(no_wait_after=True)
        expect(first.get_by_text("You had been signed out")).to_be_visible()
        typed = {"Name": name, "Role": "viewer", "Password": "", "Reason": "New on call"}
        assert {label: form.get_by_label(label).input_value() for label in typed} == typed
        assert "zq correct" not in first.evaluate("JSON.stringify(sessionStorage)")
        assert name not in [one.name for one in users.list_users(ADMIN)]
        form.get_by_role("button").click()
        expect(first.get_by_role("alert")).to_contain_text(f"{name} has the viewer role")

        first.set_viewport_size({"width": 360, "height": 700})
        first.goto("/access/")
        expect(first.locator("#connection")).to_have_text("Live")
        expect(first.locator("#to-access")).to_be_in_viewport(ratio=1)
