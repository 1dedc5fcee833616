"""The commands that look after an installation: its schema and its health."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from console.cli.shared import (
    DEFAULT_APP,
    app_option,
    django_option,
    say,
)


@click.command()
def migrate() -> None:
    """Create or upgrade the schema, and on the first host the keyring."""
    from resilience.store import setup
    from resilience.store.config import config
    from resilience.store.keyring import keyring, keyring_path

    applied = setup.migrate()
    say(f"{config().describe()} is up to date ({len(applied)} migrations applied).")
    say(f"Signing key {keyring().key_id} is in {keyring_path()}. Every host needs that file.")


@click.command()
@app_option
@django_option
@click.option("--fallbacks", is_flag=True, help="Also run each fallback on its agent's examples.")
def check(apps: Sequence[str], django_settings: str | None, fallbacks: bool) -> None:
    """Check the database, the keyring, Redis, the agents and the models."""
    from resilience.store.setup import configure_as_guest, configure_django

    if django_settings:
        configure_as_guest(django_settings)
    configure_django()
    from resilience.operations.health import run_checks

    passed = True
    apps = apps or [app for app in [DEFAULT_APP] if Path(app).is_dir()]
    for found in run_checks(apps, rehearses=fallbacks):
        say(f"{'ok' if found.ok else 'FAIL':<5}{found.name:<10}{found.detail}")
        passed &= found.ok
    sys.exit(0 if passed else 1)


COMMANDS = (migrate, check)
