"""Users and tokens."""

from dataclasses import dataclass

from pydantic import Field

from console.api.routes import Listing, Made, ReasonBody, route
from resilience.access import sign_in, tokens, users
from resilience.access.actors import Actor, Role


class UserBody(ReasonBody):
    role: str | None = Field(None, description="viewer, operator or admin.")
    password: str | None = None
    enable: bool | None = Field(
        None, description="Enable a disabled user. A request that changes nothing else does too."
    )


class TokenBody(ReasonBody):
    name: str
    role: str
    workflows: list[str] = Field([], description="Confine it to the tasks of these.")
    seconds: float | None = Field(None, description="How long it works.")
    owner: str = Field("", description="The user whose it is. By default, whoever makes it.")


@dataclass(frozen=True)
class Secret:
    """It is shown this once."""

    secret: str


@route("GET users/", role=Role.ADMIN)
def list_users(actor: Actor) -> Listing[users.UserView]:
    """List the users."""
    return Listing(users.list_users(actor))


@route("PUT users/<name>/", role=Role.ADMIN)
def save_user(actor: Actor, name: str, body: UserBody) -> None:
    """Create a user, or change only what is given."""
    users.save_user(actor, name, **dict(body))


@route("DELETE users/<name>/", role=Role.ADMIN)
def disable_user(actor: Actor, name: str, body: ReasonBody) -> None:
    """Disable a user, and end their sessions, links and tokens for good."""
    users.disable_user(actor, name, body.reason)


@route("POST users/<name>/link/", role=Role.ADMIN)
def create_link(actor: Actor, name: str) -> Made[Secret]:
    """Make a link that signs a user in once, within an hour."""
    return Made(Secret(sign_in.create_sign_in_link(actor, name)))


@route("GET tokens/", role=Role.ADMIN)
def list_tokens(actor: Actor) -> Listing[tokens.TokenSummary]:
    """List the tokens that work."""
    return Listing(tokens.list_tokens(actor))


@route("POST tokens/", role=Role.ADMIN)
def create_token(actor: Actor, body: TokenBody) -> Made[Secret]:
    """Make a token."""
    return Made(Secret(tokens.create_token(actor, **dict(body))))


@route("DELETE tokens/<token_id>/", role=Role.ADMIN)
def revoke_token(actor: Actor, token_id: str, body: ReasonBody) -> None:
    """Revoke a token, and the tokens and links that it made."""
    tokens.revoke_token(actor, token_id, body.reason)
