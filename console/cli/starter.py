"""The command that writes a first project."""

from pathlib import Path

import click

from console import folders
from console.cli.shared import say
from resilience.policy.errors import Conflict, SetupError

_NEXT = """
  resilience up --reload     # the console and a worker; it prints a link to sign in
  resilience start support --input '{"customer": "ann", "ticket": "I was charged twice."}'
  pytest                     # needs the `testing` extra"""


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a small working project: a workflow, its tests, and the settings of its model."""
    source = folders.TEMPLATES / "starter"
    names = sorted(
        one.relative_to(source) for one in source.rglob("*") if one.suffix in (".py", ".toml")
    )
    if taken := [str(folder / name) for name in names if (folder / name).exists()]:
        raise Conflict(f"Nothing was written, since these exist: {', '.join(taken)}.")
    try:
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes((source / name).read_bytes())
            say(f"Wrote {folder / name}")
    except OSError as error:
        raise SetupError(f"The project cannot be written: {error}") from None
    say(f"\nNext, in {folder.resolve()}:{_NEXT}")


COMMANDS = (init,)
