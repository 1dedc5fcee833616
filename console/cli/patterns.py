"""The commands that use and manage the failure patterns."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

import click

from console.cli.shared import connect, json_option, reason_option, say, say_json, say_table
from resilience.policy import limits
from resilience.policy.errors import InvalidValue

if TYPE_CHECKING:
    from resilience.policy.matching import Library


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
def classify(file: IO[bytes]) -> None:
    """Diagnose failures: JSON lines with exception, status, message and provider.

    Prints a JSON line for each. One that cannot be read has `error`, and the exit status is 1.
    """
    from resilience.operations import classifying

    library, is_sound = _library(), True
    for number, line in enumerate(_lines(file), 1):
        try:
            if (given := _parse(line)) is not _BLANK:
                click.echo(json.dumps(vars(classifying.classify(library, given))))
        except InvalidValue as error:
            is_sound, problem = False, f"Line {number}: {error}"
            click.echo(
                json.dumps({"pattern": None, "cause": None, "action": None, "error": problem})
            )
            click.echo(problem, err=True)
    sys.exit(0 if is_sound else 1)


_BLANK = object()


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
    from resilience.store.config import config

    # With no store there are no operators' patterns, and no reason to make one here.
    if config().embedded and not config().sqlite_path.exists():
        from resilience.policy.matching import Library
        from resilience.store.library import shipped_patterns

        return Library(shipped_patterns())
    connect()
    from resilience.store.patterns import patterns_in_force

    return patterns_in_force().get()


@click.group()
def patterns() -> None:
    """List, export, import, move and remove failure patterns."""


@patterns.command("list")
@click.option("--search", default="")
@click.option("--cause", default="")
@click.option("--origin", default="", help="own, changed or shipped.")
@json_option
def list_(as_json: bool, **filters: str) -> None:
    """List them, in the order in which they are tried."""
    actor = connect()
    from resilience.operations.patterns import list_patterns

    listed = list_patterns(actor, **filters)
    if as_json:
        return say_json({"results": listed})
    rows = [
        (p.name, p.cause, p.action if p.enabled else "off", p.origin, p.failures) for p in listed
    ]
    return say_table([("NAME", "CAUSE", "ACTION", "ORIGIN", "FAILURES"), *rows])


@patterns.command()
@click.option(
    "--changes-only", is_flag=True, help="Only your own, and shipped ones that you changed."
)
def export(changes_only: bool) -> None:
    """Print them as YAML."""
    actor = connect()
    from resilience.operations.patterns import export_patterns

    click.echo(export_patterns(actor, changes_only=changes_only).encode(), nl=False)


@patterns.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Say what would change, for past failures too.")
@reason_option
@json_option
def import_(file: IO[bytes], dry_run: bool, reason: str, as_json: bool) -> None:
    """Add the patterns of a YAML file, and replace those of the same name."""
    actor = connect()
    from resilience.operations.patterns import import_patterns

    saved = import_patterns(
        actor, file.read(limits.PATTERN_FILE_BYTES + 1), reason, dry_run=dry_run
    )
    if as_json:
        return say_json(saved)
    say(f"{len(saved.added):,} new, {len(saved.changed):,} changed, {saved.unchanged:,} the same.")
    if trial := saved.trial:
        say(f"Not saved. {trial.changed:,} of the last {trial.tried:,} failures would change.")
        for shift in trial.shifts:
            outcomes = (f"{one.cause}, {one.action}" for one in (shift.before, shift.after))
            say(f"  {shift.count:,} of {shift.name}: from {' to '.join(outcomes)}")
        for warning in trial.warnings:
            say(warning)
    return None


@patterns.command()
@click.argument("name")
@click.option("--before", metavar="NAME", help="[default: last]")
@reason_option
def move(name: str, before: str | None, reason: str) -> None:
    """Change where a pattern is tried."""
    actor = connect()
    from resilience.operations.patterns import move_pattern

    move_pattern(actor, name, before, reason)
    say(f"{name} is tried {f'before {before}' if before else 'last'}.")


@patterns.command()
@click.argument("name")
@reason_option
def remove(name: str, reason: str) -> None:
    """Delete a pattern of your own, or put a shipped one back as it was shipped."""
    actor = connect()
    from resilience.operations.patterns import remove_pattern

    remove_pattern(actor, name, reason)
    say(f"Your version of {name} is removed.")


COMMANDS = (classify, patterns)
