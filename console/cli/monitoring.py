"""The commands for the overview, incidents, the workers and the audit log."""

import click

from console.cli.shared import (
    connect,
    csv_option,
    json_option,
    report,
    report_rows,
    say,
    say_csv,
    say_json,
)


@click.command()
@click.option(
    "--window",
    default="1h",
    show_default=True,
    help="The period to report on: 1h, 24h, 7d, 30d or 90d.",
)
@json_option
def status(window: str, as_json: bool) -> None:
    """Show what needs attention, and how recent tasks ended."""
    actor = connect()
    from resilience.monitoring.overview import show_overview

    state = show_overview(actor, window)
    ended = ", ".join(f"{sum(counts):,} {name}" for name, counts in state.history.tasks.items())
    queued = sum(one.queued for one in state.queue)
    lines = [
        f"Workers: {state.fleet.workers}. Tasks: {state.running:,} running, {queued:,} queued.",
        f"Ended in the last {window}: {ended}.",
        f"For a person: {state.inbox:,} in the inbox, {state.proposed_edits:,} edits to approve, "
        f"{state.held_in_all:,} held and {state.failed:,} failed.",
        *(f"The breaker of {one.name} is open." for one in state.open_breakers),
        *(f"{name} is paused." for name in state.paused_workflows),
        *(f"No worker serves {one.workflow}." for one in state.unserved),
        *(one.condition.message for one in state.current_alerts),
    ]
    for one in state.incidents:
        lines += [
            f"\nIncident {one.id}{' (a drill)' * bool(one.drill)}, {one.title}. Tasks: "
            f"{one.failed:,} failed, {one.held:,} held and {one.waiting:,} waiting.",
            *([one.message] if one.message else []),
            *([one.next_action.advice] if one.next_action else []),
            f"  resilience incidents {one.id}",
            *[f"  resilience bulk resume --incident {one.id}"] * bool(one.resumable),
        ]
    if state.more_incidents:
        lines.append(f"\nAnd {state.more_incidents:,} more: resilience incidents")
    report(as_json, state, "\n".join(lines))


@click.command()
@click.argument("incident", required=False)
@click.option("--over", is_flag=True, help="List the incidents that have ended, newest first.")
@click.option("--before", default="", help="The `next` value of the previous page.")
@click.option("--limit", type=int, default=50, show_default=True, help="The most to list.")
@json_option
def incidents(incident: str | None, over: bool, before: str, limit: int, as_json: bool) -> None:
    """List the open incidents, or print one incident's summary as Markdown."""
    actor = connect()
    from resilience.monitoring.incident_summary import export_incident
    from resilience.monitoring.incidents import list_incidents, show_incident

    if incident and as_json:
        return say_json(show_incident(actor, incident))
    if incident:
        return say(export_incident(actor, incident).rstrip())
    page = list_incidents(actor, state="over" if over else "open", before=before, limit=limit)
    rows = [
        (
            *(one.id, f"{one.began_at:%Y-%m-%d %H:%M:%S}", one.subject),
            one.cause + " (drill)" * bool(one.drill),
            *(one.failed, one.held, one.waiting, one.message),
        )
        for one in page.results
    ]
    columns = ("INCIDENT", "BEGAN (UTC)", "WHERE", "CAUSE", "FAILED", "HELD", "WAITING", "ERROR")
    return report_rows(as_json, page, columns, rows)


@click.command()
@json_option
def workers(as_json: bool) -> None:
    """List the workers that are alive."""
    actor = connect()
    from resilience.monitoring.worker_list import list_workers

    listed = list_workers(actor)
    rows = [
        (
            *(w.host, w.pid, w.running, w.slots, w.parked),
            f"{w.clock_skew:+z.1f} s",
            ", ".join(w.workflows),
        )
        for w in listed
    ]
    columns = ("HOST", "PROCESS", "RUNNING", "SLOTS", "PARKED", "CLOCK SKEW", "WORKFLOWS")
    report_rows(as_json, {"results": listed}, columns, rows)
    for worker in () if as_json else listed:
        for one in worker.loop_blockers:
            say(
                f"{one.place} blocked the event loop of process {worker.pid} "
                f"for up to {one.longest_seconds:g} s."
            )


@click.command()
@click.option("--who", default="", help="List only entries by this user or token.")
@click.option("--action", default="", help="List only entries with this action.")
@click.option("--task", default="", help="List only entries about this task.")
@click.option("--search", default="", help="List only entries that contain this text.")
@click.option(
    "--before", default="", metavar="ENTRY", help="List only entries older than this one."
)
@click.option("--limit", type=int, default=50, show_default=True, help="The most entries to list.")
@json_option
@csv_option
def audit(before: str, limit: int, as_json: bool, as_csv: bool, **filters: str) -> None:
    """List the audit log: who changed what, when and why."""
    actor = connect()
    from resilience.access.audit import list_audit

    if as_csv:
        return say_csv(actor, "audit", filters)
    page = list_audit(actor, before=before, limit=limit, **filters)
    rows = [
        (
            e.id,
            f"{e.created_at:%Y-%m-%d %H:%M:%S}",
            e.actor,
            e.action,
            e.task or "",
            e.target,
            e.reason,
        )
        for e in page.results
    ]
    return report_rows(as_json, page, ("ENTRY", "UTC", "WHO", "DID", "TASK", "TO", "WHY"), rows)


COMMANDS = (status, incidents, workers, audit)
