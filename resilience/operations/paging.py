"""Cursors. A cursor is an id, so rows that arrive while someone pages shift nothing."""

from typing import TypeVar

from django.db.models import Model, QuerySet

from resilience.policy.checks import check_count, parse_id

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
