"""What makes a change safe to try: true pages, checked tables, exact reverts and candidates."""

import dataclasses
import json
from importlib import import_module
from pathlib import Path
from typing import Annotated

import pytest
from django.apps import apps
from pydantic import BaseModel

from resilience import Conflict, InvalidValue, Tunable, agent
from resilience.access.actors import Actor
from resilience.db.config import config
from resilience.db.database import now
from resilience.db.models import Assignment, Experiment, Task
from resilience.errors import StaleRevision
from resilience.fallback_rules import agent_list, drill_faults, drills, experiments, rule_editing
from resilience.fallback_rules.rule_store import controls_in_force, stored_controls
from resilience.fallback_rules.running_experiments import stop_harmful_experiments
from resilience.monitoring.feedback import give_feedback
from resilience.repair.task_actions import cancel_task, resume_task
from tests.degrading.test_steering import Desk, experiment_on
from tests.support import OPERATOR, Refusal, publish, steer, stopped, task_of


def row(name, when="true", then=None):
    return {"name": name, "when": when, "then": then or name}


USUAL, FRAUD, LENIENT = row("usual"), row("fraud", "amount > 900"), row("lenient", "amount > 5")


@pytest.fixture
def judge():
    @agent(attempts=1, examples=[{"amount": 7}])
    def judge(
        amount: int,
        bonus: int | None = 0,
        width: Annotated[int, Tunable] = 1,
        depth: Annotated[int, Tunable] = 1,
    ) -> str:
        return "own"

    judge.fallback_table("rules", [USUAL])
    return judge


def save(judge, *rows, **options):
    steer(rule_editing.change_rule, judge, "rules", {"rows": rows}, **options)
    return shown(judge).history[0]


def shown(step):
    return agent_list.show_agent(OPERATOR, step.name)


def live_rows():
    return [one.name for one in stored_controls("judge").rule("rules").rows]


def candidate_rows(judge):
    candidate = controls_in_force().get(within=0).experiments["judge"].candidate
    return [one.name for one in candidate.rows("rules", judge.fallbacks[0].rows)]


class Note(BaseModel):
    text: str
    detail: str = ""


@pytest.mark.parametrize(
    ("level", "fidelity", "turned_off", "in_effect", "answer", "why_not"),
    [
        ("path", None, None, ("path", None), ("spare", "all"), ""),
        ("path", None, "spare", ("auto", None), ("own", "all"), "every path fallback is off"),
        ("path", 1, None, ("path", None), ("spare", "all"), "does not apply at the level path"),
        ("output", None, None, ("output", 1), ("own", ""), ""),
        ("auto", 1, None, ("auto", 1), ("own", ""), ""),
        ("auto", 1, "fidelity", ("auto", None), ("own", "all"), "the rule `fidelity` is off"),
        ("off", 1, None, ("off", None), ("own", "all"), "does not apply at the level off"),
    ],
)
@pytest.mark.only_on("sqlite")
def test_a_page_shows_what_a_call_gets(level, fidelity, turned_off, in_effect, answer, why_not):
    @agent
    def write() -> Note:
        return Note(text="own", detail="all")

    @write.fallback("path")
    def spare() -> Note:
        return Note(text="spare", detail="all")

    write.fallback_fidelity(["text"], ["detail"])
    steer(rule_editing.set_level, write, level, fidelity=fidelity)
    if turned_off:
        steer(rule_editing.change_rule, write, turned_off, {"enabled": False})
    assert tuple(task_of(lambda: list(write().model_dump().values())).run()) == answer
    Desk().watch()
    view = shown(write)
    assert ((view.level, view.fidelity), view.chosen_level) == (in_effect, level)
    assert (why_not in view.not_in_effect, bool(view.not_in_effect)) == (True, bool(why_not))
    assert (view.calls, view.fired, view.degraded) == (1, 0, answer != ("own", "all"))


@pytest.mark.only_on("sqlite")
def test_a_temporary_level_stays_temporary_and_has_its_own_version(judge):
    steer(rule_editing.set_level, judge, "input", seconds=900)
    seen = shown(judge)
    steer(rule_editing.set_parameters, judge, {"width": 2}, based_on=seen.parameters_version)
    steer(rule_editing.set_level, judge, "off", keep_end=True, based_on=seen.level_version)
    assert (shown(judge).level, shown(judge).override.until) == ("off", seen.override.until)
    with pytest.raises(StaleRevision, match="The level is now off"):
        steer(rule_editing.set_level, judge, "auto", based_on=seen.level_version)
    with pytest.raises(StaleRevision, match="`width` is 2"):
        steer(rule_editing.set_parameters, judge, {"depth": 2}, based_on=seen.parameters_version)
    steer(rule_editing.end_override, judge)
    assert shown(judge).level == "auto"
    with pytest.raises(InvalidValue, match="has ended"):
        steer(rule_editing.set_level, judge, "off", keep_end=True)


def test_a_save_checks_types_examples_recent_inputs_and_pattern_names(judge):
    for when, problem in {
        "amount * 1.5 > 100": "Write `double",
        'amount < "550"': "is text",
        "1 / (amount - 7) > 0": "fails on example 1",
    }.items():
        with pytest.raises(InvalidValue, match=problem):
            save(judge, row("new", when), USUAL)
    task = task_of(lambda: judge(1, None))
    task.run()
    with pytest.raises(InvalidValue, match=f"fails on the input of `judge` in task {task.id}"):
        save(judge, row("new", "bonus > 0"))
    with pytest.raises(InvalidValue, match=r"Did you mean `engine\.timeout`"):
        steer(rule_editing.change_rule, judge, "rules", {"patterns": ["engine.timeot"]})
    assert shown(judge).history == []
    save(judge, row("none", "bonus == null"), row("new", "bonus > 0"))
    assert live_rows() == ["none", "new"]


@pytest.mark.only_on("sqlite")
def test_a_revert_undoes_one_row_and_never_a_later_change(judge):
    first, second = save(judge, FRAUD, USUAL), save(judge, FRAUD, LENIENT, USUAL)
    assert list(map(str, second.differences)) == [
        'row “lenient” added: when amount > 5 then "lenient" (position 2)'
    ]
    steer(rule_editing.revert_change, judge, first.id)
    assert live_rows() == ["lenient", "usual"]
    assert steer(rule_editing.revert_change, judge, first.id) == []
    third = save(judge, LENIENT | {"when": "amount > 6"}, USUAL)
    with pytest.raises(Conflict, match="amount > 5 → amount > 6"):
        steer(rule_editing.revert_change, judge, second.id)
    for change in (third, second):
        steer(rule_editing.revert_change, judge, change.id)
    assert stored_controls("judge").rule("rules").rows is None


@pytest.mark.only_on("sqlite")
def test_a_row_saved_during_an_experiment_reaches_the_candidate_and_outlives_a_promotion(judge):
    changes = {
        "rules": {"rules": {"rows": [LENIENT, USUAL]}},
        "parameters": {"width": 2, "depth": 1},
    }
    steer(rule_editing.set_level, judge, "input")
    started = steer(experiments.start_experiment, judge, "Lenient", changes, share=0.9)
    seen = experiments.show_experiment(OPERATOR, started)
    save(judge, FRAUD, USUAL)
    steer(rule_editing.set_parameters, judge, {"depth": 3})
    answers = {tuple(task_of(lambda: [judge(1_000), judge(6)]).run()) for _ in range(8)}
    assert answers - {("fraud", "usual")} == {("fraud", "lenient")}

    with pytest.raises(StaleRevision, match="position 2"):
        experiments.promote_experiment(OPERATOR, started, based_on=seen.version)
    seen = experiments.show_experiment(OPERATOR, started)
    assert seen.candidate["rules"]["rules"]["rows"] == [FRAUD, LENIENT, USUAL]
    assert [one.field for one in seen.differences] == ["rules: row “lenient”", "parameter width"]
    assert (
        experiments.promote_experiment(OPERATOR, started, based_on=seen.version) == seen.differences
    )
    assert live_rows() == ["fraud", "lenient", "usual"]
    assert stored_controls("judge").switch.parameters == {"width": 2, "depth": 3}


def test_an_experiment_with_a_whole_table_goes_on_after_the_upgrade(judge):
    steer(rule_editing.set_level, judge, "input")
    whole = {"rules": {"rules": {"rows": [LENIENT, USUAL]}}, "parameters": {"width": 2, "depth": 1}}
    old = Experiment.objects.create(
        agent="judge",
        candidate=json.dumps(whole),
        share=0.5,
        goal="cost",
        state="running",
        started_at=now(),
    )
    save(judge, FRAUD, USUAL)
    [path] = import_module("resilience.db.migrations").__path__
    [name] = (one.stem for one in Path(path).glob("*_candidate_differences.py"))
    import_module(f"resilience.db.migrations.{name}").store_differences(apps, None)
    steer(rule_editing.set_parameters, judge, {"depth": 3})
    assert candidate_rows(judge) == ["fraud", "lenient", "usual"]
    found = experiments.show_experiment(OPERATOR, old.pk).differences
    assert [one.field for one in found] == ["rules: row “lenient”", "parameter width"]


@pytest.mark.parametrize("was_stored", [True, False])
@pytest.mark.only_on("sqlite")
def test_the_verdict_of_a_stopped_experiment_is_final(was_stored):
    desk = Desk()
    started = experiment_on(desk, {"level": "off"})
    desk.ask()
    [model] = Task.objects.filter(id=desk.task.id).values()
    for number in range(120):
        status = "failed" if number % 2 else "succeeded"
        task = Task.objects.create(
            **model | {"id": None, "identity": f"copy {number}", "status": status}
        )
        Assignment.objects.create(
            experiment_id=started, unit=number, is_candidate=number % 2, task=task
        )
    stop_harmful_experiments()
    at_the_stop = experiments.show_experiment(OPERATOR, started).reading
    if not was_stored:
        Experiment.objects.update(final_results="")
    Task.objects.update(status="succeeded")
    later = experiments.show_experiment(OPERATOR, started).reading
    assert (later.outcome, later.verdict) == ("harmful", at_the_stop.verdict)
    assert (later == at_the_stop) == was_stored
    with pytest.raises(Conflict, match="harms success"):
        experiments.promote_experiment(OPERATOR, started)


@pytest.mark.parametrize("repair", [resume_task, cancel_task])
def test_only_the_first_outcome_of_a_task_counts_for_its_arm(repair):
    broken = [True]

    @agent(attempts=1)
    def fragile(width: Annotated[int, Tunable] = 1) -> int:
        if broken:
            raise Refusal(400)
        return width

    publish(fragile)
    started = experiments.start_experiment(OPERATOR, "fragile", "x", {"parameters": {"width": 2}})
    controls_in_force().get(within=0)
    stopped(task := task_of(lambda: fragile()))
    give_feedback(OPERATOR, task.id, accepted=False)
    first = experiments.show_experiment(OPERATOR, started).reading
    sizes = {one.metric: one.control_size + one.candidate_size for one in first.comparisons}
    assert sizes == {"success": 1, "satisfaction": 1, "latency": 1, "cost": 1}

    broken.clear()
    repair(OPERATOR, task.id)
    assert experiments.show_experiment(OPERATOR, started).reading == first
    if repair is resume_task:
        task.run()
    give_feedback(OPERATOR, task.id, accepted=True)
    assert experiments.show_experiment(OPERATOR, started).reading == first


def ask_both_arms(desk, count):
    """Make `count` calls in each of enough tasks that both arms get some."""
    while Assignment.objects.values("is_candidate").distinct().count() < 2:
        desk.ask(count)


def test_a_broken_candidate_stops_its_experiment_and_leaves_the_live_rule_alone():
    desk = Desk()
    desk.set("spare", guard_minimum=3)
    desk.is_spare_broken = True
    started = experiment_on(desk, {"level": "path"})
    ask_both_arms(desk, 3)
    assert (desk.watch(), stored_controls("serve").rule("spare").paused) == ([], "")
    detail = experiments.show_experiment(OPERATOR, started)
    assert (detail.state, detail.reading.outcome) == ("stopped", "broken")
    with pytest.raises(Conflict, match="breaks the fallback `spare`"):
        experiments.promote_experiment(OPERATOR, started)


@pytest.mark.only_on("sqlite")
def test_a_fallback_that_is_broken_in_both_arms_is_not_blamed_on_the_candidate():
    desk = Desk()
    desk.set("spare", guard_minimum=3)
    desk.error, desk.is_spare_broken = Refusal(503), True
    started = experiment_on(desk, {"rules": {"canned": {"guard_minimum": 999}}})
    ask_both_arms(desk, 3)
    assert "spare" in desk.watch()
    assert stored_controls("serve").rule("spare").paused
    assert experiments.show_experiment(OPERATOR, started).state == "running"


@pytest.mark.only_on("sqlite")
def test_a_warning_follows_the_counts():
    desk = Desk()
    desk.set("spare", guard_minimum=2)
    desk.error = Refusal(503)
    for calls in (2, 4):
        desk.ask(2)
        # The worker's own review may write between this one's read and its write.
        desk.watch(), desk.watch()
        assert f"100% of {calls} calls" in shown(desk.agent).alerts[0].message


def test_a_drill_trips_no_guard_and_counts_in_no_experiment(monkeypatch):
    desk = Desk()
    for name in ("spare", "canned"):
        desk.set(name, guard_minimum=1, trial=True)
    desk.is_spare_broken = True
    started = experiment_on(desk, {"rules": {"canned": {"guard_share": 0.01}}})
    allowing = dataclasses.replace(config(), allows_drills=True)
    for module in (drills, drill_faults):
        monkeypatch.setattr(module, "config", lambda: allowing)
    drills.start_drill(Actor.local(), "agent", "serve", "quota")
    controls_in_force().get(within=0)
    ask_both_arms(desk, 1)
    assert (desk.ask(), desk.watch()) == ("canned", [])
    view, detail = shown(desk.agent), experiments.show_experiment(OPERATOR, started)
    assert (view.fired, view.degraded) == (0, view.calls)
    success = detail.reading.comparisons[0]
    assert (detail.state, success.control_size, success.candidate_size) == ("running", 0, 0)
