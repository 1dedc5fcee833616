"""The signature on a task's own row. It covers the input, the output and the chain's heads."""

import json
from contextlib import suppress
from typing import NamedTuple

from resilience.db.connections import off_thread
from resilience.db.keyring import PublicKeys, keyring, message_of, refresh_keyring
from resilience.errors import Untrusted
from resilience.hashing import digest, value_named_by


class Signed(NamedTuple):
    """The values that a task's signature covers."""

    input_digest: str
    output_digest: str = ""
    # The heads of its chain. Empty until its first pass ends, or an operator changes it.
    follows: str = ""
    # The problems in its chain that an admin has accepted, or that an erasure has left.
    accepted: str = ""


class SignedTask(NamedTuple):
    """The columns that a task's signature is bound to, and that signature."""

    id: int
    identity: str
    workflow: str
    subject: str | None
    # A JSON list: the fields of `Signed`, the key's id, and the signature proper.
    signature: str

    @classmethod
    def of(cls, task: object) -> "SignedTask":
        """Build one from a task's model, or from any row that has these columns."""
        return cls._make(getattr(task, name) for name in cls._fields)

    def sign(self, signed: Signed) -> str:
        """Return the text for the task's `signature` column that covers these values."""
        keys = keyring()
        return json.dumps([*signed, keys.key_id, keys.sign(self._message(signed, keys.key_id))])

    def verified(self, keys: PublicKeys | None = None) -> Signed | None:
        """Return the values that the signature covers, or None if it is not valid."""
        with suppress(ValueError, TypeError, RecursionError):
            *fields, key_id, signature = json.loads(self.signature)
            signed = Signed(*fields)
            if (keys or _keys_with(key_id)).verifies(
                key_id, self._message(signed, key_id), signature
            ):
                return signed
        return None

    def covers(self, given: str | None = None, output: str | None = None) -> bool:
        """Whether the signature covers this input and this output. A value of None is skipped."""
        signed = self.verified()
        return (
            signed is not None
            and (given is None or digest_of(given) == signed.input_digest)
            and (output is None or digest_of(output) == signed.output_digest)
        )

    def check(self, given: str | None = None, output: str | None = None) -> None:
        """Raise `Untrusted` unless the signature covers this input and this output."""
        if not self.covers(given, output):
            raise Untrusted(
                f"The {'output' if given is None else 'input'} of task {self.id} does not match "
                f"its signature, so it cannot be trusted. Run `resilience verify {self.id}`."
            )

    def _message(self, signed: Signed, key_id: str) -> bytes:
        # A task is first signed before it has an id.
        number = self.id if signed.follows else 0
        return message_of("resilience.task.1", [number, *self[1:-1], *signed, key_id])


def digest_of(stored: str | None) -> str:
    """Return the SHA-256 of a value, whether its column holds the value or names its blob."""
    return "" if stored is None else value_named_by(stored) or digest(stored)


def _keys_with(key_id: str) -> PublicKeys:
    """Return the keyring, read again if it lacks the key.

    A program that only waits for results has no heartbeat to tell it of a new key.
    """
    return keyring() if keyring().knows(key_id) else off_thread(refresh_keyring)
