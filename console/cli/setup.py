"""The commands that set up a project: `init`, `migrate` and `check`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from console import folders
from console.cli.shared import (
    DEFAULT_APP,
    app_option,
    django_option,
    say,
)
from resilience.errors import Conflict, SetupError

_NEXT = """
  resilience up --reload     # the console and a worker; it prints a link to sign in
  resilience start support --input '{"customer": "ann", "ticket": "I was charged twice."}'
  pytest                     # needs the `testing` extra"""


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Create a small working project.

    It writes a workflow, its tests and its model's settings into FOLDER, which is the current
    folder by default.
    """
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


@click.command()
def migrate() -> None:
    """Create or upgrade the database schema.

    On the first host, it also creates the keyring.
    """
    from resilience.db import setup
    from resilience.db.config import config
    from resilience.db.keyring import keyring, keyring_path

    applied = setup.migrate()
    say(f"{config().describe()} is up to date ({len(applied)} migrations applied).")
    say(f"Signing key {keyring().key_id} is in {keyring_path()}. Every host needs that file.")


@click.command()
@app_option
@django_option
@click.option("--fallbacks", is_flag=True, help="Also run each fallback on its agent's examples.")
def check(apps: Sequence[str], django_settings: str | None, fallbacks: bool) -> None:
    """Check the database, keyring, Redis, agents and models."""
    from resilience.db.setup import configure_as_guest, configure_django

    if django_settings:
        configure_as_guest(django_settings)
    configure_django()
    from resilience.monitoring.preflight import run_checks

    passed = True
    apps = apps or [app for app in [DEFAULT_APP] if Path(app).is_dir()]
    for found in run_checks(apps, try_fallbacks=fallbacks):
        say(f"{'ok' if found.ok else 'FAIL':<5}{found.name:<10}{found.detail}")
        passed &= found.ok
    sys.exit(0 if passed else 1)


COMMANDS = (init, migrate, check)
