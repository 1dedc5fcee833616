"""A checkpoint as a plain record, and the signature that binds its content to its place."""

from datetime import datetime
from enum import StrEnum
from hashlib import sha256
from typing import Any, NamedTuple

from resilience.db.keyring import Keyring, PublicKeys, message_of
from resilience.db.records.deltas import Source, is_delta
from resilience.db.records.hash_chain import Link, name_of
from resilience.statuses import CheckpointState


class Record(NamedTuple):
    """The columns of a checkpoint. The signature covers the columns before it, and the last two."""

    task_id: int
    path: str
    revision: int
    kind: str
    name: str
    version: str
    schema_version: int
    state: str
    degraded: str
    effects: str
    author: str
    reason: str
    trace_id: str
    input_hash: str
    output_hash: str
    attempt: int
    key_id: str
    started_at: datetime
    created_at: datetime
    signature: str
    size: int
    output: str
    input: str
    input_refs: str
    details: str = ""
    # Empty only in a checkpoint that release 0.3.0 signed.
    follows: str = ""

    @property
    def link(self) -> Link:
        """The checkpoint's link in its task's hash chain."""
        # Damage to a column that is not named here only makes the step run again.
        place = f"{self.signature} {self.revision} {self.kind} {bool(self.author)}"
        return Link(name_of(f"{place} {self.follows}\n{self.path}"), self.follows, self.path)

    def source(self, column: str) -> Source:
        """Return the name by which a delta copies from this checkpoint's `input` or `output`."""
        return column, self.path, self.revision

    @property
    def is_edit(self) -> bool:
        """Whether an operator wrote this revision's output."""
        return bool(self.author) and self.state != CheckpointState.VOID


class Verdict(StrEnum):
    """The result of verifying a checkpoint. A bad result's value explains it to a person."""

    VALID = "valid"
    CHANGED = "its content does not match its hash"
    FORGED = "its signature does not match its content and place"
    UNKNOWN_KEY = "it is signed with a key that this keyring lacks"


_SIGNED = Record._fields.index("signature")


def signed_message(record: Record) -> bytes:
    """Return the bytes that a checkpoint's signature covers."""
    if record.follows:
        return message_of("resilience.checkpoint.2", (*record[:_SIGNED], *record[-2:]))
    return message_of("resilience.checkpoint.1", record[:_SIGNED])


def is_signed(keyring: PublicKeys, record: Record) -> bool:
    """Whether a checkpoint's signature is valid. This needs no output, and does not check one."""
    return keyring.verifies(record.key_id, signed_message(record), record.signature)


def seal(keyring: Keyring, **fields: Any) -> Record:
    """Return a signed checkpoint with these columns. Its hash, size and key are filled in here.

    An output that is a delta must come with the hash and the size of its whole text.
    """
    if not is_delta(fields["output"]):
        content = fields["output"].encode()
        fields.update(output_hash=sha256(content).hexdigest(), size=len(content))
    fields.update(key_id=keyring.key_id, signature="")
    unsigned = Record(**fields)
    signature = keyring.sign(signed_message(unsigned))
    # Faster than `_replace`, which shows in the time of a step.
    return Record._make((*unsigned[:_SIGNED], signature, *unsigned[_SIGNED + 1 :]))


def voided(
    previous: Record, moment: datetime, author: str, reason: str, attempts: int = 0
) -> dict[str, Any]:
    """Return the columns of an empty revision that replaces `previous`, so its step runs again."""
    blank = {"state": CheckpointState.VOID.value, "output": "null", "input": "{}"}
    blank |= {
        "input_refs": "",
        "effects": "",
        "details": "",
        "degraded": "",
        "author": author,
        "reason": reason,
    }
    when = {"attempt": attempts, "started_at": moment, "created_at": moment}
    return {**previous._asdict(), **blank, **when, "revision": previous.revision + 1}


def verify(keyring: PublicKeys, record: Record, found_hash: str = "") -> Verdict:
    """Check a checkpoint's key, signature and whole output, whose hash may be given."""
    if not keyring.knows(record.key_id):
        return Verdict.UNKNOWN_KEY
    if not is_signed(keyring, record):
        return Verdict.FORGED
    if (found_hash or sha256(record.output.encode()).hexdigest()) != record.output_hash:
        return Verdict.CHANGED
    return Verdict.VALID
