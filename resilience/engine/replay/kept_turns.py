"""Keep a model's turn whose system prompt, tool descriptions or sampling settings have changed.

Once the task has acted on a turn, a new answer would be paid for twice, and would seldom match the
side effects that were sent or the question that was asked.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol, cast

from resilience import step_paths
from resilience.authoring.contracts import Arguments
from resilience.authoring.steps import Step
from resilience.db.records.checkpoints import Record
from resilience.engine.recovery.reruns import invalidate
from resilience.engine.signals import StartOver
from resilience.engine.state import stored_inputs
from resilience.engine.state.changed_inputs import was_revised_upstream, work_since
from resilience.engine.state.step_scope import StepScope
from resilience.statuses import CheckpointState

# The kinds of checkpoint that a model's answer can lead to.
_CALLS = ("agent", "tool", "workflow", "start", "ask", "review")


class TurnIdentity(Protocol):
    """What lets a call to a model recognise its own earlier turn."""

    @property
    def conversation_hash(self) -> str:
        """A hash of the request without its system prompt, descriptions and settings."""

    def matches(
        self, given: Mapping[str, str], stored: Mapping[str, str], output: str, *, continues: bool
    ) -> bool:
        """Whether a stored turn differs from this one only in how the model is instructed.

        `continues` says whether this pass has kept an earlier turn of the same agent.
        """


class Turn(Protocol):
    """A step that calls a model."""

    identity: TurnIdentity


def as_stored(scope: StepScope, step: Step[..., Any], path: str, given: Arguments) -> Arguments:
    """Return a turn's arguments, with the stored turn's hash if that turn is to be kept."""
    history, parent = scope.history, step_paths.parent_of(path)
    record, kept = history.latest.get(path), history.kept_turns[parent]
    if record and record.input_hash == given.hash:
        return given
    if (taken := kept.get(given.hash)) and taken.path != path:
        # That turn was this call's. A new call has come before it, and must ask for itself.
        scope.task.before_rerun(taken.path, "A new call to a model has taken its place.")
        invalidate(scope, taken)
        raise StartOver
    if (
        record
        and (record.kind, record.state) == (step.kind, CheckpointState.DONE)
        # Otherwise an earlier call has gone, and the turn at this path was that call's.
        and history.visited.issuperset(history.calls_with(parent, step.name, given.hash))
        and _matches(scope, cast(Turn, step), given, record, continues=bool(kept))
        and not was_revised_upstream(scope, path, record.created_at)
        and _was_acted_on(scope, record)
    ):
        kept[record.input_hash] = record
        return given._replace(hash=record.input_hash)
    return given


def _matches(
    scope: StepScope, step: Turn, given: Arguments, record: Record, *, continues: bool
) -> bool:
    stored = stored_inputs.of_checkpoint(scope.task, record)
    if stored is None or record.input_hash not in given.hashes_of(stored):
        return False
    output = scope.task.persist(lambda: scope.history.with_output(record)).output
    return step.identity.matches(given.texts, stored, output, continues=continues)


def _was_acted_on(scope: StepScope, turn: Record) -> bool:
    """Whether a tool was called or a question was asked after a turn.

    What an unfinished agent has learned cannot have left it, so then only its own steps count.
    """
    around, latest = step_paths.ancestors(turn.path), scope.history.latest
    unfinished = (
        path
        for path in around
        if step_paths.name_of(path) != "parallel"
        and (path not in latest or latest[path].state != CheckpointState.DONE)
    )
    agent = next(unfinished, "")
    return any(
        path not in around and (not agent or step_paths.is_inside(path, agent))
        for path in work_since(scope, turn.created_at, _CALLS)
    )
