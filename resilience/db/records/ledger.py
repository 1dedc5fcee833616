"""Ledger entries as plain, signed records, and the statements that read and write them."""

import functools
import json
from datetime import datetime
from hashlib import blake2b
from itertools import chain
from typing import Any, NamedTuple

from resilience.db import statements
from resilience.db.database import Duplicate, database
from resilience.db.keyring import keyring, message_of
from resilience.db.records.deltas import Expander, Source, is_delta
from resilience.db.records.hash_chain import Link, name_of
from resilience.db.statements import columns, running_fence
from resilience.hashing import digest
from resilience.statuses import OUTCOME_OPEN, EffectState, UndoState

# The setting that makes one installation's idempotency keys differ from another's.
SALT_SETTING = "idempotency_salt"


class Entry(NamedTuple):
    """The columns of one side effect in the ledger. The signature covers all the other columns."""

    task_id: int
    key: str
    sequence: int
    kind: str
    name: str
    path: str
    input_hash: str
    sagas: str
    trace_id: str
    arguments: str
    first_sent_at: datetime
    sent_at: datetime
    lands_by_at: datetime
    ended_at: datetime | None = None
    undoes: str = ""
    state: str = EffectState.NOT_DONE.value
    fate: str = UndoState.IN_EFFECT.value
    undone_by: str = ""
    sends: int = 0
    doubted: int = 0
    worker_id: str = ""
    problem: str = ""
    author: str = ""
    reason: str = ""
    business_key: str = ""
    lock: str | None = None
    borrowed_by: str = ""
    entity: str = ""
    move: int | None = None
    move_from: str = ""
    move_to: str = ""
    output: str = "null"
    key_id: str = ""
    signature: str = ""
    # Release 0.3.0 had none of these. An entry that it signed has a revision of 0.
    revision: int = 0
    follows: str = ""
    approval: str = ""
    business_hash: str = ""

    @property
    def approval_key(self) -> str:
        """The `effect_key` of its approval. In 0.3.0, an effect took that as its own key."""
        return self.approval or self.key

    @property
    def link(self) -> Link:
        """The entry's link in its task's hash chain."""
        name = name_of(f"effect {self.key} {self.follows}")
        return Link(name, self.follows, self.path, self.revision)

    @property
    def source(self) -> Source:
        """The name by which a delta copies from the entry's arguments."""
        return "arguments", self.key

    @property
    def awaits_outcome(self) -> bool:
        """Whether the side effect was sent and its outcome is not known yet."""
        return self.state in OUTCOME_OPEN

    @property
    def is_undone(self) -> bool:
        return self.fate == UndoState.UNDONE

    @property
    def may_be_in_effect(self) -> bool:
        """Whether the side effect has or may have happened, and has not been undone."""
        return self.kind != "undo" and self.state != EffectState.NOT_DONE and not self.is_undone

    @property
    def is_in_effect(self) -> bool:
        """Whether the side effect has surely happened, and has not been undone."""
        return self.may_be_in_effect and self.state == EffectState.DONE

    @property
    def child_identity(self) -> str:
        """The identity of the child task, for an entry of the kind `child`."""
        return self.output.strip('"')

    @property
    def is_erased(self) -> bool:
        """Whether the entry's task was erased, so that it is kept only for what it reserves."""
        return not self.task_id

    @property
    def message(self) -> bytes:
        """The bytes that the signature covers."""
        fields: list[object] = list(self[:_SIGNATURE])
        # Ed25519 hashes its message twice, and more slowly than SHA-256 does once.
        fields[_ARGUMENTS], fields[_OUTPUT] = digest(self.arguments), digest(self.output)
        if any(later := self[_SIGNATURE + 1 :]):
            return message_of("resilience.effect.2", [*fields, *later])
        return message_of("resilience.effect.1", fields)

    @property
    def has_valid_signature(self) -> bool:
        """Whether the signature is valid."""
        return keyring().verifies(self.key_id, self.message, self.signature)

    def changed(self, **changes: Any) -> "Entry":
        """Return a signed copy with these changes and the next revision.

        An effect that did not happen, or is undone, frees what it reserved.
        """
        if changes.get("state") == EffectState.NOT_DONE:
            changes.update(lock=None, move=None, doubted=0)
        if changes.get("fate") == UndoState.UNDONE:
            changes.update(lock=None)
        keys = keyring()
        unsigned = self._replace(**changes, key_id=keys.key_id, revision=self.revision + 1)
        return unsigned._replace(signature=keys.sign(unsigned.message))

    def difference(self, newer: "Entry") -> dict[str, Any]:
        """Return the columns in which `newer` differs, with their new values."""
        return {k: new for k, old, new in zip(self._fields, self, newer, strict=True) if old != new}


class Fence(NamedTuple):
    """What must still be true of a running task for its write to the ledger to be stored."""

    epoch: int
    # Whether no fork may have made the task ask for approval before its effects.
    unforked: bool = False


_ARGUMENTS, _OUTPUT, _SIGNATURE = map(Entry._fields.index, ("arguments", "output", "signature"))
# The table has the same defaults, so an insert names only the columns that differ from them.
_BLANK = Entry._make(Entry._field_defaults.get(name) for name in Entry._fields)
_SELECT = f"SELECT {columns(Entry)} FROM resilience_effect"
_ARGUMENTS_OF_TASK = 'SELECT "key", arguments FROM resilience_effect WHERE task_id = $1'
# The second condition matches the partial index.
_KEYS_UNDER = """
    SELECT "key" FROM resilience_effect WHERE business_hash = $1 AND business_hash > ''"""


@functools.cache
def _insert(names: tuple[str, ...], unforked: bool) -> str:
    places = ", ".join(f"${n}" for n in range(1, len(names) + 1))
    return f"""
    INSERT INTO resilience_effect ("{'", "'.join(names)}")
    SELECT {places} WHERE {running_fence(1, len(names) + 1, unforked=unforked)} RETURNING id"""


@functools.cache
def _update(names: tuple[str, ...], fenced: bool, unforked: bool) -> str:
    changes = ", ".join(f'"{name}" = ${n}' for n, name in enumerate(names, 4))
    fence = f"AND {running_fence(1, len(names) + 4, unforked=unforked)}" if fenced else ""
    return f"""
    UPDATE resilience_effect SET {changes}
    WHERE task_id = $1 AND "key" = $2 AND signature = $3 {fence} RETURNING id"""


def write(old: Entry | None, new: Entry, fence: Fence | None) -> bool:
    """Insert an entry, or replace `old` with it, and return whether it was stored.

    It is not stored if the fence refuses it, `old` has changed, or another effect has its
    reservation.
    """
    epoch, unforked = ((fence.epoch,), fence.unforked) if fence else ((), False)
    try:
        if old is None:
            given = _BLANK.difference(new)
            statement, values = _insert(tuple(given), unforked), (*given.values(), *epoch)
        else:
            changes = old.difference(new)
            statement = _update(tuple(changes), bool(epoch), unforked)
            values = (old.task_id, old.key, old.signature, *changes.values(), *epoch)
        return bool(database().execute(statement, values))
    except Duplicate:
        return False


def of_task(task_id: int) -> list[Entry]:
    """Return a task's ledger, oldest entry first."""
    return _read("task_id = $1 ORDER BY id", task_id)


def by_key(task_id: int, key: str) -> Entry | None:
    """Return the task's entry that has this idempotency key, if there is one."""
    return next(iter(_read('task_id = $1 AND "key" = $2', task_id, key)), None)


def holder_of(lock: str) -> Entry | None:
    """Return the entry that reserves a business key's `lock`, if there is one."""
    return next(iter(_read('"lock" = $1', lock)), None)


def keys_under(business_hash: str) -> set[str]:
    """Return the idempotency keys of all the effects that have ever had this business key."""
    return {key for (key,) in database().execute(_KEYS_UNDER, (business_hash,))}


def last_move(entity: str) -> Entry | None:
    """Return the entry that made the latest state machine move of an entity, if there is one."""
    found = (
        _read("entity = $1 AND move IS NOT NULL ORDER BY move DESC LIMIT 1", name)
        for name in (entity, erased_name(entity))
    )
    return max(chain.from_iterable(found), key=lambda entry: entry.move or 0, default=None)


def erased_name(entity: str) -> str:
    """Return the hashed name under which an entity's moves are kept after an erasure."""
    return f"erased {digest(entity)}"


def _read(condition: str, *values: object) -> list[Entry]:
    """Return some entries of one task, each with its whole arguments."""
    found = [Entry(*row) for row in database().execute(f"{_SELECT} WHERE {condition}", values)]
    if not any(is_delta(entry.arguments) for entry in found):
        return found
    stored = database().execute(_ARGUMENTS_OF_TASK, (found[0].task_id,))
    expand = Expander.over({("arguments", key): text for key, text in stored}).expand
    return [entry._replace(arguments=expand(entry.arguments, entry.source)) for entry in found]


def derive(*source: object) -> str:
    """Return an idempotency key for these values, which is unique to this installation."""
    return blake2b(json.dumps(source).encode(), key=secret(), digest_size=16).hexdigest()


@functools.cache
def secret() -> bytes:
    """Return the installation's secret for deriving idempotency keys."""
    salt = database().execute(statements.READ_SETTING, (SALT_SETTING,))
    return keyring().keyed_hash("resilience.idempotency.1", json.dumps(salt).encode())
