"""Derive idempotency keys.

They are not random, so that a target knows a key again when the database has forgotten its effect.
The keyring hides what a key came from, and the store's salt keeps apart the keys of two stores.
"""

import functools
import json
import secrets

from resilience.store import statements
from resilience.store.database import database
from resilience.store.keyring import keyring
from resilience.store.models import Setting


def derive(*source: object) -> str:
    content = json.dumps([salt(), *source]).encode()
    return keyring().keyed_hash("resilience.idempotency.1", content)[:16].hex()


@functools.cache
def salt() -> str:
    return "".join(row[0] for row in database().execute(statements.READ_SETTING, (Setting.SALT,)))


def renew_salt() -> None:
    """For a test's store that has been emptied: its next effects are new to every target."""
    Setting.write(Setting.SALT, secrets.token_hex(16))
    salt.cache_clear()
