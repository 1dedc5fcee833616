"""Reads the whole text of stored values, which may be deltas, blobs or archived.

Whatever needs the input or the output of a checkpoint, or the arguments of a side effect, reads it
through `StoredValues`.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from django.db.models import Q, TextField
from django.db.models.functions import Cast

from resilience.archive.restoring import archived_records
from resilience.db import blobs
from resilience.db.models import Checkpoint, Effect
from resilience.db.queries import among
from resilience.db.records import deltas
from resilience.db.records.checkpoints import Record
from resilience.db.records.deltas import Expander, Source, is_delta
from resilience.db.records.ledger import Entry
from resilience.hashing import VALUE_PREFIX, json_object, members

# A stored value that begins with one of these is a blob's name or a delta, and not JSON.
INDIRECT = (VALUE_PREFIX, deltas.PREFIX)
_MOST_CHARACTERS = 128 * 1024 * 1024

# Runs a function that uses the ORM, and returns its result.
Query = Callable[[Callable[[], Any]], Any]


class StoredValues:
    """Reads the values of any tasks. Use one object for many values, since it keeps what it loads.

    `archived` saves reading the archive again. It has all the checkpoints of its tasks, or none.
    """

    def __init__(self, archived: Iterable[Record] = (), query: Query = lambda work: work()) -> None:
        self._query = query
        self._expanders: dict[int, Expander] = {}
        self._size = 0
        self._archived: dict[int, list[Record]] = defaultdict(list)
        for record in archived:
            self._archived[record.task_id].append(record)

    def expand(self, task_id: int, stored: str, source: Source) -> str:
        """Return the whole text of a stored value. If a part is lost, no hash will match it."""
        stored = blobs.fetch(stored, or_name=True)
        return self._expander(task_id).expand(stored, source) if is_delta(stored) else stored

    def read(self, task_id: int, source: Source) -> str:
        """Return the whole text of the value at a source, or "" if there is none."""
        return self._expander(task_id).read([source]).get(source, "")

    def with_output(self, record: Record) -> Record:
        """Return a checkpoint with its whole output."""
        output = self.expand(record.task_id, record.output, record.source("output"))
        return record if output is record.output else record._replace(output=output)

    def input_of(self, record: Record) -> str:
        """Return the JSON object of all of a checkpoint's arguments, unless it is damaged."""
        own = self.expand(record.task_id, record.input, record.source("input"))
        if not record.input_refs:
            return own
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            texts, named = {}, json.loads(record.input_refs)
            sources = {
                name: ("input" if argument else "output", path, revision)
                for name, (path, revision, argument) in named.items()
            }
            found = self._expander(record.task_id).read(set(sources.values()))
            # The checkpoint of a child task that was erased is gone.
            for name in (name for name in named if sources[name] in found):
                text, argument = found[sources[name]], named[name][2]
                texts[name] = members(text).get(argument, "null") if argument else text
            others = json_object(texts)
            return others if own == "{}" else f"{own[:-1]},{others[1:]}" if texts else own
        return own

    def arguments_of(self, task_id: int, key: str, stored: str) -> str:
        """Return the whole arguments of the side effect with this key."""
        is_whole = not is_delta(stored)
        return stored if is_whole else self._expander(task_id).expand(stored, ("arguments", key))

    def with_arguments(self, entry: Entry) -> Entry:
        """Return an entry of the ledger with its whole arguments."""
        arguments = self.arguments_of(entry.task_id, entry.key, entry.arguments)
        return entry if arguments is entry.arguments else entry._replace(arguments=arguments)

    def _expander(self, task_id: int) -> Expander:
        if self._size > _MOST_CHARACTERS:
            self._expanders, self._size = {}, 0
        if task_id not in self._expanders:
            self._expanders[task_id] = Expander(partial(self._load, task_id))
        return self._expanders[task_id]

    def _load(
        self, task_id: int, wanted: Collection[Source], with_deltas: bool
    ) -> Mapping[Source, str]:
        found = self._query(partial(self._stored, task_id, wanted, with_deltas))
        self._size += sum(map(len, found.values()))
        return {
            source: blobs.fetch(text, or_name=True) if source in wanted else text
            for source, text in found.items()
            if source in wanted or is_delta(text)
        }

    def _stored(
        self, task_id: int, wanted: Collection[Source], with_deltas: bool
    ) -> dict[Source, str]:
        def chosen(place: str, *columns: str) -> Q:
            named = Q((f"{place}__in", among({source[1] for source in wanted})))
            begin = ((f"{name}__startswith", deltas.PREFIX) for name in columns if with_deltas)
            return Q(named, *begin, _connector=Q.OR) & Q(task_id=task_id)

        if all(source[0] == "arguments" for source in wanted):
            effects = Effect.objects.filter(chosen("key", "arguments"))
            return {("arguments", k): text for k, text in effects.values_list("key", "arguments")}
        rows: Iterable[Any] = ()
        if task_id not in self._archived:
            # The casts keep a large value in the archive until it is needed.
            values = (Cast(name, TextField()) for name in ("input", "output"))
            checkpoints = Checkpoint.objects.filter(chosen("path", "input", "output"))
            rows = list(checkpoints.values_list("path", "revision", *values))
            if not rows and (archived := archived_records([task_id])):
                self._archived[task_id] = archived
        if task_id in self._archived:
            rows = map(attrgetter("path", "revision", "input", "output"), self._archived[task_id])
        return {
            (column, path, revision): text
            for path, revision, *texts in rows
            for column, text in zip(("input", "output"), texts, strict=True)
        }
