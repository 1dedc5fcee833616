"""A plan: what an action on a task will do, as operators read it, and the version that names it.

`previews` computes plans. A version holds a count and a hash for each part of its plan that
matters. So no plan is stored, and a refusal can still say which part has changed.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from resilience.errors import Conflict
from resilience.hashing import short_digest

# Each list in a plan has at most this many items. The counts cover all of them.
SHOWN = 50


class PlanChanged(Conflict):
    """The error for a confirmed plan that no longer says what the action would do."""


class Outcome(StrEnum):
    """What an action does to a side effect that was sent earlier."""

    UNDONE = "undone"
    SENT_AGAIN = "sent_again"
    KEPT = "kept"


OUTCOME_TITLES = {
    Outcome.UNDONE: "Side effects that will be undone",
    Outcome.SENT_AGAIN: "Side effects that will be sent again",
    Outcome.KEPT: "Side effects that stay as they are",
}


@dataclass(frozen=True)
class PlannedStep:
    """A step that an action runs again."""

    task: str
    path: str
    # If false, the step runs again only if its input changes.
    is_certain: bool
    # Whether its input holds a value from an edited output. If not, it may still depend on it.
    uses_it: bool
    edited_by: str


@dataclass(frozen=True)
class PlannedTask:
    """A parent or a child of the task, and what the action does to it."""

    task: str
    workflow: str
    what: str


@dataclass(frozen=True)
class PlannedEffect:
    """A side effect that was sent earlier, by the task or by one of its relatives."""

    task: str
    key: str
    path: str
    name: str
    arguments: Any
    # The reason for its outcome, or a condition on it. It is empty in the ordinary case.
    why: str


@dataclass(frozen=True)
class EffectGroup:
    """The side effects that have one outcome."""

    outcome: Outcome
    title: str
    count: int
    by_tool: dict[str, int]
    effects: list[PlannedEffect]


@dataclass(frozen=True)
class ApprovedEdit:
    """An edit that two people approved, and that an action could discard."""

    task: str
    path: str


@dataclass(frozen=True)
class Plan:
    """What an action on a task will do. Each list has only its first 50 items."""

    # Send this as `plan` with the action. The action is then refused if the plan has changed.
    version: str
    # `resume`, `rerun`, `redo`, `cancel`, `rollback`, `rewind`, `fork` or `edit`.
    action: str
    task: str
    # Why the action is not possible now. It is empty if the action is possible.
    refusal: str
    notes: list[str]
    steps: list[PlannedStep]
    step_count: int
    tasks: list[PlannedTask]
    task_count: int
    # One group for each outcome that occurs.
    outcomes: list[EffectGroup]
    # If there is any, the action waits in the inbox for a second person.
    approved_edits: list[ApprovedEdit]

    @property
    def is_routine(self) -> bool:
        """Whether the action is possible, and neither undoes nor repeats a side effect."""
        only_keeps = all(group.outcome is Outcome.KEPT for group in self.outcomes)
        return only_keeps and not (self.refusal or self.approved_edits)


# The parts of a version, by the letter that marks each.
_PART_TITLES = {
    "u": OUTCOME_TITLES[Outcome.UNDONE],
    "s": OUTCOME_TITLES[Outcome.SENT_AGAIN],
    "k": OUTCOME_TITLES[Outcome.KEPT],
    "t": "Other tasks that it affects",
    "e": "Edited steps that run again",
    "a": "Approved edits that it could discard",
}
_OUTCOME_LETTERS = {Outcome.UNDONE: "u", Outcome.SENT_AGAIN: "s", Outcome.KEPT: "k"}
_PART = re.compile(rf"([{''.join(_PART_TITLES)}])([0-9]{{1,9}})x([0-9a-f]+)")
_UNCHANGED = "Nothing was done, because the plan has changed since you saw it."


def make_version(
    request: object,
    state: str = "",
    effects: Mapping[Outcome, Collection[Any]] | None = None,
    *,
    tasks: Collection[Any] = (),
    edited_steps: Collection[Any] = (),
    approved_edits: Collection[Any] = (),
) -> str:
    """Return a plan's version, such as `3fa9c1d2-failed-u2x77c0de`.

    `request` identifies the action with its options. `state` is the task's status in one word.
    Without a `state`, the version stays valid however the task goes on.
    """
    parts = {_OUTCOME_LETTERS[outcome]: some for outcome, some in (effects or {}).items()}
    parts |= {"t": tasks, "e": edited_steps, "a": approved_edits}
    marks = [
        f"{letter}{len(some)}x{short_digest(sorted(some))[:6]}"
        for letter in _PART_TITLES
        if (some := parts.get(letter))
    ]
    return "-".join([short_digest(request)[:8], *([state, *marks] if state else [])])


def check_unchanged(confirmed: str, current: str) -> None:
    """Raise `PlanChanged`, which says what differs, unless the confirmed version still holds."""
    (request, *before), (wanted, *after) = confirmed.split("-"), current.split("-")
    if request != wanted:
        raise PlanChanged(
            "Nothing was done, because that plan is for another task, action or option. "
            "Look at the plan again."
        )
    if not before or before == after:
        return
    state, new_state = before[0], after[0] if after else "in progress"
    changes = []
    if state != new_state and re.fullmatch("[a-z]{1,12}", state):
        was, now = (one.replace("moving", "in progress") for one in (state, new_state))
        changes.append(f"The task was {was}, and is now {now}.")
    old, new = _parts(before), _parts(after)
    for letter, title in _PART_TITLES.items():
        if after and old.get(letter) != new.get(letter):
            count, new_count = (parts.get(letter, (0, ""))[0] for parts in (old, new))
            if count == new_count:
                changes.append(f"{title}: still {count:,}, but not the same as before.")
            else:
                changes.append(f"{title}: {count:,} before, and {new_count:,} now.")
    raise PlanChanged(" ".join([_UNCHANGED, *changes, "Check the new plan, and confirm again."]))


def _parts(marks: list[str]) -> dict[str, tuple[int, str]]:
    found = filter(None, map(_PART.fullmatch, marks))
    return {one[1]: (int(one[2]), one[3]) for one in found}
