"""The commands for users, sign-in links and API tokens."""

import sys
from collections.abc import Sequence

import click

from console.cli.shared import connect, json_option, reason_option, say, say_json, say_table
from resilience.validation import parse_duration

_ROLES = click.Choice(["viewer", "operator", "admin"])


@click.command()
@click.option("--role", type=_ROLES, help="Create a token with this role, and print it.")
@click.option("--name", default="api", show_default=True, help="The token's name in the audit log.")
@click.option("--list", "listing", is_flag=True, help="List the active tokens.")
@click.option(
    "--revoke", type=click.IntRange(1, 2**62), metavar="ID", help="Revoke the token with this id."
)
@click.option(
    "--workflow",
    "workflows",
    multiple=True,
    help="Limit the token to this workflow's tasks. May be repeated.",
)
@click.option("--expires", metavar="DURATION", help="How long the token works, such as 12h or 90d.")
@click.option("--owner", default="", metavar="USER", help="The user who owns the token.")
@reason_option
@json_option
def token(
    role: str | None,
    name: str,
    listing: bool,
    revoke: int | None,
    workflows: Sequence[str],
    expires: str | None,
    owner: str,
    reason: str,
    as_json: bool,
) -> None:
    """Create, list or revoke bearer tokens for the REST API."""
    if sum(map(bool, (role, listing, revoke))) != 1:
        raise click.UsageError("Give one of --role, --list and --revoke.")
    actor = connect()
    from resilience.access import tokens

    if role:
        seconds = None if expires is None else parse_duration(expires)
        say(
            tokens.create_token(
                actor, role, name, workflows=workflows, seconds=seconds, owner=owner, reason=reason
            )
        )
    elif revoke:
        tokens.revoke_token(actor, revoke, reason)
        say(f"Token {revoke} is revoked.")
    elif as_json:
        say_json({"results": tokens.list_tokens(actor)})
    else:
        rows = [
            (
                t.id,
                t.name,
                t.acts_as or "none",
                t.owner,
                t.created_at.date(),
                ", ".join(t.workflows),
            )
            for t in tokens.list_tokens(actor)
        ]
        say_table([("ID", "NAME", "ROLE", "OWNER", "CREATED", "SCOPE"), *rows])


@click.command()
@click.argument("name")
@click.option(
    "--role", type=_ROLES, help="The user's role. [default: unchanged, or operator for a new user]"
)
@click.option(
    "--password",
    "with_password",
    is_flag=True,
    help="Set a password, from a prompt or from standard input.",
)
@click.option(
    "--disable",
    is_flag=True,
    help="Disable the user, and revoke their sessions, sign-in links and tokens.",
)
@click.option("--enable", is_flag=True, help="Let a disabled user sign in again.")
@reason_option
def user(
    name: str, role: str | None, with_password: bool, disable: bool, enable: bool, reason: str
) -> None:
    """Add or change a user of the console."""
    if disable and (enable or role or with_password):
        raise click.UsageError("Give --disable alone.")
    actor = connect()
    from resilience.access import users

    if disable:
        users.disable_user(actor, name, reason)
        return say(f"{name} is disabled.")
    password = None
    if with_password and sys.stdin.isatty():
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True)
    elif with_password:
        password = sys.stdin.readline().rstrip("\r\n")
    saved = users.save_user(actor, name, role, password, reason, enable=enable or None)
    has = f"{name} has the {saved.role} role" if saved.role else f"{name} has no role"
    if not saved.active:
        return say(f"{has}, and is still disabled. Add --enable to change that.")
    return say(f"{has}. `resilience link {name}` prints a sign-in link.")


@click.command()
@click.argument("name", default="admin")
@reason_option
def link(name: str, reason: str) -> None:
    """Print a sign-in link for a user.

    The link works once, and expires after an hour. NAME is `admin` by default.
    """
    actor = connect()
    from resilience.access.sign_in import create_sign_in_link

    say(create_sign_in_link(actor, name, reason))


COMMANDS = (token, user, link)
