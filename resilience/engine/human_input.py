"""Put a task's questions to people in the inbox, and read their answers."""

from __future__ import annotations

import json
from contextlib import suppress
from datetime import timedelta
from typing import Any

from resilience import step_paths
from resilience.authoring.contracts import Arguments
from resilience.authoring.control_flow import AskRequest
from resilience.authoring.encoding.same_input import Strictness
from resilience.authoring.steps import Agent
from resilience.authoring.values import Codec, Encoded
from resilience.db.database import now
from resilience.db.records import questions
from resilience.db.records.ledger import Entry
from resilience.db.records.questions import QuestionRecord
from resilience.diagnosis.causes import Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.signals import Blocked, Hold, Revoked, Suspend
from resilience.engine.state import changed_inputs
from resilience.engine.state.ledger import new_key
from resilience.engine.state.step_scope import StepScope
from resilience.errors import InvalidValue, StepFailed
from resilience.hashing import digest, json_object, members
from resilience.statuses import QuestionKind, QuestionState

_REVIEWER = Codec(str, "The reviewer")


def ask(scope: StepScope, path: str, details: str, inquiry: AskRequest) -> Any:
    """Run an `ask` step: return the person's answer, or suspend the task until there is one."""
    texts = {"question": json.dumps(inquiry.question, ensure_ascii=False), "facts": inquiry.facts}
    checkpoint = StepCheckpoint(scope, path, "ask", "ask", Arguments.of(texts), details=details)
    if (saved := checkpoint.replay(inquiry.answer)) is not None:
        return saved.value
    draft = _draft(
        scope, checkpoint, QuestionKind.ASK, inquiry.question, inquiry.facts, inquiry.role
    )
    draft = draft._replace(answer_schema=json.dumps(inquiry.answer.schema()))
    if inquiry.timeout is not None:
        draft = draft._replace(expires_at=draft.created_at + timedelta(seconds=inquiry.timeout))
    while True:
        number, asked = _await_answer(scope, draft)
        if asked.state == QuestionState.EXPIRED:
            if inquiry.default is None:
                message = f"nobody answered within {inquiry.timeout:g} s"
                checkpoint.fail(
                    StepFailed(path, "NoAnswer", message, Cause.TIMEOUT), asked.created_at
                )
            return checkpoint.save(inquiry.default, started_at=asked.created_at)
        try:
            answer = Encoded(asked.value, inquiry.answer.decode(asked.value))
        except InvalidValue as error:
            # The console checks the schema, but only this process has the type's own validators.
            _close(scope, number, asked, QuestionState.VOID)
            draft = draft._replace(prompt=f"{inquiry.question}\n{error}")
        else:
            return checkpoint.save(
                inquiry.answer.with_defaults_kept(answer), started_at=asked.created_at
            )


def review(scope: StepScope, agent: Agent[..., Any], agent_path: str, output: Encoded) -> None:
    """Suspend the task until a person approves an agent's output. A rejection fails the step."""
    texts = {"output": output.text}
    path = step_paths.join(agent_path, "@review")
    checkpoint = StepCheckpoint(scope, path, "review", "review", Arguments.of(texts))
    if checkpoint.replay(_REVIEWER) is None:
        prompt = f"Review the output of `{agent_path}`."
        asked = approval(
            scope, checkpoint, QuestionKind.REVIEW, prompt, output.text, agent.reviewer
        )
        fail_if_rejected(checkpoint, asked)
        checkpoint.save(_REVIEWER.encode(asked.answered_by), started_at=asked.created_at)


def approval(
    scope: StepScope,
    checkpoint: StepCheckpoint,
    kind: QuestionKind,
    prompt: str,
    facts: str,
    role: str,
    warning_hash: str = "",
) -> QuestionRecord:
    """Return a person's decision on this input, or suspend the task until there is one.

    An approval that a side effect has already used is not returned, and the person is asked again.
    """
    draft = _draft(scope, checkpoint, kind, prompt, facts, role)
    draft = draft._replace(content_hash=f"{draft.content_hash} {warning_hash}".strip())
    while True:
        number, asked = _await_answer(scope, draft)
        entries = list(scope.ledger.entries.values())
        if all(entry.approval_key != asked.effect_key for entry in entries):
            return asked
        _close(scope, number, asked, QuestionState.VOID)


def fail_if_rejected(checkpoint: StepCheckpoint, asked: QuestionRecord) -> None:
    """Fail the step unless the person approved it."""
    if asked.choice != "approve":
        message = f"{asked.answered_by} rejected it. {asked.reason}".strip()
        checkpoint.fail(
            StepFailed(checkpoint.path, "Rejected", message, Cause.CONFLICT), asked.created_at
        )


def hold_unless_accepted(scope: StepScope, problems: str, content_hash: str) -> None:
    """Hold a task whose records were changed, unless an admin accepted just those changes."""
    reason = f"The task's records cannot be trusted: {problems}."
    prompt = (
        f"{reason} Someone has changed the database, or a failover has lost writes. Put the "
        "records back and resume the task, or accept them as they are. If you accept, the task "
        "uses the input that it now has, and may repeat a side effect whose record is gone."
    )
    place = (scope.task.claim.id, "", QuestionKind.INTEGRITY.value)
    try:
        _await_answer(
            scope, QuestionRecord(*place, content_hash, "", prompt, "null", "", "admin", now())
        )
    except Suspend:
        diagnosed = DiagnosedFailure.known("DamagedTask", reason, Cause.CORRUPT_STATE)
        scope.history.record_failure(diagnosed, Action.HOLD)
        raise Hold(f"{reason} An admin can answer in the inbox.", "", asks=True) from None


def hold_for(
    scope: StepScope,
    kind: QuestionKind,
    entry: Entry,
    prompt: str,
    *,
    can_undo: bool = False,
    blocked: Blocked | None = None,
) -> Hold:
    """Ask a person about a ledger entry, and return the signal that holds the task.

    The answer changes the entry, and wakes the task.
    """
    place = (entry.task_id, entry.path, kind.value)
    facts = {"can_undo": json.dumps(can_undo), "next": blocked.arguments if blocked else "null"}
    content = f"{entry.signature} {blocked.input_hash if blocked else ''}"
    draft = QuestionRecord(
        *place, content, entry.key, prompt, json_object(facts), "", "operator", now()
    )
    number, asked = _find_or_ask(scope, draft, entry.key)
    if asked.state != QuestionState.OPEN and not scope.task.is_dry:
        _close(scope, number, asked, QuestionState.VOID)
        _find_or_ask(scope, draft, entry.key)
    return Hold(f"{prompt} Answer in the inbox.", entry.path, asks=True)


def _draft(
    scope: StepScope,
    checkpoint: StepCheckpoint,
    kind: QuestionKind,
    prompt: str,
    facts: str,
    role: str,
) -> QuestionRecord:
    def content_of(input_hash: str) -> str:
        # With the revision, so that a resume after a rejection asks afresh.
        return digest(f"{checkpoint.revision} {role} {input_hash}")

    content, arguments = content_of(checkpoint.input_hash), checkpoint.arguments
    place = (scope.task.claim.id, checkpoint.path, kind.value)
    found = scope.task.persist(lambda: questions.latest(*place, ""))
    if found and (earlier := found[1].content_hash.partition(" ")[0]) != content:
        with suppress(ValueError, AttributeError):
            shown = _arguments_shown(found[1], arguments)
            # A person's answer is about the JSON that they saw.
            if earlier in map(content_of, arguments.hashes_of(shown)) and not arguments.difference(
                shown, Strictness.JSON
            ):
                content = earlier
        if content != earlier:
            _check_asked_again(scope, checkpoint, found[1])
    return QuestionRecord(*place, content, new_key(), prompt, facts, "", role, now())


def _check_asked_again(scope: StepScope, checkpoint: StepCheckpoint, asked: QuestionRecord) -> None:
    """Let a question be replaced for a changed input, unless every pass would replace it."""
    path, given, shown = checkpoint.path, checkpoint.arguments, None
    # A question that has led to a checkpoint is over.
    if (last := scope.history.latest.get(path)) and last.created_at >= asked.created_at:
        return
    with suppress(ValueError, AttributeError):
        shown = _arguments_shown(asked, given)
    if shown and asked.kind == QuestionKind.ASK:
        shown["question"] = json.dumps(asked.prompt, ensure_ascii=False)
    if (change := changed_inputs.change_in(path, given, shown, Strictness.JSON)).field:
        changed_inputs.check_rerun(scope, path, given, asked.created_at, change)


def _arguments_shown(asked: QuestionRecord, arguments: Arguments) -> dict[str, str]:
    """Return the input of the step that asked an earlier question, from the question's facts."""
    if asked.kind == QuestionKind.APPROVAL:
        return members(asked.facts)
    return {**arguments.texts, "facts" if asked.kind == QuestionKind.ASK else "output": asked.facts}


def _await_answer(scope: StepScope, draft: QuestionRecord) -> tuple[int, QuestionRecord]:
    while True:
        number, asked = _find_or_ask(scope, draft)
        if asked.state == QuestionState.OPEN:
            if asked.expires_at is None or now() < asked.expires_at:
                reason = f"`{asked.path}` waits for a person, in the inbox."
                raise Suspend(asked.expires_at, reason, asked.path)
            # An answer at the last moment may win this race; the loop then reads the winner.
            _close(scope, number, asked, QuestionState.EXPIRED)
        elif (
            asked.has_valid_signature
            if asked.state == QuestionState.ANSWERED
            else _is_overdue(asked)
        ):
            if asked.signature:
                scope.task.chain.add(asked.link)
            return number, asked
        else:
            _close(scope, number, asked, QuestionState.VOID)


def _is_overdue(asked: QuestionRecord) -> bool:
    return asked.expires_at is not None and asked.expires_at <= now()


def _find_or_ask(
    scope: StepScope, draft: QuestionRecord, about: str = ""
) -> tuple[int, QuestionRecord]:
    """Return the question at this place. It is asked now if none has this content."""
    task = scope.task

    def find_or_insert() -> tuple[int, QuestionRecord]:
        scope.check_not_revoked()
        while found := questions.latest(draft.task_id, draft.path, draft.kind, about):
            if (found[1].content_hash, found[1].role) == (draft.content_hash, draft.role):
                return found
            if task.is_dry and about:
                break
            _close(scope, *found, QuestionState.VOID)
        number = task.write(lambda: questions.insert(draft, task.claim.epoch), dry=0)
        if number is None:
            raise Revoked
        return number, draft

    number, asked = task.persist(find_or_insert)
    scope.history.stale_questions.discard(number)
    return number, asked


def _close(scope: StepScope, number: int, asked: QuestionRecord, outcome: QuestionState) -> None:
    claim = scope.task.claim
    scope.task.before_call(asked.path)
    if not scope.task.persist(
        lambda: questions.close(claim.id, claim.epoch, [number], asked.state, outcome)
    ):
        scope.task.check_still_claimed()
