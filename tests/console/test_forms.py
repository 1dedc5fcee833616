"""What holds for every form, and the browser's part in keeping what was typed."""

import os
import random
import re

import httpx
import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

import console.urls  # noqa: F401
from console.pages.forms import OperatorForm
from resilience import ask
from resilience.access.actors import Actor, Role
from resilience.db.models import AuditEntry
from resilience.dependencies.operator_controls import list_dependencies, set_limits
from tests.console.form_examples import all_examples
from tests.console.scene import set_the_scene
from tests.support import OPERATOR, eventually, items_of, shown, task_of

JUNK = ["\0", "9" * 30, "-1", "nan", "1e999", "٣", " ", "x" * 300, "%s'\"`<", "[]", "1", "@input"]


@pytest.fixture
def scene(address, diary, receiver):
    return set_the_scene(diary, receiver)


def post(browser, scene, name, example, values):
    own = {"form": name, "csrfmiddlewaretoken": browser.cookies["resilience_csrf"]}
    return browser.post("/" + scene.fill(example.page), data=own | values)


@pytest.mark.only_on("sqlite")
def test_every_form_has_an_example():
    is_whole = (kind.apply is not OperatorForm.apply for kind in OperatorForm.by_name.values())
    wanted = {name for name, whole in zip(OperatorForm.by_name, is_whole, strict=True) if whole}
    assert set(all_examples()) == wanted


@pytest.mark.parametrize("role", list(Role))
@pytest.mark.only_on("sqlite")
def test_a_form_takes_its_role_is_audited_and_acts_once(address, link, scene, role):
    audited = AuditEntry.objects.filter(actor=f"{role}-user")
    with httpx.Client(base_url=address, timeout=30) as browser:
        browser.get(link(role))
        for name, example in all_examples().items():
            values = example.values(scene) | {"form_key": os.urandom(6).hex()}
            before = audited.count()
            response = post(browser, scene, name, example, values)
            after = audited.count()
            if not Actor("", role).may(example.role):
                assert (response.status_code, after) == (403, before), name
                continue
            assert response.status_code == 302 or 'id="secret"' in response.text, name
            assert after > before, name
            repeat = post(browser, scene, name, example, values)
            assert "already been sent" in browser.get(repeat.headers["location"]).text, name


@pytest.mark.only_on("postgres")
def test_no_form_breaks_on_bad_values(address, link, scene):
    chance = random.Random(1)
    with httpx.Client(base_url=address, timeout=30) as browser:
        browser.get(link("admin"))
        for name, example in all_examples().items():
            fields = [*OperatorForm.by_name[name].base_fields, "do"]
            values = example.values(scene)
            for _ in range(int(os.environ.get("PAGE_ROUNDS", 2))):
                spoilt = {one: chance.choice(JUNK) for one in chance.choices(fields, k=2)}
                response = post(browser, scene, name, example, values | spoilt)
                assert response.status_code < 500, (name, spoilt)


@pytest.mark.only_on("postgres")
def test_a_question_for_a_number_says_what_is_wrong_with_the_answer(page):
    task = task_of(lambda: ask("How many cents?", int)).run_in_background()
    eventually(lambda: items_of(task))
    page.goto("/inbox/")
    field = page.locator("input[name=value]")
    for typed, problem in [("12oo", "Write a number in digits"), ("1.5", "must be a whole number")]:
        field.fill(typed)
        page.locator("button[id^=choice-]").click()
        expect(field).to_have_accessible_description(re.compile(problem))
    field.fill("1200")
    page.locator("button[id^=choice-]").click()
    eventually(lambda: shown(task).output == 1200)


def limits():
    [found] = [one for one in list_dependencies(OPERATOR) if one.name == "exchange"]
    return found.set_rate, found.set_concurrency


@pytest.fixture
def card(page):
    eventually(lambda: any(one.name == "exchange" for one in list_dependencies(OPERATOR)))
    set_limits(OPERATOR, "exchange", None, None)
    page.goto("/dependencies/")
    found = page.get_by_role("article", name="exchange")
    found.get_by_text("Limits", exact=True).click()
    return found


@pytest.mark.only_on("postgres")
def test_a_save_never_replaces_a_change_that_its_sender_has_not_seen(page, card):
    card.get_by_label("Calls at once").fill("3")
    set_limits(OPERATOR, "exchange", 7, None)
    expect(card).to_contain_text("7 per second")
    card.get_by_role("button", name="Set limits").click()
    expect(card.get_by_role("alert")).to_contain_text("at most 7 calls per second")
    assert limits() == (7, None)

    expect(card.get_by_label("Calls at once")).to_have_value("3")
    card.get_by_label("Calls per second").fill("0")
    card.get_by_role("button", name="Set limits").click()
    expect(card.get_by_label("Calls per second")).to_have_accessible_description(
        "The rate must be a number above zero, and at most a billion."
    )
    card.get_by_label("Calls per second").fill("7")
    card.get_by_role("button", name="Set limits").click()
    expect(page.get_by_role("alert")).to_contain_text("at most 3 calls at once")
    assert limits() == (7, 3)


@pytest.mark.only_on("postgres")
def test_a_form_that_meets_an_expired_sign_in_comes_back_filled_in(page, card, link):
    card.get_by_label("Calls at once").fill("4")
    Session.objects.all().delete()
    card.get_by_role("button", name="Set limits").click()
    expect(page.get_by_label("Password")).to_be_visible()
    page.goto(link(), wait_until="commit")
    expect(page.get_by_role("alert")).to_contain_text("You had been signed out")
    expect(card.get_by_label("Calls at once")).to_have_value("4")
    assert limits() == (None, None)
    card.get_by_role("button", name="Set limits").click()
    expect(page.get_by_role("alert")).to_contain_text("at most 4 calls at once")


@pytest.mark.only_on("sqlite")
def test_a_refresh_does_not_use_up_a_confirmation(address, link, scene):
    example = all_examples()["LimitsForm"]
    with httpx.Client(base_url=address, timeout=30) as browser:
        browser.get(link())
        post(browser, scene, "LimitsForm", example, example.values(scene))
        for header in ("X-Regions", "HX-Request"):
            assert "now has at most" not in browser.get("/", headers={header: "1"}).text
        assert "now has at most" in browser.get("/dependencies/").text
