"""Find and remove a subject's mentions outside its own tasks.

They may be in schedules, audit entries, bulk jobs, other tasks' texts and patterns' examples.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from django.db.models import F, Model, Q, QuerySet

from resilience import hashing
from resilience.archive.erasure.mentions import ERASED, Mentions, spellings, trimmed
from resilience.db import blobs
from resilience.db.cached_settings import note_change
from resilience.db.models import (
    AgentSwitch,
    AuditEntry,
    BulkItem,
    BulkJob,
    Checkpoint,
    Dependency,
    Effect,
    Experiment,
    Failure,
    FailureGroup,
    FailurePattern,
    FallbackRule,
    Feedback,
    Proposal,
    Question,
    RestoreRequest,
    Schedule,
    Setting,
    Task,
    WorkflowPause,
)
from resilience.db.records.deltas import PREFIX
from resilience.dependencies.breakers import Condition
from resilience.dependencies.shared_state import condition_of
from resilience.monitoring.effect_list import entries

# Unsigned text that people or errors wrote, by the name under which a receipt counts its rows.
# Jobs come first: once a job's row is changed, it copies no more of its old reason.
_TEXTS: tuple[tuple[str, type[Model], tuple[str, ...]], ...] = (
    ("bulk_jobs", BulkJob, ("reason", "filters")),
    ("audit_entries", AuditEntry, ("reason", "before", "after")),
    ("other_mentions", BulkItem, ("skipped_for",)),
    ("other_mentions", Task, ("reason", "closing_reason", "degraded")),
    ("other_mentions", Failure, ("message", "traceback")),
    ("other_mentions", FailureGroup, ("message",)),
    ("other_mentions", Feedback, ("comment",)),
    ("other_mentions", Proposal, ("reason",)),
    ("other_mentions", RestoreRequest, ("resume",)),
    ("other_mentions", WorkflowPause, ("reason",)),
    ("other_mentions", Experiment, ("name", "ended_for")),
)
_JSON_COLUMNS = {"filters", "before", "after"}
# The fields of filters and settings that people fill in freely. The others hold our own words,
# which a subject such as `admin` or `failed` must not take out of the audit log.
_FREE_FIELDS = {"subject", "key", "search", "input", "rows", "parameters"}
_FREE_FIELDS |= {"examples", "keywords", "regex", "unless", "advice"}
# Tasks' own data, which is only reported, since much of it is signed. Checkpoints are too many to
# search.
_VALUES: tuple[tuple[type[Model], tuple[str, ...], tuple[str, ...]], ...] = (
    # The model, its columns of text, and its columns of JSON.
    (Task, ("key", "concurrency_key"), ("input", "output")),
    (Effect, ("business_key", "entity", "reason"), ("arguments", "output")),
    (Question, ("prompt", "reason"), ("facts", "value")),
    (Failure, ("message", "response"), ()),
    (AuditEntry, (), ("before", "after")),
)
# The audit entries that hold a step's values.
_EDITS = ("edit", "correct", "propose edit")
# A change to one of these would change what runs, so they are only reported.
_SETTINGS: tuple[tuple[str, type[Model], tuple[str, ...], str], ...] = (
    ("pattern", FailurePattern, ("name",), "definition"),
    ("rule", FallbackRule, ("agent", "name"), "definition"),
    ("agent", AgentSwitch, ("agent",), "definition"),
    ("experiment", Experiment, ("id",), "candidate"),
)
_BATCH = 500


class Subject:
    """All that is stored about one subject, however many spaces were typed around its name."""

    def __init__(self, subject: str) -> None:
        self.name = trimmed(subject)
        stored = {
            one
            for model in (Task, Schedule)
            for one in model._default_manager.filter(self._may_mention("subject"))
            .values_list("subject", flat=True)
            .distinct()
            if one
        }
        own = {self.name, *(one for one in stored if trimmed(one) == self.name)}
        self.tasks = Task.objects.filter(subject__in=own)
        self.schedules = Schedule.objects.filter(subject__in=own)
        self.mentions = Mentions(self.name, stored)
        # Other subjects, which differ from it only in letter case.
        self.similar = sorted(
            {one for one in map(trimmed, stored) if one.casefold() == self.name.casefold()}
            - {self.name}
        )

    def count_mentions(self) -> int:
        """Return how many rows `forget` would rewrite."""
        return sum(len(self._changes(model, columns)) for _, model, columns in _TEXTS)

    def forget(self) -> Counter[str]:
        """Delete the subject's schedules and rewrite its mentions, in the caller's transaction."""
        for text in self.schedules.values_list("input", flat=True):
            blobs.forget_uploads(hashing.files_in(text))
        counts = Counter(schedules=self.schedules.delete()[0])
        counts["audit_entries"] = self._blank_schedule_history()
        counts["pattern_examples"] = len(drop_examples(self.mentions.are_in))
        for name, model, columns in _TEXTS:
            ids_by_change = defaultdict(list)
            for row_id, change in self._changes(model, columns).items():
                ids_by_change[change].append(row_id)
            for change, ids in ids_by_change.items():
                old, new = ({column: texts[n] for column, *texts in change} for n in (0, 1))
                for start in range(0, len(ids), _BATCH):
                    rows = model._default_manager.filter(pk__in=ids[start : start + _BATCH], **old)
                    counts[name] += rows.update(**new)
        return +counts

    def forget_in_dependencies(self) -> None:
        """Remove the subject from the latest failure that each dependency quotes.

        Call this outside any transaction, which is how dependencies are written.
        """

        def forget(old: Condition) -> Condition:
            return old._replace(last_failure=self.mentions.without(old.last_failure))

        for name in Dependency.objects.filter(self._may_mention("condition")).values_list(
            "name", flat=True
        ):
            condition_of(name).update(forget)

    def kept(self) -> list[str]:
        """Return the names of what mentions the subject and is not rewritten, such as `task 81`.

        These are other tasks' values, signed reasons, schedules and settings.
        """
        found = [f"task {n}" for n in sorted({*self._tasks_by_value(), *self._tasks_by_reason()})]
        others = Schedule.objects.exclude(id__in=self.schedules.values("id"))
        for name, text in others.filter(self._may_mention("name", "input")).values_list(
            "name", "input"
        ):
            if self.mentions.are_in([name, json.loads(text)]):
                found.append(f"schedule {self.mentions.without(name)}")
        for kind, model, names, column in _SETTINGS:
            rows = model._default_manager.filter(self._may_mention(column))
            for *name, text in rows.values_list(*names, column):
                # An example that mentions it is dropped.
                value = {k: part for k, part in json.loads(text).items() if k != "examples"}
                if _in_free_fields(value, self.mentions.without) != value:
                    found.append(" ".join([kind, *map(str, self.mentions.without(name))]))
        return found

    def _tasks_by_value(self) -> Iterator[int]:
        """Yield the ids of other tasks whose keys, inputs or outputs mention the subject."""
        for model, texts, values in _VALUES:
            rows = self._rows_of_others(model).filter(self._may_mention(*texts, *values))
            if model is AuditEntry:
                rows = rows.filter(action__in=_EDITS)
            owner = "id" if model is Task else "task_id"
            for task_id, *row in rows.values_list(owner, *texts, *values).iterator(100):
                parsed = list(map(_parsed, row[len(texts) :]))
                without_names = _values_of(parsed, self.mentions.without)
                if task_id and (self.mentions.are_in(row[: len(texts)]) or without_names != parsed):
                    yield task_id
        yield from self._tasks_by_delta()

    def _tasks_by_delta(self) -> Iterator[int]:
        """Yield the ids of other tasks with a mention in arguments that are stored as a delta."""
        forms, found = {one.lower() for one in spellings(self.name)}, set()
        for entry in entries(self._rows_of_others(Effect).filter(arguments__startswith=PREFIX)):
            if entry.task_id not in found and any(map(entry.arguments.lower().__contains__, forms)):
                parsed = [_parsed(entry.arguments)]
                if _values_of(parsed, self.mentions.without) != parsed:
                    found.add(entry.task_id)
                    yield entry.task_id

    def _tasks_by_reason(self) -> Iterator[int]:
        """Yield the ids of other tasks in which a checkpoint's signed reason mentions the subject.

        The search starts from the audit log, which has the same reasons and is far smaller.
        """
        entries = self._rows_of_others(AuditEntry).filter(
            self._may_mention("reason"), task_id__isnull=False
        )
        signed = Checkpoint.objects.filter(
            self._may_mention("reason"), task_id__in=entries.values("task_id")
        )
        archived = entries.filter(task_id__in=Task.objects.exclude(bundle_id=None).values("id"))
        for rows in (signed, archived):
            for task_id, reason in rows.values_list("task_id", "reason"):
                if self.mentions.are_in(reason):
                    yield task_id

    def _changes(
        self, model: type[Model], columns: tuple[str, ...]
    ) -> dict[Any, tuple[tuple[str, str, str], ...]]:
        """Return, by row id, each column that mentions the subject, with its old and new text."""
        found = {}
        rows = self._rows_of_others(model).filter(self._may_mention(*columns))
        for row_id, *texts in rows.values_list("pk", *columns):
            pairs = zip(columns, texts, strict=True)
            both = ((column, text, self._without(column, text)) for column, text in pairs)
            if change := tuple(one for one in both if one[1] != one[2]):
                found[row_id] = change
        return found

    def _without(self, column: str, text: str) -> str:
        if text and column == "resume":
            author, reason, rerun = json.loads(text)
            is_in = self.mentions.are_in(reason)
            return json.dumps([author, self.mentions.without(reason), rerun]) if is_in else text
        if text and column in _JSON_COLUMNS:
            value = _parsed(text)
            cleaned = _in_free_fields(value, self.mentions.without)
            return text if cleaned == value else json.dumps(cleaned)
        return str(self.mentions.without(text))

    def _rows_of_others(self, model: type[Model]) -> QuerySet[Any]:
        """Return a model's rows except those of the subject's tasks, which are deleted later."""
        rows, own = model._default_manager.all(), self.tasks.values("id")
        if model is Task:
            return rows.exclude(id__in=own)
        return rows.exclude(task_id__in=own) if hasattr(model, "task_id") else rows

    def _blank_schedule_history(self) -> int:
        """Blank the audit entries of every schedule that was ever the subject's, and count them.

        Entries from a time when the schedule had another subject are kept.
        """
        history = AuditEntry.objects.filter(task_id=None, target__startswith="schedule ")
        naming = history.filter(self._may_mention("before", "after"))
        targets = {
            target
            for target, *sides in naming.values_list("target", "before", "after")
            if self.name in map(_subject_in, sides)
        }
        living = {f"schedule {name}" for name in Schedule.objects.values_list("name", flat=True)}
        count = 0
        for entry in history.filter(Q(target__in=targets) | self._may_mention("target")):
            old, name = dict(vars(entry)), entry.target.partition(" ")[2]
            is_its_own = entry.target in targets
            for side in ("before", "after") if is_its_own else ():
                if (text := getattr(entry, side)) and _subject_in(text) in ("", self.name):
                    setattr(entry, side, "")
            if is_its_own and not (entry.before and entry.after):
                entry.reason = ""
            if entry.target not in living and (is_its_own or self.mentions.are_in(name)):
                entry.target = f"schedule {ERASED}"
            if vars(entry) != old:
                entry.save()
                count += 1
        return count

    def _may_mention(self, *columns: str) -> Q:
        """Return a rough database filter for rows that may mention it. `Mentions` then decides."""
        forms = spellings(self.name)
        return Q(*((f"{n}__icontains", one) for n in columns for one in forms), _connector=Q.OR)


def drop_examples(is_erased: Callable[[str], bool]) -> list[str]:
    """Remove the examples whose message `is_erased`, from failure patterns and their history.

    Examples are often copied from real failures. They decide no match, so every pattern works as
    before. Returns the pattern's name for each example removed.
    """
    shipped = {
        one.get("message")
        for text in FailurePattern.objects.exclude(definition=F("shipped"))
        .exclude(shipped="")
        .values_list("shipped", flat=True)
        for one in json.loads(text).get("examples", ())
    }

    def without(text: str) -> tuple[str, int]:
        pattern: dict[str, Any] = json.loads(text or "{}")
        examples = pattern.pop("examples", [])
        kept = [
            one
            for one in examples
            if not (message := one.get("message")) or message in shipped or not is_erased(message)
        ]
        if len(kept) == len(examples):
            return text, 0
        pattern |= {"examples": kept} if kept else {}
        return json.dumps(pattern, sort_keys=True), len(examples) - len(kept)

    changed = FailurePattern.objects.exclude(definition=F("shipped"))
    names = []
    if any(without(text)[1] for text in changed.values_list("definition", flat=True)):
        note_change(Setting.PATTERNS)
        for row in changed.all():
            row.definition, dropped = without(row.definition)
            if dropped:
                row.revision += 1
                row.save()
                names += [row.name] * dropped
    for entry in AuditEntry.objects.filter(task_id=None, target__startswith="pattern "):
        sides = [without(text) for text in (entry.before, entry.after)]
        if any(dropped for _, dropped in sides):
            entry.before, entry.after = (text for text, _ in sides)
            entry.save()
    return names


def _parsed(text: str | None) -> Any:
    """Return parsed JSON, or the text itself if it is damaged, which must not stop an erasure."""
    try:
        return json.loads(text or "null")
    except ValueError:
        return text


def _subject_in(side: str) -> str:
    return trimmed(json.loads(side or "{}").get("subject") or "")


def _in_free_fields(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a JSON value with `change` applied to the fields that people fill in freely."""
    if not isinstance(value, dict):
        return value
    return {
        key: _values_of(part, change) if key in _FREE_FIELDS else _in_free_fields(part, change)
        for key, part in value.items()
    }


def _values_of(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to an object's values. Its keys name parameters and fields, so they stay."""
    if isinstance(value, dict):
        return {key: change(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_values_of(part, change) for part in value]
    return change(value)
