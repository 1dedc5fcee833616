"""Work out from the ledger what an action does to each side effect, in child tasks too.

The plans of single tasks and of bulk jobs share these rules. They predict what `engine/effects`
does, and `tests/repairs/test_plans_come_true.py` compares the two.
"""

import functools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from django.db.models import Case, Q, TextField, Value, When

from resilience.authoring.json_schemas import stored_json
from resilience.db.models import Checkpoint, Definition, Effect, Task
from resilience.db.queries import among
from resilience.engine.effects.undo import sealed_keys
from resilience.hashing import short_digest
from resilience.repair.plans import OUTCOME_TITLES, SHOWN, EffectGroup, Outcome, PlannedEffect
from resilience.statuses import EffectState, Status, UndoState
from resilience.tasks import checkpoints, forks, runs
from resilience.tasks.stored_values import StoredValues


class Sent(NamedTuple):
    """The columns that decide the outcome of a side effect, or of the start of a child task."""

    id: int
    task_id: int
    key: str
    kind: str
    name: str
    path: str
    state: str
    fate: str
    undone_by: str
    author: str
    borrowed_by: str
    business_key: str
    sagas: str
    # The identity of the child task that it started, as JSON.
    child: str

    @property
    def is_undone(self) -> bool:
        return self.fate in (UndoState.UNDONE, UndoState.UNDOING)


class Child(NamedTuple):
    """A child task that an entry of the ledger names."""

    id: int
    workflow: str
    status: str
    key: str | None
    undo_all: bool


class Verdict(NamedTuple):
    """An outcome, with the reason for it or a condition on it."""

    outcome: Outcome
    why: str = ""


# Given an entry and the verdict on its task's start, returns its verdict, or None to leave it out.
Rule = Callable[[Sent, Verdict | None], Verdict | None]

_KEPT = Verdict(Outcome.KEPT)


class Outcomes:
    """The verdicts on the side effects and the child tasks that an action reaches."""

    def __init__(self) -> None:
        self.effects: dict[Sent, Verdict] = {}
        self.children: dict[Child, Verdict] = {}

    def having(self, outcome: Outcome) -> list[Sent]:
        """Return the side effects with this outcome, the earliest first."""
        return sorted(one for one, verdict in self.effects.items() if verdict.outcome is outcome)

    def ids(self, outcomes: Iterable[Outcome] = Outcome) -> dict[Outcome, list[int]]:
        """Return the ids of the side effects, by outcome."""
        return {outcome: [one.id for one in self.having(outcome)] for outcome in outcomes}

    def groups(self, outcomes: Iterable[Outcome] = Outcome) -> list[EffectGroup]:
        """Return the side effects as a plan shows them."""
        found, values = [], StoredValues()
        for outcome in outcomes:
            if sent := self.having(outcome):
                first = Effect.objects.filter(id__in=[one.id for one in sent[:SHOWN]])
                rows = first.values_list("id", "task_id", "key", "arguments")
                given = {n: values.arguments_of(task, key, text) for n, task, key, text in rows}
                listed = [self._view(one, given.get(one.id)) for one in sent[:SHOWN]]
                by_tool = dict(Counter(one.name for one in sent).most_common())
                title = OUTCOME_TITLES[outcome]
                found.append(EffectGroup(outcome, title, len(sent), by_tool, listed))
        return found

    def _view(self, one: Sent, arguments: str | None) -> PlannedEffect:
        why = self.effects[one].why
        return PlannedEffect(
            str(one.task_id), one.key, one.path, one.name, stored_json(arguments), why
        )


def when_closed(
    task_ids: Collection[int], rolled_back: Collection[int], cancelled: Collection[int] = ()
) -> Outcomes:
    """Return the outcomes when tasks end, and undo their unfinished sagas.

    The tasks in `rolled_back` undo all their side effects, in a saga or not. The forks in
    `cancelled` stop relying on side effects.
    """

    @functools.cache
    def has_undo(name: str) -> bool | None:
        tool = Definition.latest("tool", name)
        return json.loads(tool.abilities).get("has_undo") if tool else None

    def rule_for(entries: list[Sent]) -> Rule:
        in_open_saga, relied_on = _in_open_sagas(entries), _relied_on(entries, cancelled)

        def rule(one: Sent, above: Verdict | None) -> Verdict | None:
            if one.fate == UndoState.UNDONE:
                return None
            if one.fate == UndoState.UNDOING:
                return Verdict(Outcome.UNDONE)
            if above and above.outcome is Outcome.KEPT:
                return above
            if not (above or one.task_id in rolled_back or one.id in in_open_saga):
                return Verdict(Outcome.KEPT, "It is not inside an unfinished saga.")
            if one.fate == UndoState.KEPT and one.author:
                return Verdict(Outcome.KEPT, f"{one.author} chose to keep it.")
            if why := relied_on.get((one.task_id, one.key)):
                return Verdict(Outcome.KEPT, why)
            if one.kind == "tool" and not has_undo(one.name):
                if has_undo(one.name) is None:
                    return Verdict(Outcome.UNDONE, "It is undone only if its tool has an undo.")
                return Verdict(Outcome.KEPT, "Its tool has no undo.")
            if one.state != EffectState.DONE:
                return Verdict(Outcome.UNDONE, "It is undone only if it did happen.")
            return Verdict(Outcome.UNDONE)

        return rule

    return _walk(task_ids, rule_for)


def when_restarted(
    task_ids: Collection[int], resending: Collection[int], only: Mapping[int, Collection[int]]
) -> Outcomes:
    """Return the outcomes when tasks run a new pass.

    The tasks in `resending` get as far as their undone side effects. For a task in `only`, the
    kept side effects are limited to those ids, which came after the step that changes.
    """

    def at_top(one: Sent) -> Verdict | None:
        if not one.is_undone:
            return _KEPT if one.id in only.get(one.task_id, (one.id,)) else None
        if one.task_id not in resending:
            return None
        condition = " if the saga gets further this time" if one.undone_by else ""
        if one.kind == "child":
            why = f"Its task was rolled back, so a new child task sends it{condition}."
            return Verdict(Outcome.SENT_AGAIN, why)
        return Verdict(Outcome.SENT_AGAIN, f"It was undone, so it is sent again{condition}.")

    return _walk(task_ids, _sending_rule(at_top))


def when_forked(task_id: int, shared: Collection[str], *, asks: bool) -> Outcomes:
    """Return the outcomes for a fork that reuses the side effects with the `shared` keys."""
    again = Verdict(Outcome.SENT_AGAIN, "The fork asks for approval first." if asks else "")
    return _walk([task_id], _sending_rule(lambda one: _KEPT if one.key in shared else again))


def _sending_rule(at_top: Callable[[Sent], Verdict | None]) -> Callable[[list[Sent]], Rule]:
    """Return the rule for tasks that run again. `at_top` judges those tasks' own entries."""

    def rule_for(entries: list[Sent]) -> Rule:
        newest = {(one.task_id, one.path): one.id for one in entries}
        locks = {
            one.id: short_digest(one.name, one.business_key) for one in entries if one.business_key
        }
        taken = functools.cache(lambda: _taken(locks.values()))

        def rule(one: Sent, above: Verdict | None) -> Verdict | None:
            if above is None:
                verdict = at_top(one)
            elif above.outcome is Outcome.KEPT:
                verdict = None if one.is_undone else above
            else:
                verdict = above
            if verdict is None or verdict.outcome is Outcome.KEPT:
                return verdict
            if newest[one.task_id, one.path] != one.id:
                # A later call has taken its place, and only that one is made again.
                return None
            if one.id in locks and locks[one.id] in taken():
                return Verdict(Outcome.KEPT, "Its business key prevents a second one.")
            return verdict

        return rule

    return rule_for


def _walk(task_ids: Collection[int], rule_for: Callable[[list[Sent]], Rule]) -> Outcomes:
    """Apply a rule to the tasks' entries, and then to their children's, a generation at a time."""
    found = Outcomes()
    level: dict[int, Verdict | None] = dict.fromkeys(task_ids)
    while level:
        entries, started = _entries(level), {}
        rule = rule_for(entries)
        for one in entries:
            if (verdict := rule(one, level[one.task_id])) is None:
                continue
            if one.kind == "child":
                started[one.child.strip('"')] = verdict
            elif verdict.outcome is not Outcome.KEPT or one not in found.effects:
                # A task may be reached twice: by the action itself, and through its parent.
                found.effects[one] = verdict
        level = {}
        for identity, child in _children(started):
            level[child.id] = found.children[child] = _for_child(child, started[identity])
    return found


def _for_child(child: Child, verdict: Verdict) -> Verdict:
    if verdict.outcome is Outcome.SENT_AGAIN and child.key is not None:
        return Verdict(Outcome.KEPT, f"Task {child.id} has a key, so it is not started again.")
    if verdict.outcome is Outcome.UNDONE and child.undo_all and child.status == Status.CANCELLED:
        return Verdict(Outcome.KEPT, f"Task {child.id} has already been rolled back.")
    return verdict


def _entries(task_ids: Collection[int]) -> list[Sent]:
    sent = Effect.objects.filter(task_id__in=among(task_ids), kind__in=("tool", "child"))
    child = Case(When(kind="child", then="output"), default=Value(""), output_field=TextField())
    rows = sent.exclude(state=EffectState.NOT_DONE).annotate(child=child)
    return sorted(map(Sent._make, rows.values_list(*Sent._fields)))


def _children(identities: Collection[str]) -> list[tuple[str, Child]]:
    """Return each run of these children, with the identity by which the ledger knows it."""
    if not identities:
        return []
    named = Task.objects.filter(identity__in=among(identities)).values_list("id", flat=True)
    rows = runs.all_runs(list(named)).order_by("id").values_list("identity", *Child._fields)
    return [(runs.first_identity(row[0]), Child(*row[1:])) for row in rows]


def _taken(locks: Collection[str]) -> set[str | None]:
    """Return those of the business keys' locks that a side effect holds now."""
    held = Effect.objects.filter(~Q(fate=UndoState.UNDOING), lock__in=among(locks))
    return set(held.values_list("lock", flat=True))


def _in_open_sagas(entries: list[Sent]) -> set[int]:
    """Return the ids of the entries that are inside a saga that has not finished."""
    in_sagas = [one for one in entries if one.sagas != "[]" and not one.is_undone]
    if not in_sagas:
        return set()
    owners = among({one.task_id for one in in_sagas})
    seals = checkpoints.only_latest(Checkpoint.objects.filter(task_id__in=owners, kind="saga"))
    sealed = sealed_keys(seals.values_list("output", flat=True))
    # An archived task has ended, so its unfinished sagas have undone or kept each of their effects.
    archived = Task.objects.filter(id__in=owners, bundle_id__isnull=False)
    ended = set(archived.values_list("id", flat=True))
    return {
        one.id
        for one in in_sagas
        if one.key not in sealed and (one.task_id not in ended or one.fate == UndoState.KEPT)
    }


def _relied_on(entries: list[Sent], cancelled: Collection[int]) -> dict[tuple[int, str], str]:
    lent: dict[int, list[Sent]] = defaultdict(list)
    for one in entries:
        if one.borrowed_by and not one.is_undone:
            lent[one.task_id].append(one)
    return {
        (task_id, key): why
        for task_id, some in lent.items()
        for key, why in forks.why_relied_on(task_id, some, cancelled).items()
    }
