"""Find rows by id. A page's cursor is one too, so rows that arrive meanwhile shift nothing."""

from typing import TypeVar

from django.db.models import Model, QuerySet

from resilience.policy.checks import check_count, parse_id
from resilience.policy.errors import NotFound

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
