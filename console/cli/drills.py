"""The command for drills."""

from dataclasses import astuple
from typing import TYPE_CHECKING

import click

from console.cli.shared import (
    connect,
    json_option,
    reason_option,
    report,
    report_rows,
    say,
    say_table,
)
from resilience.percentages import exact_percent
from resilience.validation import parse_duration

if TYPE_CHECKING:
    from resilience.slos.drill_reports import DrillReport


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
@click.option("--report", "reported", metavar="DRILL", help="Show what the drill with this id did.")
@click.option("--all", "lists_all", is_flag=True, help="List the drills that have ended, too.")
@reason_option
@json_option
def drill(
    target: str | None,
    fault: str | None,
    kind: str,
    share: float,
    length: str,
    stop: str | None,
    reported: str | None,
    lists_all: bool,
    reason: str,
    as_json: bool,
) -> None:
    """Start, stop, list or report on drills, which inject faults.

    A drill makes calls to TARGET, an agent or a dependency, fail on purpose. FAULT is the cause to
    simulate, such as timeout or rate_limit. The command ends by listing the running drills,
    unless you ask for a report.
    """
    actor = connect()
    from resilience.fallback_rules import drills
    from resilience.slos import drill_reports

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
        drills.stop_drill(actor, stop, reason)
    if reported:
        found = drill_reports.show_report(actor, reported)
        return report(as_json, found, "") if as_json else _say_report(found)
    if lists_all:
        page = drill_reports.list_summaries(actor)
        listed = [
            (d.id, d.target, d.fault, d.state, d.tasks, d.outcomes["failed"]) for d in page.results
        ]
        columns = ("DRILL", "TARGET", "FAULT", "STATE", "TASKS", "FAILED")
        return report_rows(as_json, page, columns, listed)
    if not (running := drills.list_drills(actor)):
        return report(as_json, {"results": []}, "No drill is running.")
    rows = [
        (d.id, d.target, d.fault, exact_percent(d.share), f"{d.ends_at:%H:%M:%S} UTC")
        for d in running
    ]
    return report_rows(
        as_json, {"results": running}, ("DRILL", "TARGET", "FAULT", "SHARE", "ENDS"), rows
    )


def _say_report(found: "DrillReport") -> None:
    drill, recovery = found.drill, found.recovery
    say(
        f"Drill {drill.id} ({drill.state}): {drill.fault} in {exact_percent(drill.share)} of the "
        f"calls to the {drill.kind} `{drill.target}`."
    )
    say(f"Faults: {drill.faults:,}. Tasks: {drill.tasks:,}, of which {found.waited:,} waited.")
    if drill.open_breakers:
        say(f"Breakers that are still open: {', '.join(drill.open_breakers)}.")
    if recovery.tasks:
        say(
            f"Recovery time: p50 {recovery.p50_seconds:,.2f} s, p95 {recovery.p95_seconds:,.2f} s, "
            f"longest {recovery.longest_seconds:,.2f} s. {recovery.within_limit:,} of "
            f"{drill.tasks:,} recovered within {recovery.limit_seconds:g} s."
        )
    if recovery.after_end_seconds:
        say(f"The last task recovered {recovery.after_end_seconds:,.2f} s after the drill ended.")
    tables: dict[tuple[str, ...], list[tuple[object, ...]]] = {
        ("OUTCOME", "TASKS"): [pair for pair in drill.outcomes.items() if pair[1]],
        ("AGENT", "FALLBACK", "ANSWERS"): [astuple(one) for one in found.fallbacks],
        ("STEP", "FAULTS", "REFUSED", "WAITED", "OTHER"): [astuple(one) for one in found.steps],
        ("ALERT", "WHAT"): [(one.id, one.message) for one in found.alerts],
    }
    for columns, rows in tables.items():
        if rows:
            say("")
            say_table([columns, *rows])


COMMANDS = (drill,)
