"""Work out what approving a proposal would do now, or why it can no longer be approved."""

import json
from typing import NamedTuple

from resilience.db.models import Proposal, Task
from resilience.errors import Conflict, InvalidValue, NotFound, Restoring
from resilience.repair import edits_at_risk
from resilience.repair.edit_validation import find_editable
from resilience.repair.editing import Then, check_has_ended
from resilience.repair.edits_at_risk import Action
from resilience.repair.effect_outcomes import Outcomes
from resilience.repair.planning import Changes
from resilience.statuses import Status

_IS_HELD = "The task is held first. What is listed here happens when someone resumes it."


class Outdated(NamedTuple):
    """The reason why a proposal can no longer be approved."""

    why: str


def changes_if_approved(proposal: Proposal, task: Task, *, locks: bool) -> Changes | Outdated:
    """Return the changes that an approval would make. With `locks`, the caller has locked `task`.

    For a proposal that holds the task, they include what happens when the task is resumed.
    """
    is_fork = proposal.action == Action.FORK
    if task.status == Status.CANCELLED and not (is_fork or proposal.then == Then.RECORD):
        return Outdated("The task was cancelled.")
    changes = Changes(Action(proposal.action), task, locks=locks)
    try:
        found = _plan(proposal, changes)
    except Restoring:
        raise
    except (Conflict, InvalidValue, NotFound) as error:
        return Outdated(str(error))
    if isinstance(found, Outdated) or found.refusal:
        return found
    proposed = edits_at_risk.from_text(proposal.at_risk)
    for edit in sorted(found.at_risk - proposed):
        return Outdated(
            f"It could now discard the edit of `{edit.path}` in task {edit.task_id}, which two "
            "people have approved since."
        )
    if proposal.action != Action.EDIT and found.at_risk != proposed:
        return Outdated("An approved edit that it could discard has already been replaced.")
    if proposal.then == Then.HOLD and not is_fork:
        found.notes.insert(0, _IS_HELD)
    return found


def _plan(proposal: Proposal, changes: Changes) -> Changes | Outdated:
    if changes.action is Action.EDIT:
        return _plan_edit(proposal, changes)
    options = json.loads(proposal.output)
    match changes.action:
        case Action.RERUN:
            return changes.rerun(options["rerun"])
        case Action.REWIND:
            return changes.rewind(proposal.path)
        case Action.FORK:
            return changes.fork(proposal.path, repeat_effects=options["repeat_effects"])
    return changes.redo()


def _plan_edit(proposal: Proposal, changes: Changes) -> Changes | Outdated:
    task = changes.task
    target = find_editable(task, proposal.path, even_if_invalidated=True)
    if (revision := target.previous.revision) != proposal.revision:
        return Outdated(f"`{target.path}` is now at revision {revision}, not {proposal.revision}.")
    if proposal.then != Then.RECORD:
        return changes.edit(target.previous, target.value, keep_parent=proposal.keeps_parent)
    changes.step, changes.options, changes.forecast = target.path, [target.path], Outcomes
    changes.at_risk = edits_at_risk.at_risk(task, [target.path], is_edit=True)
    changes.notes.append("Nothing runs, and the task's result stays as it is.")
    try:
        check_has_ended(task)
    except Conflict as refusal:
        changes.refusal = refusal
    return changes
