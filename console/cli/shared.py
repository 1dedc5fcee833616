"""Options and output that several commands share."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import click
from pydantic_core import to_json

if TYPE_CHECKING:
    from resilience.operations.actors import Actor

DEFAULT_APP = "./agents"

# Text from models and users must not drive the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

app_option = click.option(
    "--app",
    "apps",
    multiple=True,
    metavar="PATH",
    help=f"A file, folder or module of agents. May be repeated. [default: {DEFAULT_APP}]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
reason_option = click.option("--reason", default="", help="Why, for the audit record.")


def connect() -> Actor:
    """Open the store for the length of the command, and return who is at the keyboard."""
    from resilience.store.setup import open_store, orm

    open_store()
    click.get_current_context().with_resource(orm())
    from resilience.operations.actors import Actor

    return Actor.local()


def say(text: str = "") -> None:
    click.echo(_CONTROL.sub(lambda found: f"\\x{ord(found.group()):02x}", text))


def say_json(value: Any) -> None:
    click.echo(to_json(value, indent=2))


def say_table(rows: list[tuple[object, ...]]) -> None:
    cells = [[" ".join(str(cell).split())[:100] for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(map(str.ljust, row, widths)).rstrip())
