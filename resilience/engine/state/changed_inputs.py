"""Respond to a call whose input is not the stored one: say what changed, and whether it repeats.

An edit or a deploy changes an input once. A random id or the clock changes it in every pass, and
the task would pay, ask or start a child each time that it wakes.
"""

import functools
import json
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from resilience import step_paths
from resilience.authoring import field_annotations
from resilience.authoring.contracts import Arguments, Contract
from resilience.authoring.encoding.same_input import Strictness
from resilience.authoring.functions.registry import registry
from resilience.db.database import database
from resilience.diagnosis.causes import Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.signals import Hold, StartOver
from resilience.engine.state.step_scope import StepScope
from resilience.errors import UsageError
from resilience.json_diff import ABSENT, field_of
from resilience.redaction import clean, clean_input, mask_fields
from resilience.statuses import CheckpointState, EffectState

_ASKED_SINCE = """
    SELECT path FROM resilience_question
    WHERE task_id = $1 AND created_at >= $2 AND state <> 'void'"""
_LONGEST_QUOTED = 60
NEVER_REPEATS = (
    "That changes in every replay. Take ids and times from `current().uuid()` and "
    "`current().now()`, and make any other changing value in a step of its own."
)


class Change(NamedTuple):
    """The first field in which two inputs differ, in a form that anyone may be shown."""

    field: str = ""
    # As JSON. Both are empty if either is long or sensitive.
    before: str = ""
    after: str = ""

    def __str__(self) -> str:
        if self.before:
            return f"`{self.field}` was {self.before}, and is now {self.after}."
        return f"`{self.field}` has changed." if self.field else "Its input has changed."


NO_CHANGE = Change()


def change_in(
    path: str, given: Arguments, stored: Mapping[str, str] | None, strictness: Strictness
) -> Change:
    """Describe how the input of the step at `path` differs from a stored one, if that is known."""
    if stored is None or (difference := given.difference(stored, strictness)) is None:
        return NO_CHANGE
    names = set[str]().union(*(_marked(one.contract) for one in registry.all()))
    place = difference.place
    for depth, part in enumerate(place):
        # The keys inside a sensitive field are sensitive too.
        if part and part in names:
            return Change(field_of(place[: depth + 1]))
    field = clean(difference.field)
    # A step with a sensitive field may pass on what it has derived from that. A prompt may too.
    if is_in_sensitive_step(step_paths.parent_of(path)) or (
        names and step_paths.name_of(path) == "llm"
    ):
        return Change(field)
    before, after = (_quoted(field, side) for side in (difference.before, difference.after))
    return Change(field, before, after) if before and after else Change(field)


def _quoted(field: str, value: Any) -> str:
    """Return a short value as JSON, or "". Masking could not find a value that was cut short."""
    if value is ABSENT:
        return "absent"
    text = json.dumps(value, ensure_ascii=False)
    member = f'"{field}": {text}'
    is_secret = clean(mask_fields(member)) != member
    is_plain = not (isinstance(value, dict | list) and value) and "`" not in text
    return text if is_plain and len(text) <= _LONGEST_QUOTED and not is_secret else ""


def is_in_sensitive_step(path: str) -> bool:
    """Whether the step at `path`, or one around it, has a field that is marked as sensitive."""
    names = map(step_paths.name_of, (path, *step_paths.ancestors(path)))
    steps = (registry.find(kind, name) for name in names for kind in ("agent", "tool"))
    return any(step and _marked(step.contract) for step in steps)


@functools.lru_cache(maxsize=4_096)
def _marked(contract: Contract) -> set[str]:
    names = set[str]()
    # A type with no schema has no marks.
    with suppress(UsageError):
        for side in (contract.input, contract.output):
            schema = side.schema(with_marks=True)
            names |= field_annotations.marked_names(schema, field_annotations.SENSITIVE)
    return names


def was_revised_upstream(scope: StepScope, path: str, since: datetime) -> bool:
    """Whether the input, or a step that this pass has met, was edited or has run again since."""
    history, around = scope.history, {path, *step_paths.ancestors(path)}
    met = (
        one for one in list(history.revised) if one in history.visited or one == step_paths.INPUT
    )
    revised = (history.latest.get(one) for one in met if one not in around)
    return any(one and one.created_at >= since for one in revised)


def work_since(scope: StepScope, moment: datetime, kinds: Container[str]) -> Iterator[str]:
    """Yield the paths of the effects, the questions and the steps of these kinds since a time."""
    for entry in list(scope.ledger.entries.values()):
        if entry.state != EffectState.NOT_DONE and entry.sent_at >= moment:
            yield entry.path
    for one in list(scope.history.latest.values()):
        if one.kind in kinds and one.state == CheckpointState.DONE and one.started_at > moment:
            yield one.path
    since = (scope.task.claim.id, moment)
    for (path,) in scope.task.persist(lambda: database().execute(_ASKED_SINCE, since)):
        yield path


def never_repeats(scope: StepScope, path: str, kind: str, input_hash: str, since: datetime) -> bool:
    """Whether the input at `path`, which has changed since a time, changes in every pass.

    Unless a revision or a retry explains the change, the pass starts over to see the input again.
    `kind` says what was hashed, since a child's entry in the ledger has another hash than its step.
    """
    task, around = scope.task, step_paths.ancestors(path)
    retries = (
        state.retry_at for (at, _), state in list(scope.history.attempts.items()) if at in around
    )
    reruns = (one.created_at for one in map(scope.history.latest.get, around) if one)
    if (
        task.is_dry
        or any(moment and moment >= since for moment in (*retries, *reruns))
        or was_revised_upstream(scope, path, since)
    ):
        return False
    if (path, kind) in task.changed_inputs:
        return task.changed_inputs[path, kind] != input_hash
    task.unconfirmed_inputs[path, kind] = input_hash
    raise StartOver


def check_rerun(
    scope: StepScope, path: str, arguments: Arguments, since: datetime, change: Change
) -> None:
    """Let a step run or ask again for a changed input. Hold the task if every pass would do so."""
    scope.task.before_rerun(path, str(change), change.field)
    if never_repeats(scope, path, "step", arguments.hash, since):
        reason = f"`{path}` got another input than before: {change} {NEVER_REPEATS}"
        diagnosed = DiagnosedFailure.known("ChangedInput", reason, Cause.BUG)
        place = {"path": path, "name": step_paths.name_of(path)}
        scope.history.record_failure(
            diagnosed, Action.HOLD, **place, input=clean_input(arguments.texts)
        )
        raise Hold(reason, path, field=change.field)
