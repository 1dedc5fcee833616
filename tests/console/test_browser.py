import pytest
from playwright.sync_api import expect

from resilience.db.models import RuleCounter
from resilience.fallback_rules.rule_warnings import counters
from tests.apps.flows import convert, exam, napper, payout, relay, welcome
from tests.support import answer, cli, eventually, reaches

pytestmark = pytest.mark.only_on("sqlite")


def test_signing_in_returns_to_the_page_that_was_asked_for(stranger):
    cli("user", "frankie", "--password", input="a long enough phrase\n")
    task = napper.start(0)
    stranger.goto(f"/tasks/{task.id}/")
    stranger.get_by_label("Name").fill("frankie")
    stranger.get_by_label("Password").fill("a long enough phrase")
    stranger.get_by_role("button", name="Sign in").click()
    expect(stranger.locator("h1")).to_contain_text(f"Task {task.id}")
    stranger.get_by_role("button", name="Sign out").click()
    expect(stranger.get_by_label("Password")).to_be_visible()


def test_a_task_appears_and_progresses_with_no_reload(page, diary):
    page.goto("/tasks/")
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    page.get_by_label("Search", exact=True).fill("half typed")
    task = relay.start(diary.folder, ["a", "b"], ["a", "b"])
    expect(page.locator("#count-running strong")).to_have_text("1")
    expect(page.get_by_label("Search", exact=True)).to_have_value("half typed")
    expect(page.get_by_label("Search", exact=True)).to_be_focused()
    page.goto(f"/tasks/{task.id}/")
    page.evaluate("window.sameDocument = true")
    expect(page.locator("#step-1 .dot.running")).to_be_visible()
    diary.open("a")
    expect(page.locator("#step-2 .dot.running")).to_be_visible()
    page.locator("#step-1").click()
    expect(page.locator("#inspector")).to_contain_text("verified")
    diary.open("b")
    expect(page.locator("h1")).to_contain_text("succeeded")
    expect(page.locator("#inspector h2")).to_have_text("leg")
    assert page.evaluate("window.sameDocument")


def test_an_operator_finds_a_failure_and_resumes_the_task(page, diary):
    hostile = '<img src=x onerror="window.owned=1">`<b>`'
    task = exam.options(subject=hostile).start(diary.folder, hostile)
    reaches(task, "failed")
    page.locator("#need-failed").click()
    expect(page.locator("tbody")).to_contain_text(hostile)
    page.locator(f"#task-{task.id}").click()
    expect(page.locator(".failure")).to_contain_text("the score is too low")
    page.get_by_text("Details", exact=True).click()
    expect(page.locator(".failure pre").last).to_contain_text("raise ValueError")
    page.locator("#step-1").click()
    expect(page.locator("#inspector")).to_contain_text("<img src=x")
    assert page.locator("main img, main b").count() == 0
    diary.open("lenient")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("h1")).to_contain_text("succeeded")
    page.locator("#step-2").click()
    expect(page.locator("#inspector")).to_contain_text("40 points")
    assert diary.entries() == ["grade", "announce", "announce"]


def test_cancelling_asks_first_and_keeps_the_reason(page):
    task = napper.start(3_600)
    reaches(task, "waiting")
    page.goto(f"/tasks/{task.id}/")
    page.locator("#cancel").click()
    page.get_by_role("link", name="Go back").click()
    assert task.status() == "waiting"
    page.locator("#cancel").click()
    page.get_by_label("Reason").fill("a duplicate")
    page.get_by_role("button", name="Cancel the task").click()
    expect(page.locator("#summary")).to_contain_text("Cancelled by operator-user: a duplicate")


def test_a_long_task_is_paged_and_a_link_finds_its_step(page, diary):
    task = relay.start(diary.folder, [str(n) for n in range(450)], [])
    task.result(60)
    page.goto(f"/tasks/{task.id}/?step=leg%23333")
    expect(page.locator(".pager")).to_contain_text("Steps 301 to 400 of 450")
    expect(page.locator("a.lane[aria-current]")).to_contain_text("leg#333")
    expect(page.locator("#graph")).to_contain_text("leg \u00d7450")
    page.get_by_label("Find a step").fill("#44")
    page.keyboard.press("Enter")
    expect(page.locator("a.lane:not(#step-0)")).to_have_count(11)


def test_an_operator_approves_settles_and_rolls_back_from_the_inbox(page, diary):
    diary.open("flaky bank")
    page.locator("#to-inbox").click()
    expect(page.get_by_text("Nothing needs a person")).to_be_visible()
    task = payout.start(diary.folder, 500)
    page.get_by_label("Reason").press("Enter")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".item")).to_contain_text("the bank hung up")
    page.get_by_label("Its result").fill("by phone")
    other = payout.start(diary.folder, 900)
    expect(page.locator("#to-inbox .badge")).to_have_text("2")
    other.cancel()
    expect(page.locator(".item")).to_have_count(1)
    page.get_by_role("button", name="It happened").click()
    page.get_by_role("button", name="No", exact=True).click()
    reaches(task, "failed")
    page.goto(f"/tasks/{task.id}/?step=wire")
    page.locator("#rollback").click()
    page.get_by_role("button", name="Roll back the task").click()
    expect(page.locator("#summary")).to_contain_text("Effects undone: 1")
    assert diary.entries() == ["wire 500", "recall by phone"]


def test_the_second_person_to_answer_is_told(page, diary):
    task = payout.start(diary.folder, 500)
    reaches(task, "waiting")
    # A page that has not heard of the first answer yet.
    page.route_web_socket("**/live/", lambda socket: None)
    page.goto("/inbox/")
    page.wait_for_load_state("networkidle")
    answer(task, "reject")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("dana answered item")
    assert diary.entries() == []


def test_an_operator_makes_a_pattern_from_an_unmatched_failure(page, diary):
    page.locator("#to-failures").click()
    page.locator("#count-unmatched").click()
    diary.open("polishing")
    convert.start(diary.folder)
    page.get_by_role("link", name="quote RuntimeError").click()
    page.get_by_role("link", name="Make a pattern from this failure").click()
    page.locator("[name=cause]").select_option("conflict")
    page.get_by_label("The text matches this regex").fill("<b>(")
    page.get_by_role("button", name="Dry run").click()
    expect(page.get_by_role("alert")).to_contain_text("RE2 cannot compile it (missing ): <b>(")
    page.get_by_label("The text matches this regex").fill("")
    page.get_by_role("button", name="Dry run").click()
    expect(
        page.get_by_text("1 of the last 1 failure would get a different diagnosis")
    ).to_be_visible()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("is saved")
    page.goto("/failures/?state=unmatched")
    expect(page.get_by_text("Every open failure has a pattern")).to_be_visible()


def test_a_file_of_patterns_is_tried_then_imported_then_moved(page):
    page.goto("/import-patterns/")
    content = "\ufeff- name: own.a\r\n  statuses: 429\r\n  cause: quota\r\n".encode()
    page.get_by_label("A YAML file").set_input_files(
        {"name": "a.yaml", "mimeType": "text/yaml", "buffer": content}
    )
    page.get_by_role("button", name="Dry run").click()
    expect(page.get_by_text("1 new, 0 changed")).to_be_visible()
    page.get_by_role("button", name="Import").click()
    page.get_by_role("link", name="own.a").click()
    page.get_by_label("Where it is tried").select_option(label="Last")
    page.get_by_role("button", name="Move").click()
    expect(page.locator("tbody tr").last).to_contain_text("own.a")
    page.get_by_label("An error to diagnose").fill("Error code: 429")
    page.get_by_role("button", name="Diagnose").click()
    expect(page.locator(".notice")).to_contain_text("rate limit, retry")


def test_forcing_a_breaker_stops_the_calls_and_handing_it_back_releases_them(page, diary):
    page.goto("/dependencies/")
    card = page.get_by_role("article", name="exchange")
    card.get_by_role("button", name="Pause").click()
    expect(card.locator(".pill")).to_have_text("open, forced")
    task = convert.start(diary.folder)
    expect(card).to_contain_text("1 waiting")
    assert diary.entries() == []
    card.get_by_role("button", name="Release").click()
    expect(card.locator(".pill")).to_have_text("closed")
    assert task.result(45) == "1.07"


def greeted(expected, name="Bo"):
    eventually(lambda: welcome.start(name).result(45) == expected)


def test_an_operator_switches_an_agent_and_traffic_follows(page):
    page.get_by_role("link", name="Agents").click()
    page.get_by_role("link", name="Change the level of greet").click()
    page.get_by_role("radio", name="Path").check()
    page.get_by_role("button", name="Apply").click()
    greeted("Hello")
    page.get_by_role("button", name="Revert").click()
    expect(page.get_by_role("alert")).to_contain_text("The change is reverted")
    page.get_by_role("slider", name="marks").fill("4")
    expect(page.locator("output")).to_have_text("4")
    page.get_by_role("button", name="Set", exact=True).click()
    greeted("Hello, Bo!!!!")
    page.goto("/tasks/")
    page.locator("tbody tr", has_text="degraded").first.get_by_role("link").click()
    expect(page.locator("#inspector")).to_contain_text("A plain greeting.")
    page.get_by_role("button", name="Reject").click()
    expect(page.locator("#inspector")).to_contain_text("rejected")
    page.get_by_role("link", name="Redo at full quality").click()
    page.get_by_role("button", name="Redo the task").click()
    expect(page.locator("#inspector")).to_contain_text("Hello, Bo!!!!")


def test_a_table_is_edited_tried_put_to_an_experiment_and_promoted(page):
    page.goto("/agents/greet/rules/phrases/")
    page.get_by_role("button", name="Add a rule").click()
    page.get_by_label("Rule's name").last.fill("<b>short")
    page.get_by_label("When", exact=True).last.fill("size(nme) < 4")
    page.get_by_label("Then", exact=True).last.fill('"Yo"')
    page.get_by_role("button", name="Move up").last.click()
    page.get_by_role("button", name="Try it").click()
    expect(page.get_by_role("alert")).to_contain_text("the input has no nme")
    page.get_by_label("When", exact=True).first.fill("size(name) < 4")
    page.get_by_role("button", name="Try it").click()
    expect(page.locator(".notice.succeeded")).to_contain_text("<b>short answers")
    page.get_by_text("Try it on a share of traffic first").click()
    page.get_by_role("button", name="Start the experiment").click()
    expect(page.get_by_text("It is too early to compare success.")).to_be_visible()
    page.get_by_role("link", name="Promote the candidate").click()
    page.get_by_role("button", name="Promote").click()
    expect(page.get_by_role("alert")).to_contain_text("The candidate is promoted")
    page.get_by_role("link", name="greet").click()
    page.get_by_role("radio", name="Input").check()
    page.get_by_role("button", name="Apply").click()
    greeted("Yo", "Ann")


def test_the_worker_warns_of_a_rule_that_fires_but_not_of_a_drill(stranger, link):
    stranger.goto(link("admin"))
    cli("rule", "greet", "nod", "--set", "guard_minimum=1")
    stranger.goto("/agents/greet/")
    stranger.locator("[name=fault]").select_option("quota")
    stranger.get_by_role("button", name="Start the drill").click()
    greeted("Hello")
    expect(stranger.locator("#rules")).to_contain_text("in drills")
    assert not RuleCounter.objects.filter(event="fired").exists()
    for _ in range(100):
        counters().add("greet", "fired", "nod")
    expect(stranger.locator("#alerts")).to_contain_text("The fallback nod of greet: it answered")
    stranger.get_by_role("button", name="Stop it").click()
    greeted("Hello, Bo!")
