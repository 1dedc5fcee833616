"""Turn a raised exception into a diagnosed failure, which the engine records and acts on."""

import json
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from resilience.authoring.values import describe_problems
from resilience.db.database import now
from resilience.db.records.attempts import FailureRecord
from resilience.diagnosis.causes import Action, Cause, Diagnosis, Symptoms
from resilience.diagnosis.pattern_store import diagnose
from resilience.diagnosis.symptoms import (
    chain_of,
    headers_of,
    response_of,
    seconds_to_wait,
    symptoms_from_log,
    symptoms_of,
)
from resilience.errors import BadInput, ContractBreach, InvalidValue, StepFailed, ValidationFailure
from resilience.redaction import MESSAGE_LENGTH, clean

_TRACEBACK_LENGTH = 16_000
_CAUSES_READ = 5
_OWN_FOLDERS = tuple(str(Path(__file__).parents[1] / name) for name in ("engine", "authoring"))


@dataclass(frozen=True, slots=True)
class DiagnosedFailure:
    """A failure's redacted details together with its diagnosis."""

    error_type: str
    message: str
    diagnosis: Diagnosis
    traceback: str = ""
    http_status: int | None = None
    response: str = ""
    # The symptoms that have no column of their own, as JSON: classes, codes, provider, more text.
    clues: str = ""
    # The wait that the service asked for, in seconds.
    retry_after: float | None = None
    # For a bad input: the agent whose step should run again.
    upstream: str | None = None
    # The output that was refused. It is not redacted, and not recorded.
    partial: str = ""
    # The drill that injected it, or whose fault led to it.
    drill_id: int | None = None

    @classmethod
    def known(
        cls, error_type: str, message: str, cause: Cause, wanted: Action = Action.FAIL
    ) -> "DiagnosedFailure":
        """Return a failure that the engine detected itself, whose cause no pattern can override."""
        return cls(error_type, message, replace(Diagnosis.of(cause), action=wanted))

    @property
    def cause(self) -> Cause:
        return self.diagnosis.cause

    def as_bug_if_unstorable(self, error: BaseException) -> "DiagnosedFailure":
        """Return this failure as a bug if `error` says that an output cannot be stored.

        Such an error is about what the code returned, and not about the input that it was given.
        """
        return (
            replace(self, diagnosis=Diagnosis.of(Cause.BUG))
            if type(error) is InvalidValue
            else self
        )

    def with_action(self, action: Action) -> "DiagnosedFailure":
        """Return a copy whose diagnosis asks for `action`."""
        return replace(self, diagnosis=replace(self.diagnosis, action=action))

    def with_advice(self, advice: str) -> "DiagnosedFailure":
        """Return a copy with different advice."""
        return replace(self, diagnosis=replace(self.diagnosis, advice=advice))

    def following(self, drill_id: int | None) -> "DiagnosedFailure":
        """Return this failure as one that a drill has led to. With None, it is unchanged.

        The message says so, which also keeps it out of the group of the same real failure.
        """
        if drill_id is None:
            return self
        return replace(self, drill_id=drill_id, message=f"Because of a drill: {self.message}")

    def as_record(
        self, action: Action, *, started_at: datetime | None = None, **place: Any
    ) -> FailureRecord:
        """Return the record to store.

        `action` is what the engine actually does about the failure.
        """
        moment, diagnosis = now(), self.diagnosis
        return FailureRecord(
            error_type=self.error_type,
            message=self.message,
            traceback=self.traceback,
            http_status=self.http_status,
            response=self.response,
            clues=self.clues,
            pattern=diagnosis.pattern,
            cause=diagnosis.cause.value,
            action=action.value,
            wanted=diagnosis.action.value,
            layer=diagnosis.layer.value if diagnosis.layer else "",
            advice=diagnosis.advice,
            drill_id=self.drill_id,
            started_at=started_at or moment,
            created_at=moment,
            **place,
        )


def diagnose_exception(
    error: BaseException, *, tool: str = "", model: str = "", provider: str = ""
) -> DiagnosedFailure:
    """Redact an exception and diagnose it with the current patterns.

    The patterns see only what is stored, so a later dry run on the record gives the same result.
    """
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [f for f in report.stack if not f.filename.startswith(_OWN_FOLDERS)]
    if tool and isinstance(error, ValidationError):
        # The tool checked the answer against a model of its own.
        error = ContractBreach(f"`{tool}` got no `{error.title}`: {describe_problems(error)}.")
    message, response = clean(_text_of(error)), clean(response_of(error))
    causes = (_text_of(link) for link in islice(chain_of(error), 1, _CAUSES_READ + 1))
    more = [clean(cause, MESSAGE_LENGTH // _CAUSES_READ) for cause in causes]
    # A refused answer is a model's own words, and says nothing about why it was refused.
    more += [response] * (not isinstance(error, ValidationFailure))
    raw = symptoms_of(error)
    extra = {
        "classes": sorted(raw.classes),
        "codes": sorted(clean(code).lower() for code in raw.codes),
        "provider": provider or raw.provider,
        "more": "\n".join(text for text in dict.fromkeys(more) if text not in message),
    }
    extra_json = json.dumps(extra)
    symptoms = recorded_symptoms("", message, raw.status, extra_json, tool, model)
    diagnosed = DiagnosedFailure(
        error_type=type(error).__name__,
        message=message,
        diagnosis=diagnose(symptoms),
        traceback=clean("".join(report.format()), _TRACEBACK_LENGTH),
        http_status=raw.status,
        response=response,
        clues=extra_json,
        retry_after=seconds_to_wait(headers_of(error), symptoms.message, now()),
        partial=error.partial if isinstance(error, ValidationFailure) else "",
        upstream=error.replay if isinstance(error, BadInput) else None,
    )
    return diagnosed.following(_drill_behind_error(error, diagnosed))


def drill_behind(failures: Sequence[StepFailed]) -> int | None:
    """Return the drill that caused these failures, or None if any of them is real."""
    return failures[0].drill_id if failures and all(one.drill_id for one in failures) else None


def _drill_behind_error(error: BaseException, diagnosed: DiagnosedFailure) -> int | None:
    """Return the drill that failed the steps over which users' code raised this error."""
    if not (drill_id := drill_behind(failures := step_failures(error))):
        return None
    is_wrapped = failures[0] in chain_of(error) or failures[0].message in diagnosed.message
    # The code that handles a drill's fault may call another service, and meet a real outage.
    return drill_id if is_wrapped or not diagnosed.diagnosis.is_outage else None


def recorded_symptoms(
    error_type: str, message: str, status: int | None, extra_json: str, tool: str, model: str
) -> Symptoms:
    """Rebuild the symptoms of a failure from the fields that are stored for it."""
    if not extra_json:
        return symptoms_from_log(error_type, status, message, None)
    extra = json.loads(extra_json)
    text = f"{message}\n{extra['more']}".strip()
    classes, codes = frozenset(extra["classes"]), frozenset(extra["codes"])
    return Symptoms(classes, status, text, codes, extra["provider"], tool, model)


def failed_steps(error: BaseException) -> list[str]:
    """Return the paths of the failed steps that led to this error, which a resume retries."""
    steps = step_failures(error)
    return list(dict.fromkeys(path for step in steps for path in (step.path, *step.behind)))


def step_failures(error: BaseException) -> list[StepFailed]:
    """Return every `StepFailed` in the error's chain, including those that were being handled."""
    return [link for link in chain_of(error, implicit=True) if isinstance(link, StepFailed)]


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return f"<{type(error).__name__} cannot be printed>"
