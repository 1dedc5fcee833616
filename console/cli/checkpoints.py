"""The commands that edit checkpoints, and rewind or fork a task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from console.cli.shared import (
    connect,
    json_option,
    parse_settings,
    reason_option,
    report,
    report_rows,
    report_task,
    task_argument,
)

if TYPE_CHECKING:
    from resilience.operations.reach import Reach

step_argument = click.argument("step")
hold_option = click.option(
    "--hold", is_flag=True, help="Hold the task afterwards, in place of running it."
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Say what would run again, and change nothing."
)


@click.command()
@task_argument
@step_argument
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="FIELD=JSON",
    help="Such as score=7, items[0].name='\"tea\"', or .=JSON for the whole output.",
)
@click.option("--restore", type=int, metavar="REVISION", help="Bring back this revision's output.")
@click.option(
    "--reason", default="", help="Why. It is required, and is signed into the new revision."
)
@hold_option
@click.option("--record-only", is_flag=True, help="Correct a task that has ended, and run nothing.")
@click.option("--revision", type=int, help="Refuse if this is no longer the latest revision.")
@click.option("--app", "apps", multiple=True, help="Load this code, to run its own validators too.")
@dry_run_option
@json_option
def edit(
    task: str,
    step: str,
    settings: Sequence[str],
    restore: int | None,
    reason: str,
    hold: bool,
    record_only: bool,
    revision: int | None,
    apps: Sequence[str],
    dry_run: bool,
    as_json: bool,
) -> None:
    """Edit a step's output, or with @input the task's input. Only what that changes runs again."""
    if (settings and restore is not None) or (hold and record_only):
        raise click.UsageError(
            "Give only one of --set and --restore, and one of --hold and --record-only."
        )
    if not (reason or dry_run):
        raise click.UsageError("Say why, with --reason.")
    actor = connect()
    from resilience.engine.loading import load_apps
    from resilience.operations import editing, previewing

    changes, then = (
        parse_settings(settings),
        "record" if record_only else "hold" if hold else "resume",
    )
    if apps:
        load_apps(apps)
    if dry_run:
        if restore is not None:
            changes = {".": previewing.earlier_output(actor, task, step, restore)}
        preview = previewing.preview_edit(actor, task, step, changes)
        lines = [f"{one.field}: {one.before} -> {one.after}" for one in preview.changes]
        lines += [f"Refused: {one.message}" for one in preview.problems]
        lines += ["It needs a second approver."] * preview.needs_approval
        return report(
            as_json, preview, "\n".join([*lines, _in_words(preview.reach, "may run again")])
        )
    if restore is None:
        saved = editing.edit_checkpoint(
            actor, task, step, changes, reason, then=then, revision=revision
        )
    else:
        saved = editing.restore_revision(
            actor, task, step, restore, reason, then=then, latest=revision
        )
    if saved.proposal:
        return report(
            as_json,
            saved,
            f"It waits for a second person: resilience edits --approve {saved.proposal}",
        )
    outcome = {"record": "as it was", "hold": "held", "resume": "resumed"}[then]
    return report(
        as_json,
        saved,
        f"Saved revision {saved.revision} of `{saved.path}`. Task {task} is {outcome}.",
    )


@click.command()
@click.option("--approve", metavar="ID", help="Approve someone else's edit.")
@click.option("--reject", metavar="ID", help="Reject an edit, or withdraw your own.")
@reason_option
@json_option
def edits(approve: str | None, reject: str | None, reason: str, as_json: bool) -> None:
    """List the edits that wait for a second person; or decide on one."""
    if approve and reject:
        raise click.UsageError("Give --approve or --reject, not both.")
    actor = connect()
    from resilience.operations import proposals

    if approve:
        saved = proposals.approve_proposal(actor, approve, reason)
        outcome = f"Proposal {approve} is approved and carried out."
        if saved.revision:
            outcome = f"Saved revision {saved.revision} of `{saved.path}`."
        elif saved.proposal:
            outcome = "Your approval is saved. It now waits for a second person."
        return report(as_json, saved, outcome)
    if reject:
        proposals.reject_proposal(actor, reject, reason)
        return report(as_json, {"rejected": reject}, f"Edit {reject} is rejected.")
    page = proposals.list_proposals(actor)
    rows = [
        (one.id, one.action, one.task, one.path, one.author, one.after, one.reason)
        for one in page.results
    ]
    headings = ("ID", "ACTION", "TASK", "STEP", "BY", "SETS", "REASON")
    return report_rows(as_json, page, headings, rows)


@click.command()
@task_argument
@step_argument
@reason_option
@hold_option
@dry_run_option
@json_option
def rewind(task: str, step: str, reason: str, hold: bool, dry_run: bool, as_json: bool) -> None:
    """Run a task again from a step, or from @input. No side effect is sent twice."""
    actor = connect()
    from resilience.operations import rewinding

    if dry_run:
        reach = rewinding.preview_rewind(actor, task, step)
        return report(as_json, reach, _in_words(reach, "would run again"))
    rewinding.rewind_task(actor, task, step, reason, hold=hold)
    return report_task(actor, task, as_json, f"Task {task} is rewound.")


@click.command()
@task_argument
@step_argument
@reason_option
@hold_option
@click.option(
    "--repeat-effects", is_flag=True, help="Send the effects from that step on again, unasked."
)
@click.option("--key", help="The command, repeated with it, gives the same fork.")
@json_option
def fork(task: str, step: str, as_json: bool, **options: Any) -> None:
    """Start a task that has this one's checkpoints up to a step, and print its id."""
    actor = connect()
    from resilience.operations.forking import fork_task

    forked = fork_task(actor, task, step, **options)
    report_task(actor, forked, as_json, str(forked))


def _in_words(reach: Reach, verb: str) -> str:
    steps, effects = (
        ", ".join(one.path for one in some) or "none" for some in (reach.steps, reach.effects)
    )
    sent = f"{reach.effect_count:,} effect(s) already sent: {effects}"
    return f"{reach.step_count:,} step(s) {verb}: {steps}\n{sent}"


COMMANDS = (edit, edits, rewind, fork)
