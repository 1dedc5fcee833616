"""The `resilience` command. Each command imports what it needs, so that start-up stays short."""

from typing import Any

import click

from console.cli import (
    access,
    admin,
    agents,
    alerts,
    bulk,
    checkpoints,
    custody,
    dependencies,
    failures,
    inbox,
    patterns,
    serving,
    slos,
    starter,
    storage,
    tasks,
    watching,
    workflows,
)
from resilience.policy.errors import ResilienceError


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ResilienceError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="resilience-console")
def main() -> None:
    """Run durable multi-agent workflows, and watch and repair their tasks."""


for module in (
    starter,
    serving,
    watching,
    slos,
    alerts,
    tasks,
    checkpoints,
    bulk,
    inbox,
    workflows,
    agents,
    failures,
    dependencies,
    patterns,
    storage,
    custody,
    admin,
    access,
):
    for command in module.COMMANDS:
        main.add_command(command)
