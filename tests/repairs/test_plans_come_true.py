"""For random tasks with children and forks, the target's log shows exactly what each plan listed.

`PLAN_EXAMPLES` makes the search longer, and `PLAN_SEED` changes where it starts.
"""

import contextlib
import itertools
import os
import random
from collections import Counter, defaultdict
from datetime import timedelta

import pytest

from resilience import agent, current, saga, tool, workflow
from resilience.db.models import Checkpoint, Task
from resilience.engine.signals import Hold
from resilience.repair import bulk_jobs, planning, previews, task_actions
from resilience.repair.bulk_actions import dry_run
from resilience.repair.editing import edit_checkpoint, preview_edit
from resilience.repair.fork import fork_task
from resilience.repair.inbox import answer_item, list_inbox
from resilience.repair.redo_degraded import redo_task
from resilience.repair.rewind import rewind_task
from resilience.worker.catalog import Catalog
from tests.effects.world import World
from tests.support import OPERATOR

FIRST_SEED = int(os.environ.get("PLAN_SEED", 0))
EXAMPLES = int(os.environ.get("PLAN_EXAMPLES", 10))
ACTIONS_EACH = 8
# By the status of the chosen task. An action that is listed twice is twice as likely.
CHOICES = {
    "failed": "rollback rollback rollback resume fork fork fork abandon cancel rewind edit bulk",
    "held": "cancel cancel cancel resume fork rewind bulk",
    "waiting": "cancel cancel cancel fork bulk",
    "succeeded": "fork rewind rerun edit redo break break break break",
    "cancelled": "rollback rollback fork abandon bulk",
}
# After these actions, the same task is likely to get one of these next, if its status allows.
FOLLOW_UPS = {"fork": ["rollback"], "abandon": ["rollback"], "rollback": ["resume", "bulk", "fork"]}


class Family(World):
    """A random workflow of side effects, sagas, checks that can fail, and nested children."""

    def __init__(self, shop, chance):
        self.chance, self.numbers = chance, itertools.count()
        # What each workflow does, by name; and the checks at which a task is held.
        self.programs, self.gates, self.checks, self.saga_ends = {}, set(), [], []
        self.programs["root"] = [*self.draw(depth=0), self.check()]
        super().__init__(shop, (), None, None, None, None)
        # By root task: the orders that it, its children or its originals have ever sent.
        self.history = defaultdict(set)
        # Forks that were cancelled before they ran.
        self.abandoned = set()

    def check(self):
        self.checks.append(f"check{next(self.numbers)}")
        return "check", self.checks[-1]

    def draw(self, depth):
        items = [(self.chance.choice(["pay", "book"]), f"n{next(self.numbers)}")]
        for _ in range(self.chance.randint(1, 2) - (depth > 1) + (depth == 0)):
            name = f"n{next(self.numbers)}"
            kinds = ["pay", "pay", "mail", "book", "check"] + ["child", "child", "saga"] * (
                depth < 2
            )
            match kind := self.chance.choice(kinds):
                case "check":
                    items.append(self.check())
                case "child":
                    self.programs[name] = [*self.draw(depth + 1), self.check()]
                    items.append((kind, name))
                case "saga":
                    items.append((kind, [*self.draw(depth + 1), self.check()]))
                    self.saga_ends.append(self.checks[-1])
                case _:
                    items.append((kind, name))
        return items

    def deploy(self):
        def post(path, order):
            self._http.post(path, json={"order": order, "cents": 1, "task": current().task_id})

        def effect(name, *, has_undo=True, **options):
            @tool(name=name, **options)
            def send(order: str) -> None:
                post("/messages", order)

            if has_undo:

                @send.undo
                def take_back(_: None, order: str) -> None:
                    post("/undos", order)

            return send

        @agent(attempts=1)
        def check(name: str) -> int:
            assert name not in self.broken
            return 0

        @agent(attempts=1)
        def extra() -> int:
            assert not self.broken
            return 0

        @extra.fallback("path")
        def without_extra() -> int:
            return 1

        def run(items):
            for kind, what in items:
                if kind == "saga":
                    with saga():
                        run(what)
                elif kind == "check" and what in self.gates:
                    raise Hold("It waits at a gate.", "")
                else:
                    steps[kind](what)

        @workflow
        def errand(name: str) -> None:
            run(self.programs[name])

        @workflow
        def flow() -> None:
            extra()
            run(self.programs["root"])

        steps = {
            "pay": effect("pay"),
            "mail": effect("mail", has_undo=False),
            "book": effect("book", key=lambda order: order),
            "check": check,
            "child": errand,
        }
        self.degradable, self._workflows = [], {"flow": flow, "errand": errand}
        Catalog().publish()
        return flow

    def run_until_idle(self):
        """Return the orders that were undone, and those that were sent again, by the log."""
        start = len(self.shop.log)
        while True:
            for item in list_inbox(OPERATOR).results:
                assert item.kind == "approval", item.prompt
                answer_item(OPERATOR, item.id, "approve")
            if not Task.objects.filter(status="queued").exists():
                break
            self.run_pass()
        found = {"undone": Counter(), "sent_again": Counter()}
        for request in self.shop.log[start:]:
            order, sent = request.body["order"], self.history[root_of(request.body["task"])]
            if request.path == "/undos" or order in sent:
                found["undone" if request.path == "/undos" else "sent_again"][order] += 1
            sent.add(order)
        return found

    def run_into_trouble(self):
        # Later checks are more likely, so that there is more to undo.
        name = max(self.chance.choices(self.checks, k=2), key=self.checks.index)
        if self.saga_ends and self.chance.random() < 0.3:
            self.gates.add(self.chance.choice(self.saga_ends))
        else:
            self.chance.choice([self.broken] * 4 + [self.gates]).add(name)
        self.run_until_idle()
        self.broken, self.gates = set(), set()


def choices_for(task):
    return CHOICES[task.status].split()


def root_of(task_id):
    return Task.objects.get(id=task_id).root_id or int(task_id)


def act(family, task, action):
    """Plan an action and confirm that plan. Returns its outcomes, or None if it was refused."""
    chance, given = family.chance, (OPERATOR, task.pk)
    done = Checkpoint.objects.filter(task_id=task.pk, name="check").values_list("path", flat=True)
    step = chance.choice([*sorted(set(done)), "@input"])
    if action == "bulk":
        action = chance.choice(["resume", "rollback", "cancel"])
        options = {"include_rolled_back": chance.random() < 0.5}
        plan = dry_run(OPERATOR, action, {}, **options)
        if not plan.count:
            return None
        options |= {"pace": 1_000, "plan_version": plan.version}
        bulk_jobs.start_job(OPERATOR, action, {}, "all", **options)
        while bulk_jobs.advance_jobs():
            family.pass_time(timedelta(seconds=1))
        return plan.outcomes
    if action in ("edit", "rerun") and step == "@input":
        return None
    repeats = chance.random() < 0.5
    if action == "edit":
        plan = preview_edit(*given, step, {".": 7}).plan
    else:
        plan = previews.preview(*given, action, [step], repeat_effects=repeats)
    if plan.refusal:
        return None
    confirmed = {"plan_version": plan.version}
    match action:
        case "fork":
            fork = fork_task(*given, step, repeat_effects=repeats, **confirmed)
            family.history[fork] = sent_under(family, task)
        case "edit":
            edit_checkpoint(*given, step, {".": 7}, "by hand", **confirmed)
        case "rewind":
            rewind_task(*given, step, **confirmed)
        case "rerun":
            task_actions.resume_task(*given, rerun=[step], **confirmed)
        case "resume":
            task_actions.resume_task(*given, **confirmed)
        case "redo":
            redo_task(*given, **confirmed)
        case "cancel":
            task_actions.cancel_task(*given, **confirmed)
        case "rollback":
            task_actions.roll_back_task(*given, **confirmed)
    return plan.outcomes


def sent_under(family, task):
    """The orders that a task, its children or its originals have sent."""
    if task.parent_id is None:
        return set(family.history[task.pk])
    own = {str(number) for number in planning.with_descendants([task.pk])}
    return {request.body["order"] for request in family.shop.log if request.body["task"] in own}


def follow(family):
    """Take random actions, and yield the number of side effects that each plan got right."""
    chance, story = family.chance, []
    family.run_into_trouble()
    action, task = "", None
    for _ in range(ACTIONS_EACH):
        tasks = list(Task.objects.exclude(id__in=family.abandoned).order_by("id"))
        same = [one for one in tasks if one == task]
        allowed = [a for one in same for a in FOLLOW_UPS.get(action, ()) if a in choices_for(one)]
        if allowed and chance.random() < 0.8:
            task, action = same[0], chance.choice(allowed)
        else:
            task = chance.choice(tasks + [one for one in tasks if one.parent_id is None] * 5)
            action = chance.choice(choices_for(task))
        story.append((action, task.pk, task.status))
        if action == "break":
            rewind_task(OPERATOR, task.pk, "@input")
            family.run_into_trouble()
        elif action == "abandon":
            fork = fork_task(OPERATOR, task.pk, "@input", hold=True)
            task_actions.cancel_task(OPERATOR, fork)
            family.abandoned.add(fork)
        elif (outcomes := act(family, task, action)) is not None:
            listed = {"undone": Counter(), "sent_again": Counter(), "kept": Counter()}
            for group in outcomes:
                listed[group.outcome].update(one.arguments["order"] for one in group.effects)
            began = set(Task.objects.filter(status="queued").values_list("id", flat=True))
            seen = family.run_until_idle()
            context = (family.programs, story)
            assert seen["undone"] == listed["undone"], context
            assert seen["sent_again"] <= listed["sent_again"], context
            # A task that fails again, as at a cancelled child, may not get as far as its calls.
            if not Task.objects.filter(id__in=began).exclude(status="succeeded").exists():
                assert seen["sent_again"] == listed["sent_again"], context
            yield Counter({name: orders.total() for name, orders in seen.items()})


@pytest.mark.only_on("sqlite")
def test_the_target_sees_exactly_what_each_plan_listed(shop):
    checked = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + EXAMPLES):
        with contextlib.closing(Family(shop, random.Random(seed))) as family:
            print("PLAN_SEED", seed)
            checked += sum(follow(family), Counter())
    assert min(checked["undone"], checked["sent_again"]) >= EXAMPLES // 2
