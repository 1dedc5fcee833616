"""Single sign-on through an OpenID Connect provider. It needs the `oidc` extra."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from resilience.access.actors import Role
from resilience.db.config import config
from resilience.errors import SetupError

_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Provider:
    """An OpenID Connect provider, with the groups that grant each role."""

    issuer: str
    client: Any
    groups_claim: str
    groups: dict[Role, set[str]]

    def role_in(self, claims: Mapping[str, Any]) -> Role | None:
        """Return the highest role that a user's groups grant, or None.

        The group `*` matches everyone whom the provider signs in.
        """
        listed = claims.get(self.groups_claim) or []
        held = {"*", *map(str, listed if isinstance(listed, list) else [listed])}
        return next((role for role in reversed(Role) if self.groups[role] & held), None)


def _setting(name: str, default: str = "") -> str:
    return os.environ.get(f"RESILIENCE_OIDC_{name}", "").strip() or default


@functools.cache
def provider() -> Provider | None:
    """Return the provider that the `RESILIENCE_OIDC_*` settings describe, if any."""
    if not (issuer := _setting("ISSUER")):
        return None
    try:
        from authlib.integrations.django_client import OAuth
    except ImportError:
        raise SetupError("Single sign-on needs the `oidc` extra: pip install '.[oidc]'") from None
    groups = {
        role: {one.strip() for one in _setting(f"{role.upper()}S").split(",")} - {""}
        for role in Role
    }
    if not (_setting("CLIENT_ID") and config().console_url and any(groups.values())):
        raise SetupError(
            "Single sign-on needs RESILIENCE_OIDC_CLIENT_ID, RESILIENCE_CONSOLE_URL, and the "
            "groups of a role in RESILIENCE_OIDC_ADMINS, _OPERATORS or _VIEWERS."
        )
    client = OAuth().register(
        "sso",
        client_id=_setting("CLIENT_ID"),
        client_secret=_setting("CLIENT_SECRET") or None,
        server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": _setting("SCOPES", "openid profile email"),
            "code_challenge_method": "S256",
            "default_timeout": _TIMEOUT_SECONDS,
        },
    )
    return Provider(issuer, client, _setting("GROUPS_CLAIM", "groups"), groups)
