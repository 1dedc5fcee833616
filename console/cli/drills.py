"""The command for drills."""

from typing import TYPE_CHECKING

import click

from console.cli.shared import (
    connect,
    reason_option,
    say,
    say_table,
)
from resilience.validation import parse_duration

if TYPE_CHECKING:
    pass


@click.command()
@click.argument("target", required=False)
@click.argument("fault", required=False)
@click.option(
    "--dependency",
    "kind",
    flag_value="dependency",
    default="agent",
    help="TARGET is a dependency, and not an agent.",
)
@click.option(
    "--share",
    type=float,
    default=1.0,
    show_default=True,
    help="The share of the target's calls that fail, from 0 to 1.",
)
@click.option(
    "--for",
    "length",
    default="5m",
    show_default=True,
    metavar="DURATION",
    help="How long the drill runs.",
)
@click.option("--stop", metavar="DRILL", help="Stop the drill with this id.")
@reason_option
def drill(
    target: str | None,
    fault: str | None,
    kind: str,
    share: float,
    length: str,
    stop: str | None,
    reason: str,
) -> None:
    """Start, stop or list drills, which inject faults.

    A drill makes calls to TARGET, an agent or a dependency, fail on purpose. FAULT is the cause to
    simulate, such as timeout or rate_limit. The command always ends by listing the running drills.
    """
    actor = connect()
    from resilience.fallback_rules import drills

    if target:
        drills.start_drill(
            actor,
            kind,
            target,
            fault or "",
            share=share,
            seconds=parse_duration(length),
            reason=reason,
        )
    if stop:
        drills.stop_drill(actor, stop)
    rows = [
        (d.id, d.target, d.fault, f"{d.share:.0%}", f"{d.ends_at:%H:%M:%S} UTC")
        for d in drills.list_drills(actor)
    ]
    return (
        say_table([("DRILL", "TARGET", "FAULT", "SHARE", "ENDS"), *rows])
        if rows
        else say("No drill is running.")
    )


COMMANDS = (drill,)
