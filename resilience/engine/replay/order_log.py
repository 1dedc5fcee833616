"""The stored order in which things happened to a scope's concurrent code.

The log is kept in checkpoints of the kind `order`. Each one holds what is new since the one before.
Nothing waits for a write when it happens. The log is written before the next step starts, since
only then can anything that is stored depend on it.
"""

from __future__ import annotations

import json
import threading
from enum import StrEnum
from typing import Any, NamedTuple

from resilience import step_paths
from resilience.authoring.contracts import Arguments
from resilience.authoring.values import Codec, Encoded
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.instrumentation.coroutines import Caller
from resilience.engine.state.step_scope import StepScope
from resilience.hashing import digest

_PART = Codec(dict[str, Any], "The order of concurrent steps")


class Kind(StrEnum):
    """What happened, as it is stored."""

    START = "start"
    END = "end"
    CANCEL = "cancel"
    TIMER = "timer"


# The events by which code stops waiting for something.
GIVING_UP = (Kind.TIMER, Kind.CANCEL)


class Event(NamedTuple):
    """One entry in the log."""

    kind: str
    # The path of a step, or the name of a job or a timer.
    subject: str
    caller: str = ""
    # The seconds since the event before it.
    gap: float = 0.0
    # How many calls the scope's own coroutine had made. It makes those that run alone unlogged.
    root_calls: int = 0


class OrderLog:
    """A list of events with a cursor. A replay follows the events, and then adds new ones."""

    def __init__(self, scope: StepScope, name: str, job: Caller | None = None) -> None:
        self._scope = scope
        self._name = f"{name}-{digest(job.name)[:16]}" if job else name
        self._events: list[Event] = []
        self._cursor = 0
        # By the identity of a call: its path. It outlasts the call's events.
        self.paths: dict[str, str] = {}
        # By timer: the time at which it is due, if the task has waited while it ran.
        self.deadlines: dict[str, float] = {}
        self._new_paths: dict[str, str] = {}
        self._new_deadlines: dict[str, float] = {}
        self._unchanged = self._parts = 0
        self._has_news = False
        self._previous = ""
        self._lock, self._writing = threading.Lock(), threading.Lock()
        own = scope.history.latest.get(scope.path)
        claim = scope.task.claim
        resumes = (
            claim.repairs,
            claim.refilled_at and claim.refilled_at.timestamp(),
            scope.history.resumes,
        )
        self._attempt = [own.revision if own else 0, scope.attempt, *resumes]
        self._load()

    @staticmethod
    def exists(scope: StepScope, name: str) -> bool:
        return (f"{scope.path}/{name}" if scope.path else name) in scope.history.latest

    @property
    def expected(self) -> Event | None:
        """The next event that a replay has to meet, or None if it has met them all."""
        return self._events[self._cursor] if self._cursor < len(self._events) else None

    def remaining(self) -> list[Event]:
        return self._events[self._cursor :]

    def advance(self) -> None:
        """Note that the expected event has happened again."""
        self._cursor += 1

    def skip(self) -> None:
        """Remove the expected event, because changed code or an edit no longer leads to it."""
        with self._lock:
            del self._events[self._cursor]
            self._unchanged = min(self._unchanged, self._cursor)

    def add(self, event: Event) -> None:
        """Insert an event that no earlier pass has seen at this place."""
        with self._lock:
            self._events.insert(self._cursor, event)
            self._unchanged = min(self._unchanged, self._cursor)
            self._cursor += 1
            self._has_news = True

    def note_path(self, call: str, path: str) -> None:
        with self._lock:
            self.paths[call] = self._new_paths[call] = path
            self._has_news = True

    def note_deadline(self, timer: str, timestamp: float) -> None:
        if timer not in self.deadlines:
            with self._lock:
                self.deadlines[timer] = self._new_deadlines[timer] = timestamp
                self._has_news = True

    def flush(self) -> None:
        """Commit what is new. When this returns, all that happened before the call is stored."""
        with self._writing:
            if not self._has_news:
                return
            with self._lock:
                part = {"attempt": self._attempt, "from": self._unchanged}
                part |= {"events": self._events[self._unchanged :]}
                part |= {"paths": self._new_paths, "deadlines": self._new_deadlines}
                self._new_paths, self._new_deadlines = {}, {}
                self._unchanged, self._has_news = len(self._events), False
            text = json.dumps(part, separators=(",", ":"))
            self._next_checkpoint().save(Encoded(text, None))
            self._parts, self._previous = self._parts + 1, digest(text)

    def _next_checkpoint(self) -> StepCheckpoint:
        path = step_paths.join(self._scope.path, step_paths.counted(self._name, self._parts + 1))
        # The input is the part before, so a part that a rewind has cut off is never read again.
        before = Arguments.of({"after": json.dumps(self._previous)})
        return StepCheckpoint(self._scope, path, step_paths.ORDER, self._name, before)

    def _load(self) -> None:
        if not self.exists(self._scope, self._name):
            return
        attempt = None
        while (saved := self._next_checkpoint().replay(_PART)) is not None:
            part = saved.value
            if attempt not in (None, part["attempt"]):
                self._forget_timeouts()
            attempt = part["attempt"]
            self._events[part["from"] :] = [Event(*event) for event in part["events"]]
            self.paths |= part["paths"]
            self.deadlines |= part["deadlines"]
            self._parts, self._previous = self._parts + 1, digest(saved.text)
        if attempt != self._attempt:
            self._forget_timeouts()
        self._unchanged = len(self._events)

    def _forget_timeouts(self) -> None:
        """Let a retry or a resume wait again where the code had given up, and done nothing since.

        Otherwise one timeout would make every later attempt fail in the same way.
        """
        went_on: set[str] = set()
        have_started: set[str] = set()
        kept = []
        for event in reversed(self._events):
            line = (event.caller, *step_paths.ancestors(event.caller), "")
            if event.kind == Kind.START:
                went_on.update(line)
                have_started.add(event.caller)
            is_unused = event.caller not in went_on and have_started.isdisjoint(line)
            if event.kind in GIVING_UP and is_unused:
                self.deadlines.pop(event.subject, None)
            else:
                kept.append(event)
        self._events = kept[::-1]
