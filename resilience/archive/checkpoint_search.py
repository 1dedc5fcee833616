"""Find checkpoints in the database and in the archive, in the order of their ids.

A checkpoint keeps its id wherever it goes, so one cursor pages through every tier.
"""

import heapq
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast

from resilience import step_paths
from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.access.masking import masked, sees_everything, sensitive_names
from resilience.archive.restoring import AT_ONCE, map_in_threads
from resilience.archive.search_syntax import FieldTest, parse_tests
from resilience.archive.tier_ages import Tier
from resilience.authoring.json_schemas import stored_json
from resilience.db.locks import exclusive
from resilience.db.models import Bundle, BundleFile, Checkpoint, StaleRows, Task
from resilience.db.object_store import objects
from resilience.db.queries import LARGEST_PAGE
from resilience.errors import Forbidden, InvalidValue, Missing, Restoring
from resilience.json_diff import ABSENT, differences, value_at
from resilience.monitoring.query_parameters import CheckpointFilter
from resilience.tasks.stored_values import INDIRECT, StoredValues
from resilience.trace_context import parse_parent
from resilience.validation import check_count, check_label, parse_id

if TYPE_CHECKING:
    from resilience.archive.field_search import FileMatches

T = TypeVar("T")

_ROWS_TESTED_FIRST = 16
_ROWS_TESTED_AT_ONCE = 4_000
_BYTES_TESTED_AT_ONCE = 16 * 1024 * 1024
_ROWS_TAKEN_AT_ONCE = 100
_TRIES = 2
_LONGEST_SHOWN = 200
# The batch is small, because each hit is masked together with its whole output.
_MASKED_AT_ONCE = 17
_MAX_MASKED = 5_000


class Hit(NamedTuple):
    """A checkpoint that a search has found, with the tier that holds it."""

    id: int
    task_id: int
    path: str
    revision: int
    kind: str
    name: str
    version: str
    state: str
    author: str
    size: int
    created_at: datetime
    # The text of the output. It is filled in only if the search tests fields.
    output: str = ""
    tier: str = Tier.DATABASE.value


_HEADER_COLUMNS = list(Hit._fields[:-2])
# A sort key and a hit. An entry with no hit only promises that no later entry has a lower key.
_Entry = tuple[float, Hit | None]


@dataclass(frozen=True)
class CheckpointSummary:
    """One revision of a checkpoint, as a search lists it."""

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
    """One page of the results of a checkpoint search."""

    results: list[CheckpointSummary]
    # Pass it as `before` for the next page.
    next: str | None
    # How many checkpoints were not searched, because they are in deep storage.
    unsearched: int


@dataclass
class Search:
    """A lazy search for checkpoints in the database and the archive, in the order of their ids."""

    # The value that each of these columns must have.
    equal: Mapping[str, str] = field(default_factory=dict)
    tests: Sequence[FieldTest] = ()
    tasks: QuerySet[Task] | None = None
    # The search continues after this checkpoint id, in its own direction.
    after_id: int | None = None
    is_ascending: bool = False
    # The search adds each file that it skips because the file is in deep storage.
    unread: list[BundleFile] = field(default_factory=list)
    _values: StoredValues = field(default_factory=StoredValues)

    def hits(self) -> Iterator[Hit]:
        """Yield each matching checkpoint once, from every tier."""
        merged = heapq.merge(self._in_database(), self._in_archive(), key=lambda entry: entry[0])
        return self._confirmed(_deduplicated(merged))

    def archived_hits(self) -> Iterator[Hit]:
        """Yield each matching checkpoint once, from the archive only."""
        return self._confirmed(_deduplicated(self._in_archive()))

    def _confirmed(self, hits: Iterator[Hit]) -> Iterator[Hit]:
        """Test each output that is a large value or a delta, once the caller has come to it."""
        for hit in hits:
            if hit.output.startswith(INDIRECT):
                from resilience.archive import field_search

                source = ("output", hit.path, hit.revision)
                whole = self._values.expand(hit.task_id, hit.output, source)
                if field_search.passes(whole, self.tests):
                    yield hit._replace(output=whole)
            else:
                yield hit

    @property
    def _sign(self) -> int:
        return 1 if self.is_ascending else -1

    def _in_database(self) -> Iterator[_Entry]:
        rows = Checkpoint.objects.filter(**self.equal).order_by(
            "id" if self.is_ascending else "-id"
        )
        if self.tasks is not None:
            rows = rows.filter(task_id__in=self.tasks.values("id"))
        wanted: list[Any] = list(_HEADER_COLUMNS)
        if self.tests:
            names = {part for test in self.tests for part in test.place if str(part).isidentifier()}
            named = Q(*(Q(output__contains=f'"{name}"') for name in names if name.isascii()))
            indirect = Q(*(Q(output__startswith=one) for one in INDIRECT), _connector=Q.OR)
            rows = rows.filter(named | indirect) if named else rows
            # The cast keeps a large value in the archive until it has to be tested.
            wanted = ["id", "state", Cast("output", TextField())]
        cursor, count = self.after_id, _ROWS_TESTED_FIRST if self.tests else _ROWS_TAKEN_AT_ONCE
        while True:
            rest = rows if cursor is None else rows.filter(self._past("id", cursor))
            batch = list(rest.values_list(*wanted)[:count])
            found = self._tested(batch) if self.tests and batch else batch
            yield from sorted((self._sign * row[0], Hit(*row)) for row in found)
            if len(batch) < count:
                return
            read = sum(len(row[-1]) for row in batch) if self.tests else 0
            fitting = count * _BYTES_TESTED_AT_ONCE // (read + 1)
            cursor, count = batch[-1][0], max(min(count * 8, fitting, _ROWS_TESTED_AT_ONCE), 1)
            yield self._sign * cursor + 0.25, None

    def _tested(self, rows: list[Any]) -> list[Any]:
        """Return the database rows that may pass the field tests, with the columns of a `Hit`."""
        from resilience.archive import field_search

        outputs = field_search.possible_outputs(rows, self.tests)
        headers = Checkpoint.objects.filter(id__in=list(outputs)).values_list(*_HEADER_COLUMNS)
        return [(*row, outputs[row[0]]) for row in headers]

    def _in_archive(self) -> Iterator[_Entry]:
        files, streams = self.files(), list[Any]()
        for start in range(0, len(files) + AT_ONCE, AT_ONCE):
            group = files[start : start + AT_ONCE]
            bound = self._sign * self._edge(group[0]) - 0.5 if group else float("inf")
            while streams and streams[0][0] < bound:
                place, _, hit, rest = heapq.heappop(streams)
                yield place, hit
                self._push(streams, rest)
            if group:
                # Yield first, so that these files are read only if the caller wants more hits.
                yield bound, None
                scans = map_in_threads(partial(self._scan, objects().get), group)
                for file, matches in zip(group, list(scans), strict=True):
                    self._push(streams, self._hits_in(file, matches))

    def _push(self, streams: list[Any], rest: Iterator[Hit]) -> None:
        if hit := next(rest, None):
            heapq.heappush(streams, (self._sign * hit.id, id(rest), hit, rest))

    def files(self) -> list[BundleFile]:
        """Return the archive's files that may hold a match, in the order in which they are read."""
        files = BundleFile.objects.filter(bundle__state=Bundle.LIVE).select_related("bundle")
        if self.tasks is not None:
            left = StaleRows.objects.filter(task_id__in=self.tasks.values("id")).values("bundle_id")
            files = files.filter(bundle_id__in=self.tasks.values("bundle_id").union(left))
        if self.after_id is not None:
            files = files.filter(
                self._past("last_id" if self.is_ascending else "first_id", self.after_id)
            )
        found = list(files.order_by("first_id" if self.is_ascending else "-last_id"))
        if name := self.equal.get("name"):
            found = [file for file in found if name in file.names]
        if not (found and self.tests):
            return found
        from resilience.archive import field_search

        return [file for file in found if field_search.may_have(file.fields, self.tests)]

    def _scan(self, get: Callable[[str], bytes], file: BundleFile) -> "FileMatches | None":
        """Return one file's matches, or None if it has none or is in deep storage."""
        from resilience.archive.field_search import FileMatches

        try:
            content = get(file.key)
        except Restoring:
            self.unread.append(file)
            return None
        matches = FileMatches(file.key, content, _HEADER_COLUMNS, self.equal, self.tests)
        return matches if matches.count else None

    def _hits_in(self, file: BundleFile, matches: "FileMatches | None") -> Iterator[Hit]:
        if matches is None:
            return
        own = None
        if self.tasks is not None:
            own = set(
                self.tasks.filter(id__range=matches.task_range()).values_list("id", flat=True)
            )
        for rows in matches.batches(own, self.after_id, self.is_ascending):
            present = self._present(file, {row["task_id"] for row in rows})
            yield from (
                Hit(**row, tier=file.bundle.tier) for row in rows if row["task_id"] in present
            )

    def _present(self, file: BundleFile, task_ids: set[int]) -> set[int]:
        """Return those of the tasks that still exist and that the search covers.

        A task that has left the bundle counts too. Otherwise, one that was restored between the
        read of the database and the read of the archive would be missed.
        """
        erased = StaleRows.objects.filter(bundle_id=file.bundle_id, is_erased=True).values(
            "task_id"
        )
        tasks = Task.objects.all() if self.tasks is None else self.tasks
        return set(
            tasks.filter(id__in=task_ids).exclude(id__in=erased).values_list("id", flat=True)
        )

    def _edge(self, file: BundleFile) -> int:
        """Return the id of the file's first checkpoint in the search's direction."""
        return file.first_id if self.is_ascending else file.last_id

    def _past(self, column: str, cursor: int) -> Q:
        return Q(**{f"{column}__{'gt' if self.is_ascending else 'lt'}": cursor})


def read_consistently(read: Callable[[], T]) -> T:
    """Return the result of `read`, and call it again if a bundle was written meanwhile.

    Rows that move during a read could be missed. The last try holds the archive's lock.
    """
    newest = Bundle.objects.filter(state=Bundle.LIVE).order_by("id").values_list("id").last
    for _ in range(_TRIES):
        before = newest()
        with suppress(Missing):
            result = read()
            if newest() == before:
                return result
    with exclusive("archive"):
        return read()


def _deduplicated(entries: Iterator[_Entry]) -> Iterator[Hit]:
    hits = (hit for _, hit in entries if hit)
    return (next(same) for _, same in groupby(hits, lambda hit: hit.id))


def list_checkpoints(
    actor: Actor, *, before: str = "", limit: int = 50, **filters: str
) -> CheckpointPage:
    """Return a page of matching checkpoints, with every revision, newest first.

    `filters` are the fields of `CheckpointFilter`.
    """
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

    return read_consistently(read)


def restore_for_search(actor: Actor, reason: str = "", **filters: str) -> int:
    """Ask deep storage for the files that a search needs. Return how many are not readable yet."""
    actor.require(Role.OPERATOR)
    files = [one for one in _search(actor, "", filters).files() if one.bundle.storage_class]
    coming = sum(
        not ready for ready in map_in_threads(objects().restore, [one.key for one in files])
    )
    audit(actor, "restore files", reason=check_reason(reason), after={"files": coming})
    return coming


def _search(actor: Actor, before: str, filters: dict[str, str]) -> Search:
    given = {name: text.strip() for name, text in filters.items() if text.strip()}
    wanted = CheckpointFilter(
        **{k: v if k == "where" else check_label(k, v) for k, v in given.items()}
    )
    if wanted.version and not wanted.agent:
        raise InvalidValue("To filter by version, also name the agent.")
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
    """Refuse a search that would let a viewer guess a sensitive value."""
    if wanted.input_hash:
        raise Forbidden("Some inputs are sensitive, so only an operator may search by input hash.")
    if named := sensitive_names().intersection(part for one in tests for part in one.place):
        raise Forbidden(f"`{min(named)}` is sensitive, so only an operator may search by it.")


def _visible(actor: Actor, search: Search, batch: int) -> Iterator[CheckpointSummary]:
    """Yield the hits that the actor may see. A match on a masked value counts as no match."""
    hits = (hit for hit in search.hits() if hit.kind != step_paths.ORDER)
    tests, hidden = search.tests, 0
    if sees_everything(actor):
        yield from (_with_fields(_summary(hit), tests) for hit in hits)
    while some := list(islice(hits, batch)):
        plain = list(map(_summary, some))
        for seen, real in zip(
            masked(actor, plain, {hit.task_id for hit in some}), plain, strict=True
        ):
            if all(_is_shown(seen.output, real.output, one) for one in tests):
                yield _with_fields(seen, tests)
            elif (hidden := hidden + 1) > _MAX_MASKED:
                raise Forbidden("That field is sensitive, so only an operator may search by it.")


def _is_shown(seen: Any, real: Any, test: FieldTest) -> bool:
    value = value_at(seen, test.place)
    return value is not ABSENT and not any(differences(value, value_at(real, test.place)))


def _summary(hit: Hit) -> CheckpointSummary:
    fields = hit._asdict()
    fields.update(id=str(hit.id), task=str(fields.pop("task_id")))
    return CheckpointSummary(**fields | {"output": stored_json(hit.output)})


def _with_fields(found: CheckpointSummary, tests: Sequence[FieldTest]) -> CheckpointSummary:
    """Return the summary with its output reduced to the fields that were tested."""

    def brief(value: Any) -> Any:
        if isinstance(value, str) and len(value) > _LONGEST_SHOWN:
            return f"{value[:_LONGEST_SHOWN]}…"
        return "…" if isinstance(value, dict | list) or value is ABSENT else value

    shown = {one.field: brief(value_at(found.output, one.place)) for one in tests}
    return replace(found, output=shown or None)
