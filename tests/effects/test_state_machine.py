"""Whatever happens to a task, the target's log shows no effect twice, none lost, none orphaned."""

import contextlib
import os
from datetime import timedelta

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from resilience import Conflict, NotFound
from resilience.engine.effects import accounting, ledger
from resilience.operations.answering import answer_item
from resilience.operations.editing import edit_checkpoint
from resilience.operations.rewinding import rewind_task
from resilience.policy import effects
from resilience.store.config import config
from tests.effects.world import FAULTS, KINDS, World
from tests.support import OPERATOR, items_of, shown

EXAMPLES = int(os.environ.get("LEDGER_EXAMPLES", 300 if config().embedded else 120))

orders = st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=4, unique=True)
faults = st.lists(st.sampled_from(list(FAULTS)), max_size=4)


class Verdict(AssertionError):
    """What the target's log shows, as against any other way for a test to fail."""


def judge(holds, otherwise):
    if not holds:
        raise Verdict(otherwise)


def machine_for(shop):
    class Ledger(RuleBasedStateMachine):
        world = None

        @initialize(
            orders=orders,
            shape=st.sampled_from(["loop", "map"]),
            catches=st.booleans(),
            undoes=st.sampled_from(["never", "block", "workflow"]),
            fallback=st.sampled_from(
                [None, None, "same", "other", "nothing", "second tool", "deputy"]
            ),
            first_faults=faults,
            broken=st.sets(st.sampled_from([*KINDS, "end"]), max_size=2),
        )
        def start(self, orders, shape, catches, undoes, fallback, first_faults, broken):
            self.world = World(shop, orders, shape, catches, undoes, fallback)
            self.world.faults, self.world.broken = first_faults, set(broken)
            self.task = self.world.task
            self.kept = set()

        @rule(passes=st.integers(1, 4))
        def work(self, passes):
            for _ in range(passes):
                self.world.run_pass()
                self.the_log_is_in_order()

        @rule(moment=st.integers(0, 25))
        def crash(self, moment):
            self.world.run_pass(crash_at=moment)

        @rule(upcoming=faults)
        def trouble(self, upcoming):
            self.world.faults = upcoming

        @rule(orders=orders, cents=st.sampled_from([100, 100, 5_000]))
        def edit_the_list(self, orders, cents):
            items = [[order, 100 if index else cents] for index, order in enumerate(orders)]
            with contextlib.suppress(Conflict, NotFound):
                edit_checkpoint(OPERATOR, self.task.id, "plan", {".": items}, "a change")

        @rule(step=st.integers(0, 8))
        def rewind(self, step):
            steps = [one.path for one in shown(self.task).steps]
            with contextlib.suppress(Conflict, NotFound):
                rewind_task(OPERATOR, self.task.id, [*steps, "@input"][step % (len(steps) + 1)])

        @rule(name=st.sampled_from(["clerk", "teller"]), mended=st.booleans())
        def deploy_and_resume(self, name, mended):
            self.world.clerk_name = name
            if mended:
                self.world.broken.clear()
            self.world.deploy()
            with contextlib.suppress(Conflict):
                self.task.resume()

        @rule(action=st.sampled_from(["cancel", "roll_back", "pause", "resume", "redo"]))
        def operate(self, action):
            with contextlib.suppress(Conflict):
                getattr(self.task, action)()

        @precondition(lambda self: self.world.fallback)
        @rule(level=st.sampled_from(["auto", "off", "path"]))
        def switch(self, level):
            self.world.force(level)

        @rule(keeps=st.booleans())
        def answer_truthfully(self, keeps):
            for item in items_of(self.task):
                self.world.pass_time(timedelta(seconds=45))
                if item.kind == "unknown":
                    landed = any(r.body["reference"] == item.effect.key for r in shop.log)
                    choice = "happened" if landed else "did-not-happen"
                else:
                    choice = "keep" if keeps else "undo"
                with contextlib.suppress(Conflict):
                    answer_item(OPERATOR, item.id, choice)
                    if choice == "keep":
                        self.kept.add(tuple(item.effect.arguments.values()))

        @invariant()
        def the_log_is_in_order(self):
            standing = self.world.standing()
            judge(set(standing.values()) <= {0, 1}, "an effect or an undo happened twice")
            if self.task.status() not in ("succeeded", "failed", "cancelled"):
                return
            self.world.pass_time(timedelta(seconds=45))
            task, stands = shown(self.task), set(+self.world.standing())
            sent = [e for e in task.effects if e.kind == "tool" and e.state != "not_done"]
            judge(all(e.state == "done" for e in sent), "it ended with an unknown outcome")
            recorded = {tuple(e.arguments.values()) for e in sent if e.fate != "undone"}
            judge(stands == recorded, "the ledger and the target disagree")
            if task.status == "succeeded":
                wanted = set(map(tuple, task.output))
                judge(wanted <= stands, "an effect was lost")
                judge(stands <= wanted | self.kept, "an effect was orphaned")
            elif self.world.undoes == "workflow" or (self.world.undoes, task.status) == (
                "block",
                "failed",
            ):
                judge(stands <= self.kept, "a saga left an effect behind")

        def teardown(self):
            if self.world is None:
                return
            try:
                self.world.faults, self.world.broken = [], set()
                self.world.force("auto")
                for _ in range(60):
                    if self.task.status() in ("succeeded", "cancelled"):
                        return
                    if self.task.status() in ("failed", "held") and not items_of(self.task):
                        self.task.resume()
                    self.answer_truthfully(keeps=False)
                    self.work(1)
                pytest.fail(
                    f"with everything mended, the task never ends: {shown(self.task).reason}"
                )
            finally:
                self.world.close()

    return Ledger


def explore(shop, examples):
    chosen = settings(max_examples=examples, stateful_step_count=12, phases=[Phase.generate])
    run_state_machine_as_test(
        machine_for(shop), settings=settings(chosen, report_multiple_bugs=False)
    )


@pytest.mark.timeout(900)
def test_no_effect_is_repeated_lost_or_orphaned(shop):
    explore(shop, EXAMPLES)


@pytest.mark.parametrize("is_forced", [False, True])
@pytest.mark.parametrize("fallback", ["second tool", "deputy"])
def test_a_rename_does_not_send_a_tool_whose_fallback_has_acted(shop, fallback, is_forced):
    state, faults = machine_for(shop)(), ["rejected", "done, answer lost"][is_forced:]
    state.start(["c"], "loop", True, "workflow", fallback, faults, set())
    try:
        state.switch("path" if is_forced else "auto")
        state.work(passes=1)
        state.switch("auto")
        state.answer_truthfully(keeps=True)
        state.deploy_and_resume(name="teller", mended=True)
        state.work(passes=2)
        assert (state.task.status(), state.world.standing()) == ("succeeded", {("c", 100): 1})
    finally:
        state.teardown()


RULES = {
    "unknown is sticky": [
        (
            effects,
            "state_after_error",
            lambda refused, doubted: effects.EffectState("not_done" if refused else "unknown"),
        )
    ],
    "only a refusal means not done": [(effects, "surely_not_done", lambda *_, **__: True)],
    "not found is trusted late": [(effects, "trusts_not_found", lambda *_: True)],
    "earlier entries are adopted": [(ledger.Ledger, "adopt", lambda *_: None)],
    "bypassed effects hold the task": [(ledger, "needs_accounting", lambda _: False)],
    "an ending settles and undoes first": [(accounting, "wind_up", lambda _: "")],
}


@pytest.mark.timeout(900)
@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("rule_name", RULES)
def test_the_machine_finds_the_fault_when_a_rule_is_removed(shop, monkeypatch, rule_name):
    for owner, name, broken in RULES[rule_name]:
        monkeypatch.setattr(owner, name, broken)
    # When threads keep Hypothesis from repeating a failure, it reports it inside a group.
    with pytest.raises((Verdict, ExceptionGroup)) as found:
        explore(shop, 2_000)
    assert found.errisinstance(Verdict) or found.group_contains(Verdict)
