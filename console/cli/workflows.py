"""The commands for workflows and their schedules."""

import click

from console.cli.shared import connect, json_option, reason_option, report, report_rows


@click.command()
@click.argument("name", required=False)
@click.option("--pause", is_flag=True, help="Stop all the workflow's tasks between steps.")
@click.option("--release", is_flag=True, help="Let the tasks of a paused workflow continue.")
@reason_option
@json_option
def workflows(name: str | None, pause: bool, release: bool, reason: str, as_json: bool) -> None:
    """List workflows, or pause or release one."""
    if pause + release > bool(name):
        raise click.UsageError("Name a workflow, and give one of --pause and --release.")
    actor = connect()
    from resilience.workflows import workflow_actions

    if name is None:
        listed = workflow_actions.list_workflows(actor)
        rows = [
            (
                w.name,
                "paused" if w.paused else "served" if w.served else "no worker",
                *w.tasks.values(),
            )
            for w in listed
        ]
        columns = ("WORKFLOW", "STATE", *(status.upper() for status in workflow_actions.UNFINISHED))
        return report_rows(as_json, {"results": listed}, columns, rows)
    if pause or release:
        (workflow_actions.pause_workflow if pause else workflow_actions.release_workflow)(
            actor, name, reason
        )
    one = workflow_actions.show_workflow(actor, name)
    return report(as_json, one, f"`{name}` is {'paused' if one.paused else 'not paused'}.")


@click.command()
@click.argument("name", required=False)
@click.option(
    "--workflow", help="The workflow to start. With --cron, this creates or replaces the schedule."
)
@click.option("--cron", help="A cron expression of five fields, such as '0 9 * * MON-FRI'.")
@click.option(
    "--zone",
    default="UTC",
    show_default=True,
    help="The time zone of the cron expression, such as Europe/Berlin.",
)
@click.option(
    "--input",
    "text",
    default="{}",
    metavar="JSON",
    help="The workflow's arguments, as a JSON object.",
)
@click.option("--subject", help="The subject of the tasks that the schedule starts.")
@click.option(
    "--overlap",
    is_flag=True,
    help="Start a task even if the schedule's previous task has not ended.",
)
@click.option("--on/--off", "enabled", default=None, help="Turn the schedule on or off.")
@click.option(
    "--remove", is_flag=True, help="Remove the schedule. The tasks that it started are kept."
)
@reason_option
@json_option
def schedules(
    name: str | None,
    workflow: str | None,
    cron: str | None,
    zone: str,
    text: str,
    subject: str | None,
    overlap: bool,
    enabled: bool | None,
    remove: bool,
    reason: str,
    as_json: bool,
) -> None:
    """List, save, turn on or off, or remove schedules."""
    if bool(workflow) != bool(cron) or (not name and (cron or remove or enabled is not None)):
        raise click.UsageError("Name the schedule. To save it, give both --workflow and --cron.")
    actor = connect()
    from resilience.authoring.json_schemas import parse_json
    from resilience.workflows.schedules import (
        list_schedules,
        remove_schedule,
        save_schedule,
        show_schedule,
        switch_schedule,
    )

    if name is None:
        listed = list_schedules(actor)
        rows = [(s.name, s.workflow, s.cron, s.zone, s.next_at or "off") for s in listed]
        return report_rows(
            as_json, {"results": listed}, ("NAME", "WORKFLOW", "CRON", "ZONE", "NEXT"), rows
        )
    if remove:
        remove_schedule(actor, name, reason)
        return report(as_json, {"removed": name}, f"`{name}` is removed.")
    if workflow and cron:
        save_schedule(
            actor,
            name,
            workflow=workflow,
            cron=cron,
            zone=zone,
            input=parse_json(text, "The input"),
            subject=subject,
            overlaps=overlap,
            enabled=enabled is not False,
            reason=reason,
        )
    elif enabled is not None:
        switch_schedule(actor, name, enabled, reason)
    one = show_schedule(actor, name)
    return report(
        as_json,
        one,
        f"{one.in_words}, in {one.zone}. Next: {one.next_at or 'never, as it is off'}.",
    )


COMMANDS = (workflows, schedules)
