"""The commands for alerts and their destinations."""

import sys

import click

from console.cli.shared import (
    connect,
    json_option,
    reason_option,
    report,
    report_rows,
)
from resilience.validation import parse_duration


@click.command()
@click.argument("alert", required=False)
@click.option(
    "--state",
    default="open",
    show_default=True,
    help="Which alerts to list: open, resolved or all.",
)
@click.option("--acknowledge", is_flag=True, help="Tell others that you are working on the alert.")
@click.option(
    "--silence",
    metavar="DURATION",
    help="Stop the alert's notifications for this long, such as 4h. 0s ends a silence.",
)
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
    """List alerts, or show, acknowledge or silence one."""
    if (acknowledge or silence) and not alert:
        raise click.UsageError("Name the alert.")
    actor = connect()
    from resilience.alerts import acknowledging

    if alert is None:
        page = acknowledging.list_alerts(actor, state=state)
        rows = [(one.id, one.severity, one.acknowledged_by, one.message) for one in page.results]
        return report_rows(as_json, page, ("ALERT", "SEVERITY", "TAKEN BY", "WHAT"), rows)
    if acknowledge:
        acknowledging.acknowledge_alert(actor, alert, reason)
    if silence:
        acknowledging.silence_alert(actor, alert, parse_duration(silence), reason)
    one = acknowledging.show_alert(actor, alert)
    return report(
        as_json,
        one,
        "\n".join(
            f"{condition.message}{' (over)' * bool(condition.ended_at)}" for condition in one.signs
        ),
    )


@click.command()
@click.argument("name", required=False)
@click.option(
    "--add",
    "action",
    flag_value="add",
    help="Add the destination. Its address comes from a prompt or from standard input.",
)
@click.option("--test", "action", flag_value="test", help="Send the destination a test message.")
@click.option("--remove", "action", flag_value="remove", help="Remove the destination.")
@click.option("--pages-only", is_flag=True, help="Send only the alerts that need someone now.")
@reason_option
@json_option
@click.option(
    "--workflow",
    "workflows",
    multiple=True,
    help="Report each ended task of this workflow, and send no alerts. May be repeated.",
)
def destinations(
    name: str | None,
    action: str | None,
    pages_only: bool,
    workflows: tuple[str, ...],
    reason: str,
    as_json: bool,
) -> None:
    """List, add, test or remove alert destinations."""
    if bool(name) != bool(action):
        raise click.UsageError("Give a name with one of --add, --test and --remove.")
    actor = connect()
    from resilience.alerts.destinations import (
        add_destination,
        list_destinations,
        remove_destination,
        try_destination,
    )

    if name is None:
        listed = list_destinations(actor)
        rows = [(one.name, one.shown, one.pending, one.problem) for one in listed]
        return report_rows(as_json, {"results": listed}, ("NAME", "TO", "PENDING", "PROBLEM"), rows)
    if action == "add":
        # The address is secret, and as an argument it would stay in the shell's history.
        address = (
            click.prompt("Address", hide_input=True) if sys.stdin.isatty() else sys.stdin.readline()
        )
        added = add_destination(
            actor, name, address, pages_only=pages_only, workflows=workflows, reason=reason
        )
        return report(as_json, added, added.secret or f"`{name}` is added.")
    if action == "remove":
        remove_destination(actor, name, reason)
        return report(as_json, {"removed": name}, f"`{name}` is removed.")
    tried = try_destination(actor, name)
    report(as_json, tried, tried.problem or "The test message was delivered.")
    raise SystemExit(not tried.was_delivered)


COMMANDS = (alerts, destinations)
