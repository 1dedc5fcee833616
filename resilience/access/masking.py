"""Decide who sees masked results, and load the sensitive values of the tasks in a result.

A viewer sees a sensitive value neither in its own field nor anywhere that it was copied to.
"""

import functools
import json
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from django.db.models import Q, QuerySet

from resilience import step_paths
from resilience.access.actors import Actor, Role
from resilience.access.value_masks import Mask
from resilience.archive.restoring import archived_records
from resilience.authoring import field_annotations
from resilience.authoring.json_schemas import stored_json
from resilience.db.models import (
    AuditEntry,
    BundleFile,
    Checkpoint,
    Definition,
    Effect,
    Failure,
    Proposal,
    Question,
    Task,
)
from resilience.db.records.checkpoints import Record
from resilience.errors import ArchiveUnavailable, Restoring
from resilience.tasks import checkpoints as revisions
from resilience.tasks import runs
from resilience.tasks.stored_values import StoredValues

T = TypeVar("T")

_AT_ONCE = 5_000
# Reading every run of an endless loop would make each page slower than the last.
_EARLIER_RUNS_READ = 20


def masked(actor: Actor, result: T, task_ids: Iterable[int]) -> T:
    """Return `result` with sensitive values hidden, unless the actor is an operator or an admin.

    `result` is made of dataclasses, and `task_ids` are the tasks that it is about.
    """
    return result if actor.may(Role.OPERATOR) else masked_for_all(result, task_ids)


def masked_for_all(result: T, task_ids: Iterable[int]) -> T:
    """Return `result` with these tasks' sensitive values hidden, whoever the reader is."""
    builder = _MaskBuilder()
    if not builder.is_needed:
        return result
    all_roots, in_loops = _related_roots(set(task_ids))
    for roots in _batches(all_roots):
        builder.read(Task.objects.filter(Q(id__in=roots) | Q(root_id__in=roots)).values("id"))
    recent, of_unknown_origin = runs.recent_relatives(in_loops, _EARLIER_RUNS_READ)
    for some in _batches(recent):
        builder.read(Task.objects.filter(id__in=some).values("id"))
    for some in _batches(of_unknown_origin):
        builder.hide_inputs(some)
    return builder.mask.apply(result)


def unless_masked(actor: Actor, text: str, matches: Q) -> Q:
    """Return the filter `matches`, which finds tasks by `text`, if the actor may use it.

    If a match would confirm a sensitive value to a viewer, return a filter that finds nothing.
    """
    if sees_everything(actor):
        return matches
    found = Task.objects.filter(matches).values_list("id", flat=True)
    return matches if masked_for_all({"": text}, found) == {"": text} else Q(id__in=[])


def sees_everything(actor: Actor) -> bool:
    """Whether nothing is masked for the actor, by their role or because no field is sensitive."""
    return actor.may(Role.OPERATOR) or not _marked_definitions().exists()


def sensitive_names() -> set[str]:
    """Return the names of all fields that any definition marks as sensitive."""
    return _MaskBuilder().mask.names


def _marked_definitions() -> QuerySet[Definition]:
    """Return every version of a definition with a sensitive mark. A new mark covers old data."""
    mark = f'"{field_annotations.SENSITIVE}"'
    return Definition.objects.filter(
        Q(input_schema__contains=mark) | Q(output_schema__contains=mark)
    )


@functools.lru_cache(maxsize=1_024)
def _names_in(schema_text: str) -> set[str]:
    return (
        field_annotations.marked_names(json.loads(schema_text), field_annotations.SENSITIVE)
        if schema_text
        else set()
    )


def _related_roots(ids: set[int]) -> tuple[set[int], set[int]]:
    """Return the root tasks of every task tree that may have passed a value to these tasks.

    A task may hold a value that only the task it came from knows to be sensitive. Values pass
    between parents and children, from an original to its fork, and to a refresh.

    A root that has continued as new is left out. The second set has the tasks in such trees.
    """
    roots: set[int] = set()
    in_loops: set[int] = set()
    seen = set(ids)
    while ids:
        sources: set[int] = set()
        for some in _batches(ids):
            tasks = Task.objects.filter(id__in=some)
            root_of = {own: root or own for own, root in tasks.values_list("id", "root_id")}
            found = Task.objects.filter(id__in=set(root_of.values()))
            rows = list(found.values_list("id", "continued", "forked_from"))
            loops = {root for root, continued, _ in rows if continued}
            # A child that continues as new may outlive its parent.
            if deleted := set(root_of.values()).difference(row[0] for row in rows):
                left = Task.objects.filter(root_id__in=deleted, continued=True)
                loops.update(filter(None, left.values_list("root_id", flat=True).distinct()))
            roots |= set(root_of.values()) - loops
            in_loops |= {own for own, root in root_of.items() if root in loops}
            sources.update(original for *_, original in rows if original)
            traces = tasks.filter(workflow__endswith=".refresh").values("trace_id")
            sources.update(Task.objects.filter(trace_id__in=traces).values_list("id", flat=True))
        ids = sources - seen
        seen |= ids
    return roots, in_loops


def _batches(ids: set[int]) -> Iterator[set[int]]:
    listed = list(ids)
    return (set(listed[start : start + _AT_ONCE]) for start in range(0, len(listed), _AT_ONCE))


class _MaskBuilder:
    """A reader of tasks' stored values, which collects the sensitive ones in a `Mask`."""

    def __init__(self) -> None:
        self.mask = Mask(names=set(), steps=set())
        self._marked: set[str] = set()
        # The definitions whose whole output is sensitive.
        self._wholly_sensitive: set[str] = set()
        columns = ("kind", "name", "input_schema", "output_schema")
        for kind, name, input_schema, output_schema in _marked_definitions().values_list(*columns):
            self.mask.names |= (_names_in(input_schema) | _names_in(output_schema)) - {""}
            self._marked.add(name)
            if "" in _names_in(output_schema):
                self._wholly_sensitive.add(name)
            if kind != "workflow":
                self.mask.steps.add(name)

    @property
    def is_needed(self) -> bool:
        return bool(self._marked)

    def read(self, ids: QuerySet[Task, Any]) -> None:
        """Add the sensitive values of these tasks to the mask."""
        mask, named = self.mask, Q(name__in=self._marked)
        tasks = Task.objects.filter(id__in=ids, workflow__in=self._marked)
        effects = Effect.objects.filter(named, task_id__in=ids)
        archived = self._archived(ids)
        values = StoredValues(archived)
        for name, given, output in tasks.values_list("workflow", "input", "output"):
            self._learn(name, stored_json(given), output)
        columns = ("task_id", "key", "name", "arguments", "output")
        for task_id, key, name, given, output in effects.order_by("id").values_list(*columns):
            self._learn(name, stored_json(values.arguments_of(task_id, key, given)), output)
        checkpoints = Checkpoint.objects.filter(named | Q(path=step_paths.INPUT), task_id__in=ids)
        marked = (
            one for one in archived if one.name in self._marked or one.path == step_paths.INPUT
        )
        for record in (*revisions.stored_records(checkpoints.order_by("id")), *marked):
            arguments = stored_json(values.input_of(record))
            self._learn(record.name, arguments, values.with_output(record).output)
        edits = Proposal.objects.filter(task_id__in=ids, action="edit")
        for path, proposed in edits.values_list("path", "output"):
            self._learn(step_paths.name_of(path), None, proposed)
        questions = Question.objects.filter(task_id__in=ids)
        for path, facts, kind in questions.values_list("path", "facts", "kind"):
            self._learn(
                step_paths.name_of(step_paths.parent_of(path)) if kind == "review" else "",
                None,
                facts,
            )
        # Such a step may have quoted a value that it never got to store.
        of_steps = Q(name__in=mask.steps) | Q(agent__in=mask.steps)
        failures = Failure.objects.filter(of_steps, task_id__in=ids)
        for message, traceback in failures.values_list("message", "traceback"):
            mask.texts |= {message, traceback}

    def hide_inputs(self, ids: set[int]) -> None:
        """Take all of these tasks' inputs as sensitive, since their origin is not known."""
        edited = Checkpoint.objects.filter(task_id__in=ids, path=step_paths.INPUT)
        for text in (
            *Task.objects.filter(id__in=ids).values_list("input", flat=True),
            *edited.values_list("output", flat=True),
        ):
            self.mask.learn(stored_json(text), is_sensitive=True)

    def _archived(self, ids: QuerySet[Task, Any]) -> list[Record]:
        files = BundleFile.objects.filter(agent__in=[*self._marked, step_paths.INPUT])
        tasks = Task.objects.filter(id__in=ids, bundle_id__in=files.values("bundle_id"))
        try:
            return archived_records(tasks.values_list("id", flat=True))
        except (Restoring, ArchiveUnavailable):
            self._withhold(tasks)
            return []

    def _withhold(self, tasks: QuerySet[Task]) -> None:
        """Mask all that might quote a sensitive value, for tasks whose files cannot be read."""
        texts = ("reason", "degraded", "step", "key", "subject", "concurrency_key")
        failures = Failure.objects.filter(task__in=tasks)
        entries = AuditEntry.objects.filter(task_id__in=tasks.values("id"))
        for row in (
            *tasks.values_list(*texts),
            *failures.values_list("message", "traceback", "path"),
            *entries.values_list("reason", "target"),
        ):
            self.mask.texts.update(filter(None, row))
        for sides in entries.values_list("before", "after"):
            self.mask.learn(list(map(stored_json, sides)), is_sensitive=True)

    def _learn(self, name: str, arguments: Any, output_text: str | None) -> None:
        output = stored_json(output_text)
        self.mask.learn(arguments)
        self.mask.learn(output, is_sensitive=name in self._wholly_sensitive)
        if name in self._wholly_sensitive and output is not None:
            self.mask.wholes.add(json.dumps(output))
