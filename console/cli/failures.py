"""The command for groups of failures."""

import click

from console.cli.shared import (
    connect,
    csv_option,
    filter_options,
    json_option,
    reason_option,
    report_rows,
    say,
    say_csv,
    say_json,
)
from resilience.policy.filters import FailureFilter


@click.command()
@click.argument("group", required=False)
@click.option(
    "--state", default="open", show_default=True, help="Or unmatched, muted, resolved or all."
)
@filter_options(FailureFilter)
@click.option("--limit", type=int, default=50, show_default=True)
@click.option("--mark", metavar="STATE", help="Mark the group as open, muted or resolved.")
@reason_option
@json_option
@csv_option
def failures(
    group: str | None,
    mark: str | None,
    reason: str,
    as_json: bool,
    as_csv: bool,
    limit: int,
    state: str,
    **filters: str,
) -> None:
    """List the groups of failures; or show or mark one."""
    if mark and not group:
        raise click.UsageError("Name the group to mark.")
    actor = connect()
    from resilience.operations import groups

    if as_csv:
        return say_csv(actor, "failures", {**filters, "group": group or ""})
    if group is None:
        page = groups.list_groups(actor, state=state, before="", limit=limit, **filters)
        rows = [
            (g.id, g.name, g.cause, g.count, f"{g.error_type}: {g.message}") for g in page.results
        ]
        return report_rows(as_json, page, ("GROUP", "STEP", "CAUSE", "COUNT", "LATEST"), rows)
    if mark:
        groups.set_group_state(actor, group, mark, reason)
    detail = groups.show_group(actor, group)
    if as_json:
        return say_json(detail)
    say(f"Group {detail.id} is {detail.state}. `{detail.name}` failed {detail.count:,} time(s).")
    say(f"{detail.error_type}: {detail.message}")
    for latest in detail.samples[:1]:
        say(f"Cause: {latest.cause}, by {latest.pattern or 'no pattern'}. {latest.advice}")
    for line in detail.evidence:
        say(f"  {line}")
    return say(
        "Tasks: " + ", ".join(f"{n:,} {status}" for status, n in detail.tasks_by_status.items())
    )


COMMANDS = (failures,)
