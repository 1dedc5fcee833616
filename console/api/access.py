"""The endpoints for users and API tokens."""

from dataclasses import dataclass

from pydantic import Field

from console.api.routes import Created, Listing, ReasonBody, Tag, VersionedBody, route
from resilience.access import sign_in, tokens, users
from resilience.access.actors import Actor, Role


class UserBody(VersionedBody):
    role: str | None = Field(None, description="The user's role: viewer, operator or admin.")
    password: str | None = None
    enable: bool | None = Field(
        None,
        description="Enable a disabled user. An otherwise empty request also enables them.",
    )


class TokenBody(ReasonBody):
    name: str
    role: str
    workflows: list[str] = Field([], description="Limit the token to the tasks of these workflows.")
    seconds: float | None = Field(None, description="Seconds until the token expires.")
    owner: str = Field("", description="The user who owns the token. The default is its creator.")


@dataclass(frozen=True)
class Secret:
    """A new token or sign-in link. It is shown only once."""

    secret: str


@route(Tag.ACCESS, "GET users/", role=Role.ADMIN)
def list_users(actor: Actor) -> Listing[users.UserView]:
    """List the users."""
    return Listing(users.list_users(actor))


@route(Tag.ACCESS, "PUT users/<name>/", role=Role.ADMIN)
def save_user(actor: Actor, name: str, body: UserBody) -> None:
    """Create a user, or update one. Fields that you leave out do not change."""
    users.save_user(actor, name, **dict(body))


@route(Tag.ACCESS, "DELETE users/<name>/", role=Role.ADMIN)
def disable_user(actor: Actor, name: str, body: ReasonBody) -> None:
    """Disable a user, and permanently revoke their sessions, sign-in links and tokens."""
    users.disable_user(actor, name, body.reason)


@route(Tag.ACCESS, "POST users/<name>/link/", role=Role.ADMIN)
def create_link(actor: Actor, name: str, body: ReasonBody) -> Created[Secret]:
    """Create a sign-in link for a user. It works once, and expires after an hour."""
    return Created(Secret(sign_in.create_sign_in_link(actor, name, body.reason)))


@route(Tag.ACCESS, "GET tokens/", role=Role.ADMIN)
def list_tokens(actor: Actor) -> Listing[tokens.TokenSummary]:
    """List the active API tokens."""
    return Listing(tokens.list_tokens(actor))


@route(Tag.ACCESS, "POST tokens/", role=Role.ADMIN)
def create_token(actor: Actor, body: TokenBody) -> Created[Secret]:
    """Create an API token. Its secret is returned only once."""
    return Created(Secret(tokens.create_token(actor, **dict(body))))


@route(Tag.ACCESS, "DELETE tokens/<token_id>/", role=Role.ADMIN)
def revoke_token(actor: Actor, token_id: str, body: ReasonBody) -> None:
    """Revoke a token, and the tokens and sign-in links that were created with it."""
    tokens.revoke_token(actor, token_id, body.reason)
