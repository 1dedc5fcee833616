"""Export an agent's accepted outputs, with their inputs, as examples for fine-tuning."""

import json
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Any

from django.db.models import OuterRef, Subquery, Value
from django.db.models.functions import Coalesce

from resilience import step_paths
from resilience.access.actors import Actor, Role
from resilience.access.masking import masked
from resilience.archive.checkpoint_search import Search
from resilience.archive.restoring import archived_records
from resilience.authoring.json_schemas import stored_json
from resilience.db.keyring import keyring
from resilience.db.models import Checkpoint, Feedback, Task
from resilience.db.records.checkpoints import Record, Verdict, verify
from resilience.errors import Restoring
from resilience.fallback_rules.agent_list import find_definition
from resilience.statuses import CheckpointState, Status
from resilience.tasks import checkpoints
from resilience.tasks.checkpoints import inputs_of
from resilience.tasks.stored_values import StoredValues
from resilience.validation import check_count, parse_id

LARGEST_EXPORT = 1_000
_PAGE_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True)
class Example:
    """One input of an agent, with the output that it led to."""

    input: Any
    output: Any


@dataclass(frozen=True)
class ExamplePage:
    """One page of fine-tuning examples."""

    results: list[Example]
    # Pass it as `after` for the next page.
    next: str | None


def export_examples(
    actor: Actor, agent: str, *, after: str = "", limit: int = LARGEST_EXPORT, unrated: bool = False
) -> ExamplePage:
    """Return a page of an agent's inputs and outputs, from tasks that succeeded and were accepted.

    Degraded outputs are left out, and operators' edits are applied. With `unrated`, tasks that
    nobody has rated are included too.
    """
    actor.require(Role.VIEWER)
    definition = find_definition(agent)
    check_count("limit", limit, 1, LARGEST_EXPORT)
    after_id = parse_id("checkpoint", after or 0)
    # Looked up row by row: with statistics older than the agent, PostgreSQL plans joins badly.
    task = Task.objects.filter(id=OuterRef("task_id"))
    verdict = Feedback.objects.filter(task_id=OuterRef("task_id")).values("accepted")
    found = (
        checkpoints.only_latest(Checkpoint.objects.all())
        .alias(
            status=Subquery(task.values("status")), is_accepted=Coalesce(verdict, Value(unrated))
        )
        .filter(
            kind=definition.kind,
            name=agent,
            state=CheckpointState.DONE,
            degraded="",
            status=Status.SUCCEEDED,
            is_accepted=True,
            id__gt=after_id,
        )
    )
    columns = ("id", "task_id", "size", "path", "revision")
    eligible = Task.objects.filter(status=Status.SUCCEEDED).exclude(feedback__accepted=False)
    search = Search(
        {"name": agent, "kind": definition.kind, "state": CheckpointState.DONE.value},
        tasks=eligible if unrated else eligible.filter(feedback__accepted=True),
        after_id=after_id,
        is_ascending=True,
    )
    stored = found.order_by("id").values_list(*columns)[:limit]
    archived = [attrgetter(*columns)(hit) for hit in islice(search.archived_hits(), limit)]
    if search.unread:
        raise Restoring(
            f"Some outputs of `{agent}` are in deep storage. Restore them with a search first."
        )
    places, size = [], 0
    for place in sorted({*stored, *archived})[:limit]:
        places.append(place)
        size += place[2]
        if size > _PAGE_BYTES:
            break
    usable, values = _usable_outputs([(task_id, path, n) for _, task_id, _, path, n in places])
    results = [
        Example(given, stored_json(one.output))
        for one, given in zip(usable, inputs_of(usable, values), strict=True)
    ]
    has_more = len(places) == limit or size > _PAGE_BYTES
    page = ExamplePage(results, str(places[-1][0]) if has_more else None)
    return masked(actor, page, {record.task_id for record in usable})


def _usable_outputs(places: list[tuple[int, str, int]]) -> tuple[list[Record], StoredValues]:
    """Return the checkpoints that are fit to learn from, and the reader of their values.

    Each of `places` is a task's id, a step's path and a revision.
    """
    ids = {task_id for task_id, *_ in places}
    unreached = dict(Task.objects.filter(id__in=ids).values_list("id", "unreached"))
    stored = Checkpoint.objects.filter(task_id__in=ids, path__in={place[1] for place in places})
    in_database, archived = (
        list(checkpoints.stored_records(checkpoints.only_latest(stored))),
        archived_records(ids),
    )
    latest = {record[:2]: record for record in (*in_database, *archived)}
    values = StoredValues(archived)
    chosen = (
        values.with_output(latest[task_id, path])
        for task_id, path, revision in places
        if (task_id, path) in latest and latest[task_id, path].revision == revision
        if json.dumps(path) not in unreached.get(task_id, "")
        if not step_paths.is_ladder_rerun(path)
    )
    done = (one for one in chosen if one.state == CheckpointState.DONE and not one.degraded)
    return [one for one in done if verify(keyring(), one) is Verdict.VALID], values
