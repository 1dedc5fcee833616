"""List the public keys, and rotate the signing key."""

import time
from dataclasses import dataclass

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.db import connections
from resilience.db.keyring import add_key, keyring_path, refresh_keyring
from resilience.db.locks import exclusive
from resilience.db.models import Setting, Worker
from resilience.errors import Conflict, Forbidden

# How long a rotation waits for the workers to report the new key: a few heartbeats.
_PATIENCE_SECONDS = 3.0


@dataclass(frozen=True)
class PublicKey:
    """The public half of a signing key, and whether the key is in use."""

    id: str
    # Ed25519, in hexadecimal.
    public_key: str
    # `retired`, which only verifies; `signing`; or `next`, which waits to reach every host.
    state: str


def list_keys(actor: Actor) -> list[PublicKey]:
    """Return every public key in the keyring, oldest first."""
    actor.require(Role.VIEWER)
    keys = refresh_keyring()
    signing = list(keys.public).index(keys.key_id)
    return [
        PublicKey(
            key_id, key.hex(), "retired" if n < signing else "next" if n > signing else "signing"
        )
        for n, (key_id, key) in enumerate(keys.public.items())
    ]


def rotate_key(actor: Actor, reason: str = "") -> PublicKey:
    """Add a signing key, switch to it, and return it.

    The new key signs only once every worker has it. Otherwise, workers could not verify each
    other's checkpoints, and would hold those tasks.
    """
    actor.require(Role.ADMIN)
    if not actor.is_local:
        raise Forbidden("A key is rotated on a host, since that changes the host's keyring file.")
    reason = check_reason(reason)
    with exclusive("schema"):
        if (old := list_keys(actor))[-1].state == "signing":
            add_key()
        new, give_up_at = list_keys(actor)[-1], time.monotonic() + _PATIENCE_SECONDS
        lacking = Worker.alive().exclude(key_ids__contains=new.id).values_list("host", flat=True)
        while hosts := sorted(set(lacking.all())):
            if time.monotonic() > give_up_at:
                raise Conflict(
                    f"Key {new.id} is now in {keyring_path()}, and does not sign yet. Copy that "
                    f"file to every host, and rotate again. It is not yet on: {', '.join(hosts)}."
                )
            time.sleep(0.1)
        before = {"key": next(one.id for one in old if one.state == "signing")}
        with connections.atomic():
            Setting.write(Setting.SIGNING_KEY, new.id)
            audit(actor, "rotate key", reason=reason, before=before, after={"key": new.id})
    return list_keys(actor)[-1]
