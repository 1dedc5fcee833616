"""Compute what each action that an operator can take on a task has to write.

`previews` shows these changes as a plan, and `task_actions.apply_changes` writes them.
"""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.db.models import QuerySet

from resilience import step_paths
from resilience.access.actors import StepRevision
from resilience.db.models import Definition, Effect, Task
from resilience.db.queries import among
from resilience.db.records.checkpoints import Record
from resilience.errors import Conflict, Restoring
from resilience.hashing import input_hash
from resilience.repair import edits_at_risk, effect_outcomes
from resilience.repair.downstream_steps import Order
from resilience.repair.edits_at_risk import Action
from resilience.repair.effect_outcomes import Outcomes
from resilience.statuses import MOVING, CheckpointState, Status
from resilience.tasks import checkpoints, forks, runs, transitions


class Relative(NamedTuple):
    """A parent or a child that an action changes too, and its entry in the audit log."""

    task: Task
    what: str
    # The audit log's action. It is empty if the task gets no entry.
    action: str = ""
    reason: str = ""
    target: str = ""


class Changes:
    """What an action has to write. Computing it writes nothing.

    With `locks`, each relative is locked as it is read, and the caller has locked `task`.
    """

    def __init__(self, action: Action, task: Task, reason: str = "", *, locks: bool = True) -> None:
        self.action, self.task, self.reason, self._locks = action, task, reason, locks
        # The step that the action is about, and its other options that change the plan.
        self.step = ""
        self.options: list[object] = []
        self.refusal: Conflict | None = None
        self.notes: list[str] = []
        # By task and path: the steps that are set to run again, each with its revision's reason.
        self.voided: dict[tuple[int, str], tuple[Record, str]] = {}
        self.restarted: dict[int, Task] = {}
        # By task: the task, and the words that start the reason for holding it.
        self.held: dict[int, tuple[Task, str]] = {}
        self.relatives: dict[int, Relative] = {}
        self.at_risk: set[StepRevision] = set()
        # The step that gets an operator's output, and that output's value until now.
        self.edited: tuple[Record, Any] | None = None
        # For a fork: the keys of the side effects that it reuses, and the checkpoints that it
        # copies and leaves out.
        self.shared: set[str] = set()
        self.copied: list[Record] = []
        self.left_out: list[Record] = []
        # By task: the task, and the steps whose outputs may change.
        self.changed: dict[int, tuple[Task, Collection[str]]] = {}
        self._orders: dict[int, Order] = {}
        # Returns what happens to the side effects that were sent earlier. None for an action
        # that only runs tasks again.
        self.forecast: Callable[[], Outcomes] | None = None
        # Whether a task may still do more before the action is confirmed.
        self.may_go_on = False

    def order(self, task: Task) -> Order:
        """Return a task's latest steps, and their order."""
        if task.pk not in self._orders:
            self._orders[task.pk] = Order(task, checkpoints.latest_headers(task.pk))
        return self._orders[task.pk]

    def alternative(self, action: Action) -> "Changes":
        """Return empty changes for another action, which reuse the steps that were read."""
        other = Changes(action, self.task, self.reason, locks=self._locks)
        other._orders = self._orders
        return other

    # The actions.

    def resume(self, others: Sequence[Task] = ()) -> "Changes":
        """Plan to resume the task. A bulk job gives `others`, which are resumed with it."""
        with self._noting_refusal():
            if self.task.closing:
                self.forecast = lambda: _after_closing([self.task])
                self.notes.append("The task goes on with undoing its side effects, and then ends.")
            else:
                transitions.check_may_change(self.task)
            if transitions.needs_resuming(self.task):
                self._restart([self.task, *others])
            else:
                self.notes.append("The task has not stopped, so a resume changes nothing.")
        return self

    def rerun(self, steps: Collection[str], *, resumes: bool = True) -> "Changes":
        """Plan to run some steps again. Without `resumes`, a paused task stays held."""
        task, known = self.task, self.order(self.task).steps
        chosen = sorted({checkpoints.resolve_step(task.pk, step, known) for step in steps})
        self.step, self.options = chosen[0], list(chosen)
        with self._noting_refusal():
            transitions.check_may_change(task)
            self._run_again(task, chosen, may_hold=not resumes)
            self._carry_to_parent(task)
        return self

    def redo(self) -> "Changes":
        """Plan to run the degraded and failed steps again, in child tasks too."""
        task = self.task
        with self._noting_refusal():
            transitions.check_may_change(task)
            if not (task.status == Status.SUCCEEDED and task.degraded):
                raise Conflict(
                    f"Task {task.pk} did not succeed with a degraded result, "
                    "so there is nothing to redo."
                )
            paths = self._redo(task)
            self.step = paths[0] if paths else ""
            self.at_risk |= edits_at_risk.at_risk(task, paths, with_children=True)
            self._carry_to_parent(task)
        return self

    def rewind(self, step: str, *, hold: bool = False) -> "Changes":
        """Plan to run every step from `step` on again."""
        task, order = self.task, self.order(self.task)
        self.step = order.resolve(step)
        self.options, self.changed[task.pk] = [self.step], (task, [self.step])
        # Keep a finished saga's checkpoint: a cancel must still not undo that saga's side effects.
        later = [one for one in order.from_step(self.step) if one.kind != "saga"]
        self._void(_without_borrowed(later), self.reason or f"Rewound to `{self.step}`.")
        with self._noting_refusal():
            transitions.check_may_change(task)
            self.at_risk |= edits_at_risk.at_risk(task, [self.step])
            self._restart_or_hold(task, "Rewound and held" if hold else "")
            self._carry_to_parent(task)
        return self

    def edit(
        self, previous: Record, value: Any, *, hold: bool = False, keep_parent: bool = False
    ) -> "Changes":
        """Plan an edit of the step whose last checkpoint is `previous`, with the output `value`."""
        task, self.step, self.edited = self.task, previous.path, (previous, value)
        self.options, self.changed[task.pk] = [self.step], (task, [self.step])
        self.at_risk |= edits_at_risk.at_risk(task, [self.step], is_edit=True)
        with self._noting_refusal():
            transitions.check_may_change(task)
            around = checkpoints.latest_headers(task.pk, step_paths.ancestors(self.step))
            self._void(checkpoints.enclosing(self.step, around), f"`{self.step}` was edited.")
            self._restart_or_hold(task, "Edited and held" if hold else "")
            self._carry_to_parent(task, "You chose that." if keep_parent else "")
        return self

    def cancel(self) -> "Changes":
        """Plan to cancel the task and its descendants."""
        task = self.task
        with self._noting_refusal():
            transitions.check_may_cancel(task)
        open_tasks = self._tasks_query().filter(transitions.CANCELLABLE)
        family = list(open_tasks.filter(id__in=among(with_descendants([task.pk]))))
        self.forecast = lambda: _after_closing(family)
        for child in family:
            if child.pk != task.pk:
                self.relatives[child.pk] = Relative(child, "This child is cancelled too.")
        self.notes.append(
            "The task ends permanently, and cannot be resumed. Its checkpoints are kept."
        )
        if any(one.status in MOVING for one in family):
            self.may_go_on = True
            self.notes.append(
                "The task is still in progress. If it sends more side effects inside a saga, or "
                "starts more children, before you confirm, those are undone or cancelled too."
            )
        return self

    def roll_back(self) -> "Changes":
        """Plan to undo the side effects of the task and its descendants."""
        only = [self.task.pk]
        self.forecast = lambda: effect_outcomes.when_closed(only, only)
        with self._noting_refusal():
            transitions.check_may_roll_back(self.task)
        self.notes.append("The latest side effect is undone first.")
        if self.task.run > 1:
            self.notes.append("Only this run is rolled back. Earlier runs keep their side effects.")
        if self.task.status == Status.FAILED:
            self.notes.append("If you resume the task later, it sends the undone ones again.")
        return self

    def fork(self, step: str, *, repeat_effects: bool = False) -> "Changes":
        """Plan a new task that has copies of the checkpoints from before `step`."""
        task, order = self.task, self.order(self.task)
        self.step = order.resolve(step)
        self.options, self.changed[task.pk] = [self.step, repeat_effects], (task, [self.step])
        with self._noting_refusal():
            transitions.check_not_continued(task)
        ledger = Effect.objects.filter(task_id=task.pk)
        if task.closing or ledger.filter(Effect.UNFINISHED).exists():
            self.refusal = Conflict(
                f"Task {task.pk} has a side effect whose outcome is not known yet. "
                "Wait until the task has reconciled it, or answer its item in the inbox."
            )
        if repeat_effects:
            repeated = order.effects_from(self.step, with_its_own=True)
            ledger = ledger.exclude(id__in=repeated.values("id"))
        self.shared = set(ledger.filter(Effect.IN_EFFECT).values_list("key", flat=True))
        self.shared -= forks.undone_in_originals(task.pk)
        later = {one.path for one in order.from_step(self.step)}
        for one in order.in_order(order.steps.values()):
            if one.kind != "saga":
                is_copied = one.path not in later and _is_reusable(one, self.shared)
                (self.copied if is_copied else self.left_out).append(one)
        earlier = [one.path for one in self.left_out if one.path not in later]
        self.at_risk |= edits_at_risk.at_risk(task, [self.step, *earlier])
        self.forecast = lambda: effect_outcomes.when_forked(
            task.pk, self.shared, asks=not repeat_effects
        )
        self.notes += _about_fork(task, shares=bool(self.shared), repeats=repeat_effects)
        return self

    # What the actions share.

    @contextmanager
    def _noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except Restoring:
            raise
        except Conflict as refusal:
            self.refusal = refusal

    def _tasks_query(self) -> QuerySet[Task]:
        tasks = Task.objects.defer("input", "output").order_by("id")
        # A cancel locks each generation itself, as it fences it.
        return tasks.select_for_update() if self._locks and self.action != Action.CANCEL else tasks

    def _void(self, steps: Collection[Record], reason: str) -> None:
        for step in steps:
            self.voided.setdefault((step.task_id, step.path), (step, reason))

    def _is_planned(self, task_id: int) -> bool:
        return task_id in self.restarted or task_id in self.held

    def _run_again(self, task: Task, paths: Collection[str], *, may_hold: bool) -> None:
        steps = checkpoints.to_rerun(set(paths), self.order(task).steps)
        self._void(_without_borrowed(steps), self.reason or "To be run again.")
        self.changed[task.pk] = task, paths
        self.at_risk |= edits_at_risk.at_risk(task, paths)
        stays_held = may_hold and transitions.waits_for_resume(task)
        self._restart_or_hold(task, "Set to run again, and held" if stays_held else "")

    def _restart_or_hold(self, task: Task, held_as: str) -> None:
        if held_as:
            self.held[task.pk] = task, held_as
        elif not self._is_planned(task.pk):
            self._restart([task])

    def _restart(self, tasks: Sequence[Task]) -> None:
        """Queue tasks for a new pass, with any parent or child that failed along with them."""
        self.restarted |= {task.pk: task for task in tasks}
        not_closing = [task for task in tasks if not task.closing]
        escaped = self._escaped_failures(not_closing)
        self._void(escaped, self.reason or "Resumed.")
        failed = self._tasks_query().filter(status=Status.FAILED)
        for child in failed.filter(id__in=_failed_child_ids(escaped)):
            self._resume_along(child, "child", f"With its parent, task {child.parent_id}.")
        for task in (one for one in not_closing if one.parent_id):
            for parent in failed.filter(id=task.parent_id or 0):
                if task.pk in _failed_child_ids(self._escaped_failures([parent])):
                    self._resume_along(parent, "parent", f"With its child, task {task.pk}.")

    def _resume_along(self, task: Task, role: str, reason: str) -> None:
        if not self._is_planned(task.pk):
            what = f"This {role} failed too, and is resumed."
            self.relatives[task.pk] = Relative(task, what, "resume", reason)
            self._restart([task])

    def _escaped_failures(self, tasks: Sequence[Task]) -> list[Record]:
        """Return the failures that workflow functions did not catch, and that nothing replaces."""
        escaped = {(task.pk, path) for task in tasks for path in json.loads(task.escaped)}
        escaped -= {*self.voided, *([(self.task.pk, self.step)] if self.edited else [])}
        latest = checkpoints.latest_at(escaped)
        return [step for step in latest if step.state == CheckpointState.FAILED]

    def _redo(self, task: Task) -> list[str]:
        latest = self.order(task).steps
        steps = [
            step
            for step in latest.values()
            if step.degraded or step.state == CheckpointState.FAILED
            if not any(latest[p].is_edit for p in step_paths.ancestors(step.path) if p in latest)
        ]
        paths = [step.path for step in steps]
        self._void(steps, self.reason or "To be redone at full quality.")
        self.changed[task.pk] = task, paths
        self._restart([task])
        children = self._tasks_query().filter(parent_id=task.pk, closing="", continued=False)
        for child in children.filter(status=Status.SUCCEEDED).exclude(degraded=""):
            what = "This child is degraded, and is redone too."
            self.relatives[child.pk] = Relative(child, what, "redo", self.reason)
            self._redo(child)
        for child in children.filter(status=Status.FAILED):
            if child.parent_path in paths:
                self._resume_along(child, "child", f"With its parent, task {task.pk}.")
        return paths

    def _carry_to_parent(self, child: Task, why_not: str = "") -> None:
        """Have the parent read the child's new result, and so on up to the root."""
        if not child.parent_id:
            return
        parent = self._tasks_query().filter(id=child.parent_id).first()
        if parent is None:
            return
        if self._is_planned(parent.pk):
            self._carry_to_parent(parent)
            return
        latest = self.order(parent).steps
        paths = _steps_that_read(child, latest)
        if not paths:
            if parent.status == Status.RUNNING and child.status == Status.SUCCEEDED:
                # Its pass may have read the old result, and be about to save it.
                self.restarted[parent.pk] = parent
            return
        around = {place for path in paths for place in (path, *step_paths.ancestors(path))}
        edits = [latest[one] for one in sorted(around) if one in latest and latest[one].is_edit]
        if parent.status == Status.CANCELLED or parent.closing:
            why_not = "It is cancelled, or is undoing its side effects."
        elif parent.continued:
            why_not = "It has continued as new."
        elif parent.undo_all:
            why_not = "It was rolled back."
        elif edits:
            why_not = f"{edits[0].author} has edited `{edits[0].path}` there."
        if why_not:
            what = f"This parent keeps the old result. {why_not}"
            self.relatives[parent.pk] = Relative(parent, what)
            return
        what = f"This parent reads the new result of task {child.pk}, and goes on from there."
        self.relatives[parent.pk] = Relative(parent, what, "rerun", self.reason, paths[0])
        self._run_again(parent, paths, may_hold=True)
        self._carry_to_parent(parent)


def with_descendants(task_ids: Collection[int]) -> set[int]:
    """Return these tasks' ids, and those of their descendants and unfinished later runs."""
    found = level = set(task_ids)
    while level:
        level = runs.next_generation(level) - found
        found = found | level
    return found


def _after_closing(tasks: Sequence[Task]) -> Outcomes:
    rolled_back = {task.pk for task in tasks if task.undo_all}
    return effect_outcomes.when_closed([task.pk for task in tasks], rolled_back)


def _failed_child_ids(failures: list[Record]) -> list[int]:
    """Return the ids of the child tasks that caused these failures."""
    outputs = (
        checkpoints.with_content(step).output for step in failures if step.kind == "workflow"
    )
    return [int(child) for output in outputs if (child := json.loads(output)["child_id"])]


def _steps_that_read(child: Task, latest: dict[str, Record]) -> list[str]:
    """Return the paths of the parent's steps that have saved the child's result or failure."""
    ids = (child.pk, child.first_run_id or child.pk)
    awaits_it = {input_hash({"task": json.dumps(str(one))}) for one in ids}
    return [
        path
        for path, step in latest.items()
        if step.kind == "workflow" and step.state != CheckpointState.VOID
        if path == child.parent_path or step.input_hash in awaits_it
    ]


def _without_borrowed(steps: list[Record]) -> list[Record]:
    """Leave out the steps that hold the result of another task's side effect, by business key.

    The engine would take such a call for a new side effect, and hold the task over later ones.
    """
    names = {step.name for step in steps if step.kind == "tool"}
    tools = filter(None, (Definition.latest("tool", name) for name in names))
    keyed = {tool.name for tool in tools if json.loads(tool.abilities).get("has_business_key")}
    return [
        step
        for step in steps
        if not (step.kind == "tool" and step.name in keyed)
        or step.state != CheckpointState.DONE
        or step.degraded
        or step.is_edit
    ]


def _is_reusable(step: Record, shared: set[str]) -> bool:
    """Whether a fork can reuse this checkpoint.

    A failed step runs again. So does a step whose side effect is not shared, such as one that was
    undone, because its output would claim that the effect is still there.
    """
    is_done = step.state == CheckpointState.DONE
    return is_done and shared.issuperset(json.loads(step.effects or "[]"))


def _about_fork(task: Task, *, shares: bool, repeats: bool) -> list[str]:
    """Return the sentences that say what a fork changes for its original."""
    asks = f"task {task.pk} needs an approval for each new side effect"
    notes = [
        f"The fork sends its side effects without asking. From now on, {asks}."
        if repeats
        else f"The fork asks before each new side effect. After the first approval, {asks} too."
    ]
    if shares:
        notes.append(
            f"The fork relies on the side effects that it reuses. Rolling back task {task.pk} "
            "does not undo those until the fork is cancelled."
        )
    return notes
