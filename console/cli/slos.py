"""The commands for service level objectives and the quarterly report."""

import click

from console.cli.shared import (
    connect,
    csv_option,
    json_option,
    reason_option,
    report_rows,
    say,
)
from resilience.percentages import format_percent

scope_option = click.option(
    "--scope",
    default="all",
    show_default=True,
    help="One of all, team:NAME, workflow:NAME and agent:NAME.",
)


@click.command()
@scope_option
@click.option(
    "--window",
    default="30d",
    show_default=True,
    help="The period of the charts and figures that --json prints.",
)
@click.option("--every", is_flag=True, help="List the objectives of every scope.")
@json_option
def slo(scope: str, window: str, every: bool, as_json: bool) -> None:
    """Show the status of the service level objectives."""
    actor = connect()
    from resilience.slos import dashboards

    shown = (
        dashboards.list_statuses(actor)
        if every
        else [dashboards.show_dashboard(actor, scope, window)]
    )
    rows = [
        (
            one.scope,
            s.objective,
            s.state,
            _percent(s.target, s.target),
            _percent(s.actual, s.target),
            _percent(s.budget_left),
            s.events,
            f"{s.p95_seconds:.3g} s" if s.p95_seconds else "",
        )
        for one in shown
        for s in one.objectives
    ]
    columns = ("SCOPE", "OBJECTIVE", "STATE", "TARGET", "ACTUAL", "BUDGET LEFT", "EVENTS", "P95")
    report_rows(as_json, {"results": shown} if every else shown[0], columns, rows)


@click.command()
@click.argument("objective")
@click.argument("percent")
@scope_option
@click.option("--days", type=int, help="The objective's window, in days.")
@click.option(
    "--seconds", type=float, help="For recovery and latency, the longest time that counts as good."
)
@reason_option
def target(
    objective: str, percent: str, scope: str, days: int | None, seconds: float | None, reason: str
) -> None:
    """Set the target of a service level objective.

    PERCENT is a number such as 99.5, `off` to turn the objective off, or `inherit` to remove the
    scope's own target.
    """
    actor = connect()
    from resilience.slos import targets

    if (given := percent.strip().lower()) == "inherit":
        targets.reset_target(actor, objective, scope=scope, reason=reason)
    else:
        share = None if given == "off" else round(click.FLOAT(given.removesuffix("%")) / 100, 10)
        targets.set_target(
            actor, objective, scope=scope, target=share, days=days, seconds=seconds, reason=reason
        )
    say(f"The target of {objective} for {scope} is set.")


@click.command("report")
@click.option(
    "--quarter", default="", help="The last of the report's four quarters, such as 2027-Q1."
)
@click.option("--team", default="", help="Show only this team.")
@json_option
@csv_option
def report_(quarter: str, team: str, as_json: bool, as_csv: bool) -> None:
    """Show each team's results in the last four quarters."""
    actor = connect()
    from resilience.slos.quarterly_report import quarterly_report, report_as_csv

    found = quarterly_report(actor, quarter=quarter, team=team)
    if as_csv:
        return click.echo(report_as_csv(found), nl=False)
    rows = [
        (
            line.scope,
            line.objective,
            _percent(line.target, line.target),
            *(_percent(q.actual, line.target) for q in line.quarters),
            "missed twice" * line.missed_twice,
        )
        for line in found.lines
    ]
    return report_rows(as_json, found, ("SCOPE", "OBJECTIVE", "TARGET", *found.quarters, ""), rows)


def _percent(share: float | None, target: float | None = None) -> str:
    return "" if share is None else format_percent(share, beside=target)


COMMANDS = (slo, target, report_)
