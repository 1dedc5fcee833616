"""A step's checkpoint in a running task: reuse the stored one, or write the next revision."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, NoReturn

from resilience import step_paths
from resilience.authoring.contracts import NO_ARGUMENTS, Arguments, Migrations
from resilience.authoring.values import Codec, Encoded
from resilience.db.blobs import offload_for_engine
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.live_updates import announce
from resilience.db.records.checkpoint_writer import journal
from resilience.db.records.checkpoints import Record, Verdict, seal, verify
from resilience.db.records.ledger import Entry
from resilience.diagnosis.causes import Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.signals import Abort, Hold, Revoked
from resilience.engine.state import changed_inputs, stored_inputs
from resilience.engine.state.changed_inputs import NO_CHANGE, Change
from resilience.engine.state.history import NO_ATTEMPTS, RetryState
from resilience.engine.state.step_scope import StepScope
from resilience.errors import InvalidValue, StepFailed
from resilience.redaction import clean
from resilience.statuses import CheckpointState, Status

# The kinds of checkpoint that it costs money or a person's time to make again.
PAID_KINDS = ("agent", "tool", "model", "workflow", "start", "ask", "review")
_CHOICE = "Edit it, or run the step again."


def what_depends_on(
    record: Record, schema_version: int, latest: Iterable[Record], entries: Iterable[Entry]
) -> str:
    """Say what stops a step with an unreadable output from running again, or return "".

    Nobody declares which step uses which output, so all that came after the step counts.
    """
    if record.is_edit:
        return f"{record.author} edited it."
    if record.schema_version > schema_version:
        return "Newer code wrote it."
    for entry in entries:
        is_own = record.path in step_paths.ancestors(entry.path)
        if entry.may_be_in_effect and (is_own or entry.sent_at >= record.started_at):
            return f"`{entry.path}` may have acted on it."
    for other in latest:
        if (
            other.is_edit
            and other.path != step_paths.INPUT
            and other.created_at >= record.started_at
        ):
            return f"{other.author}'s edit of `{other.path}` may depend on it."
    return ""


class StepCheckpoint:
    """The checkpoint at one step's path. Creating this object marks the step as reached."""

    def __init__(
        self,
        scope: StepScope,
        path: str,
        kind: str,
        name: str,
        arguments: Arguments = NO_ARGUMENTS,
        version: str = "",
        schema_version: int = 1,
        details: str = "",
    ) -> None:
        self._scope = scope
        self._task, self._history, self._ledger = scope.task, scope.history, scope.ledger
        self.path = path
        self._kind = kind
        self._name = name
        self.arguments = arguments
        self.input_hash = arguments.hash
        self._version = version
        self._details = details
        self._schema_version = schema_version
        self._previous = self._history.latest.get(path)
        self.revision = self._previous.revision + 1 if self._previous else 1
        # Attempts from a revision that the engine invalidated. A rerun gets no new budget.
        self._inherited = NO_ATTEMPTS
        self._history.visited.add(path)
        self._task.last_step_at = time.monotonic()
        self._ledger.release(self._scope, path)
        taken = len(self._history.latest) - len(self._history.order_parts) + self._ledger.tool_count
        if (
            self._previous is None
            and kind != step_paths.ORDER
            and taken >= self._task.max_steps
            and not self._ledger.has_at(path)
        ):
            raise Abort(
                Cause.LOOP_LIMIT,
                f"It reached the limit of {self._task.max_steps:,} steps at `{path}`. If this is "
                "no runaway loop, call `continue_as_new`, use child workflows, or raise "
                "@workflow(max_steps=).",
                path,
            )

    @property
    def retry_state(self) -> RetryState:
        """What the step's earlier attempts have used, and how the last one failed."""
        since = self._history.attempts.get((self.path, self.revision))
        if since is None:
            return self._inherited
        return since._replace(feedback=since.feedback or self._inherited.feedback)

    def replay(self, codec: Codec, migrations: Migrations | None = None) -> Encoded | None:
        """Return the stored output, or None if the step must run. A stored failure is raised."""
        if self._previous is None:
            return None
        previous = self._previous
        record = self._task.persist(lambda: self._history.with_output(previous))
        if not self._is_trusted(record):
            return None
        if record.state == CheckpointState.VOID:
            if not record.author:
                self._inherited = RetryState(
                    self._history.attempts_in(record), feedback=record.reason
                )
            return None
        if record.kind != self._kind or not stored_inputs.is_same(
            self._task, record, self.arguments
        ):
            self._input_changed(record)
            return None
        if record.state == CheckpointState.STALE_EDIT:
            self._hold_for_stale_edit(record, "its input has changed")
        if record.state == CheckpointState.FAILED:
            self._history.reused.add(self.path)
            self._ledger.left_by[self.path] = json.loads(record.effects or "[]")
            self._raise(StepFailed(**json.loads(record.output)))
        is_current = record.schema_version == self._schema_version
        grown = self._task.values.growing.decode(codec, record.output) if is_current else None
        try:
            if grown:
                output = grown
            elif migrations:
                output = migrations.load(record.output, record.schema_version, codec)
            else:
                output = Encoded(record.output, codec.decode(record.output))
        except InvalidValue as error:
            self._unreadable(record, clean(str(error)), may_rerun=bool(migrations))
            return None
        if record.effects and not self._ledger.claim_all(
            self._scope, json.loads(record.effects), self.path
        ):
            self._hold_if_edited(record, "its effects have been undone")
            return None
        self._history.reused.add(self.path)
        self._task.values.note_reused(record, self.arguments.texts)
        if migrations and not is_current:
            note = f"Migrated from schema version {record.schema_version}."
            record = self._migrated(record, output.text, note)
        elif not grown and (kept := codec.with_defaults_kept(output)) is not output:
            output, record = kept, self._migrated(record, kept.text, "Defaults were filled in.")
        self._note(record)
        return output

    def save(
        self,
        output: Encoded,
        attempt: int = 1,
        started_at: datetime | None = None,
        degraded: str = "",
        details: str = "",
    ) -> Any:
        """Commit the step's output as a signed checkpoint, and return its value."""
        record = self._write(
            output.text,
            CheckpointState.DONE,
            attempt=attempt,
            started_at=started_at,
            degraded=degraded,
            details=details,
        )
        self._note(record)
        return output.value

    def fail(self, failure: StepFailed, started_at: datetime | None = None) -> NoReturn:
        """Commit the step's failure as a signed checkpoint, and raise it."""
        ledger = self._ledger
        inherited = (key for path in failure.behind for key in ledger.left_by.get(path, ()))
        ledger.left_by[self.path] = [*ledger.done_beneath(self.path), *inherited]
        ledger.release(self._scope, self.path)
        text = json.dumps(failure.as_record())
        self._write(text, CheckpointState.FAILED, attempt=failure.attempts, started_at=started_at)
        self._raise(failure)

    def _record(self, error_type: str, problem: str, action: Action) -> None:
        self._scope.check_not_revoked()
        self._history.record_failure(
            DiagnosedFailure.known(error_type, problem, Cause.CORRUPT_STATE),
            action,
            path=self.path,
            name=self._name,
            version=self._version,
            revision=self.revision,
        )

    def _is_trusted(self, record: Record) -> bool:
        verdict = verify(keyring(), record, self._task.values.output_hash(record))
        if verdict is Verdict.VALID:
            return True
        problem = f"The checkpoint of `{self.path}` was refused: {verdict}."
        if verdict is Verdict.UNKNOWN_KEY:
            self._hold("UnknownKey", f"{problem} Restore that key, or run the step again.")
        if record.is_edit:
            # Running the step again would quietly drop a person's correction.
            self._hold("DamagedCheckpoint", f"{problem} It was an edit. {_CHOICE}")
        self._record("DamagedCheckpoint", problem, Action.REPAIR)
        return False

    def _unreadable(self, record: Record, problem: str, *, may_rerun: bool) -> None:
        later = (list(self._history.latest.values()), list(self._ledger.entries.values()))
        dependant = what_depends_on(record, self._schema_version, *later) if may_rerun else ""
        if dependant or not may_rerun:
            self._hold("OutdatedCheckpoint", " ".join(filter(None, (problem, dependant, _CHOICE))))
        self._record("OutdatedCheckpoint", problem, Action.REPAIR)

    def _migrated(self, record: Record, output: str, note: str) -> Record:
        """Commit the output in its new schema, as a revision that counts as no attempt.

        The revision keeps the old times, which show what came after the step.
        """
        changes: dict[str, Any] = {"schema_version": self._schema_version, "attempt": 0}
        changes["input_hash"] = self.input_hash
        changes |= {"revision": self.revision, "reason": f"{record.reason} {note}".strip()}
        given, committed = self._columns(record.state, output)
        changes["follows"] = self._task.chain.heads
        migrated = seal(keyring(), **{**record._asdict(), **changes, **given})
        self._commit(migrated)
        committed()
        return migrated

    def _input_changed(self, record: Record) -> None:
        """Let the step run again for its new input, unless the task must be held for that."""
        if record.kind not in PAID_KINDS and not record.is_edit:
            return
        stored = stored_inputs.of_checkpoint(self._task, record)
        strictness = stored_inputs.strictness_of(self._task, record)
        change = changed_inputs.change_in(self.path, self.arguments, stored, strictness)
        self._hold_if_edited(record, "its input has changed", change)
        if record.state != CheckpointState.DONE or (self._task.is_dry and self._is_rerun(record)):
            return
        # An agent's own code may be as changeable as a model. It runs again after any crash, and
        # after a wait for which it was not parked. Its attempts bound the second kind.
        agent = self._scope.inherited.agent
        is_excused = agent and (
            record.revision < max(agent.budget.attempts or 0, 2) or self._task.claim.crashes
        )
        if is_excused:
            self._task.before_rerun(self.path, str(change), change.field)
        else:
            changed_inputs.check_rerun(
                self._scope, self.path, self.arguments, record.created_at, change
            )

    def _is_rerun(self, record: Record) -> bool:
        """Whether the step has already begun to run again since this checkpoint."""
        later = changed_inputs.work_since(self._scope, record.created_at, (*PAID_KINDS, "sleep"))
        return any(step_paths.is_within(path, self.path) for path in later)

    def _hold_if_edited(self, record: Record, why: str, change: Change = NO_CHANGE) -> None:
        """Hold the task if running the step again would replace a person's edit."""
        if record.is_edit:
            self._write(record.output, CheckpointState.STALE_EDIT, record.author, record.reason)
            self._hold_for_stale_edit(record, why, change)

    def _hold_for_stale_edit(self, edit: Record, why: str, change: Change = NO_CHANGE) -> NoReturn:
        how = f" {change}" if change.field else ""
        raise Hold(
            f"{edit.author} edited `{self.path}`, and {why} since.{how} "
            "Edit it again to keep the edit, or run the step again.",
            self.path,
            field=change.field,
        )

    def _hold(self, error_type: str, reason: str) -> NoReturn:
        self._record(error_type, reason, Action.HOLD)
        raise Hold(reason, self.path)

    def _raise(self, failure: StepFailed) -> NoReturn:
        # If the caller goes on to succeed, it did so without this step.
        self._scope.degraded_steps[self.path] = str(failure)
        raise failure

    def _note(self, record: Record) -> None:
        if record.degraded:
            self._scope.degraded_steps[self.path] = record.degraded
            self._history.degraded_in_use.add(self.path)
        self._task.values.note_output(record)

    def _columns(self, state: str, output: str) -> tuple[dict[str, Any], Callable[[], None]]:
        # A dry replay keeps its outputs in memory, and commits nothing to copy from.
        kind = "" if self._task.is_dry else self._kind
        place, texts = (self.path, self.revision), self.arguments.texts
        return self._task.values.columns(kind, state, self._name, place, texts, output)

    def _write(
        self,
        output: str,
        outcome: CheckpointState,
        author: str = "",
        reason: str = "",
        *,
        attempt: int = 1,
        started_at: datetime | None = None,
        degraded: str = "",
        details: str = "",
    ) -> Record:
        claim, moment = self._task.claim, now()
        values, committed = self._columns(outcome, output)
        if outcome is CheckpointState.FAILED:
            effects = self._ledger.left_by[self.path]
        else:
            effects = self._ledger.done_beneath(self.path)
        record = seal(
            keyring(),
            task_id=claim.id,
            path=self.path,
            revision=self.revision,
            kind=self._kind,
            name=self._name,
            version=self._version,
            schema_version=self._schema_version,
            state=outcome.value,
            degraded=degraded,
            effects=json.dumps(effects) if effects else "",
            author=author,
            reason=reason,
            trace_id=claim.trace_id,
            input_hash=self.arguments.hash,
            attempt=attempt,
            started_at=started_at or moment,
            created_at=moment,
            details=details or self._details,
            follows=self._task.chain.heads,
            **values,
        )
        self._commit(record)
        committed()
        return record

    def _commit(self, record: Record) -> None:
        self._task.flush_events()
        status = self._task.write(lambda: self._append(record), dry=Status.RUNNING.value)
        if status is None:
            # The pass was fenced, or a write whose answer was lost came first.
            self._scope.revoke_pass()
            raise Revoked
        self._history.add(record)
        self._task.paused = status == Status.HELD
        self._task.progressed = True
        self._task.last_step_at = time.monotonic()
        announce(record.task_id)

    def _append(self, record: Record) -> str | None:
        self._scope.check_not_revoked()
        output = offload_for_engine(record.output, record.task_id)
        given = offload_for_engine(record.input, record.task_id)
        if output is not record.output or given is not record.input:
            record = record._replace(output=output, input=given)
        return journal().append(record, self._task.claim.epoch)
