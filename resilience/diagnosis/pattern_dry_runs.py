"""Test patterns on past failures before they are saved, and draft a pattern from a failure."""

import functools
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from resilience.access.actors import Actor, Role
from resilience.access.masking import masked_for_all
from resilience.access.value_masks import MASK
from resilience.db.models import Failure, FailurePattern
from resilience.diagnosis.causes import Diagnosis, Symptoms
from resilience.diagnosis.failure_list import find_failure
from resilience.diagnosis.fingerprints import constant_parts, template_of
from resilience.diagnosis.group_selection import symptoms_of_record, was_examined
from resilience.diagnosis.matching import Classification, Library, classify
from resilience.diagnosis.pattern_store import patterns_in_force
from resilience.diagnosis.patterns import Pattern

FAILURES_TRIED = 5_000
_CHANGES_SHOWN = 50
_KEYWORD_LENGTH = 80
_EXAMPLE_LENGTH = 500


@dataclass(frozen=True)
class PatternOutcome:
    """The pattern, cause and action that a failure gets in a dry run."""

    pattern: str
    cause: str
    action: str

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> "PatternOutcome":
        return cls(diagnosis.pattern, diagnosis.cause.value, diagnosis.action.value)


@dataclass(frozen=True)
class DiagnosisChange:
    """A set of similar failures whose diagnosis the new patterns would change."""

    count: int
    name: str
    error_type: str
    message: str
    failure: str
    before: PatternOutcome
    after: PatternOutcome


@dataclass(frozen=True)
class PatternDryRun:
    """The result of a dry run: how new patterns would change the diagnoses of past failures."""

    tried: int
    changed: int
    # The commonest first.
    shifts: list[DiagnosisChange]
    # A warning for each example that its own pattern would not be the first to match.
    warnings: list[str]


def try_patterns(patterns: Sequence[Pattern]) -> PatternDryRun:
    """Return how saving `patterns` would change the diagnoses of recent failures.

    It compares with the current patterns, not the stored diagnoses, so that only this change shows.
    """
    current = patterns_in_force().get(within=0)
    replaced = {pattern.name for pattern in patterns}
    proposed = Library([*(one for one in current.patterns if one.name not in replaced), *patterns])

    @functools.cache
    def compare(symptoms: Symptoms) -> tuple[PatternOutcome, PatternOutcome]:
        return PatternOutcome.of(current.diagnose(symptoms)), PatternOutcome.of(
            proposed.diagnose(symptoms)
        )

    recent = Failure.objects.filter(was_examined()).defer("traceback", "input", "response")
    failures = list(recent.order_by("-id")[:FAILURES_TRIED])
    counts: Counter[tuple[Any, ...]] = Counter()
    newest: dict[tuple[Any, ...], Failure] = {}
    for one in failures:
        before, after = compare(symptoms_of_record(one))
        if before != after:
            kind = (before, after, one.name, one.error_type, template_of(one.message))
            counts[kind] += 1
            newest.setdefault(kind, one)
    shifts = [
        DiagnosisChange(count, one.name, one.error_type, one.message, str(one.pk), kind[0], kind[1])
        for kind, count in counts.most_common(_CHANGES_SHOWN)
        for one in [newest[kind]]
    ]
    return PatternDryRun(
        len(failures), counts.total(), shifts, _example_warnings(proposed, patterns)
    )


def classify_failure(actor: Actor, given: Any) -> Classification:
    """Diagnose a logged failure with the current patterns."""
    actor.require(Role.VIEWER)
    return classify(patterns_in_force().get(within=0), given)


def draft_pattern(actor: Actor, failure_id: str | int) -> dict[str, Any]:
    """Return an unsaved pattern that matches this failure and similar ones.

    The draft keeps the failure's current cause. If the message is masked, there is no keyword, so
    the draft is limited to the failure's tool or model instead.
    """
    actor.require(Role.VIEWER)
    one = find_failure(failure_id)
    # Every viewer can read a pattern and its examples.
    one.message = masked_for_all(one.message, [one.task_id])
    parts = (
        part
        for line in one.message.replace(MASK, "\n").splitlines()[:3]
        for part in constant_parts(line)
    )
    keyword = max((part.strip(" :,.") for part in parts), key=len, default="")[
        :_KEYWORD_LENGTH
    ].strip()
    stem = "-".join(re.findall(r"[^\W_]+", f"{one.name} {one.error_type}".lower()))[:80]
    taken = set(FailurePattern.objects.values_list("name", flat=True))
    names = (f"own.{stem}" + f"-{n}" * (n > 1) for n in range(1, len(taken) + 2))
    tool, model = ("", "") if keyword else (one.tool, one.model)
    example = {
        "exception": one.error_type,
        "status": one.http_status,
        "message": one.message[:_EXAMPLE_LENGTH] if one.message != MASK else "",
        "tool": tool,
        "model": model,
        "provider": json.loads(one.clues or "{}").get("provider"),
    }
    return {
        "name": next(name for name in names if name not in taken),
        "exceptions": [one.error_type] * (one.error_type != "Exception"),
        "statuses": [str(one.http_status)] * bool(one.http_status),
        "keywords": [keyword] * bool(keyword),
        **({"tools": [tool]} if tool else {}),
        **({"models": [model]} if model else {}),
        "cause": one.cause,
        "examples": [{name: value for name, value in example.items() if value}],
    }


def _example_warnings(library: Library, patterns: Sequence[Pattern]) -> list[str]:
    """Return a warning for each example that its own pattern would not be the first to match."""
    return [
        f"Example {number} of `{pattern.name}` is matched by "
        + (f"`{winner}` instead." if winner else "no pattern.")
        for pattern in patterns
        for number, example in enumerate(pattern.examples * pattern.enabled, 1)
        if (winner := library.diagnose(example.symptoms()).pattern) != pattern.name
    ][:_CHANGES_SHOWN]
