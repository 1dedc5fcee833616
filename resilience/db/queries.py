"""Conditions on text that heed letter case. On SQLite, `contains` and `startswith` do not."""

from typing import TypeVar

from django.db.models import Model, Q, QuerySet, Value
from django.db.models.functions import StrIndex
from django.db.models.lookups import Exact, GreaterThan

from resilience.errors import NotFound
from resilience.validation import check_count, parse_id


def contains(column: str, text: str) -> Q:
    return Q(GreaterThan(StrIndex(column, Value(text)), 0))


def starts_with(column: str, text: str) -> Q:
    return Q(Exact(StrIndex(column, Value(text)), 1))


def within(path: str) -> Q:
    """The step at `path`, and those inside it."""
    return Q(path=path) | starts_with("path", f"{path}/")


M = TypeVar("M", bound=Model)

LARGEST_PAGE = 500


def newest(
    rows: QuerySet[M], before: str, limit: int, by: str = "id"
) -> tuple[list[M], str | None]:
    """One page, and the `before` of the next if there is one."""
    check_count("limit", limit, 1, LARGEST_PAGE)
    if before:
        rows = rows.filter(**{f"{by}__lt": parse_id("cursor", before)})
    found = list(rows.order_by(f"-{by}")[: limit + 1])
    return found[:limit], str(getattr(found[limit - 1], by)) if found[limit:] else None


def by_id(rows: QuerySet[M], what: str, given: str | int) -> M:
    number = parse_id(what, given)
    if found := rows.filter(pk=number).first():
        return found
    raise NotFound(f"There is no {what} {number}.")
