"""Operators' operations on failure patterns: list, edit, reorder, import and export them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Sum

from resilience import limits
from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.access.masking import sees_everything
from resilience.db import connections
from resilience.db.cached_settings import note_change
from resilience.db.live_updates import announce_other
from resilience.db.models import AuditEntry, FailureGroup, FailurePattern, Setting
from resilience.diagnosis.causes import Cause
from resilience.diagnosis.pattern_dry_runs import PatternDryRun, try_patterns
from resilience.diagnosis.pattern_store import as_text, parse_stored
from resilience.diagnosis.patterns import (
    OPERATORS_RANK,
    Pattern,
    in_order,
    parse_patterns,
    read_pattern,
    write_patterns,
)
from resilience.errors import Conflict, InvalidValue, NotFound
from resilience.redaction import clean
from resilience.validation import check_choice, storable

ORIGINS = ("own", "changed", "shipped")
_HISTORY_SHOWN = 20


@dataclass(frozen=True)
class PatternView:
    """One failure pattern, as a list shows it."""

    name: str
    # `own`, `shipped`, or `changed` for a shipped one that an operator has changed.
    origin: str
    revision: int
    enabled: bool
    cause: str
    action: str
    scope: str
    advice: str
    # The number of failures in the groups whose latest failure this pattern diagnosed.
    failures: int
    definition: dict[str, Any]


@dataclass(frozen=True)
class PatternChange:
    """One entry in a pattern's history: who changed which fields, and why."""

    actor: str
    action: str
    reason: str
    fields: list[str]
    created_at: datetime


@dataclass(frozen=True)
class PatternDetail(PatternView):
    """A failure pattern with its history of changes."""

    history: list[PatternChange]


@dataclass(frozen=True)
class SavedPatterns:
    """The result of saving or importing patterns: which were added, and which were changed."""

    added: list[str]
    changed: list[str]
    unchanged: int
    # The result of a dry run, which saves nothing. None for a real save.
    trial: PatternDryRun | None


def list_patterns(
    actor: Actor, *, search: str = "", cause: str = "", origin: str = ""
) -> list[PatternView]:
    """Return the patterns that match the filters, in the order in which they are tried."""
    actor.require(Role.VIEWER)
    cause = cause and check_choice("cause", cause, Cause)
    origin = origin and check_choice("origin", origin, ORIGINS)
    hits, search = _hits(), search.strip().lower()
    views = (_view(row, pattern, hits) for row, pattern in _ranked())
    return [
        view
        for view in views
        if cause in ("", view.cause) and origin in ("", view.origin)
        if not search or search in json.dumps(view.definition, ensure_ascii=False).lower()
    ]


def show_pattern(actor: Actor, name: str) -> PatternDetail:
    actor.require(Role.VIEWER)
    row = _find(name)
    entries = AuditEntry.objects.filter(task_id=None, target=_target(name)).order_by("-id")
    history = [
        PatternChange(one.actor, one.action, one.reason, _differences(one), one.created_at)
        for one in entries[:_HISTORY_SHOWN]
    ]
    return PatternDetail(**vars(_view(row, _parse(row), _hits())), history=history)


def save_pattern(
    actor: Actor,
    given: Any,
    reason: str = "",
    *,
    revision: int | None = None,
    dry_run: bool = False,
) -> SavedPatterns:
    """Add or change one pattern, or with `dry_run` only report what that would do.

    `revision` is the revision that was edited, or 0 for a new pattern. A stale edit is refused.
    """
    _check_may_save(actor, dry_run)
    pattern = read_pattern(given)
    return _save(
        actor, [pattern], reason, dry_run, {} if revision is None else {pattern.name: revision}
    )


def import_patterns(
    actor: Actor, content: bytes | str, reason: str = "", *, dry_run: bool = False
) -> SavedPatterns:
    """Save all the patterns of a YAML file, or none if any is invalid.

    Patterns that the file does not name are left as they are.
    """
    _check_may_save(actor, dry_run)
    return _save(actor, parse_patterns(content), reason, dry_run, {})


def export_patterns(actor: Actor, *, changes_only: bool = False) -> str:
    """Return the patterns as YAML. `changes_only` leaves out the unchanged shipped patterns."""
    actor.require(Role.VIEWER)
    ranked = _ranked()
    return write_patterns(
        p for row, p in ranked if not changes_only or row.definition != row.shipped
    )


def move_pattern(actor: Actor, name: str, before: str | None, reason: str = "") -> None:
    """Reorder a pattern so that it is tried just before `before`, or last if that is None."""
    with _changing(actor):
        row, others = _find(name), [one for _, one in _ranked() if one.name != name]
        if before == name or not others:
            return
        index = others.index(_parse(_find(before))) if before else len(others)
        above = others[index - 1].rank if index else others[0].rank - 2
        below = others[index].rank if before else above + 2
        if not above < (rank := (above + below) / 2) < below:
            raise Conflict(
                f"`{before}` has the same rank as the pattern above it, so nothing fits between "
                "them. Change the rank of one of them first."
            )
        _write(
            actor, "move", row, _parse(row).model_copy(update={"rank": rank}), check_reason(reason)
        )


def remove_pattern(actor: Actor, name: str, reason: str = "") -> None:
    """Delete an operator's own pattern, or reset a changed shipped pattern to its original."""
    with _changing(actor):
        row = _find(name)
        if row.definition == row.shipped:
            raise Conflict(
                f"`{name}` is a shipped pattern, so an upgrade would add it again. "
                "Turn it off instead."
            )
        original = parse_stored(row.shipped) if row.shipped else None
        _write(actor, "reset" if original else "delete", row, original, check_reason(reason))


def _check_may_save(actor: Actor, dry_run: bool) -> None:
    """Require the role to save patterns, or to run a dry run.

    A dry run searches the text of failures, so a viewer could use it to guess masked values.
    """
    actor.require(Role.VIEWER if dry_run and sees_everything(actor) else Role.OPERATOR)


def _save(
    actor: Actor, given: Sequence[Pattern], reason: str, dry_run: bool, expected: dict[str, int]
) -> SavedPatterns:
    reason = check_reason(reason)
    if dry_run:
        changes = _changes(given, expected)
        return _saved(given, changes, try_patterns([pattern for _, pattern in changes]))
    with _changing(actor):
        changes = _changes(given, expected)
        saved = _saved(given, changes, None)
        for row, pattern in changes:
            _write(actor, "change" if row.definition else "add", row, pattern, reason)
    return saved


def _changes(
    given: Sequence[Pattern], expected: dict[str, int]
) -> list[tuple[FailurePattern, Pattern]]:
    """Return each pattern that differs from its stored row, with that row.

    A pattern that gives no rank keeps its stored rank, or goes first if it is new.
    """
    stored = {row.name: (row, pattern) for row, pattern in _ranked()}
    if len(stored.keys() | {pattern.name for pattern in given}) > limits.PATTERNS:
        raise InvalidValue(f"That would exceed the limit of {limits.PATTERNS:,} patterns.")
    top = min([OPERATORS_RANK, *(pattern.rank for _, pattern in stored.values())])
    changes = []
    for written, pattern in zip(given, in_order(given, top - len(given)), strict=True):
        row, old = stored.get(pattern.name, (FailurePattern(pattern.name, "", "", 0), None))
        if expected.get(pattern.name, row.revision) != row.revision:
            problem = (
                "has changed since you opened it" if expected[pattern.name] else "exists already"
            )
            raise Conflict(f"The pattern `{pattern.name}` {problem}.")
        if old and "rank" not in written.model_fields_set:
            pattern = pattern.model_copy(update={"rank": old.rank})
        if pattern != old and as_text(pattern := _without_secrets(pattern, row)) != row.definition:
            changes.append((row, pattern))
    return changes


def _without_secrets(pattern: Pattern, row: FailurePattern) -> Pattern:
    """Return the pattern with its examples redacted, because people paste them from logs."""
    shipped = parse_stored(row.shipped).examples if row.shipped else ()
    examples = tuple(
        one
        if one in shipped or not one.message
        else one.model_copy(update={"message": clean(one.message)})
        for one in pattern.examples
    )
    return pattern.model_copy(update={"examples": examples})


def _saved(
    given: Sequence[Pattern],
    changes: list[tuple[FailurePattern, Pattern]],
    dry_run: PatternDryRun | None,
) -> SavedPatterns:
    added = [row.name for row, _ in changes if not row.definition]
    changed = [row.name for row, _ in changes if row.definition]
    return SavedPatterns(added, changed, len(given) - len(changes), dry_run)


@contextmanager
def _changing(actor: Actor) -> Iterator[None]:
    actor.require(Role.OPERATOR)
    with connections.atomic():
        note_change(Setting.PATTERNS)
        yield
        connections.on_commit(announce_other)


def _write(
    actor: Actor, action: str, row: FailurePattern, pattern: Pattern | None, reason: str
) -> None:
    after = as_text(pattern) if pattern else ""
    audit(
        actor, action, target=_target(row.name), reason=reason, before=row.definition, after=after
    )
    row.definition, row.revision = after, row.revision + 1
    if pattern:
        row.save()
    else:
        row.delete()


def _ranked() -> list[tuple[FailurePattern, Pattern]]:
    pairs = [(row, _parse(row)) for row in FailurePattern.objects.all()]
    return sorted(pairs, key=lambda pair: (pair[1].rank, pair[1].name))


def _parse(row: FailurePattern) -> Pattern:
    return parse_stored(row.definition)


def _find(name: str) -> FailurePattern:
    if row := FailurePattern.objects.filter(name=storable(name)).first():
        return row
    raise NotFound(f"There is no pattern `{storable(name)[:200]}`.")


def _hits() -> dict[str, int]:
    return dict(FailureGroup.objects.values_list("pattern").annotate(Sum("count")))


def _view(row: FailurePattern, pattern: Pattern, hits: dict[str, int]) -> PatternView:
    origin = "own" if not row.shipped else "shipped" if row.definition == row.shipped else "changed"
    found = pattern.diagnosis()
    meaning = (found.cause.value, found.action.value, found.scope.value, found.advice)
    definition = {"name": row.name, "rank": pattern.rank, **pattern.as_data()}
    return PatternView(
        row.name, origin, row.revision, pattern.enabled, *meaning, hits.get(row.name, 0), definition
    )


def _target(name: str) -> str:
    return f"pattern {name}"


def _differences(entry: AuditEntry) -> list[str]:
    if not (entry.before and entry.after):
        return []
    before, after = json.loads(entry.before), json.loads(entry.after)
    return [name for name in {**before, **after} if before.get(name) != after.get(name)]
