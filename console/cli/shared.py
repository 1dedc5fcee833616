"""The options, database connection and output functions that several commands share."""

from __future__ import annotations

import atexit
import gc
import re
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click
from pydantic_core import to_json

from resilience.errors import InvalidValue

if TYPE_CHECKING:
    from pydantic import BaseModel

    from resilience.access.actors import Actor

F = TypeVar("F", bound=Callable[..., Any])

READY = "Resilience Console is ready."
DEFAULT_APP = "./agents"

# Control characters are escaped, so that text from models and users cannot control the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_PROGRESS_SECONDS = 10.0
_progress_said_at = time.monotonic()

django_option = click.option(
    "--django-settings",
    metavar="MODULE",
    help="The settings module of your own Django project, for agents that use its ORM.",
)
app_option = click.option(
    "--app",
    "apps",
    multiple=True,
    metavar="PATH",
    help=f"A file, folder or module of agents. May be repeated. [default: {DEFAULT_APP}]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
csv_option = click.option(
    "--csv", "as_csv", is_flag=True, help="Print all the matching rows as CSV."
)
task_argument = click.argument("task")
reason_option = click.option(
    "--reason", default="", help="Why you are doing this. The audit log records it."
)


def connect() -> Actor:
    """Open the database until the command ends, and return the local user as an actor."""
    # Most of what a command allocates is its imports, so garbage collection is wasted time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from resilience.db.connections import orm
    from resilience.db.setup import open_store

    say_store()
    open_store()
    click.get_current_context().with_resource(orm())
    from resilience.access.actors import Actor
    from resilience.worker import celery_adapter

    celery_adapter.mute()
    return Actor.local()


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    """Parse `--set FIELD=JSON` options into values by field.

    An empty field means `.`, the whole value.
    """
    from resilience.authoring.json_schemas import parse_json

    values = {}
    for setting in settings:
        field, equals, text = setting.partition("=")
        if not equals:
            raise click.UsageError(f"--set takes FIELD=JSON, and got {setting!r}.")
        try:
            values[field.strip() or "."] = parse_json(text, f"The value for `{field}`")
        except InvalidValue as error:
            raise InvalidValue(f"{error} Text needs quotes: --set '{field}=\"text\"'") from None
    return values


def say_store() -> None:
    """Print which database is in use, on standard error.

    Without this, a command that is run in the wrong folder would look like lost data.
    """
    from resilience.db.config import config

    click.echo(f"Store: {config().describe()}", err=True)


def say(text: str = "") -> None:
    """Print a line, with its control characters escaped."""
    click.echo(_CONTROL.sub(_escape_control, text))


def say_progress(text: str, *, is_last: bool = False) -> None:
    """Print progress on standard error.

    On a terminal it overwrites one line. Elsewhere it prints a line every ten seconds, and the
    last.
    """
    global _progress_said_at
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{text}", nl=is_last and bool(text), err=True)
    elif text and (is_last or time.monotonic() - _progress_said_at > _PROGRESS_SECONDS):
        _progress_said_at = time.monotonic()
        click.echo(text, err=True)


def say_json(value: Any) -> None:
    """Print a value as indented JSON."""
    click.echo(to_json(value, indent=2))


def say_table(rows: list[tuple[object, ...]]) -> None:
    """Print rows in aligned columns. Each cell is cut to 100 characters."""
    cells = [[" ".join(str(cell).split())[:100] for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


def report(as_json: bool, result: Any, text: str) -> None:
    """Print `result` as JSON if `--json` was given, and otherwise print `text`."""
    if as_json:
        say_json(result)
    else:
        say(text)


def report_rows(
    as_json: bool, result: Any, columns: tuple[str, ...], rows: list[tuple[Any, ...]]
) -> None:
    """Print `result` as JSON if `--json` was given, and otherwise print the rows as a table."""
    if as_json or not rows:
        report(as_json, result, "There are none.")
    else:
        say_table([columns, *rows])


def report_task(actor: Actor, task_id: str | int, as_json: bool, text: str) -> None:
    """Print a task's summary as JSON if `--json` was given, and otherwise print `text`."""
    from resilience.monitoring.task_list import summarise_task

    report(as_json, summarise_task(actor, task_id, latest_run=True) if as_json else None, text)


def filter_options(model: type[BaseModel]) -> Callable[[F], F]:
    """Return a decorator that adds a command option for each field of a filter model."""

    def declare(command: F) -> F:
        for name, field in reversed(model.model_fields.items()):
            command = click.option(
                f"--{name.replace('_', '-')}", default="", help=field.description
            )(command)
        return command

    return declare


def say_csv(actor: Actor, what: str, filters: dict[str, str]) -> None:
    """Print all the tasks, failures or audit entries that match the filters, as CSV."""
    from resilience.monitoring.csv_export import export_csv

    for piece in export_csv(actor, what, **filters):
        click.echo(_CONTROL.sub(_escape_control, piece.replace("\r\n", "\n")), nl=False)


def _escape_control(found: re.Match[str]) -> str:
    return f"\\x{ord(found.group()):02x}"
