"""The keys that sign checkpoints and sessions. They live in a file, never in the database."""

import hmac
import json
import os
import secrets
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

from nacl.bindings import crypto_sign, crypto_sign_open, crypto_sign_seed_keypair
from nacl.encoding import Base64Encoder
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from resilience.policy.errors import SetupError
from resilience.store.config import config
from resilience.store.process import per_process

_SIGNATURE_BYTES = 64
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_COMPACT = json.JSONEncoder(separators=(",", ":"), default=lambda at: (at - _EPOCH) // _MICROSECOND)


def message_of(label: str, fields: Sequence[object]) -> bytes:
    """What gets signed. The label stops one kind of record from passing for another."""
    return _COMPACT.encode([label, *fields]).encode()


class Keyring:
    """The last key signs; all of them verify."""

    def __init__(self, seeds: list[str], session_secret: str) -> None:
        pairs = [crypto_sign_seed_keypair(bytes.fromhex(seed)) for seed in seeds]
        self._public = {sha256(public).hexdigest()[:16]: public for public, _ in pairs}
        self._private = pairs[-1][1]
        self.key_id = list(self._public)[-1]
        self.session_secret = session_secret

    def encrypt(self, text: str) -> str:
        """For a stored credential, so that a copy of the database does not give it away."""
        return self._box().encrypt(text.encode(), encoder=Base64Encoder).decode()

    def decrypt(self, sealed: str) -> str:
        return self._box().decrypt(sealed.encode(), encoder=Base64Encoder).decode()

    def _box(self) -> SecretBox:
        return SecretBox(
            hmac.digest(self.session_secret.encode(), b"resilience.stored.1", "sha256")
        )

    def knows(self, key_id: str) -> bool:
        return key_id in self._public

    def sign(self, message: bytes) -> str:
        return crypto_sign(message, self._private)[:_SIGNATURE_BYTES].hex()

    def verifies(self, key_id: str, message: bytes, signature: str) -> bool:
        try:
            return crypto_sign_open(bytes.fromhex(signature) + message, self._public[key_id]) == (
                message
            )
        except (CryptoError, KeyError, ValueError):
            return False


def keyring_path() -> Path:
    return config().home / "keyring.json"


def read_keyring() -> Keyring:
    """This host's keyring, created if it has none."""
    path = keyring_path()
    try:
        if not path.exists():
            _create(path)
        content = json.loads(path.read_bytes())
        return Keyring(content["signing_keys"], content["session_secret"])
    except OSError as error:
        raise SetupError(f"The keyring cannot be opened: {error}") from None
    except (ValueError, LookupError, TypeError, CryptoError):
        raise SetupError(f"{path} is not a valid keyring. Restore it from a backup.") from None


def _create(path: Path) -> None:
    content = {"signing_keys": [secrets.token_hex(32)], "session_secret": secrets.token_urlsafe(48)}
    with tempfile.NamedTemporaryFile("w", dir=config().make_home()) as draft:
        json.dump(content, draft, indent=2)
        draft.flush()
        os.fsync(draft.fileno())
        try:
            # Unlike a rename, a link never replaces the keyring of a process that got there first.
            os.link(draft.name, path)
        except FileExistsError:
            return
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


@per_process
def keyring() -> Keyring:
    """This host's keyring, once it is known to be the one that the database was signed with."""
    from resilience.store.setup import off_thread

    return off_thread(_match_with_database)


def _match_with_database() -> Keyring:
    from resilience.store.models import Setting

    expected = Setting.read(Setting.SIGNING_KEY)
    if expected is None or keyring_path().exists():
        found = read_keyring()
        expected = expected or Setting.claim(Setting.SIGNING_KEY, found.key_id)
        if found.knows(expected):
            return found
    state = "is another keyring" if keyring_path().exists() else "is missing"
    raise SetupError(
        f"{config().describe()} is signed with key {expected}, but {keyring_path()} {state}. "
        "All hosts share one keyring: copy keyring.json there from the first host."
    )
