"""An agent's outputs that users accepted, for fine-tuning."""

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
from resilience.archive.restoring import archived_records, with_values
from resilience.authoring.json_schemas import stored_json
from resilience.db.keyring import keyring
from resilience.db.models import Checkpoint, Feedback, Task
from resilience.db.records.checkpoints import Record, Verdict, verify
from resilience.errors import Restoring
from resilience.fallback_rules.agent_list import find_definition
from resilience.statuses import CheckpointState, Status
from resilience.tasks import checkpoints
from resilience.tasks.checkpoints import inputs_of
from resilience.validation import check_count, parse_id

LARGEST_EXPORT = 1_000
_PAGE_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True)
class Example:
    input: Any
    output: Any


@dataclass(frozen=True)
class ExamplePage:
    results: list[Example]
    # Pass it as `after` for the next page.
    next: str | None


def export_examples(
    actor: Actor, agent: str, *, after: str = "", limit: int = LARGEST_EXPORT, unrated: bool = False
) -> ExamplePage:
    """An agent's outputs at full quality, from tasks that succeeded and were accepted, as operators
    left them. With `unrated`, also from those that nobody has judged."""
    actor.require(Role.VIEWER)
    definition = find_definition(agent)
    check_count("limit", limit, 1, LARGEST_EXPORT)
    beyond = parse_id("checkpoint", after or 0)
    # Looked up row by row: with statistics older than the agent, PostgreSQL plans joins badly.
    task = Task.objects.filter(id=OuterRef("task_id"))
    verdict = Feedback.objects.filter(task_id=OuterRef("task_id")).values("accepted")
    found = (
        checkpoints.only_latest(Checkpoint.objects.all())
        .alias(status=Subquery(task.values("status")), is_taken=Coalesce(verdict, Value(unrated)))
        .filter(
            kind=definition.kind,
            name=agent,
            state=CheckpointState.DONE,
            degraded="",
            status=Status.SUCCEEDED,
            is_taken=True,
            id__gt=beyond,
        )
    )
    columns = ("id", "task_id", "size", "path", "revision")
    taken = Task.objects.filter(status=Status.SUCCEEDED).exclude(feedback__accepted=False)
    search = Search(
        {"name": agent, "kind": definition.kind, "state": CheckpointState.DONE.value},
        tasks=taken if unrated else taken.filter(feedback__accepted=True),
        beyond=beyond,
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
    sound, away = _standing([(task_id, path, n) for _, task_id, _, path, n in places])
    results = [
        Example(given, stored_json(one.output))
        for one, given in zip(sound, inputs_of(sound, away), strict=True)
    ]
    has_more = len(places) == limit or size > _PAGE_BYTES
    page = ExamplePage(results, str(places[-1][0]) if has_more else None)
    return masked(actor, page, {record.task_id for record in sound})


def _standing(places: list[tuple[int, str, int]]) -> tuple[list[Record], list[Record]]:
    """The outputs at those places that are fit to learn from; and their tasks' archived rows."""
    ids = {task_id for task_id, *_ in places}
    unreached = dict(Task.objects.filter(id__in=ids).values_list("id", "unreached"))
    stored = Checkpoint.objects.filter(task_id__in=ids, path__in={place[1] for place in places})
    here, away = list(checkpoints.records(checkpoints.only_latest(stored))), archived_records(ids)
    latest = {record[:2]: record for record in (*here, *away)}
    chosen = (
        with_values(latest[task_id, path])
        for task_id, path, revision in places
        if (task_id, path) in latest and latest[task_id, path].revision == revision
        if json.dumps(path) not in unreached.get(task_id, "")
        if not step_paths.is_rung(path)
    )
    done = (one for one in chosen if one.state == CheckpointState.DONE and not one.degraded)
    return [one for one in done if verify(keyring(), one) is Verdict.VALID], away
