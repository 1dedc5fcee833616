"""The commands for objectives and alerts."""

import sys

import click

from console.cli.shared import (
    connect,
    csv_option,
    json_option,
    reason_option,
    report,
    report_rows,
    say,
)
from resilience.policy.checks import parse_duration

scope_option = click.option(
    "--scope", default="all", show_default=True, help="Or team:NAME, workflow:NAME or agent:NAME."
)


@click.command()
@scope_option
@click.option(
    "--window", default="30d", show_default=True, help="Of the charts and figures in --json."
)
@click.option("--every", is_flag=True, help="List every scope.")
@json_option
def slo(scope: str, window: str, every: bool, as_json: bool) -> None:
    """Say where the objectives stand."""
    actor = connect()
    from resilience.operations import dashboards, slos

    shown = (
        slos.list_standings(actor) if every else [dashboards.show_dashboard(actor, scope, window)]
    )
    rows = [
        (
            one.scope,
            s.objective,
            s.state,
            *map(_percent, (s.target, s.actual, s.budget_left)),
            s.events,
            f"{s.p95_seconds:.3g} s" if s.p95_seconds else "",
        )
        for one in shown
        for s in one.objectives
    ]
    heading = ("SCOPE", "OBJECTIVE", "STATE", "TARGET", "ACTUAL", "BUDGET LEFT", "EVENTS", "P95")
    report_rows(as_json, {"results": shown} if every else shown[0], heading, rows)


@click.command()
@click.argument("objective")
@click.argument("percent")
@scope_option
@click.option("--days", type=int, help="Its window.")
@click.option("--seconds", type=float, help="For recovery and latency: the longest that is good.")
@reason_option
def target(
    objective: str, percent: str, scope: str, days: int | None, seconds: float | None, reason: str
) -> None:
    """Set an objective's target, such as 99.5; or turn it `off`; or let it `inherit` again."""
    actor = connect()
    from resilience.operations import targets

    if (given := percent.strip().lower()) == "inherit":
        targets.reset_target(actor, objective, scope=scope, reason=reason)
    else:
        share = None if given == "off" else round(click.FLOAT(given.removesuffix("%")) / 100, 10)
        targets.set_target(
            actor, objective, scope=scope, target=share, days=days, seconds=seconds, reason=reason
        )
    say(f"The target of {objective} for {scope} is set.")


@click.command("report")
@click.option("--quarter", default="", help="The last of the four, such as 2027-Q1.")
@click.option("--team", default="")
@json_option
@csv_option
def report_(quarter: str, team: str, as_json: bool, as_csv: bool) -> None:
    """Say how each team did in the last four quarters."""
    actor = connect()
    from resilience.operations.reports import quarterly_report, report_as_csv

    found = quarterly_report(actor, quarter=quarter, team=team)
    if as_csv:
        return click.echo(report_as_csv(found), nl=False)
    rows = [
        (
            line.scope,
            line.objective,
            _percent(line.target),
            *(_percent(q.actual) for q in line.quarters),
            "missed twice" * line.missed_twice,
        )
        for line in found.lines
    ]
    return report_rows(as_json, found, ("SCOPE", "OBJECTIVE", "TARGET", *found.quarters, ""), rows)


@click.command()
@click.argument("alert", required=False)
@click.option("--state", default="open", show_default=True, help="Or resolved, or all.")
@click.option("--acknowledge", is_flag=True)
@click.option("--silence", metavar="DURATION", help="Such as 4h. 0s ends a silence.")
@reason_option
@json_option
def alerts(
    alert: str | None,
    state: str,
    acknowledge: bool,
    silence: str | None,
    reason: str,
    as_json: bool,
) -> None:
    """List the alerts; or show, acknowledge or silence one."""
    if (acknowledge or silence) and not alert:
        raise click.UsageError("Name the alert.")
    actor = connect()
    from resilience.operations.alerts import handling

    if alert is None:
        page = handling.list_alerts(actor, state=state)
        rows = [(one.id, one.severity, one.acknowledged_by, one.message) for one in page.results]
        return report_rows(as_json, page, ("ALERT", "SEVERITY", "TAKEN BY", "WHAT"), rows)
    if acknowledge:
        handling.acknowledge_alert(actor, alert, reason)
    if silence:
        handling.silence_alert(actor, alert, parse_duration(silence), reason)
    one = handling.show_alert(actor, alert)
    return report(
        as_json,
        one,
        "\n".join(f"{sign.message}{' (over)' * bool(sign.ended_at)}" for sign in one.signs),
    )


@click.command()
@click.argument("name", required=False)
@click.option("--add", "action", flag_value="add", help="Ask for its address, or read it on stdin.")
@click.option("--test", "action", flag_value="test")
@click.option("--remove", "action", flag_value="remove")
@click.option("--pages-only", is_flag=True, help="Send it only what needs someone now.")
@json_option
@click.option(
    "--workflow", "workflows", multiple=True, help="Send its tasks' endings, and no alerts."
)
def destinations(
    name: str | None,
    action: str | None,
    pages_only: bool,
    workflows: tuple[str, ...],
    as_json: bool,
) -> None:
    """List where alerts go; or add, test or remove a destination."""
    if bool(name) != bool(action):
        raise click.UsageError("Give a name with one of --add, --test and --remove.")
    actor = connect()
    from resilience.operations.alerts import destinations as stored

    if name is None:
        listed = stored.list_destinations(actor)
        rows = [(one.name, one.shown, one.pending, one.problem) for one in listed]
        return report_rows(as_json, {"results": listed}, ("NAME", "TO", "PENDING", "PROBLEM"), rows)
    if action == "add":
        # Not an argument, where it would stay in the shell's history.
        address = (
            click.prompt("Address", hide_input=True) if sys.stdin.isatty() else sys.stdin.readline()
        )
        added = stored.add_destination(
            actor, name, address, pages_only=pages_only, workflows=workflows
        )
        return report(as_json, added, added.secret or f"`{name}` is added.")
    if action == "remove":
        stored.remove_destination(actor, name)
        return report(as_json, {"removed": name}, f"`{name}` is removed.")
    tried = stored.try_destination(actor, name)
    report(as_json, tried, tried.problem or "It was delivered.")
    raise SystemExit(not tried.was_delivered)


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share * 100:.4g}%"


COMMANDS = (slo, target, report_, alerts, destinations)
