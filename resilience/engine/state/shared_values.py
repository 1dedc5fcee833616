"""Store a value once in a task, so that later rows only name it or copy ranges of it."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from resilience.authoring.encoding.growing_values import GrowingValues
from resilience.db.connections import off_thread
from resilience.db.records.checkpoints import Record
from resilience.db.records.delta_writer import (
    KINDS,
    SHORTEST_INPUT,
    SHORTEST_OUTPUT,
    WORTH_SHARING,
    DeltaWriter,
    Draft,
    Known,
)
from resilience.db.records.deltas import Source, is_delta
from resilience.db.records.ledger import Entry
from resilience.errors import ArchiveUnavailable, StoreUnavailable
from resilience.hashing import PrefixHash, digest, json_object_parts
from resilience.statuses import EffectState
from resilience.tasks.stored_values import INDIRECT, StoredValues

_QUICKLY_HASHED = 64 * 1024


class SharedValues:
    """The values that one pass knows its task to have stored."""

    def __init__(self, task_id: int) -> None:
        self.growing = GrowingValues()
        self._stored, self._reading = StoredValues(query=off_thread), threading.Lock()
        # Not a method, whose cycle would keep the values until a full garbage collection.
        self._checkpoints = DeltaWriter(partial(_read, self._stored, self._reading, task_id))
        # The ledger stays in the database when checkpoints are archived, so it copies from itself.
        self._effects = DeltaWriter()
        # By hash: where a value is stored, as (path, revision, argument or None).
        self._places: dict[str, tuple[str, int, str | None]] = {}
        self._hashes: dict[str, PrefixHash] = defaultdict(PrefixHash)
        # By place: the length of each long output that the pass has used, without what it repeats.
        self._new_lengths: dict[tuple[str, int], int] = {}

    @property
    def bytes(self) -> int:
        """An estimate of the memory that it takes, and that the workflow's long outputs do."""
        remembered = self._checkpoints.size + self.growing.size
        return remembered + sum(list(self._new_lengths.values()))

    def columns(
        self,
        kind: str,
        state: str,
        name: str,
        place: tuple[str, int],
        texts: Mapping[str, str],
        output: str,
    ) -> tuple[dict[str, Any], Callable[[], None]]:
        """Return the columns that hold a new checkpoint's values, and what to call once it commits.

        An argument that is already stored is named in `input_refs`. One that has grown is a delta.
        """
        self.growing.is_replaying = False
        draft, may_copy = Draft(self._checkpoints), kind in KINDS
        own, named, new = {}, {}, {}
        for argument, text in texts.items():
            if len(text) >= WORTH_SHARING and not (may_copy and draft.has_grown(text)):
                if found := self._places.get(content_hash := digest(text)):
                    named[argument] = found
                    continue
                new[content_hash] = (*place, argument)
            own[argument] = text
        columns: dict[str, Any] = {"input_refs": json.dumps(named) if named else ""}
        given, stored = draft.checkpoint(kind, state, place, json_object_parts(own), output)
        if len(output) > SHORTEST_OUTPUT:
            self._new_lengths[place] = len(stored)
        if is_delta(stored):
            columns["output_hash"], columns["size"] = self._hashes[name].of_text(output)

        def committed() -> None:
            draft.committed()
            self._places.update(new)

        return columns | {"input": given, "output": stored}, committed

    def note_output(self, record: Record) -> None:
        """Let later arguments name the output of a checkpoint that is committed and valid."""
        if record.size >= WORTH_SHARING:
            self._places[record.output_hash] = (record.path, record.revision, None)

    def note_reused(self, record: Record, texts: Mapping[str, str]) -> None:
        """Let later values copy from a valid checkpoint that was reused for these arguments."""
        if record.kind not in KINDS:
            return
        self.growing.is_replaying = True
        for argument, text in texts.items():
            if len(text) >= SHORTEST_INPUT and json.dumps(argument) not in record.input_refs:
                self._checkpoints.remember(Known(text, record.source("input"), offset=None))
        if record.size >= WORTH_SHARING:
            self._checkpoints.remember(Known(record.output, record.source("output")))

    def as_stored(self, entry: Entry) -> Entry:
        """Return a new entry of the ledger, with its arguments as they are to be stored."""
        if len(entry.arguments) < SHORTEST_INPUT:
            return entry
        stored = Draft(self._effects).value([entry.arguments], entry.source, SHORTEST_INPUT)
        return entry._replace(arguments=stored)

    def note_effect(self, entry: Entry) -> None:
        """Let later entries copy from one that was sent, whose arguments can no longer change."""
        is_long = len(entry.arguments) >= SHORTEST_INPUT and not is_delta(entry.arguments)
        if is_long and entry.sends and entry.state == EffectState.DONE:
            self._effects.remember(Known(entry.arguments, entry.source, is_growing=True))

    def with_output(self, record: Record) -> Record:
        """Return a checkpoint with its whole output."""
        stored = record.output
        if stored.startswith(INDIRECT):
            with self._reading:
                record = self._stored.with_output(record)
        if record.size > SHORTEST_OUTPUT:
            self._new_lengths[record[1:3]] = len(stored) if is_delta(stored) else record.size
        return record

    def output_hash(self, record: Record) -> str:
        """Return the SHA-256 of a whole output. Only what follows the step's last one is hashed."""
        if record.size < _QUICKLY_HASHED:
            return digest(record.output)
        return self._hashes[record.name].of_text(record.output)[0]

    def input_of(self, record: Record) -> str:
        """Return the JSON object of all of a checkpoint's arguments."""
        with self._reading:
            return self._stored.input_of(record)


def _read(stored: StoredValues, lock: threading.Lock, task_id: int, source: Source) -> str:
    # Without it, the new value is only stored whole.
    with suppress(StoreUnavailable, ArchiveUnavailable), lock:
        return stored.read(task_id, source)
    return ""
