"""Describe an exception for the record, and for the decision that follows."""

import os
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from resilience.policy.checks import storable
from resilience.policy.diagnosis import Cause, Symptoms, diagnose
from resilience.policy.errors import StepFailed
from resilience.policy.redaction import excerpt, secrets_in

_MESSAGE_LENGTH = 2_000
_TRACEBACK_LENGTH = 16_000
_LONGEST_CHAIN = 100
_OWN_FOLDERS = tuple(str(Path(__file__).parents[1] / name) for name in ("engine", "authoring"))


@dataclass(frozen=True, slots=True)
class Finding:
    error_type: str
    message: str
    cause: Cause
    traceback: str = ""
    http_status: int | None = None


def examine(error: BaseException, cause: Cause | None = None) -> Finding:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [f for f in report.stack if not f.filename.startswith(_OWN_FOLDERS)]
    symptoms = symptoms_of(error, clean(str(report), _MESSAGE_LENGTH))
    return Finding(
        error_type=type(error).__name__,
        message=symptoms.message,
        cause=cause or diagnose(symptoms),
        traceback=clean("".join(report.format()), _TRACEBACK_LENGTH),
        http_status=symptoms.status,
    )


def symptoms_of(error: BaseException, message: str = "") -> Symptoms:
    chain = list(_chain(error, implicit=False))
    status = next((status for link in chain if (status := _http_status(link))), None)
    classes = frozenset(kind.__name__ for link in chain for kind in type(link).__mro__)
    return Symptoms(classes, status, message)


def clean(text: str, longest: int = _MESSAGE_LENGTH) -> str:
    """Fit to be stored or logged."""
    return storable(excerpt(text, longest, secrets_in(os.environ)))


def failed_steps(error: BaseException) -> list[str]:
    """The paths of the failed steps that led to this error: the ones that a resume retries."""
    steps = (link for link in _chain(error, implicit=True) if isinstance(link, StepFailed))
    return list(dict.fromkeys(path for step in steps for path in (step.path, *step.behind)))


def _chain(error: BaseException, *, implicit: bool) -> Iterator[BaseException]:
    seen: set[int] = set()
    waiting: list[object] = [error]
    while waiting and len(seen) < _LONGEST_CHAIN:
        link = waiting.pop(0)
        if not isinstance(link, BaseException) or id(link) in seen:
            continue
        seen.add(id(link))
        yield link
        # urllib keeps the real error in `reason`, and requests in its first argument.
        waiting += [link.__cause__, vars(link).get("reason"), *link.args[:1]]
        if implicit:
            waiting.append(link.__context__)
        if isinstance(link, BaseExceptionGroup):
            waiting += link.exceptions


def _http_status(error: BaseException) -> int | None:
    try:
        found = [
            getattr(holder, name, None)
            for holder in (error, getattr(error, "response", None))
            for name in ("status_code", "http_status", "status")
        ]
    except Exception:
        # A property of someone else's exception class may raise anything.
        return None
    return next((int(n) for n in found if isinstance(n, int) and 100 <= n <= 599), None)
