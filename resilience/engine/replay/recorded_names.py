"""Give each recorded value, sleep and question the checkpoint that its own statement made.

They have no input to know them by. With a count alone, a new `current().uuid()` above an old one
would take the old id, and the old statement would silently get another.
"""

from __future__ import annotations

import itertools
import json
import threading
from collections import defaultdict, deque
from contextlib import suppress
from typing import NamedTuple

from resilience import step_paths
from resilience.db.models import AuditEntry
from resilience.db.records.checkpoints import Record
from resilience.diagnosis.causes import Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.checkpoints import PAID_KINDS
from resilience.engine.replay.call_sites import CallSite
from resilience.engine.replay.step_names import StepNames
from resilience.engine.signals import Hold
from resilience.engine.state.changed_inputs import was_revised_upstream, work_since
from resilience.engine.state.step_scope import StepScope
from resilience.statuses import CheckpointState


def details_of(site: CallSite) -> str:
    """Return the details with which a checkpoint records the statement that made it."""
    return json.dumps({"site": site.text}) if site.hashes else ""


class _Stored(NamedTuple):
    number: int
    path: str


def _site_of(record: Record) -> str:
    """Return a checkpoint's site. One that is void, edited or from release 0.3.0 has none."""
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(record.details)["site"])
    return ""


class RecordedNames:
    """The paths of one scope's calls of one name, such as `uuid`."""

    def __init__(self, scope: StepScope, name: str, names: StepNames) -> None:
        self._scope = scope
        self._name = name
        self._names = names
        self._lock = threading.Lock()
        # By site, in order: the earlier checkpoints that no call has taken.
        self._untaken: dict[str, deque[_Stored]] = defaultdict(deque)
        # The first checkpoint that a call was given by its position alone.
        self._guessed: Record | None = None
        for number in itertools.count(1):
            path = step_paths.join(scope.path, step_paths.counted(name, number))
            if (record := scope.history.latest.get(path)) is None:
                break
            self._untaken[_site_of(record)].append(_Stored(number, path))
        self._stored = number - 1

    def take(self, site: CallSite) -> str:
        """Return the path of the checkpoint that belongs to this call, or else a new path."""
        with self._lock:
            for waiting in self._untaken.values():
                while waiting and not self._names.is_free(waiting[0].path):
                    waiting.popleft()
            own = site.text
            # A statement that has gone was removed or edited, but not into one that is known.
            has_own = bool(self._untaken.get(own))
            possible = [
                waiting[0]
                for stored, waiting in self._untaken.items()
                if waiting and (stored in (own, "") or not (has_own or site.is_beside(stored)))
            ]
            if possible and self._names.take(path := min(possible).path):
                return path
            return self._names.counted(self._name, after=self._stored)

    def may_take(self, site: CallSite, path: str) -> bool:
        """Whether the checkpoint at `path` may be this call's."""
        record = self._scope.history.latest.get(path)
        return record is None or not site.is_beside(_site_of(record))

    def check(self, path: str, site: CallSite) -> None:
        """Hold the task if the call at `path` seems new, but another may have taken its value.

        That is so if the task had gone past this point without making one more of these calls.
        """
        scope, guessed = self._scope, self._guessed
        if record := scope.history.latest.get(path):
            # A question's text shows whether it is the same one.
            is_guess = record.kind != "ask" and _site_of(record) != site.text
            if is_guess and record.state == CheckpointState.DONE:
                self._guessed = guessed or record
            return
        if guessed is None or not self._had_gone_further(guessed, path):
            return
        earlier = scope.history.gave_up.get(path)
        resumes = AuditEntry.objects.filter(task_id=scope.task.claim.id, action="resume")
        if earlier and scope.task.query(resumes.filter(created_at__gt=earlier.created_at).exists):
            return
        reason = (
            f"The code now calls `{self._name}` once more than it did, and it is not known which "
            f"call `{guessed.path}` belongs to. Deploy the old code again, or resume the task to "
            "give the stored values to the first calls and new values to the last."
        )
        if not scope.task.is_dry:
            diagnosed = DiagnosedFailure.known("ChangedCalls", reason, Cause.CORRUPT_STATE)
            scope.history.record_failure(
                diagnosed, Action.HOLD, path=path, name=self._name, attempt=1, waived=True
            )
        raise Hold(reason, path)

    def _had_gone_further(self, guessed: Record, path: str) -> bool:
        scope, history = self._scope, self._scope.history
        later = work_since(scope, guessed.created_at, (*PAID_KINDS, "sleep"))
        return not was_revised_upstream(scope, path, guessed.created_at) and any(
            step_paths.parent_of(one) == scope.path or not scope.has_concurrent_calls
            for one in later
            if (not scope.path or step_paths.is_inside(one, scope.path))
            and one not in history.visited
            and history.reused.isdisjoint(step_paths.ancestors(one))
        )
