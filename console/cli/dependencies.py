"""The commands for dependencies' circuit breakers and limits."""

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
    """List dependencies, with their breakers and limits."""
    actor = connect()
    from resilience.dependencies.operator_controls import list_dependencies

    listed = list_dependencies(actor)
    if as_json:
        return say_json({"results": listed})
    rows = [
        (d.name, d.breaker, d.mode, d.waiting, d.rate or "", d.concurrency or "", d.last_failure)
        for d in listed
    ]
    columns = ("NAME", "BREAKER", "MODE", "WAITING", "RATE", "CONCURRENCY", "LAST FAILURE")
    return say_table([columns, *rows]) if rows else say("No worker has declared a dependency.")


@click.command()
@click.argument("dependency")
@click.argument("mode", type=click.Choice(["auto", "open", "closed"], case_sensitive=False))
@reason_option
@json_option
def breaker(dependency: str, mode: str, reason: str, as_json: bool) -> None:
    """Force a dependency's circuit breaker open or closed.

    `open` pauses all calls to the dependency, `closed` lets them through, and `auto` lets the
    breaker decide again.
    """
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
@click.option("--rate", type=float, help="The most calls each second, across all workers.")
@click.option(
    "--concurrency", type=int, help="The most calls at the same time, across all workers."
)
@reason_option
@json_option
def limit(
    as_json: bool, dependency: str, rate: float | None, concurrency: int | None, reason: str
) -> None:
    """Set a dependency's rate and concurrency limits.

    A limit that you leave out returns to its value in the code.
    """
    actor = connect()
    from resilience.dependencies.operator_controls import set_limits

    view = set_limits(actor, dependency, rate, concurrency, reason)
    pace, at_once = view.rate or "unlimited", view.concurrency or "unlimited"
    report(as_json, view, f"{view.name}: rate {pace}, concurrency {at_once}.")


COMMANDS = (dependencies, breaker, limit)
