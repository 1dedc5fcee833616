"""Shared parts of ORM queries: case-sensitive text conditions, paging and lookup by id."""

import json
from collections.abc import Collection
from typing import TypeVar

from django.db.models import Model, Q, QuerySet, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import StrIndex
from django.db.models.lookups import Exact, GreaterThan

from resilience.db.connections import connection
from resilience.errors import NotFound
from resilience.validation import check_count, parse_id

M = TypeVar("M", bound=Model)

LARGEST_PAGE = 500


def contains(column: str, text: str) -> Q:
    """Return a condition that the column contains the text.

    Unlike Django's, it heeds case on SQLite.
    """
    return Q(GreaterThan(StrIndex(column, Value(text)), 0))


def starts_with(column: str, text: str) -> Q:
    """Return a condition that the column starts with the text. It heeds case on SQLite too."""
    return Q(Exact(StrIndex(column, Value(text)), 1))


def within(path: str) -> Q:
    """Return a condition for the step at `path` and the steps inside it."""
    return Q(path=path) | starts_with("path", f"{path}/")


def among(values: Collection[int] | Collection[str]) -> RawSQL | tuple[()]:
    """Return a subquery of these values, for `__in`. It is one parameter, however many they are."""
    if not (listed := list(values)):
        return ()
    if connection.vendor != "postgresql":
        return RawSQL("SELECT value FROM json_each(%s)", [json.dumps(listed)])
    kind = "text" if isinstance(listed[0], str) else "bigint"
    array = f"{{{json.dumps(listed, ensure_ascii=False)[1:-1]}}}"
    return RawSQL(f"SELECT unnest(%s::{kind}[])", [array])


def newest(
    rows: QuerySet[M], before: str, limit: int, by: str = "id"
) -> tuple[list[M], str | None]:
    """Return one page of rows, newest first, and the `before` of the next page if there is one."""
    check_count("limit", limit, 1, LARGEST_PAGE)
    if before:
        rows = rows.filter(**{f"{by}__lt": parse_id("cursor", before)})
    found = list(rows.order_by(f"-{by}")[: limit + 1])
    return found[:limit], str(getattr(found[limit - 1], by)) if found[limit:] else None


def by_id(rows: QuerySet[M], what: str, given: str | int) -> M:
    """Return the row with the given id, or raise `NotFound`. `what` names the row in the error."""
    number = parse_id(what, given)
    if found := rows.filter(pk=number).first():
        return found
    raise NotFound(f"There is no {what} {number}.")
