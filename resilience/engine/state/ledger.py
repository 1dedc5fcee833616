"""A task's ledger as one pass sees it: the entries, and which step claims each."""

from __future__ import annotations

import itertools
import json
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from resilience import step_paths
from resilience.db.database import now
from resilience.db.live_updates import announce
from resilience.db.records import ledger
from resilience.db.records.ledger import Entry, Fence
from resilience.engine.signals import HandOver, Hold
from resilience.engine.state.cancellation import CancellationScope
from resilience.engine.state.claimed_task import ClaimedTask
from resilience.statuses import EffectState, UndoState

# Given an entry as it is now, returns the changes to make, or None for none.
Amendment = Callable[[Entry], dict[str, Any] | None]

_ENTRY_BYTES = 3_000


@dataclass
class Saga:
    """An open `saga` block, with the keys of the side effects that were claimed inside it."""

    path: str
    keys: set[str] = field(default_factory=set)
    # If it has replayed results of effects that it had undone: the paths that it had then.
    undone_as: set[str] = field(default_factory=set)


open_sagas: ContextVar[tuple[Saga, ...]] = ContextVar("resilience_sagas", default=())


def saga_paths() -> list[str]:
    """Return the paths of the sagas around the calling code, the outermost first."""
    return [saga.path for saga in open_sagas.get()]


def new_key() -> str:
    return secrets.token_hex(16)


class Ledger:
    """The entries of one task, and for each the step of this pass that answers for it.

    A claim names its scope, which is checked under the lock. Otherwise an attempt that has timed
    out could take an entry from its successor, which would then send the effect again.
    """

    def __init__(self, task: ClaimedTask, visited: Container[str]) -> None:
        self._task = task
        # The paths that the pass has reached.
        self._visited = visited
        self._lock = threading.RLock()
        self.entries: dict[str, Entry] = {}
        self._claims: dict[str, str] = {}
        # By path: the keys claimed there or further in.
        self._beneath: dict[str, set[str]] = defaultdict(set)
        # By path: the keys that have ever been filed further in, claimed or not.
        self._filed: dict[str, set[str]] = defaultdict(set)
        # Unclaimed keys, by tool and arguments; and the key last seen at each path.
        self._free: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._at_path: dict[str, str] = {}
        # Unclaimed keys, by tool alone.
        self._free_of: dict[str, set[str]] = defaultdict(set)
        # By key: a hash of the entry's arguments as today's types read them, once it is needed.
        self.plain_hashes: dict[str, str] = {}
        # Effects that have or may have happened, and that nothing accounts for.
        self._unaccounted: set[str] = set()
        # By saga: effects that it undid, whose results its replay still needs.
        self._undone_results: dict[str, set[str]] = defaultdict(set)
        # The sagas that have failed in this pass, by the paths that their effects name.
        self.failed_sagas: set[str] = set()
        # By saga: the undone results that this pass discarded. Another branch may have used them.
        self._discarded: dict[str, set[str]] = {}
        # By path: the effects that a step had done when it failed.
        self.left_by: dict[str, list[str]] = {}
        self._deferred: set[str] = set()
        # By key: the path that this pass derived it for, whether or not it was then stored.
        self._derived: dict[str, str] = {}
        self._sequence = 0
        self.tool_count = 0
        # Children that needed no accounting, but that someone may resume.
        self.excused_children: set[str] = set()
        # Effects whose call has not reported, and may still do so from another pass.
        self._unreported: set[str] = set()
        # An estimate of the memory that the entries take.
        self.bytes = 0

    def load(self) -> None:
        for entry in self._task.persist(lambda: ledger.of_task(self._task.claim.id)):
            self._track(entry)
            self._task.values.note_effect(entry)

    @property
    def is_clear(self) -> bool:
        """Whether every effect that may have happened is accounted for."""
        return not self._unaccounted

    def has_late_outcome(self) -> bool:
        """Whether the database has an outcome that this pass has not seen."""
        for key in list(self._unreported):
            found = self._task.persist(partial(ledger.by_key, self._task.claim.id, key))
            if found is None or found.signature != self.entries[key].signature:
                return True
        return False

    def has_at(self, path: str) -> bool:
        return path in self._at_path

    def enclosing(self, path: str) -> list[Entry]:
        """Return the entries of the tools whose fallbacks contain the step at `path`."""
        with self._lock:
            keys = (self._at_path.get(place) for place in step_paths.ancestors(path))
            return [self.entries[key] for key in keys if key]

    def unaccounted(self) -> list[Entry]:
        """Return the effects that may have happened, and that no step claims."""
        return self.in_order(self._unaccounted)

    def unclaimed(self, name: str) -> list[Entry]:
        """Return the entries of one tool that a call could still adopt, the earliest first."""
        with self._lock:
            return self.in_order(filter(self._is_live, self._free_of.get(name, ())))

    def unclaimed_at(self, path: str, name: str) -> Entry | None:
        """Return the last entry of one tool at a path, if a call could still adopt it."""
        with self._lock:
            key = self._at_path.get(path, "")
            is_free = key in self._free_of.get(name, ()) and self._is_live(key)
            return self.entries[key] if is_free else None

    def in_order(self, keys: Iterable[str]) -> list[Entry]:
        """Return the entries with these keys, the earliest first."""
        with self._lock:
            return sorted((self.entries[key] for key in keys), key=lambda entry: entry.sequence)

    def draft(self, path: str, kind: str, name: str, input_hash: str, arguments: str) -> Entry:
        """Make an entry for a new effect, without storing it."""
        claim, moment = self._task.claim, now()
        key = self.derive_key(path, (claim.identity, claim.key_generation, path, name, input_hash))
        with self._lock:
            self._sequence += 1
            place = (claim.id, key, self._sequence, kind, name, path, input_hash)
        sagas = json.dumps(saga_paths())
        return Entry(*place, sagas, claim.trace_id, arguments, moment, moment, moment)

    def derive_key(self, path: str, source: tuple[object, ...], used: Container[str] = ()) -> str:
        """Return the first idempotency key from `source` that no other effect has had."""
        self._task.persist(ledger.secret)
        with self._lock:
            for number in itertools.count():
                key = ledger.derive(*source, number)
                is_free = key not in self.entries and key not in used
                if is_free and self._derived.setdefault(key, path) == path:
                    break
        return key

    def adopt(
        self, scope: CancellationScope, path: str, name: str, input_hash: str
    ) -> Entry | None:
        """Claim and return an earlier entry for the same call, preferring one at this path."""

        def preference(entry: Entry) -> tuple[bool, bool, int]:
            return entry.state == EffectState.NOT_DONE, entry.path != path, entry.sequence

        def is_anothers_failure(entry: Entry) -> bool:
            """Whether the entry records another call's failed attempts, and not this one's."""
            is_anothers = entry.path != path and entry.path in self._visited
            return is_anothers and entry.state == EffectState.NOT_DONE

        with self._lock:
            free = self._free.get((name, input_hash), set())
            own = self._at_path.get(path, "")
            if own in free and self._is_live(own) and self.entries[own].state == EffectState.DONE:
                free = {own}
            live = (self.entries[key] for key in free if self._is_live(key))
            usable = (
                entry
                for entry in live
                if not is_anothers_failure(entry)
                # It stays where it is, as the record of whose call the effects inside it were.
                and not (entry.path != path and self._has_acting_fallback(entry))
            )
            found = min(usable, key=preference, default=None)
            if found is None:
                return None
            self.claim(scope, found.key, path)
        return self._refile(found.key, path)

    def was_replaced_by_fallback(self, name: str, input_hash: str) -> bool:
        """Whether a fallback has acted for this call, under whatever path it then had."""
        with self._lock:
            return any(map(self._has_acting_fallback, self.in_order(self._free[name, input_hash])))

    def _has_acting_fallback(self, entry: Entry) -> bool:
        inside = (self.entries[key] for key in self._filed.get(entry.path, ()))
        return entry.state == EffectState.NOT_DONE and any(
            step_paths.is_inside(one.path, entry.path)
            and one.key not in self._claims
            and one.may_be_in_effect
            for one in inside
        )

    def claim_all(self, scope: CancellationScope, keys: list[str], path: str) -> bool:
        """Claim the effects of a checkpoint that is being reused.

        Returns False, and claims none, if one of them was undone or belongs to another step.
        """
        known = [key for key in keys if key in self.entries]
        with self._lock:
            if any(key in self._claims or not self._is_live(key) for key in known):
                return False
            for key in known:
                self.claim(scope, key, path)
        for key in known:
            self._refile(key, self.entries[key].path)
        return True

    def claim(self, scope: CancellationScope, key: str, path: str) -> None:
        """Make the step at `path` answer for an effect."""
        with self._lock:
            scope.check_not_revoked()
            self._claims[key] = path
            for place in (path, *step_paths.ancestors(path)):
                self._beneath[place].add(key)
            for saga in open_sagas.get():
                saga.keys.add(key)
            if entry := self.entries.get(key):
                if undoer := self._open_undoer(entry):
                    undoer.undone_as.add(entry.undone_by)
                self._track(entry)

    def release(self, scope: CancellationScope, path: str) -> None:
        """Drop the claims of the step at `path`, which has failed or is starting again."""
        if path not in self._beneath:
            return
        with self._lock:
            scope.check_not_revoked()
            for key in self._keys_beneath(path):
                del self._claims[key]
                if key in self.entries:
                    self._track(self.entries[key])
            self._beneath.pop(path, None)

    def defer(self, failed_path: str, *, deferred: bool) -> None:
        """Stop or start counting the effects of a failed branch as unaccounted for.

        While the other branches still run, the failure has been neither caught nor raised. So the
        task has not yet gone on without those effects.
        """
        with self._lock:
            for entry in filter(None, map(self.entries.get, self.left_by.get(failed_path, ()))):
                _include(self._deferred, entry.key, deferred)
                self._track(entry)

    def done_beneath(self, path: str) -> list[str]:
        """Return the keys of the finished effects that the step at `path` answers for."""
        if path not in self._beneath:
            return []
        with self._lock:
            found = self.in_order(key for key in self._keys_beneath(path) if key in self.entries)
            # A checkpoint that names a discarded result is never reused.
            return [
                e.key
                for e in found
                if e.state == EffectState.DONE
                and (
                    self._is_live(e.key) or any(e.key in keys for keys in self._discarded.values())
                )
            ]

    def begun_inside(self, path: str) -> list[Entry]:
        """Return the effects of steps inside `path` that may have happened, in any pass."""
        if path not in self._filed:
            return []
        with self._lock:
            found = self.in_order(self._filed[path])
        return [e for e in found if step_paths.is_inside(e.path, path) and needs_accounting(e)]

    def discard_undone_results(self, sagas: Container[str]) -> None:
        """Restart the pass if one of these sagas has replayed results of undone effects.

        A saga that was rolled back is getting further this time. It must start again, and send its
        effects again under new keys.
        """
        undone: list[str] = []
        blocks = (one for one in open_sagas.get() if one.path in sagas)
        with self._lock:
            for saga in (path for block in blocks for path in block.undone_as):
                if self._undone_results.get(saga):
                    self._discarded.setdefault(saga, set()).update(self._undone_results[saga])
                undone += self._discarded.get(saga, ())
        for key in undone:
            self.amend(key, lambda entry: {"undone_by": ""} if entry.undone_by else None)
        if undone:
            raise HandOver

    def begin(self, scope: CancellationScope, seen: Entry, **changes: Any) -> Entry | None:
        """Claim the draft or entry `seen`, and store it with changes. Returns None on a refusal."""
        task, is_new = self._task, seen.key not in self.entries
        task.before_call(seen.path)
        new = seen.changed(**changes, follows=task.chain.heads if is_new else seen.follows)
        self.claim(scope, new.key, new.path)
        fence = Fence(task.claim.epoch, unforked=task.counterpart_id is None)
        return new if self._write(None if is_new else seen, new, fence) else None

    def amend(self, key: str, amendment: Amendment, *, fenced: bool = True) -> Entry:
        """Change a stored entry, and try again if someone else changed it first.

        `fenced` is False only for the outcome of a call that was already sent.
        """
        fence = Fence(self._task.claim.epoch) if fenced else None
        while changes := amendment(old := self.entries[key]):
            if self._write(old, old.changed(**changes), fence):
                return self.entries[key]
            if self.entries[key].signature == old.signature:
                raise HandOver
        return old

    def refresh(self, key: str) -> Entry:
        """Read an entry from the database again."""
        found = self._task.persist(lambda: ledger.by_key(self._task.claim.id, key))
        return self._accept(found) if found else self.entries[key]

    def _write(self, old: Entry | None, new: Entry, fence: Fence | None) -> bool:
        task = self._task
        write = partial(ledger.write, old, new if old else task.values.as_stored(new), fence)
        if not task.write(write, dry=True, even_if_fenced=fence is None):
            # Among other things, a write whose answer was lost may have got there first.
            read_back = partial(ledger.by_key, new.task_id, new.key)
            read = task.persist(read_back, even_if_fenced=fence is None)
            return read is not None and self._accept(read).signature == new.signature
        self._keep(new)
        task.values.note_effect(new)
        announce(new.task_id)
        return True

    def _accept(self, read: Entry) -> Entry:
        if not read.has_valid_signature:
            raise Hold(
                f"The ledger's entry for `{read.path}` is damaged. Resume the task.", read.path
            )
        return self._keep(read)

    def _keep(self, entry: Entry) -> Entry:
        """Take in an entry that is committed, unless this pass has already seen a later task."""
        with self._lock:
            if (known := self.entries.get(entry.key)) and known.revision > entry.revision:
                return known
            self._task.chain.add(entry.link)
            self._track(entry)
        return entry

    def _refile(self, key: str, path: str) -> Entry:
        """Record where an adopted entry now belongs."""

        def refiled(entry: Entry) -> dict[str, Any] | None:
            # What a saga undid, or a person kept when it could not, stays so in a replay.
            if entry.is_undone or entry.undone_by:
                return None
            wanted = {"path": path, "fate": UndoState.IN_EFFECT.value}
            if entry.path != path or not set(saga_paths()) <= set(json.loads(entry.sagas)):
                wanted["sagas"] = json.dumps(saga_paths())
            return {name: value for name, value in wanted.items() if getattr(entry, name) != value}

        return self.amend(key, refiled)

    def _is_live(self, key: str) -> bool:
        entry = self.entries[key]
        return not entry.is_undone or self._open_undoer(entry) is not None

    def _open_undoer(self, entry: Entry) -> Saga | None:
        """Return the saga that undid an entry, if the calling code is inside it.

        Sagas are numbered, so a deploy that adds or removes one gives the later ones new paths. A
        block is the same one if it is as deep, in the same step, and makes the same call.
        """
        if not (former := entry.undone_by):
            return None
        blocks = open_sagas.get()
        if former not in self.failed_sagas:
            for path, block in zip(json.loads(entry.sagas), blocks, strict=False):
                if path == former and step_paths.uncounted(block.path) == step_paths.uncounted(
                    path
                ):
                    return block
        return next((block for block in blocks if block.path == former), None)

    def _keys_beneath(self, path: str) -> list[str]:
        claimed = ((key, self._claims.get(key, "")) for key in self._beneath.get(path, ()))
        return [key for key, place in claimed if step_paths.is_within(place, path)]

    def _track(self, entry: Entry) -> None:
        key = entry.key
        with self._lock:
            if (old := self.entries.get(key)) and old.undone_by:
                self._undone_results[old.undone_by].discard(key)
            self.tool_count += old is None and entry.kind == "tool"
            self.entries[key] = entry
            self.bytes += _size_of(entry) - (_size_of(old) if old else 0)
            # A reason says that a lookup or a person has ruled the effect out.
            is_ruled_out = entry.state == EffectState.NOT_DONE and bool(entry.reason)
            _include(self._unreported, key, entry.awaits_outcome or is_ruled_out)
            if entry.kind == "child":
                is_excused = entry.fate == UndoState.KEPT and not (
                    entry.author or entry.borrowed_by
                )
                _include(self.excused_children, key, is_excused)
            self._at_path[entry.path] = key
            if old is None or old.path != entry.path:
                for place in step_paths.ancestors(entry.path):
                    self._filed[place].add(key)
            self._sequence = max(self._sequence, entry.sequence)
            if entry.undone_by:
                self._undone_results[entry.undone_by].add(key)
            is_free = key not in self._claims
            _include(self._free[entry.name, entry.input_hash], key, is_free)
            _include(self._free_of[entry.name], key, is_free)
            is_unaccounted = is_free and key not in self._deferred and needs_accounting(entry)
            _include(self._unaccounted, key, is_unaccounted)


def needs_accounting(entry: Entry) -> bool:
    """Whether an entry may have happened, and nobody has kept it or begun to undo it."""
    return entry.may_be_in_effect and entry.fate == UndoState.IN_EFFECT


def _size_of(entry: Entry) -> int:
    return _ENTRY_BYTES + len(entry.arguments) + len(entry.output)


def _include(keys: set[str], key: str, included: bool) -> None:
    if included:
        keys.add(key)
    else:
        keys.discard(key)
