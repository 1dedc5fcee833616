"""The keys that sign checkpoints and sessions. They live in a file, never in the database."""

import hmac
import json
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

from nacl.bindings import crypto_sign, crypto_sign_open, crypto_sign_seed_keypair
from nacl.encoding import Base64Encoder
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from resilience.db.config import config
from resilience.db.object_store import write_atomically
from resilience.db.per_process import per_process
from resilience.errors import SetupError

_SIGNATURE_BYTES = 64
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_COMPACT = json.JSONEncoder(
    separators=(",", ":"), check_circular=False, default=lambda at: (at - _EPOCH) // _MICROSECOND
)


def message_of(label: str, fields: Sequence[object]) -> bytes:
    """Return the bytes to sign for a record.

    The label stops one kind of record from passing as another.
    """
    return _COMPACT.encode([label, *fields]).encode()


def id_of_key(public: bytes) -> str:
    """Return the short id by which records name a public key."""
    return sha256(public).hexdigest()[:16]


class PublicKeys:
    """A set of public keys, by id, that can verify signatures but not make them."""

    def __init__(self, keys: Iterable[bytes]) -> None:
        self.public = {id_of_key(key): key for key in keys}

    def knows(self, key_id: str) -> bool:
        return key_id in self.public

    def verifies(self, key_id: str, message: bytes, signature: str) -> bool:
        """Whether the signature of the message is valid for the key with that id."""
        try:
            signed = bytes.fromhex(signature) + message
            return crypto_sign_open(signed, self.public[key_id]) == message
        except (CryptoError, KeyError, ValueError):
            return False


class Keyring(PublicKeys):
    """The installation's signing keys and session secret.

    All the keys verify, and one signs. That is the first key, unless `active` names another.
    """

    def __init__(self, seeds: list[str], session_secret: str, active: str | None = None) -> None:
        pairs = [crypto_sign_seed_keypair(bytes.fromhex(seed)) for seed in seeds]
        super().__init__(public for public, _ in pairs)
        self.key_id = active if active and self.knows(active) else id_of_key(pairs[0][0])
        self._private = dict(pairs)[self.public[self.key_id]]
        self.seeds = seeds
        self.session_secret = session_secret

    def sign(self, message: bytes) -> str:
        """Return the active key's signature of the message, in hexadecimal."""
        return crypto_sign(message, self._private)[:_SIGNATURE_BYTES].hex()

    def keyed_hash(self, label: str, content: bytes) -> bytes:
        """Return an HMAC of the content, under a secret that is derived for this label."""
        return hmac.digest(self._secret_for(label), content, "sha256")

    def encrypt(self, text: str) -> str:
        """Encrypt a credential for storage, so that a copy of the database does not reveal it."""
        return self._box().encrypt(text.encode(), encoder=Base64Encoder).decode()

    def decrypt(self, sealed: str) -> str:
        return self._box().decrypt(sealed.encode(), encoder=Base64Encoder).decode()

    def _box(self) -> SecretBox:
        return SecretBox(self._secret_for("resilience.stored.1"))

    def _secret_for(self, label: str) -> bytes:
        return hmac.digest(self.session_secret.encode(), label.encode(), "sha256")


def keyring_path() -> Path:
    return config().home / "keyring.json"


def read_keyring(active: str | None = None) -> Keyring:
    """Read this host's keyring file, and create the file first if there is none."""
    path = keyring_path()
    try:
        if not path.exists():
            _write([secrets.token_hex(32)], secrets.token_urlsafe(48), replaces=False)
        content = json.loads(path.read_bytes())
        return Keyring(content["signing_keys"], content["session_secret"], active)
    except OSError as error:
        raise SetupError(f"The keyring cannot be opened: {error}") from None
    except (ValueError, LookupError, TypeError, CryptoError):
        raise SetupError(f"{path} is not a valid keyring. Restore it from a backup.") from None


def add_key() -> None:
    """Add a new key to this host's keyring file. It signs nothing until the database names it."""
    found = read_keyring()
    try:
        _write([*found.seeds, secrets.token_hex(32)], found.session_secret, replaces=True)
    except OSError as error:
        raise SetupError(f"The keyring cannot be written: {error}") from None


def _write(seeds: list[str], session_secret: str, *, replaces: bool) -> None:
    config().make_home()
    content = json.dumps({"signing_keys": seeds, "session_secret": session_secret}, indent=2)
    write_atomically(keyring_path(), content.encode(), replaces=replaces)


@dataclass
class _Loaded:
    keyring: Keyring
    # The active key's id and the file's modification time, as last read.
    seen: object = None


@per_process
def _loaded() -> _Loaded:
    from resilience.db.connections import off_thread

    return _Loaded(off_thread(_match_with_database))


def keyring() -> Keyring:
    """Return this host's keyring, after checking once that the database was signed with it."""
    return _loaded().keyring


def refresh_keyring() -> Keyring:
    """Return the keyring, read again if its file or the active key has changed.

    A file that is half copied, or that has lost a key, is ignored.
    """
    from resilience.db.models import Setting

    loaded, active = _loaded(), Setting.read(Setting.SIGNING_KEY)
    with suppress(OSError, SetupError):
        if (seen := (active, keyring_path().stat().st_mtime_ns)) != loaded.seen:
            found = read_keyring(active)
            if found.key_id == active and found.public.keys() >= loaded.keyring.public.keys():
                loaded.keyring = found
            loaded.seen = seen
    return loaded.keyring


def _match_with_database() -> Keyring:
    from resilience.db.models import Setting

    expected = Setting.read(Setting.SIGNING_KEY)
    return keyring_named(expected or Setting.claim(Setting.SIGNING_KEY, read_keyring().key_id))


def keyring_named(expected: str | None) -> Keyring:
    """Return this host's keyring, or raise `SetupError` if it lacks the expected key.

    If `expected` is None, any keyring is accepted.
    """
    if expected is None or keyring_path().exists():
        found = read_keyring(expected)
        if expected is None or found.knows(expected):
            return found
    state = "is another keyring, or an older one" if keyring_path().exists() else "is missing"
    raise SetupError(
        f"{config().describe()} is signed with key {expected}, but {keyring_path()} {state}. "
        "All hosts share one keyring: copy keyring.json there from the first host."
    )
