"""Export the lists of tasks, failures and audit entries as CSV that is safe in a spreadsheet."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from datetime import datetime
from typing import Any, NamedTuple

from pydantic_core import to_json

from resilience.access import audit
from resilience.access.actors import Actor
from resilience.db.queries import LARGEST_PAGE
from resilience.diagnosis import failure_list
from resilience.monitoring import task_list
from resilience.validation import check_choice

# Excel reads a file as UTF-8 only if it starts with this mark.
BYTE_ORDER_MARK = "\ufeff"
# A cell that begins with one of these, even after spaces, is run as a formula.
_FORMULA_PREFIXES = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_LONGEST_CELL = 32_000


class _Source(NamedTuple):
    read: Callable[..., Any]
    row: type
    left_out: tuple[str, ...] = ()


SOURCES = {
    "tasks": _Source(task_list.list_tasks, task_list.TaskSummary),
    "failures": _Source(
        failure_list.list_failures,
        failure_list.FailureView,
        ("input", "response", "traceback", "pattern_is_deleted"),
    ),
    "audit": _Source(audit.list_audit, audit.AuditView),
}


def export_csv(actor: Actor, what: str, **filters: str) -> Iterator[str]:
    """Return the list named `what` as chunks of CSV, one for each page, so that any size works.

    An error about access or filters is raised by this call, before the first chunk is read.
    """
    source = SOURCES[check_choice("list", what, SOURCES)]
    columns = [one.name for one in fields(source.row) if one.name not in source.left_out]
    first = source.read(actor, limit=LARGEST_PAGE, **filters)

    def chunks(page: Any) -> Iterator[str]:
        yield BYTE_ORDER_MARK + as_csv([columns])
        while True:
            yield as_csv([getattr(one, name) for name in columns] for one in page.results)
            if page.next is None:
                return
            page = source.read(actor, limit=LARGEST_PAGE, before=page.next, **filters)

    return chunks(first)


def as_csv(rows: Iterable[Iterable[Any]]) -> str:
    """Return rows as CSV text, escaping any cell that a spreadsheet would run as a formula."""
    text = io.StringIO()
    # Every cell is quoted, so that a spreadsheet that splits at semicolons cannot split a cell.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([_cell(one) for one in row] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> str:
    if value is None or isinstance(value, datetime):
        return value.isoformat() if value else ""
    if not isinstance(value, str):
        return to_json(value).decode()[:_LONGEST_CELL]
    is_formula = value.lstrip().startswith(_FORMULA_PREFIXES) or value.startswith(("\t", "\r"))
    return ("'" * is_formula + value)[:_LONGEST_CELL]
