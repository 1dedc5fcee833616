"""Records when an API key changes, so that an incident can name that change.

Only a fingerprint of each current key is stored. It is an HMAC under the keyring's secret, which is
not in the database. It is also so short that countless other keys have the same one.
"""

import json
import time
from datetime import timedelta

from resilience.db import connections
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.models import KeyChange, KeyFingerprint
from resilience.dependencies.keys_in_use import KeyRead, unreported

_FINGERPRINT_BYTES = 3
_CHANGES_KEPT = timedelta(days=90)
# A read is dated a little early, so that it comes before a failure that follows it at once.
_CLOCK_ERROR_SECONDS = 0.05


def record_key_changes() -> None:
    """Compare the keys that this process has newly read with the stored fingerprints."""
    while True:
        try:
            read = unreported.popleft()
        except IndexError:
            return
        try:
            _record(read)
        except Exception:
            unreported.appendleft(read)
            raise


def _record(read: KeyRead) -> None:
    place, age = read.place._asdict(), time.monotonic() - read.read_at + _CLOCK_ERROR_SECONDS
    read_at = now() - timedelta(seconds=age)
    # With the place in the hash, nobody can see that two places have the same key.
    digest = keyring().keyed_hash("resilience.key.1", json.dumps([read.place, read.texts]).encode())
    current = {"fingerprint": digest[:_FINGERPRINT_BYTES].hex()}
    with connections.atomic():
        KeyFingerprint.objects.get_or_create(**place, defaults=current)
        if KeyFingerprint.objects.filter(**place).exclude(**current).update(**current):
            KeyChange.objects.create(**place, is_missing=not any(read.texts), used_at=read_at)
            KeyChange.objects.filter(used_at__lt=read_at - _CHANGES_KEPT).delete()
