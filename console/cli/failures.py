"""The commands for failures and for the dependencies that they come from."""

import click

from console.cli.shared import (
    connect,
    csv_option,
    filter_options,
    json_option,
    reason_option,
    report,
    report_rows,
    say,
    say_csv,
    say_json,
    say_table,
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


@click.command()
@json_option
def dependencies(as_json: bool) -> None:
    """List the dependencies, with their breakers and limits."""
    actor = connect()
    from resilience.operations.dependencies import list_dependencies

    listed = list_dependencies(actor)
    if as_json:
        return say_json({"results": listed})
    rows = [
        (d.name, d.breaker, d.mode, d.waiting, d.rate or "", d.concurrency or "", d.last_failure)
        for d in listed
    ]
    heading = ("NAME", "BREAKER", "MODE", "WAITING", "RATE", "CONCURRENCY", "LAST FAILURE")
    return say_table([heading, *rows]) if rows else say("No worker has declared a dependency.")


@click.command()
@click.argument("dependency")
@click.argument("mode", type=click.Choice(["auto", "open", "closed"], case_sensitive=False))
@reason_option
@json_option
def breaker(dependency: str, mode: str, reason: str, as_json: bool) -> None:
    """Pause a dependency by forcing its breaker open; force it closed; or release it."""
    actor = connect()
    from resilience.operations.dependencies import force_breaker

    view = force_breaker(actor, dependency, mode, reason)
    report(
        as_json,
        view,
        f"The breaker of {view.name} is {view.breaker}{', by force' * (view.mode != 'auto')}.",
    )


@click.command()
@click.argument("dependency")
@click.option("--rate", type=float, help="Calls a second, over all workers.")
@click.option("--concurrency", type=int, help="Calls at once, over all workers.")
@reason_option
@json_option
def limit(
    as_json: bool, dependency: str, rate: float | None, concurrency: int | None, reason: str
) -> None:
    """Set a dependency's limits. One that is left out goes back to the code's."""
    actor = connect()
    from resilience.operations.dependencies import set_limits

    view = set_limits(actor, dependency, rate, concurrency, reason)
    pace, at_once = view.rate or "unlimited", view.concurrency or "unlimited"
    report(as_json, view, f"{view.name}: rate {pace}, concurrency {at_once}.")


COMMANDS = (failures, dependencies, breaker, limit)
