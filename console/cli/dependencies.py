"""The commands for dependencies: their breakers and limits."""

import click

from console.cli.shared import (
    connect,
    json_option,
    reason_option,
    report,
    say,
    say_json,
    say_table,
)


@click.command()
@json_option
def dependencies(as_json: bool) -> None:
    """List the dependencies, with their breakers and limits."""
    actor = connect()
    from resilience.dependencies.operator_controls import list_dependencies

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
    from resilience.dependencies.operator_controls import force_breaker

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
    from resilience.dependencies.operator_controls import set_limits

    view = set_limits(actor, dependency, rate, concurrency, reason)
    pace, at_once = view.rate or "unlimited", view.concurrency or "unlimited"
    report(as_json, view, f"{view.name}: rate {pace}, concurrency {at_once}.")


COMMANDS = (dependencies, breaker, limit)
