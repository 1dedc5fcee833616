"""The commands for failure groups and failure patterns."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

import click

from console.cli.shared import (
    connect,
    csv_option,
    filter_options,
    json_option,
    reason_option,
    report_rows,
    say,
    say_csv,
    say_json,
    say_table,
)
from resilience import limits
from resilience.errors import InvalidValue
from resilience.monitoring.query_parameters import FailureFilter

if TYPE_CHECKING:
    from resilience.diagnosis.matching import Library

_BLANK = object()


@click.command()
@click.argument("group", required=False)
@filter_options(FailureFilter)
@click.option("--limit", type=int, default=50, show_default=True, help="The most groups to list.")
@click.option("--mark", metavar="STATE", help="Set the group's state to open, muted or resolved.")
@reason_option
@json_option
@csv_option
def failures(
    group: str | None,
    mark: str | None,
    reason: str,
    as_json: bool,
    as_csv: bool,
    limit: int,
    **filters: str,
) -> None:
    """List failure groups, or show one or set its state.

    Without --state, the list has the open groups, and --csv has the failures of all groups.
    """
    if mark and not group:
        raise click.UsageError("Name the group to mark.")
    actor = connect()
    from resilience.diagnosis import failure_groups

    if as_csv:
        return say_csv(actor, "failures", {**filters, "group": group or ""})
    if group is None:
        page = failure_groups.list_groups(actor, before="", limit=limit, **filters)
        rows = [
            (g.id, g.name, g.cause, g.count, f"{g.error_type}: {g.message}") for g in page.results
        ]
        return report_rows(as_json, page, ("GROUP", "STEP", "CAUSE", "COUNT", "LATEST"), rows)
    if mark:
        failure_groups.set_group_state(actor, group, mark, reason)
    detail = failure_groups.show_group(actor, group)
    if as_json:
        return say_json(detail)
    say(f"Group {detail.id} is {detail.state}. `{detail.name}` failed {detail.count:,} time(s).")
    say(f"{detail.error_type}: {detail.message}")
    for latest in detail.samples[:1]:
        say(f"Cause: {latest.cause}, by {latest.pattern or 'no pattern'}. {latest.advice}")
    for line in detail.evidence:
        say(f"  {line}")
    return say(
        "Tasks: " + ", ".join(f"{n:,} {status}" for status, n in detail.tasks_by_status.items())
    )


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
def classify(file: IO[bytes]) -> None:
    """Diagnose the failures in a file of JSON lines.

    Each line of FILE, or of standard input, is an object with any of `exception`, `status`,
    `message` and `provider`. The command prints one JSON line for each. If a line cannot be read,
    its result has `error`, and the exit status is 1.
    """
    from resilience.diagnosis import matching

    library, all_valid = _library(), True
    for number, line in enumerate(_lines(file), 1):
        try:
            if (given := _parse(line)) is not _BLANK:
                click.echo(json.dumps(vars(matching.classify(library, given))))
        except InvalidValue as error:
            all_valid, problem = False, f"Line {number}: {error}"
            click.echo(
                json.dumps({"pattern": None, "cause": None, "action": None, "error": problem})
            )
            click.echo(problem, err=True)
    sys.exit(0 if all_valid else 1)


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    while line := file.readline(limits.VALUE_BYTES + 1):
        if len(line) > limits.VALUE_BYTES:
            raise InvalidValue(f"A line is over the limit of {limits.VALUE_BYTES // 2**20} MiB.")
        yield from line.splitlines()


def _parse(line: bytes) -> Any:
    try:
        text = line.decode("utf-8-sig").strip()
        return json.loads(text) if text else _BLANK
    except UnicodeError:
        raise InvalidValue("It is not UTF-8 text. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidValue(f"It is not valid JSON: {error}.") from None


def _library() -> Library:
    """Return the patterns in force, or the shipped ones if no database exists yet."""
    from resilience.db.config import config

    # Do not create a database only to find that it has no patterns.
    if config().embedded and not config().sqlite_path.exists():
        from resilience.diagnosis.library import shipped_patterns
        from resilience.diagnosis.matching import Library

        return Library(shipped_patterns())
    connect()
    from resilience.diagnosis.pattern_store import patterns_in_force

    return patterns_in_force().get()


@click.group()
def patterns() -> None:
    """List, export, import, move and remove failure patterns."""


@patterns.command("list")
@click.option("--search", default="", help="List only patterns that contain this text.")
@click.option("--cause", default="", help="List only patterns with this cause.")
@click.option(
    "--origin", default="", help="List only patterns of this origin: own, changed or shipped."
)
@json_option
def list_(as_json: bool, **filters: str) -> None:
    """List the patterns, in the order in which they are tried."""
    actor = connect()
    from resilience.diagnosis.pattern_editing import list_patterns

    listed = list_patterns(actor, **filters)
    if as_json:
        return say_json({"results": listed})
    rows = [
        (p.name, p.cause, p.action if p.enabled else "off", p.origin, p.failures) for p in listed
    ]
    return say_table([("NAME", "CAUSE", "ACTION", "ORIGIN", "FAILURES"), *rows])


@patterns.command()
@click.option(
    "--changes-only",
    is_flag=True,
    help="Print only your own patterns, and the shipped ones that you changed.",
)
def export(changes_only: bool) -> None:
    """Print the patterns as YAML."""
    actor = connect()
    from resilience.diagnosis.pattern_editing import export_patterns

    click.echo(export_patterns(actor, changes_only=changes_only).encode(), nl=False)


@patterns.command("import")
@click.argument("file", type=click.File("rb"))
@click.option(
    "--dry-run",
    is_flag=True,
    help="Show what would change, including the diagnosis of past failures, and save nothing.",
)
@click.option(
    "--later-changes",
    default="refuse",
    show_default=True,
    help="What to do about changes that others made after the export: refuse, keep or replace.",
)
@reason_option
@json_option
def import_(file: IO[bytes], dry_run: bool, later_changes: str, reason: str, as_json: bool) -> None:
    """Import patterns from a YAML file.

    An imported pattern replaces an existing pattern of the same name.
    """
    actor = connect()
    from resilience.diagnosis.pattern_editing import import_patterns

    saved = import_patterns(
        actor,
        file.read(limits.PATTERN_FILE_BYTES + 1),
        reason,
        dry_run=dry_run,
        later_changes=later_changes,
    )
    if as_json:
        return say_json(saved)
    say(f"{len(saved.added):,} new, {len(saved.changed):,} changed, {saved.unchanged:,} the same.")
    for one in saved.later_changes:
        say(f"After the file was exported, {one.actor} changed {one.pattern}.")
    if preview := saved.trial:
        say(f"Not saved. {preview.changed:,} of the last {preview.tried:,} failures would change.")
        for shift in preview.shifts:
            outcomes = (f"{one.cause}, {one.action}" for one in (shift.before, shift.after))
            say(f"  {shift.count:,} of {shift.name}: from {' to '.join(outcomes)}")
        for warning in preview.warnings:
            say(warning)
    return None


@patterns.command()
@click.argument("name")
@click.option(
    "--before",
    metavar="NAME",
    help="The pattern to place this one before. [default: place it last]",
)
@reason_option
def move(name: str, before: str | None, reason: str) -> None:
    """Change a pattern's position in the order of matching."""
    actor = connect()
    from resilience.diagnosis.pattern_editing import move_pattern

    move_pattern(actor, name, before, reason)
    say(f"{name} is tried {f'before {before}' if before else 'last'}.")


@patterns.command()
@click.argument("name")
@reason_option
def remove(name: str, reason: str) -> None:
    """Delete your own pattern, or reset a shipped one."""
    actor = connect()
    from resilience.diagnosis.pattern_editing import remove_pattern

    remove_pattern(actor, name, reason)
    say(f"Your version of {name} is removed.")


COMMANDS = (failures, classify, patterns)
