"""The `resilience` command. Each command imports what it needs, so that start-up stays short."""

from typing import Any

import click

from console.cli import (
    access,
    alerts,
    archive,
    dependencies,
    diagnosis,
    drills,
    fallback_rules,
    integrity,
    monitoring,
    repair,
    serving,
    setup,
    slos,
    tasks,
    workflows,
)
from resilience.errors import ResilienceError


class Commands(click.Group):
    """The command group, which prints the product's errors as messages without a traceback."""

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
    access,
    alerts,
    archive,
    dependencies,
    diagnosis,
    drills,
    fallback_rules,
    integrity,
    monitoring,
    repair,
    serving,
    setup,
    slos,
    tasks,
    workflows,
):
    for command in module.COMMANDS:
        main.add_command(command)
