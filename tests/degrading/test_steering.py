"""Levels, parameters, rules, the guard, experiments and drills."""

import dataclasses
import time

import pytest
from credit_approval import Application, approve_credit, judge_application
from legal_answer import Opinion, give_opinion, legal_answer
from market_brief import market_brief, write_brief
from support_desk import answer_ticket, support_desk

from resilience import Conflict, InvalidValue, TaskFailed, agent, workflow
from resilience.access.actors import Actor
from resilience.archive import fine_tuning_export
from resilience.db.config import config
from resilience.errors import Forbidden
from resilience.fallback_rules import agent_list, drill_faults, drills, experiments, rule_editing
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.fallback_rules.rule_warnings import counters, review_rules
from resilience.fallback_rules.running_experiments import stop_harmful_experiments
from resilience.monitoring import feedback
from resilience.monitoring.task_detail import show_step
from resilience.repair.editing import edit_checkpoint
from resilience.testing.faults import inject
from tests.effects.target import happened, make_tool
from tests.support import OPERATOR, Local, Refusal, fell_back, shown, steer, task_of


class Desk:
    """An agent that fails as it is told to, with two fallbacks."""

    def __init__(self):
        self.error, self.is_spare_broken = None, False

        @agent(attempts=1)
        def serve(item: int) -> str:
            if self.error:
                raise self.error
            return "own"

        serve.fallback("path", name="spare")(
            lambda item: {}[0] if self.is_spare_broken else "spare"
        )
        serve.fallback("input", name="canned")(lambda item: "canned")
        self.agent = serve
        self.flow = workflow(name="flow")(lambda count: serve.map(range(count)))

    def ask(self, count=1, subject=None):
        self.task = Local(self.flow, count, subject=subject)
        try:
            return self.task.run()[0]
        except TaskFailed:
            return None

    def set(self, rule, **changes):
        steer(rule_editing.change_rule, self.agent, rule, changes)

    def watch(self):
        counters().send()
        review_rules()
        controls_in_force().get(within=0)
        return [alert.rule for alert in agent_list.list_rule_warnings(OPERATOR)]


def test_an_agent_follows_its_level():
    desk, seen = Desk(), {}
    for level in ("auto", "off", "path", "input"):
        steer(rule_editing.set_level, desk.agent, level)
        desk.error = None
        healthy, desk.error = desk.ask(), Refusal(503)
        seen[level] = healthy, desk.ask()
    assert seen == {
        "auto": ("own", "spare"),
        "off": ("own", None),
        "path": ("spare", "spare"),
        "input": ("canned", "canned"),
    }
    assert fell_back(desk.task) == [("input", "canned", "", "forced")]
    with pytest.raises(InvalidValue, match="has no output fallback"):
        steer(rule_editing.set_level, desk.agent, "output")


def test_an_override_ends_by_itself():
    desk = Desk()
    steer(rule_editing.set_level, desk.agent, "input")
    steer(rule_editing.set_level, desk.agent, "path", seconds=3_600)
    assert desk.ask() == "spare"
    steer(rule_editing.set_level, desk.agent, "path", seconds=0.05)
    time.sleep(0.06)
    assert (desk.ask(), agent_list.show_agent(OPERATOR, "serve").level) == ("canned", "input")


def test_forcing_the_output_or_the_capability_layer_is_said(models):
    steer(rule_editing.set_level, give_opinion, "output", fidelity=2)
    steer(rule_editing.set_level, answer_ticket, "capability")
    models.script(
        Opinion(answer="Yes", confidence=1, statutes=["s"], cases=["c"]),
        {"text": "Hi", "confidence": 0},
    )
    legal, support = Local(legal_answer, "May I?"), Local(support_desk, "Hello")
    assert legal.run() == Opinion(answer="Yes", confidence=0.4, statutes=["s"])
    support.run()
    assert "and: answer, statutes." in models.requests[0].text
    assert [request.body["model"] for request in models.requests] == ["large", "small"]
    assert fell_back(legal) + fell_back(support) == [
        ("output", "fidelity", "level 2 of 5", "forced"),
        ("capability", "ladder", "small", "forced"),
    ]


def test_a_parameter_reaches_the_agent_and_is_recorded(models, shop):
    models.when("", "Calm.")
    with pytest.raises(InvalidValue, match="`words`"):
        steer(rule_editing.set_parameters, write_brief, {"words": 5})
    steer(rule_editing.set_parameters, write_brief, {"words": 25})
    task = Local(market_brief, "ACME", [])
    task.run()
    assert "up to 25 words" in models.requests[0].text
    assert show_step(OPERATOR, task.id, "write_brief").revisions[0].details == {
        "parameters": {"words": 25}
    }


def test_rules_choose_by_cause_pattern_and_order():
    desk = Desk()
    desk.error = Refusal(503)
    desk.set("spare", causes=["quota"])
    assert desk.ask() == "canned"
    desk.set("spare", patterns=[shown(desk.task).failures[0].pattern])
    assert desk.ask() == "spare"
    desk.set("canned", order=1)
    assert desk.ask() == "canned"
    desk.set("canned", enabled=False)
    assert desk.ask() == "spare"


def test_a_share_of_traffic_is_the_same_subjects_every_time():
    desk = Desk()
    desk.error = Refusal(503)
    desk.set("spare", share=0.5)
    first, again = ([desk.ask(subject=f"s{n}") for n in range(12)] for _ in range(2))
    assert (first, set(first)) == (again, {"spare", "canned"})


def test_a_revert_takes_back_one_change_and_a_stale_edit_is_refused():
    desk = Desk()
    desk.set("spare", order=3)
    desk.set("spare", trial=True)
    steer(
        rule_editing.revert_change,
        desk.agent,
        agent_list.show_agent(OPERATOR, "serve").history[1].id,
    )
    [spare] = (
        rule for rule in agent_list.show_agent(OPERATOR, "serve").rules if rule.name == "spare"
    )
    assert (spare.settings.order, spare.settings.trial, spare.revision) == (None, True, 3)
    with pytest.raises(Conflict):
        steer(rule_editing.change_rule, desk.agent, "spare", {"order": 1}, based_on="2")


@pytest.mark.parametrize(
    ("when", "then", "problem"),
    [
        ("application.score > 1", {}, "has no `application.score`"),
        ("[1, 2].all(x, x > 0)", {}, "may loop"),
        ("timestamp('x') > 1", {}, "calls a function other than"),
        ("application.amount >", {}, "not a valid expression"),
        ("true" + " " * 600, {}, "the limit is 500"),
        ("true", {"outcome": "maybe", "reason": ""}, "output of the rule `r` does not fit"),
    ],
)
def test_a_bad_table_is_refused(when, then, problem):
    rows = [{"name": "r", "when": when, "then": then}]
    with pytest.raises(InvalidValue, match=problem):
        steer(rule_editing.change_rule, judge_application, "lending_rules", {"rows": rows})


def test_a_table_is_tried_as_the_agent_would_see_it_and_then_serves():
    rows = [
        {
            "name": "clean",
            "when": "application.missed_payments == 0",
            "then": {"outcome": "approve", "reason": "Clean."},
        }
    ]
    given = {"credit_score": 1, "amount": 1, "yearly_income": 1}
    assert (
        steer(
            rule_editing.try_table, judge_application, "lending_rules", {"application": given}
        ).rule
        == "poor history"
    )
    assert (
        steer(
            rule_editing.try_table, judge_application, "lending_rules", {"application": given}, rows
        ).rule
        == "clean"
    )
    steer(rule_editing.change_rule, judge_application, "lending_rules", {"rows": rows})
    steer(rule_editing.set_level, judge_application, "input")
    assert approve_credit.run(Application(**given)).reason == "Clean."


@pytest.mark.parametrize(
    ("settings", "then"),
    [({}, "spare"), ({"trial": True}, "canned"), ({"on_guard": "pause"}, "canned")],
)
def test_a_rule_that_fires_too_often_alerts_and_is_paused_only_if_so_chosen(settings, then):
    desk = Desk()
    desk.set("spare", guard_minimum=3, guard_share=0.25, **settings)
    desk.ask(10)
    desk.error = Refusal(503)
    desk.ask(3)
    assert desk.watch() == []
    desk.ask(1)
    assert (desk.watch(), desk.ask()) == (["spare"], then)
    desk.set("spare", paused="")
    desk.watch()
    assert desk.ask() == "spare"
    desk.error = None
    desk.ask(15)
    assert desk.watch() == []


def test_an_established_rule_is_paused_when_its_own_results_fail():
    desk = Desk()
    desk.set("spare", guard_minimum=3)
    desk.error, desk.is_spare_broken = Refusal(503), True
    assert (desk.ask(3), desk.watch()) == ("canned", ["spare"])
    assert (
        "its own result failed 3 of 3" in agent_list.show_agent(OPERATOR, "serve").history[0].reason
    )


def experiment_on(desk, changes, **options):
    return steer(
        experiments.start_experiment, desk.agent, "A trial", changes, **{"share": 0.5, **options}
    )


def test_a_harmful_arm_is_stopped_and_cannot_be_promoted():
    desk = Desk()
    desk.error = Refusal(503)
    started = experiment_on(desk, {"level": "off"})
    answers = {subject: desk.ask(subject=subject) for subject in map(str, range(100))}
    assert all(desk.ask(subject=subject) == answers[subject] for subject in map(str, range(5)))
    stop_harmful_experiments()
    controls_in_force().get(within=0)
    detail = experiments.show_experiment(OPERATOR, started)
    assert (detail.state, detail.reading.control_units + detail.reading.candidate_units) == (
        "stopped",
        100,
    )
    assert detail.ended_for.startswith("The candidate harms success: 0% for the candidate")
    assert {desk.ask(subject=subject) for subject in map(str, range(8))} == {"spare"}
    with pytest.raises(Conflict, match="harms"):
        experiments.promote_experiment(OPERATOR, started)


def test_feedback_finds_the_winner_and_a_promotion_makes_it_the_rule():
    desk = Desk()
    desk.error = Refusal(503)
    with pytest.raises(InvalidValue, match="the same as the present"):
        experiment_on(desk, {"rules": {"canned": {"enabled": True}}})
    started = experiment_on(desk, {"rules": {"canned": {"order": 0}}}, goal="satisfaction")
    for subject in map(str, range(90)):
        answer = desk.ask(subject=subject)
        feedback.give_feedback(OPERATOR, desk.task.id, answer == "canned")
    reading = experiments.show_experiment(OPERATOR, started).reading
    success, satisfaction, latency, cost = reading.comparisons
    assert (reading.outcome, satisfaction.control, satisfaction.candidate) == (
        "candidate_wins",
        0,
        1,
    )
    assert (success.control, cost.control, 0 < latency.control < 45) == (1, 0, True)
    experiments.promote_experiment(OPERATOR, started)
    controls_in_force().get(within=0)
    assert {desk.ask(subject=subject) for subject in map(str, range(8))} == {"canned"}


def test_only_accepted_outputs_at_full_quality_are_exported_as_operators_left_them():
    desk = Desk()
    steer(rule_editing.set_level, desk.agent, "auto")
    for desk.error, accepted in ((None, False), (None, None), (Refusal(503), True), (None, True)):
        desk.ask()
        if accepted is not None:
            feedback.give_feedback(OPERATOR, desk.task.id, accepted)
    edit_checkpoint(OPERATOR, desk.task.id, "serve[0]", {".": "better"}, "It reads better")
    desk.task.run()
    assert list(map(vars, fine_tuning_export.export_examples(OPERATOR, "serve").results)) == [
        {"input": {"item": 0}, "output": "better"}
    ]
    first = fine_tuning_export.export_examples(OPERATOR, "serve", unrated=True, limit=1)
    rest = fine_tuning_export.export_examples(OPERATOR, "serve", unrated=True, after=first.next)
    assert [one.output for one in first.results + rest.results] == ["own", "better"]


@pytest.mark.parametrize("allowed", [True, False])
def test_a_drill_is_for_admins_and_only_where_it_is_allowed(monkeypatch, allowed):
    desk, admin = Desk(), Actor.local()
    steer(rule_editing.set_level, desk.agent, "auto")
    monkeypatch.setattr(
        drills, "config", lambda: dataclasses.replace(config(), allows_drills=False)
    )
    with pytest.raises(Forbidden, match="off in production"):
        drills.start_drill(admin, "agent", "serve", "timeout")
    monkeypatch.setattr(drills, "config", lambda: dataclasses.replace(config(), allows_drills=True))
    monkeypatch.setattr(
        drill_faults, "config", lambda: dataclasses.replace(config(), allows_drills=allowed)
    )
    with pytest.raises(Forbidden, match="admin"):
        drills.start_drill(OPERATOR, "agent", "serve", "timeout")
    started = drills.start_drill(admin, "agent", "serve", "timeout")
    controls_in_force().get(within=0)
    assert desk.ask() == ("spare" if allowed else "own")
    drills.stop_drill(OPERATOR, started)
    controls_in_force().get(within=0)
    assert desk.ask() == "own"


def test_a_fault_injected_into_an_effect_sends_nothing_and_needs_nobody(shop):
    pay = make_tool(shop)
    with inject("timeout", into=pay), pytest.raises(TaskFailed, match="after 3 attempts"):
        task_of(lambda: pay("a")).run()
    assert happened(shop) == []
