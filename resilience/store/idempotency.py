"""Derive idempotency keys.

They are not random, so that a target knows a key again when the database has forgotten its effect.
The keyring hides what a key came from, and the store's salt keeps apart the keys of two stores.
"""

import functools
import json
import secrets
from hashlib import blake2b

from resilience.store import statements
from resilience.store.database import database
from resilience.store.keyring import keyring
from resilience.store.models import Setting


def derive(*source: object) -> str:
    return blake2b(json.dumps(source).encode(), key=secret(), digest_size=16).hexdigest()


@functools.cache
def secret() -> bytes:
    salt = database().execute(statements.READ_SETTING, (Setting.SALT,))
    return keyring().keyed_hash("resilience.idempotency.1", json.dumps(salt).encode())


def renew_salt() -> None:
    """For a test's store that has been emptied: its next effects are new to every target."""
    Setting.write(Setting.SALT, secrets.token_hex(16))
    secret.cache_clear()
