"""Merge an unsaved edit with the revisions that were saved while it was being made."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from resilience.access.actors import Actor, Role
from resilience.db.models import Checkpoint
from resilience.errors import Conflict, InvalidValue, NotFound
from resilience.json_diff import ABSENT
from resilience.json_merge import MergeConflict, merge
from resilience.monitoring.task_list import find_task
from resilience.repair import editing
from resilience.repair.edit_validation import find_editable

_REVISIONS_SHOWN = 10


@dataclass(frozen=True)
class NewerRevision:
    """A revision that the author of an unsaved edit has not seen."""

    number: int
    state: str
    # Both are empty for a revision that a worker saved.
    author: str
    reason: str


@dataclass(frozen=True)
class MergedEdit:
    """An unsaved edit, combined with the step's latest output."""

    value: Any
    conflicts: list[MergeConflict]
    # The oldest is first.
    revisions: list[NewerRevision]
    # What those revisions changed.
    changes: list[editing.FieldChange]


def merge_edit(
    actor: Actor, task_id: str | int, step: str, value: Any, based_on: int
) -> MergedEdit:
    """Merge `value`, an edit of the revision `based_on`, with the step's latest revision."""
    actor.require_role(Role.OPERATOR)
    task = find_task(actor, task_id)
    target = find_editable(task, step, even_if_invalidated=True)
    base = ABSENT
    with suppress(Conflict, InvalidValue, NotFound):
        base = editing.output_at(target, based_on)
    merged = (value, []) if target.value is ABSENT else merge(base, value, target.value)
    newest = Checkpoint.objects.filter(
        task_id=task.pk, path=target.path, revision__gt=based_on
    ).order_by("-revision")
    rows = newest.values_list("revision", "state", "author", "reason")[:_REVISIONS_SHOWN]
    return MergedEdit(
        *merged,
        [NewerRevision(*row) for row in reversed(list(rows))],
        editing.field_changes(base, target.value),
    )
