"""Operators' operations on failure patterns: list, edit, reorder, import and export them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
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
from resilience.db.database import now
from resilience.db.live_updates import announce_other
from resilience.db.models import AuditEntry, FailurePattern, Setting
from resilience.diagnosis import stale_imports
from resilience.diagnosis.causes import Cause
from resilience.diagnosis.failure_list import counts_in
from resilience.diagnosis.pattern_dry_runs import PatternDryRun, try_patterns
from resilience.diagnosis.pattern_store import as_text, is_as_shipped, parse_stored
from resilience.diagnosis.patterns import (
    OPERATORS_RANK,
    Pattern,
    in_order,
    parse_patterns,
    read_pattern,
    text_of_file,
    write_patterns,
)
from resilience.diagnosis.stale_imports import LaterChange, audit_target
from resilience.errors import Conflict, InvalidValue, NotFound
from resilience.redaction import clean
from resilience.validation import check_choice, check_version, storable

ORIGINS = ("own", "changed", "shipped")
_FOR_LATER_CHANGES = ("refuse", "keep", "replace")
_HISTORY_SHOWN = 20
_NAMED = 10
# Each action of the audit log, as a verb for a sentence.
_PAST = {
    "add": "added",
    "change": "changed",
    "move": "moved",
    "reset": "reset",
    "delete": "deleted",
}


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
    # The number of failures that this pattern diagnosed.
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
    # What other people changed in the file's patterns after it was exported.
    later_changes: list[LaterChange]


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
    view = _view(row, _parse(row), _hits(pattern=row.name))
    return PatternDetail(**vars(view), history=_history(row.name))


def pattern_names(actor: Actor) -> list[str]:
    """Return the names of all patterns, in the order in which they are tried."""
    actor.require(Role.VIEWER)
    return [row.name for row, _ in _ranked()]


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
    pattern, reason = read_pattern(given), check_reason(reason)
    with nullcontext() if dry_run else _changing(actor):
        row = FailurePattern.objects.filter(name=pattern.name).first()
        if row and revision == 0:
            raise Conflict(f"The pattern `{pattern.name}` exists already. Choose another name.")
        _check_revision(pattern.name, row, None if revision is None else str(revision))
        return _save(actor, [pattern], _changes([pattern]), reason, dry_run, [])


def import_patterns(
    actor: Actor,
    content: bytes | str,
    reason: str = "",
    *,
    dry_run: bool = False,
    later_changes: str = "refuse",
    based_on: str | None = None,
) -> SavedPatterns:
    """Save all the patterns of a YAML file, or none if any is invalid.

    Patterns that the file does not name are left as they are. `later_changes` says what to do if
    someone else has changed one of the file's patterns since it was exported: `refuse`, `keep` or
    `replace`. With `replace`, `based_on` is the id of the latest such change that the caller saw.
    """
    _check_may_save(actor, dry_run)
    choice = check_choice("choice for later changes", later_changes, _FOR_LATER_CHANGES)
    text, reason = text_of_file(content), check_reason(reason)
    given = parse_patterns(text)
    with nullcontext() if dry_run else _changing(actor):
        changes = _changes(given)
        definitions = {pattern.name: as_text(pattern) for _, pattern in changes}
        later = stale_imports.later_changes(actor, text, definitions)
        if choice == "keep":
            kept = {one.pattern for one in later}
            changes = [(row, pattern) for row, pattern in changes if row.name not in kept]
        elif later and not dry_run:
            undone = _describe_undone(later)
            if choice == "refuse":
                raise Conflict(
                    f"Nothing was imported. {undone} Export the patterns again, or choose to keep "
                    "or to replace the later changes."
                )
            check_version(based_on, max((one.id for one in later), key=int), undone)
        return _save(actor, given, changes, reason, dry_run, later)


def export_patterns(actor: Actor, *, changes_only: bool = False) -> str:
    """Return the patterns as YAML. `changes_only` leaves out the unchanged shipped patterns."""
    actor.require(Role.VIEWER)
    # The time comes first, so that a change during the export counts as a later one.
    return stale_imports.export_header(now()) + write_patterns(
        pattern for row, pattern in _ranked() if not (changes_only and is_as_shipped(row))
    )


def move_pattern(
    actor: Actor, name: str, before: str | None, reason: str = "", *, based_on: str | None = None
) -> None:
    """Reorder a pattern so that it is tried just before `before`, or last if that is None."""
    with _changing(actor):
        row, others = _find(name), [one for _, one in _ranked() if one.name != name]
        _check_revision(name, row, based_on)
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


def remove_pattern(
    actor: Actor, name: str, reason: str = "", *, based_on: str | None = None
) -> None:
    """Delete an operator's own pattern, or reset a changed shipped pattern to its original."""
    with _changing(actor):
        row = _find(name)
        if is_as_shipped(row):
            raise Conflict(
                f"`{name}` is a shipped pattern, so an upgrade would add it again. "
                "Turn it off instead."
            )
        _check_revision(name, row, based_on)
        original = parse_stored(row.shipped) if row.shipped else None
        _write(actor, "reset" if original else "delete", row, original, check_reason(reason))


def may_dry_run(actor: Actor) -> bool:
    """Whether the actor may try patterns on past failures.

    A dry run searches the text of failures, so a viewer could use it to guess masked values.
    """
    return sees_everything(actor)


def _check_may_save(actor: Actor, dry_run: bool) -> None:
    actor.require(Role.VIEWER if dry_run and may_dry_run(actor) else Role.OPERATOR)


def _check_revision(name: str, row: FailurePattern | None, based_on: str | None) -> None:
    """Refuse a change that was not based on the pattern's latest revision."""
    current = str(row.revision if row else 0)
    if based_on not in (None, current):
        what = f"`{name}` {'has changed' if row else 'has been deleted'}"
        for one in _history(name)[:1]:
            fields = ", ".join(f"`{field}`" for field in one.fields)
            what = f"{one.actor} {_PAST[one.action]} {fields and f'{fields} of '}`{name}`"
        check_version(based_on, current, f"{what}.")


def _describe_undone(later: list[LaterChange]) -> str:
    listed = [f"{one.actor} {_PAST[one.action]} `{one.pattern}`" for one in later[:_NAMED]]
    more = f", and {len(later) - _NAMED:,} more" if later[_NAMED:] else ""
    return f"The file is older than these changes, and would undo them: {', '.join(listed)}{more}."


def _save(
    actor: Actor,
    given: Sequence[Pattern],
    changes: list[tuple[FailurePattern, Pattern]],
    reason: str,
    dry_run: bool,
    later: list[LaterChange],
) -> SavedPatterns:
    added = [row.name for row, _ in changes if not row.definition]
    changed = [row.name for row, _ in changes if row.definition]
    trial = try_patterns([pattern for _, pattern in changes]) if dry_run else None
    if not dry_run:
        for row, pattern in changes:
            _write(actor, "change" if row.definition else "add", row, pattern, reason)
    return SavedPatterns(added, changed, len(given) - len(changes), trial, later)


def _changes(given: Sequence[Pattern]) -> list[tuple[FailurePattern, Pattern]]:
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
        actor,
        action,
        target=audit_target(row.name),
        reason=reason,
        before=row.definition,
        after=after,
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


def _hits(**only: str) -> dict[str, int]:
    sums = counts_in(None).filter(**only).values_list("pattern").annotate(Sum("count"))
    return {name: int(count) for name, count in sums}


def _view(row: FailurePattern, pattern: Pattern, hits: dict[str, int]) -> PatternView:
    origin = "own" if not row.shipped else "shipped" if is_as_shipped(row) else "changed"
    found = pattern.diagnosis()
    meaning = (found.cause.value, found.action.value, found.scope.value, found.advice)
    definition = {"name": row.name, "rank": pattern.rank, **pattern.as_data()}
    return PatternView(
        row.name, origin, row.revision, pattern.enabled, *meaning, hits.get(row.name, 0), definition
    )


def _history(name: str) -> list[PatternChange]:
    entries = AuditEntry.objects.filter(task_id=None, target=audit_target(name)).order_by("-id")
    return [
        PatternChange(one.actor, one.action, one.reason, _differences(one), one.created_at)
        for one in entries[:_HISTORY_SHOWN]
    ]


def _differences(entry: AuditEntry) -> list[str]:
    if not (entry.before and entry.after):
        return []
    before, after = json.loads(entry.before), json.loads(entry.after)
    return [name for name in {**before, **after} if before.get(name) != after.get(name)]
