"""What earlier passes left behind, read once at the start of a pass."""

from collections import defaultdict
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from resilience.policy import paths
from resilience.store import statements
from resilience.store.checkpoints import Record
from resilience.store.database import database

_PRELOADED_BYTES = 16 * 1024


class Spent(NamedTuple):
    """The attempts made so far, and the last one's failure. No `retry_at` means no retry."""

    attempts: int
    retry_at: datetime | None
    error_type: str
    message: str
    cause: str


class History:
    def __init__(self) -> None:
        # The newest revision at each path. `output` is None where it is not held in memory.
        self.latest: dict[str, Record] = {}
        # By a step's path or an effect's key, and the revision being attempted.
        self.attempts: dict[tuple[str, int], Spent] = {}

    @classmethod
    def load(cls, task_id: int, repairs: int) -> "History":
        history = cls()
        for row in database().execute(statements.READ_HISTORY, (task_id, _PRELOADED_BYTES)):
            record = Record(*row)
            history.latest[record.path] = record
        spent = database().execute(statements.READ_ATTEMPTS, (task_id, repairs))
        history.attempts = {(place, revision): Spent(*last) for place, revision, *last in spent}
        return history

    def add(self, record: Record) -> None:
        """Only a retry or a woken branch reads it again, so its content is not kept."""
        self.latest[record.path] = record._replace(output=None, input="")  # type: ignore[arg-type]
        if "_siblings" in vars(self):
            self._index(self._siblings, record)

    def with_output(self, record: Record) -> Record:
        if record.output is not None:
            return record
        place = (record.task_id, record.path, record.revision)
        found = database().execute(statements.READ_OUTPUT, place)
        return record._replace(output=found[0][0] if found else "")

    def calls_with(self, parent: str, name: str, input_hash: str) -> list[str]:
        """The paths at which `name` was called with this input, directly inside `parent`."""
        return list(self._siblings.get((parent, name, input_hash), ()))

    def edited_calls(self, parent: str, name: str) -> list[str]:
        return self.calls_with(parent, name, "edited")

    @cached_property
    def _siblings(self) -> dict[tuple[str, str, str], list[str]]:
        index: dict[tuple[str, str, str], list[str]] = defaultdict(list)
        for record in list(self.latest.values()):
            self._index(index, record)
        return index

    @staticmethod
    def _index(index: dict[tuple[str, str, str], list[str]], record: Record) -> None:
        if record.path.endswith("]"):
            return
        parent = paths.parent_of(record.path)
        index[parent, record.name, record.input_hash].append(record.path)
        if record.is_edit:
            index[parent, record.name, "edited"].append(record.path)
