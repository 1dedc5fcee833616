"""Find checkpoints across tasks, in whichever tier they are."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any

from django.db.models import QuerySet

from resilience.operations.actors import Actor, Role
from resilience.operations.masking import masked, sees_everything, sensitive_names
from resilience.operations.paging import LARGEST_PAGE
from resilience.operations.recording import audit, check_reason
from resilience.operations.schemas import stored_json
from resilience.policy.checks import check_count, check_label, parse_id
from resilience.policy.differences import ABSENT, differences, value_at
from resilience.policy.errors import Forbidden, InvalidValue
from resilience.policy.field_tests import FieldTest, parse_tests
from resilience.policy.filters import CheckpointFilter
from resilience.policy.traces import parse_parent
from resilience.store import blobs
from resilience.store.archive.reading import side_by_side
from resilience.store.models import Task
from resilience.store.objects import objects
from resilience.store.searching import Hit, Search, undisturbed

_LONGEST_SHOWN = 200
# Each is masked with its whole output.
_MASKED_AT_ONCE = 17
_MOST_MASKED = 5_000


@dataclass(frozen=True)
class CheckpointSummary:
    id: str
    task: str
    path: str
    revision: int
    kind: str
    name: str
    version: str
    state: str
    author: str
    size: int
    created_at: datetime
    # `database`, `warm` or `cold`.
    tier: str
    # Only the fields that were tested. A long text is cut.
    output: Any = None


@dataclass(frozen=True)
class CheckpointPage:
    results: list[CheckpointSummary]
    # Pass it as `before` for the next page.
    next: str | None
    # How many checkpoints it could not look at, since they are in deep storage.
    unsearched: int


def list_checkpoints(
    actor: Actor, *, before: str = "", limit: int = 50, **filters: str
) -> CheckpointPage:
    """Every revision, newest first. `filters` are the fields of `CheckpointFilter`."""
    actor.require_role(Role.VIEWER)
    check_count("limit", limit, 1, LARGEST_PAGE)

    def read() -> CheckpointPage:
        search = _search(actor, before, filters)
        found = list(
            islice(
                _visible(actor, search, _MASKED_AT_ONCE if search.tests else limit + 1), limit + 1
            )
        )
        following = found[limit - 1].id if found[limit:] else None
        return CheckpointPage(found[:limit], following, sum(one.rows for one in search.unread))

    return undisturbed(read)


def restore_for_search(actor: Actor, reason: str = "", **filters: str) -> int:
    """Ask deep storage for the files that a search needs. Returns how many are still to come."""
    actor.require(Role.OPERATOR)
    files = [one for one in _search(actor, "", filters).files() if one.bundle.storage_class]
    coming = sum(not ready for ready in side_by_side(objects().restore, [one.key for one in files]))
    audit(actor, "restore files", reason=check_reason(reason), after={"files": coming})
    return coming


def _search(actor: Actor, before: str, filters: dict[str, str]) -> Search:
    given = {name: text.strip() for name, text in filters.items() if text.strip()}
    wanted = CheckpointFilter(
        **{k: v if k == "where" else check_label(k, v) for k, v in given.items()}
    )
    if wanted.version and not wanted.agent:
        raise InvalidValue("A version needs the agent that it is of.")
    if wanted.input_hash and not re.fullmatch("[0-9a-fA-F]{64}", wanted.input_hash):
        raise InvalidValue("An input hash is 64 hexadecimal digits.")
    tests = parse_tests(wanted.where) if wanted.where else []
    if not sees_everything(actor):
        _check_not_probing(wanted, tests)
    equal = {
        "name": wanted.agent,
        "version": wanted.version,
        "input_hash": wanted.input_hash.lower(),
    }
    return Search(
        {column: text for column, text in equal.items() if text},
        tests,
        _tasks(actor, wanted),
        parse_id("cursor", before) if before else None,
    )


def _tasks(actor: Actor, wanted: CheckpointFilter) -> QuerySet[Task] | None:
    chosen: dict[str, Any] = {"id": parse_id("task", wanted.task)} if wanted.task else {}
    if trace := wanted.trace_id.lower():
        chosen["trace_id"] = header.trace_id if (header := parse_parent(trace)) else trace
    is_narrowed = chosen or actor.workflows
    return Task.objects.filter(actor.in_scope("workflow"), **chosen) if is_narrowed else None


def _check_not_probing(wanted: CheckpointFilter, tests: list[FieldTest]) -> None:
    if wanted.input_hash:
        raise Forbidden("Some inputs are sensitive, so a search by their hash needs an operator.")
    if named := sensitive_names().intersection(part for one in tests for part in one.place):
        raise Forbidden(f"`{min(named)}` is sensitive, so a search by it needs an operator.")


def _visible(actor: Actor, search: Search, batch: int) -> Iterator[CheckpointSummary]:
    """A match on a value that the viewer may not see is left out, as if it were no match."""
    hits, tests, hidden = search.hits(), search.tests, 0
    if sees_everything(actor):
        yield from (_with_fields(_summary(hit), tests) for hit in hits)
    while some := list(islice(hits, batch)):
        plain = list(map(_summary, some))
        for seen, real in zip(
            masked(actor, plain, {hit.task_id for hit in some}), plain, strict=True
        ):
            if all(_is_shown(seen.output, real.output, one) for one in tests):
                yield _with_fields(seen, tests)
            elif (hidden := hidden + 1) > _MOST_MASKED:
                raise Forbidden("That field holds sensitive values, so it needs an operator.")


def _is_shown(seen: Any, real: Any, test: FieldTest) -> bool:
    value = value_at(seen, test.place)
    return value is not ABSENT and not any(differences(value, value_at(real, test.place)))


def _summary(hit: Hit) -> CheckpointSummary:
    fields = hit._asdict()
    fields.update(id=str(hit.id), task=str(fields.pop("task_id")))
    return CheckpointSummary(**fields | {"output": stored_json(blobs.fetch(hit.output))})


def _with_fields(found: CheckpointSummary, tests: Sequence[FieldTest]) -> CheckpointSummary:
    def brief(value: Any) -> Any:
        if isinstance(value, str) and len(value) > _LONGEST_SHOWN:
            return f"{value[:_LONGEST_SHOWN]}…"
        return "…" if isinstance(value, dict | list) or value is ABSENT else value

    shown = {one.field: brief(value_at(found.output, one.place)) for one in tests}
    return replace(found, output=shown or None)
