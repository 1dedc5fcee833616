"""Read the inputs that a task has stored, and compare them with a call whose hash is another."""

from collections.abc import Callable
from contextlib import suppress

from resilience.authoring.contracts import Arguments
from resilience.authoring.encoding.same_input import Strictness
from resilience.db.database import database
from resilience.db.records.checkpoints import Record
from resilience.db.records.ledger import Entry
from resilience.engine.state.claimed_task import ClaimedTask
from resilience.engine.state.step_scope import StepScope
from resilience.hashing import members
from resilience.statuses import UndoState

_READ_INPUT = """
    SELECT input FROM resilience_checkpoint WHERE task_id = $1 AND path = $2 AND revision = $3"""


def of_checkpoint(task: ClaimedTask, record: Record) -> dict[str, str] | None:
    """Return the text of each of a checkpoint's arguments, or None if they cannot be read.

    No signature covers them. Check them against the signed hash, as `is_same` does.
    """

    def read() -> str:
        [(stored,)] = database().execute(_READ_INPUT, record[:3])
        return task.values.input_of(record._replace(input=stored))

    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return members(task.persist(read))
    return None


def strictness_of(task: ClaimedTask, record: Record | Entry) -> Strictness:
    """Return how exactly a record's input was stored."""
    if not record.follows:
        return Strictness.JSON
    # An edit or a fork signs an input again, which release 0.3.0 may have stored.
    is_copy = task.claim.counterpart_id or (
        record.author if isinstance(record, Record) else record.fate == UndoState.KEPT
    )
    return Strictness.CLASSES if is_copy else Strictness.EXACT


def is_same(task: ClaimedTask, record: Record, arguments: Arguments) -> bool:
    """Whether a checkpoint was made for the same input as a call has."""
    if record.input_hash == arguments.hash:
        return True
    texts = of_checkpoint(task, record)
    return (
        texts is not None
        and record.input_hash in arguments.hashes_of(texts)
        and arguments.difference(texts, strictness_of(task, record)) is None
    )


def hash_in_ledger(
    scope: StepScope,
    path: str,
    name: str,
    call_hash: str,
    arguments: Arguments,
    texts_of: Callable[[Entry], dict[str, str] | None] = lambda entry: members(entry.arguments),
) -> str:
    """Return the hash under which the ledger has this call, or `call_hash` if it has none.

    `texts_of` returns the arguments that an entry's signature vouches for.
    """
    ledger = scope.ledger

    def is_same(entry: Entry) -> bool:
        texts = texts_of(entry)
        strictness = strictness_of(scope.task, entry)
        return texts is not None and arguments.difference(texts, strictness) is None

    def plain_hash(entry: Entry) -> str:
        if entry.key not in ledger.plain_hashes:
            ledger.plain_hashes[entry.key] = arguments.plain_hash(texts_of(entry) or {})
        return ledger.plain_hashes[entry.key]

    own = ledger.unclaimed_at(path, name)
    if own and (own.input_hash == call_hash or is_same(own)):
        return own.input_hash
    others = ledger.unclaimed(name)
    if not others or any(entry.input_hash == call_hash for entry in others):
        return call_hash
    # Comparing each new call in full with each entry would take too long in a large `map`.
    wanted = arguments.plain_hash(arguments.texts)
    alike = (entry for entry in others if plain_hash(entry) == wanted)
    return next((entry.input_hash for entry in alike if is_same(entry)), call_hash)
