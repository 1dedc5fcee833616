"""Two people who change one agent at the same time, each in their own browser."""

import json
import time

import pytest
from playwright.sync_api import expect

from resilience.db.models import Definition
from resilience.fallback_rules import agent_list, rule_editing
from resilience.fallback_rules.rule_store import stored_controls
from tests.apps.flows import welcome
from tests.support import OPERATOR, eventually

pytestmark = [pytest.mark.only_on("postgres"), pytest.mark.usefixtures("second_worker")]

PRESS_AT = "(button, at) => { setTimeout(() => button.click(), at - Date.now()) }"


@pytest.fixture
def people(chromium, address, link):
    eventually(lambda: any(one.name == "greet" for one in agent_list.list_agents(OPERATOR)))
    with (
        chromium.new_context(base_url=address) as one,
        chromium.new_context(base_url=address) as other,
    ):
        pages = {"ann": one.new_page(), "bob": other.new_page()}
        for name, page in pages.items():
            page.goto(link(name=name))
        yield pages


def rows():
    return [one.name for one in stored_controls("greet").rule("phrases").rows]


def test_of_two_racing_saves_one_comes_back_merged_and_a_revert_undoes_only_the_other(people):
    for name, page in people.items():
        page.goto("/agents/greet/rules/phrases/")
        page.get_by_role("button", name="Add a rule").click()
        page.get_by_label("Rule's name").last.fill(f"by {name}")
        page.get_by_label("When", exact=True).last.fill(f"name == '{name}'")
        page.get_by_label("Then", exact=True).last.fill(f'"Yo, {name}"')
        page.get_by_label("Reason").fill(f"{name} wants it")
    at = time.time() * 1_000 + 300
    for page in people.values():
        page.get_by_role("button", name="Save").evaluate(PRESS_AT, at)
    for page in people.values():
        expect(page.get_by_role("alert")).to_be_visible()

    [saved] = agent_list.show_agent(OPERATOR, "greet").history
    winner, [loser] = saved.actor, people.keys() - {saved.actor}
    assert rows() == ["ann", f"by {winner}"]
    expect(people[winner].get_by_role("alert")).to_contain_text("is saved. It is in force")
    page = people[loser]
    expect(page.get_by_role("alert")).to_contain_text(f"Saved by {winner}: row “by {winner}” added")
    expect(page.get_by_label("Reason")).to_have_value(f"{loser} wants it")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("is saved")
    assert rows() == ["ann", f"by {winner}", f"by {loser}"]

    history = people[winner].locator("#history")
    expect(history).to_contain_text(f"when name == '{loser}'")
    history.locator(f"#revert-{saved.id}").click()
    expect(people[winner].get_by_role("alert")).to_contain_text(f"row “by {winner}” removed")
    assert rows() == ["ann", f"by {loser}"]
    rule_editing.set_level(OPERATOR, "greet", "input")
    eventually(lambda: welcome.start(loser).result(45) == f"Yo, {loser}")


def test_trying_keeps_the_form_and_a_promotion_applies_only_what_was_shown(people):
    ann, bob = people.values()
    rule_editing.change_rule(OPERATOR, "greet", "phrases", {"paused": "it failed"})
    for page in (ann, bob):
        page.goto("/agents/greet/rules/phrases/")
    ann.get_by_label("Order").fill("1")
    ann.get_by_text("Try it on a share of traffic first").click()
    typed = {"Reason": "Why", "Name of the experiment": "First", "for the candidate": "25"}
    for label, text in typed.items():
        ann.get_by_label(label).fill(text)
    ann.get_by_role("button", name="Try it", exact=True).click()
    expect(ann.locator(".notice.succeeded")).to_contain_text("ann answers")
    for label, text in typed.items():
        expect(ann.get_by_label(label)).to_have_value(text)
    ann.get_by_role("button", name="Start the experiment").click()
    ann.get_by_role("link", name="Promote the candidate").click()
    expect(ann.locator(".changes")).to_have_text("phrases: order by weight 1")

    bob.get_by_label("Order").fill("5")
    bob.get_by_role("button", name="Save").click()
    expect(bob.get_by_role("alert")).to_contain_text("It is still paused")
    ann.get_by_role("button", name="Promote").click()
    expect(ann.get_by_role("alert")).to_contain_text("nothing was promoted")
    expect(ann.locator(".changes")).to_have_text("phrases: order 5 1")
    assert stored_controls("greet").rule("phrases").order == 5
    ann.get_by_role("button", name="Promote").click()
    expect(ann.get_by_role("alert")).to_contain_text("phrases: order: 5 → 1")


@pytest.fixture
def summarize(people):
    """A published agent with three levels of fidelity, which no worker needs to run."""
    levels = [["title"], ["text", "title"], ["links", "text", "title"]]
    fallback = {
        "name": "fidelity",
        "kind": "fidelity",
        "layer": "output",
        "weight": 1,
        "levels": levels,
    }
    copy = agent_list.find_definition("greet")
    copy.pk, copy.name, copy.abilities = None, "summarize", json.dumps({"fallbacks": [fallback]})
    copy.save()
    yield "/agents/summarize/"
    Definition.objects.filter(name="summarize").delete()


def test_a_cut_that_one_person_made_temporary_stays_temporary_when_another_chooses_auto(
    people, summarize
):
    ann, bob = people.values()
    for page in (ann, bob):
        page.goto(summarize)
    ann.get_by_role("radio", name="Output").check()
    ann.get_by_role("button", name="Apply").click()
    slider = ann.get_by_role("slider", name="Fidelity")
    expect(ann.get_by_role("alert")).to_contain_text("Move the slider down")
    slider.fill("2")
    expect(ann.locator("[data-from]:visible")).to_have_text(["title", "text"])
    ann.get_by_label("For", exact=True).select_option("15 minutes")
    ann.get_by_role("button", name="Apply").click()

    expect(bob.locator("#in-effect")).to_contain_text("Outputs keep only text, title")
    ends = stored_controls("summarize").switch.override.until
    bob.get_by_role("radio", name="Auto").check()
    bob.get_by_role("button", name="Apply").click()
    expect(bob.get_by_role("alert")).to_contain_text("at the level auto until")
    switch = stored_controls("summarize").switch
    assert (switch.fidelity, switch.override.fidelity, switch.override.until) == (None, 2, ends)
