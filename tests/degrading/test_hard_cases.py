"""Where fallbacks meet effects, edits, waits and each other."""

import uuid
from typing import Annotated

import pytest
from pydantic import BaseModel

import resilience
from resilience import Backoff, InvalidValue, Tunable, agent, current, tool
from resilience.db.models import AuditEntry, Task
from resilience.fallback_rules import decision_tables, experiments, rule_editing
from resilience.fallback_rules.rule_store import controls_in_force, stored_controls
from resilience.repair.editing import edit_checkpoint
from tests.effects.target import happened, make_tool
from tests.support import OPERATOR, Refusal, eventually, fell_back, reaches, shown, steer, task_of

ALWAYS = [{"name": "always", "when": "true", "then": 0}]


class Answer(BaseModel):
    text: str
    detail: str = ""
    confidence: float = 1.0


def sure_only_when_large(text):
    return Answer(text=text, detail="more", confidence=0.9 if current().model == "large" else 0.1)


def steps_up(step):
    step.fallback_ladder("small", "large", start="small", step_up_below=0.5)


def test_a_heavier_model_does_not_hide_a_degraded_tool():
    @tool(read_only=True, attempts=1)
    def quote() -> str:
        raise Refusal(503)

    quote.fallback("path", name="stale")(lambda: "yesterday's")

    @agent
    def write() -> Answer:
        return sure_only_when_large(quote())

    steps_up(write)
    task = task_of(lambda: write().confidence)
    assert task.run() == 0.9
    assert {rule for _, rule, _, _ in fell_back(task)} == {"stale"}


def test_an_unsure_answer_is_kept_across_a_wait_for_the_heavier_model():
    @agent(attempts=2, backoff=Backoff(first=2.5, cap=2.5))
    def write() -> Answer:
        if current().model == "large":
            raise Refusal(503)
        return sure_only_when_large("unsure")

    steps_up(write)
    assert task_of(lambda: write().text).run() == "unsure"


def test_an_operators_cut_applies_to_the_heavier_model_too():
    @agent
    def write() -> Answer:
        return sure_only_when_large("text")

    steps_up(write)
    write.fallback_fidelity(["text"], ["detail"], confidence="confidence")
    steer(rule_editing.set_level, write, "auto", fidelity=1)
    assert task_of(lambda: write().detail).run() == ""


def test_a_cut_never_passes_on_what_the_agents_own_check_refuses():
    @agent
    def write() -> Answer:
        return Answer(text="text", detail="more")

    write.ensures(lambda answer: bool(answer.detail))
    write.fallback_fidelity(["text"], ["detail"], confidence="confidence")
    steer(rule_editing.set_level, write, "output")
    assert task_of(lambda: write().detail).run() == "more"


def test_a_forced_agent_stays_with_a_fallback_that_has_acted(shop):
    pay, own_runs = make_tool(shop), []

    @agent
    def settle(order: str) -> str:
        own_runs.append(order)
        return "own"

    @settle.fallback("path")
    def settle_slowly(order: str) -> str:
        pay(order)
        resilience.sleep(2.5)
        return "fallback"

    steer(rule_editing.set_level, settle, "path")
    assert task_of(lambda: settle("A")).run() == "fallback"
    assert (own_runs, len(happened(shop))) == ([], 1)


def test_a_forced_agent_is_not_replayed_without_end_for_a_contract():
    @agent
    def count() -> int:
        return 1

    @agent
    def divide(by: int) -> float:
        return 1 / by

    count.fallback_table("zero", ALWAYS)
    divide.requires(replay=count)(lambda by: by > 0)
    steer(rule_editing.set_level, count, "input")
    reaches(task_of(lambda: divide(count())).run_in_background(), "failed")


def test_an_edit_does_not_take_a_fallback_round_the_tools_guard():
    wired = []

    @agent
    def amount() -> int:
        return 5

    @tool(attempts=1)
    def pay(cents: int) -> str:
        raise Refusal(429)

    @tool
    def announce() -> None: ...

    @tool
    def wire(cents: int) -> str:
        wired.append(cents)
        return "wired"

    @pay.fallback("path")
    @agent
    def by_wire(cents: int) -> str:
        announce()
        resilience.sleep(3)
        return wire(cents)

    pay.guard(lambda cents: cents < 100)
    task = task_of(lambda: pay(amount())).run_in_background()
    reaches(task, "waiting")
    edit_checkpoint(OPERATOR, task.id, "amount", {".": 5_000}, "a typo")
    eventually(lambda: task.status() in ("held", "failed", "succeeded"))
    assert (task.status(), wired) == ("held", []), shown(task).reason


def test_a_redo_does_not_pay_again_after_a_fallback_found_its_key_spent():
    is_down, sent, order = [True], [], uuid.uuid4().hex

    @tool(attempts=1)
    def pay(order: str) -> str:
        if is_down:
            raise Refusal(429)
        sent.append("card")
        return "card"

    @tool(key=lambda order: order)
    def wire(order: str) -> str:
        sent.append("wire")
        return "wire"

    pay.fallback("path")(wire)
    task_of(lambda: wire(order)).run()
    task = task_of(lambda: pay(order))
    assert task.run() == "wire"
    is_down.clear()
    task.handle.redo()
    assert (task.run(), sent) == ("wire", ["wire"])


def test_a_heavier_model_adopts_what_a_second_tool_did_for_the_lighter_one():
    sent = []

    @tool(attempts=1)
    def pay(order: str) -> str:
        if not sent:
            raise Refusal(429)
        sent.append("card")
        return "card"

    @pay.fallback("path")
    @tool
    def wire(order: str) -> str:
        sent.append("wire")
        return "wire"

    @agent
    def write() -> Answer:
        return sure_only_when_large(pay("A"))

    steps_up(write)
    task = task_of(lambda: write().text).run_in_background()
    eventually(lambda: task.status() in ("held", "failed", "succeeded"))
    assert (task.status(), sent) == ("succeeded", ["wire"]), shown(task).reason


def test_a_route_that_raises_is_recorded_and_the_call_goes_on():
    @agent(attempts=1)
    def answer(text: str) -> str:
        return "fine"

    answer.fallback_ladder("small", "large", routes={"small": lambda text: text[0] == "!"})
    task = task_of(lambda: answer(""))
    assert task.run() == "fine"
    assert [failure.action for failure in shown(task).failures] == ["skip"]


def test_a_refresh_keeps_the_callers_own_value_of_a_tunable():
    @agent(attempts=1)
    def write(words: Annotated[int, Tunable] = 80) -> str:
        raise Refusal(503)

    write.fallback("path", name="canned", refresh_after=60)(lambda: "canned")
    task_of(lambda: write(words=20)).run()
    assert '"words":20' in Task.objects.get(workflow="write.refresh").input


@pytest.fixture
def tuned():
    @agent
    def tuned(width: Annotated[int, Tunable] = 1, depth: Annotated[int, Tunable] = 1) -> int:
        return width * depth

    tuned.fallback_table("zero", ALWAYS)
    return tuned


def test_reverting_one_parameter_keeps_a_later_change_to_another(tuned):
    steer(rule_editing.set_parameters, tuned, {"width": 2})
    first_change = AuditEntry.objects.latest("id").id
    steer(rule_editing.set_parameters, tuned, {"depth": 3})
    steer(rule_editing.revert_change, tuned, first_change)
    assert stored_controls("tuned").switch.parameters == {"depth": 3}


def test_a_rule_switched_off_during_an_experiment_is_off_in_both_arms_and_stays_off(tuned):
    trial = steer(experiments.start_experiment, tuned, "order", {"rules": {"zero": {"order": 1}}})
    steer(rule_editing.change_rule, tuned, "zero", {"enabled": False})
    assert not controls_in_force().get().experiments["tuned"].candidate.rule("zero").enabled
    experiments.promote_experiment(OPERATOR, trial)
    assert not stored_controls("tuned").rule("zero").enabled


@pytest.mark.parametrize("text", ["size(x.//\nmap(x, x)) > 0", f"size({'+'.join('x' * 99)}) > 0"])
def test_a_condition_whose_cost_has_no_bound_is_refused(text):
    with pytest.raises(InvalidValue):
        decision_tables.Condition(text)
