"""Whatever happens to a task, the target's log shows no effect twice, none lost, none orphaned."""

import contextlib
import json
import os
from collections import Counter
from datetime import timedelta
from functools import partialmethod

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from resilience import Conflict, NotFound, statuses
from resilience.archive.verification import verify_checkpoints
from resilience.authoring import sent_requests
from resilience.authoring.tools import Found
from resilience.db.config import config
from resilience.db.models import Effect, Task
from resilience.engine.effects import (
    accounting,
    approvals,
    child_tasks,
    reconciliation,
    reservations,
    rules,
)
from resilience.engine.state import ledger
from resilience.monitoring.effect_list import effect_views
from resilience.repair.editing import edit_checkpoint
from resilience.repair.fork import fork_task
from resilience.repair.inbox import answer_item, list_inbox
from resilience.repair.rewind import rewind_task
from resilience.tasks import forks
from tests.effects.world import FAULTS, KINDS, TOOL_FALLBACKS, World
from tests.support import OPERATOR, shown

EXAMPLES = int(os.environ.get("LEDGER_EXAMPLES", 160 if config().embedded else 60))
SEED = os.environ.get("LEDGER_SEED")
MOST_TASKS = 3
FEATURES = ["approvals", "children", "forks", "keys", "parks"]

steps = st.integers(0, 8)
amounts = st.sampled_from([100, 100, 5_000])
orders = st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=4, unique=True)
faults = st.lists(st.sampled_from(list(FAULTS)), max_size=4)


class Verdict(AssertionError):
    """What the target's log shows, as against any other way for a test to fail."""


def judge(holds, otherwise):
    if not holds:
        raise Verdict(f"{otherwise}\n{tables()}")


def tables():
    tasks = Task.objects.values_list("id", "parent_id", "forked_from", "status", "output", "reason")
    effects = Effect.objects.values_list(
        "task_id", "key", "path", "arguments", "state", "fate", "sends", "borrowed_by", "reason"
    )
    return "\n".join(map(str, [*tasks.order_by("id"), *effects.order_by("id")]))


def call_of(effect):
    return tuple(effect.arguments.values())


STARTS = {
    "orders": orders,
    "shape": st.sampled_from(["loop", "map"]),
    "catches": st.booleans(),
    "undoes": st.sampled_from(["never", "block", "workflow"]),
    "fallback": st.sampled_from([None, None, "same", "other", "nothing", *TOOL_FALLBACKS]),
    "first_faults": faults,
    "broken": st.sets(st.sampled_from([*KINDS, "end"]), max_size=2),
    "features": st.sets(st.sampled_from(FEATURES)),
}


def machine_for(shop, **fixed):
    """`fixed` names the parts of its start that are not to be drawn."""

    class Ledger(RuleBasedStateMachine):
        world = None

        @initialize(**STARTS | {name: st.just(value) for name, value in fixed.items()})
        def start(self, orders, shape, catches, undoes, fallback, first_faults, broken, features):
            self.world = World(shop, orders, shape, catches, undoes, fallback, features)
            self.world.faults, self.world.broken = list(first_faults), set(broken)
            # The task that an operator is looking at.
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

        @rule(orders=orders, cents=amounts)
        def edit_the_list(self, orders, cents):
            items = [[order, 100 if index else cents] for index, order in enumerate(orders)]
            with contextlib.suppress(Conflict, NotFound):
                edit_checkpoint(OPERATOR, self.task.id, "plan", {".": items}, "a change")

        @rule(step=steps)
        def rewind(self, step):
            with contextlib.suppress(Conflict, NotFound):
                rewind_task(OPERATOR, self.task.id, self.path_of(step))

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

        @precondition(lambda self: "approvals" in self.world.features)
        @rule()
        def deploy_another_approval_rule(self):
            self.world.needs_approval = not self.world.needs_approval
            self.deploy_and_resume(self.world.clerk_name, mended=False)

        @precondition(lambda self: "keys" in self.world.features)
        @rule(cents=amounts)
        def start_another_task(self, cents):
            if len(self.world.tasks) < MOST_TASKS:
                self.task = self.world.flow.start()
                self.world.cents[self.task.id] = cents
                self.world.tasks.append(self.task)

        @precondition(lambda self: "forks" in self.world.features)
        @rule(step=steps)
        def fork(self, step):
            with contextlib.suppress(Conflict, NotFound):
                if len(self.world.tasks) < MOST_TASKS:
                    number = fork_task(OPERATOR, self.task.id, self.path_of(step))
                    self.world.tasks.append(self.world.flow.task(number))

        @precondition(lambda self: "forks" in self.world.features)
        @rule(step=steps, moment=st.integers(0, 7))
        def fork_in_the_middle_of_a_pass(self, step, moment):
            def fork_and_approve():
                self.fork(step)
                for _ in range(2 + ("children" in self.world.features)):
                    self.world.run_pass()
                    self.approve_unless_told_of_a_repeat()

            self.world.run_pass(crash_at=moment, meanwhile=fork_and_approve)

        # Not by the number of tasks: whether a fork is refused can depend on the order of threads.
        @precondition(lambda self: {"forks", "keys"} & set(self.world.features))
        @rule(which=st.integers(0, 2))
        def look_at_another_task(self, which):
            self.task = self.world.tasks[which % len(self.world.tasks)]

        @rule(keeps=st.booleans())
        def answer_truthfully(self, keeps):
            self.approve_unless_told_of_a_repeat()
            for item in (one for one in list_inbox(OPERATOR).results if one.kind != "approval"):
                judge(item.kind != "integrity", "records that nobody changed were not trusted")
                self.world.pass_time(timedelta(seconds=45))
                if item.kind == "unknown":
                    landed = any(r.body["reference"] == item.effect.key for r in shop.log)
                    choice = "happened" if landed else "did-not-happen"
                else:
                    choice = "keep" if keeps or "undo" not in item.choices else "undo"
                with contextlib.suppress(Conflict):
                    answer_item(OPERATOR, item.id, choice)
                    if choice == "keep" and item.effect.kind == "child":
                        child = Task.objects.filter(identity=item.effect.output)
                        self.kept.update(tuple(json.loads(one.input).values()) for one in child)
                    elif choice == "keep":
                        self.kept.add(call_of(item.effect))

        def approve_unless_told_of_a_repeat(self):
            for item in (one for one in list_inbox(OPERATOR).results if one.kind == "approval"):
                is_repeat = "has already sent it" in item.prompt
                if not is_repeat:
                    self.world.approved.add(tuple(item.facts.values()))
                with contextlib.suppress(Conflict):
                    answer_item(OPERATOR, item.id, "reject" if is_repeat else "approve")

        def path_of(self, step):
            found = [*(one.path for one in shown(self.task).steps), "@input"]
            return found[step % len(found)]

        @invariant()
        def the_log_is_in_order(self):
            world = self.world
            judge(set(world.standing().values()) <= {0, 1}, "an effect or an undo happened twice")
            judge(not world.unapproved, "an effect was sent without its approval")
            if "keys" in world.features:
                paid = [order for order, _ in +world.standing()]
                judge(len(paid) == len(set(paid)), "a business key was used twice")
            if Task.objects.filter(ended_at=None).exists():
                return
            world.pass_time(timedelta(seconds=45))
            stands = set(+world.standing())
            sent = effect_views(Effect.objects.filter(kind="tool").exclude(state="not_done"))
            judge(all(e.state == "done" for e in sent), "it ended with an unknown outcome")
            recorded = {call_of(e) for e in sent if e.fate != "undone"}
            judge(stands == recorded, f"the ledger and the target disagree: {stands}")
            ended = Task.objects.filter(parent_id=None).values_list("status", "output")
            for status, output in ended:
                wanted = set(map(tuple, json.loads(output or "[]")))
                judge(wanted <= stands, "an effect was lost")
                # An effect stays for as long as another task may rely on it.
                if len(ended) > 1:
                    continue
                if status == "succeeded":
                    judge(stands <= wanted | self.kept, "an effect was orphaned")
                elif world.undoes == "workflow" or (world.undoes, status) == ("block", "failed"):
                    judge(stands <= self.kept, "a saga left an effect behind")

        def teardown(self):
            if self.world is None:
                return
            try:
                self.finish()
                judge(verify_checkpoints(OPERATOR).faults == [], "verify finds a fault")
            finally:
                self.world.close()

        def finish(self):
            """With everything mended, every task must come to an end."""
            world = self.world
            world.faults, world.broken = [], set()
            world.force("auto")
            resumes = Counter()
            for _ in range(80):
                stopped = Task.objects.filter(status__in=("failed", "held"), asks=False)
                for task in (one for one in world.tasks if stopped.filter(id=one.id).exists()):
                    resumes[task.id] += 1
                    # Another task's effect can rule it out, and so can another amount under its
                    # key, or a cancelled child whose effect stands.
                    is_ruled_out = len(world.tasks) > 1 or "keys" in world.features
                    is_ruled_out |= Task.objects.filter(status="cancelled", undo_all=False).exists()
                    is_hopeless = (
                        is_ruled_out and resumes[task.id] > 2 and task.status() == "failed"
                    )
                    task.cancel() if is_hopeless else task.resume()
                if not Task.objects.filter(ended_at=None).exists():
                    return
                world.pass_time(timedelta(seconds=10))
                self.answer_truthfully(keeps=False)
                self.work(1)
            pytest.fail(f"with everything mended, a task never ends\n{tables()}")

    return Ledger


def with_only(actions, machine):
    """The same machine, in which every other action is a plain method that is never drawn."""
    others = {one.function.__name__ for one in machine.setup_state().rules} - set(actions)
    plain = {name: partialmethod(getattr(machine, name)) for name in others}
    return type(machine.__name__, (machine,), plain)


def explore(shop, examples, actions=(), **fixed):
    chosen = settings(max_examples=examples, stateful_step_count=12, phases=[Phase.generate])
    machine = machine_for(shop, **fixed)
    if actions:
        machine = with_only(actions, machine)
    run_state_machine_as_test(
        seed(SEED)(machine) if SEED else machine,
        settings=settings(chosen, report_multiple_bugs=False),
    )


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_effect_is_repeated_lost_or_orphaned(shop):
    explore(shop, EXAMPLES)


@pytest.mark.parametrize("is_forced", [False, True])
@pytest.mark.parametrize("fallback", TOOL_FALLBACKS)
def test_a_rename_does_not_send_a_tool_whose_fallback_has_acted(shop, fallback, is_forced):
    state, faults = machine_for(shop)(), ["rejected", "done, answer lost"][is_forced:]
    state.start(["c"], "loop", True, "workflow", fallback, faults, set(), ())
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


def test_an_agent_that_is_back_from_its_fallback_stays_back_while_it_waits(shop):
    state = machine_for(shop)()
    state.start(["b"], "loop", True, "never", "other", [], {"b"}, {"children"})
    try:
        state.work(passes=4)
        state.world.broken.clear()
        state.answer_truthfully(keeps=False)
        state.work(passes=5)
        assert (state.task.status(), +state.world.standing()) == ("succeeded", {("b", 100): 1})
    finally:
        state.teardown()


def test_a_failed_child_that_an_edit_resumes_and_then_leaves_out_is_accounted_for(shop):
    state = machine_for(shop)()
    state.start(["c"], "loop", False, "never", None, ["rejected"], set(), {"children"})
    try:
        state.work(passes=4)
        assert state.task.status() == "failed"
        state.edit_the_list(["e"], cents=100)
        state.finish()
        assert (state.task.status(), +state.world.standing()) == ("succeeded", {("e", 100): 1})
    finally:
        state.teardown()


PLAIN = {"orders": ["c"], "fallback": None, "catches": False, "broken": set(), "undoes": "never"}
# The change that removes each rule, and a start and actions that keep the search short.
RULES = {
    "unknown is sticky": (
        (rules, "state_after_error", lambda refused, doubted: AFTER_ERROR[refused]),
        {"orders": ["a"], "first_faults": ["done, answer lost", "rejected"]},
    ),
    "only a refusal means not done": (
        (rules, "surely_not_done", lambda *_: True),
        {"first_faults": ["done, answer lost"], **PLAIN},
    ),
    "a refusal speaks of one request": (
        (rules, "surely_not_done", lambda symptoms, _: sent_requests.is_refusal(symptoms.status)),
        {"first_faults": ["done, then refused"], **PLAIN},
    ),
    "not found is trusted late": (
        (rules, "trusts_not_found", lambda *_: True),
        {"orders": ["b"], "first_faults": ["late"]},
    ),
    "no matches means not found": (
        (reconciliation, "was_found", lambda *_: Found.YES),
        {"orders": ["b"], "first_faults": ["5xx, not done"]},
    ),
    "earlier entries are adopted": (
        (ledger.Ledger, "adopt", lambda *_: None),
        {**PLAIN, "broken": {"c"}, "first_faults": []}
        | {"actions": ["work", "deploy_and_resume", "answer_truthfully"]},
    ),
    "bypassed effects hold the task": (
        (ledger, "needs_accounting", lambda _: False),
        {"orders": ["c"], "broken": {"c"}, "fallback": "other"},
    ),
    "an ending reconciles and undoes first": (
        (accounting, "finalize", lambda _: ""),
        {**PLAIN, "undoes": "workflow", "broken": {"end"}},
    ),
    "a resend needs today's approval": (
        (approvals, "is_approved", lambda scope, entry, _: entry.sends),
        {**PLAIN, "features": {"approvals"}, "first_faults": ["rejected"]}
        | {"actions": ["work", "deploy_another_approval_rule"]},
    ),
    "an original hears of its fork": (
        (forks, "require_approvals", lambda _: None),
        {**PLAIN, "features": {"forks"}, "first_faults": []}
        | {"actions": ["fork_in_the_middle_of_a_pass"]},
    ),
    "an approver hears of a repeat": (
        (forks, "sent_by_counterparts", lambda *_: {}),
        {"features": {"forks"}},
    ),
    "a business key has one amount": (
        (reservations, "conflict_with", lambda *_: None),
        {**PLAIN, "features": {"keys"}, "first_faults": [], "actions": ["start_another_task"]},
    ),
    "a child's effects count": (
        (child_tasks, "_has_effects", lambda _: False),
        {**PLAIN, "features": {"children"}, "actions": ["work", "edit_the_list"]},
    ),
}
AFTER_ERROR = {True: statuses.EffectState.NOT_DONE, False: statuses.EffectState.UNKNOWN}


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("rule_name", RULES)
def test_the_machine_finds_the_fault_when_a_rule_is_removed(shop, monkeypatch, rule_name):
    removal, start = RULES[rule_name]
    monkeypatch.setattr(*removal)
    # When threads keep Hypothesis from repeating a failure, it reports it inside a group.
    with pytest.raises((Verdict, ExceptionGroup)) as found:
        explore(shop, 2_000, **{"features": set(), **start})
    assert found.errisinstance(Verdict) or found.group_contains(Verdict)
