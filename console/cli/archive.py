"""The commands for checkpoint search, storage tiers and erasure."""

from __future__ import annotations

import json
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from console.cli.shared import (
    connect,
    filter_options,
    json_option,
    reason_option,
    report,
    report_rows,
    say,
    say_json,
    say_progress,
    say_table,
)
from resilience.archive.tier_ages import COLD_CLASSES
from resilience.errors import ResilienceError
from resilience.monitoring.query_parameters import CheckpointFilter
from resilience.validation import parse_duration

if TYPE_CHECKING:
    from resilience.access.actors import Actor
    from resilience.archive.erasure.extent import Extent
    from resilience.archive.erasure.requests import Receipt
    from resilience.archive.lifecycle import Run

_MAX_NAMES = 50


@click.command()
@click.argument("tests", required=False)
@filter_options(CheckpointFilter)
@click.option(
    "--before", default="", metavar="ID", help="List only checkpoints older than this one."
)
@click.option(
    "--limit", type=int, default=50, show_default=True, help="The most checkpoints to list."
)
@click.option(
    "--restore",
    is_flag=True,
    help="Start restoring from deep storage the files that the search needs.",
)
@json_option
def search(
    tests: str | None, before: str, limit: int, restore: bool, as_json: bool, **filters: str
) -> None:
    """Search checkpoints in every storage tier.

    The newest come first. TESTS are conditions on a step's output, such as 'credit_score < 600'.
    """
    actor = connect()
    from resilience.archive.checkpoint_search import list_checkpoints, restore_for_search

    filters["where"] = " and ".join(filter(None, (tests, filters["where"])))
    if restore:
        say_progress(
            f"{restore_for_search(actor, **filters):,} files are being restored.", is_last=True
        )
    page = list_checkpoints(actor, before=before, limit=limit, **filters)
    rows = [
        (
            one.id,
            one.task,
            one.path,
            one.revision,
            one.version,
            one.tier,
            json.dumps(one.output) if one.output else "",
        )
        for one in page.results
    ]
    report_rows(
        as_json, page, ("ID", "TASK", "STEP", "REVISION", "VERSION", "TIER", "FIELDS"), rows
    )
    if page.unsearched:
        skipped = f"{page.unsearched:,} checkpoints are in deep storage, and were not searched."
        say_progress(f"{skipped} Add --restore, and search again in some hours.", is_last=True)


@click.command()
@click.option(
    "--older-than",
    metavar="DURATION",
    help="Archive tasks that ended this long ago, such as 24h or 0s. [default: the storage "
    "setting]",
)
@click.option(
    "--cold-older-than",
    metavar="DURATION",
    help="Move tasks of this age to the cold tier. [default: the storage setting]",
)
@json_option
def archive(older_than: str | None, cold_older_than: str | None, as_json: bool) -> None:
    """Run the storage lifecycle now.

    It archives ended tasks, compacts the archive, moves old files to the cold tier, and deletes the
    tasks that are past the retention limit.
    """
    warm, cold = (
        None if text is None else parse_duration(text) for text in (older_than, cold_older_than)
    )
    # Arrow's own allocator keeps what it has freed, which adds a fifth to the peak.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    actor = connect()
    from resilience.archive.lifecycle import run_lifecycle

    run = run_lifecycle(
        actor,
        warm_after=warm,
        cold_after=cold,
        progress=lambda run: say_progress(_describe_run(run)),
    )
    say_progress("", is_last=True)
    report(as_json, run, _describe_run(run))
    if run.problem:
        raise ResilienceError(run.problem)


@click.command()
@click.option(
    "--hot",
    "hot_seconds",
    metavar="DURATION",
    help="How long a copy stays in the cache. 0s turns the cache off.",
)
@click.option(
    "--warm-after",
    "warm_after_seconds",
    metavar="DURATION",
    help="The age at which an ended task is archived, such as 24h.",
)
@click.option(
    "--cold-after",
    "cold_after_seconds",
    metavar="DURATION",
    help="The age at which an archived task moves to the cold tier, such as 30d.",
)
@click.option(
    "--cold-class",
    type=click.Choice(COLD_CLASSES, case_sensitive=False),
    help="The S3 storage class of the cold tier.",
)
@click.option("--keep-days", type=int, help="Permanently delete ended tasks after this many days.")
@click.option("--keep-tasks", type=int, help="Permanently delete all but this many ended tasks.")
@click.option(
    "--keep-all", is_flag=True, help="Remove the retention limit, so that no task is deleted."
)
@click.option(
    "--yes", is_flag=True, help="Do not ask for confirmation of a limit that deletes tasks."
)
@reason_option
@json_option
def storage(keep_all: bool, yes: bool, reason: str, as_json: bool, **given: Any) -> None:
    """Show the storage tiers, or change their settings."""
    changes = {
        name: parse_duration(value) if name.endswith("_seconds") else value
        for name, value in given.items()
        if value is not None
    }
    if keep_all or changes.keys() & {"keep_days", "keep_tasks"}:
        changes = {"keep_days": None, "keep_tasks": None} | changes
    actor = connect()
    from django.template.defaultfilters import filesizeformat

    from resilience.archive import storage_settings

    _set_lifecycle(actor, reason, changes, yes)
    found = storage_settings.show_storage(actor)
    if as_json:
        return say_json(found)
    rows = [
        (
            one.name,
            filesizeformat(one.bytes),
            *("" if n is None else f"{n:,}" for n in (one.tasks, one.checkpoints, one.files)),
        )
        for one in found.holdings
    ]
    say_table([("TIER", "SIZE", "TASKS", "CHECKPOINTS", "FILES"), *rows])
    say(f"\nArchive   {found.archive or 'none'}")
    say(f"Ages      {found.lifecycle.in_words}")
    if run := found.last_run:
        say(f"Last run  {run.started_at:%Y-%m-%d %H:%M} UTC. {run.problem or _describe_run(run)}")
    return say("\n".join(found.problems)) if found.problems else None


@click.command()
@click.argument("task", default="")
@click.option("--subject", default="", help="Erase every task of this subject.")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@reason_option
@json_option
def erase(task: str, subject: str, yes: bool, reason: str, as_json: bool) -> None:
    """Permanently erase a task or a subject's tasks.

    It erases them from every storage tier, and prints a receipt. The exit status is 3 if the
    erasure has not finished yet.
    """
    actor = connect()
    from resilience.archive.erasure import requests

    plan_version = None
    if not yes:
        extent = requests.preview_erasure(actor, subject=subject, task=task)
        _confirm_erasure(extent)
        plan_version = extent.version
    receipt = requests.erase(
        actor,
        subject=subject,
        task=task,
        reason=reason,
        plan_version=plan_version,
        watch=lambda one: say_progress(_describe_erased(one)),
    )
    say_progress("", is_last=True)
    _report_receipt(receipt, as_json)


@click.command()
@click.argument("erasure", required=False)
@click.option("--subject", default="", help="List only the erasures of this subject.")
@click.option("--finish", is_flag=True, help="First continue any erasures that have not finished.")
@json_option
def erasures(erasure: str | None, subject: str, finish: bool, as_json: bool) -> None:
    """List erasures, or print the receipt of one."""
    actor = connect()
    from resilience.archive.erasure import requests

    if finish:
        requests.finish_erasures()
    if erasure:
        return _report_receipt(requests.show_erasure(actor, erasure), as_json)
    page = requests.list_erasures(actor, subject=subject)
    rows = [
        (
            one.id,
            one.kind,
            one.author,
            f"{one.created_at:%Y-%m-%d %H:%M}",
            "done" if one.ended_at else "under way",
            one.reason,
        )
        for one in page.results
    ]
    return report_rows(as_json, page, ("ERASURE", "OF", "BY", "ASKED", "STATE", "REASON"), rows)


def _set_lifecycle(actor: Actor, reason: str, changes: dict[str, Any], yes: bool) -> None:
    """Save the storage settings, after asking for confirmation if they would delete tasks."""
    from resilience.archive import storage_settings
    from resilience.archive.erasure import final_deletion

    confirmed: dict[str, Any] = {}
    while True:
        try:
            storage_settings.set_lifecycle(actor, reason, **changes, **confirmed)
            return
        except final_deletion.Unconfirmed as question:
            deletion = question.deletion
        click.echo(deletion.in_words, err=True)
        if not yes:
            click.confirm("Save it?", abort=True, err=True)
        confirmed = {"confirm_tasks": deletion.tasks, "counted_at": deletion.counted_at}


def _confirm_erasure(extent: Extent) -> None:
    for title, names in (
        ("These tasks will be erased", extent.task_ids),
        ("These parent tasks will be kept, and lose their copy of a child", extent.kept_parents),
        ("These mention what you are erasing, and will be kept", extent.kept_others),
        ("These subjects differ only in letter case, and will be kept", extent.similar_subjects),
    ):
        if names:
            click.echo(f"{title}: {_join_names(names)}", err=True)
    what = (
        f"{extent.tasks:,} task(s) ({extent.unfinished:,} unfinished), "
        f"{extent.schedules:,} schedule(s) and {extent.mentions:,} mention(s)"
    )
    click.confirm(f"Erase {what} permanently?", abort=True, err=True)


def _join_names(names: list[str]) -> str:
    more = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def _report_receipt(receipt: Receipt, as_json: bool) -> None:
    lines = [
        f"Erasure {receipt.id} is {'done' if receipt.ended_at else 'not done yet'}.",
        _describe_erased(receipt),
    ]
    if receipt.kept_parents:
        lines.append(f"Parents that stay, and may hold its data: {', '.join(receipt.kept_parents)}")
    if receipt.kept_others:
        lines.append(f"These also stay, and may hold its data: {_join_names(receipt.kept_others)}")
    if receipt.ended_at:
        lines.append(f"Signed with key {receipt.key_id}: {receipt.signature}")
    else:
        lines.append(f"{receipt.waiting_for} A running console or worker finishes it.".strip())
    report(as_json, receipt, "\n".join(lines))
    sys.exit(0 if receipt.ended_at else 3)


def _describe_erased(receipt: Receipt) -> str:
    counts = (f"{name.replace('_', ' ')}: {count:,}" for name, count in receipt.counts.items())
    nothing = "Nothing was found." if receipt.found_nothing else "Nothing has been erased."
    return ", ".join(counts).capitalize() or nothing


def _describe_run(run: Run) -> str:
    return (
        f"Archived {run.tasks_archived:,} of {run.tasks_due:,} tasks "
        f"({run.checkpoints_archived:,} checkpoints), compacted {run.bundles_compacted:,} bundles, "
        f"cooled {run.bundles_cooled:,}, and deleted {run.tasks_deleted:,} tasks."
    )


COMMANDS = (search, archive, storage, erase, erasures)
