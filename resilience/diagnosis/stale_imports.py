"""Find the changes to patterns that importing an older file would undo."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from resilience.access.actors import Actor
from resilience.db.models import AuditEntry

_EXPORTED_AT = re.compile(r"^# Exported at (\S+)\. ", re.MULTILINE)
_TARGET = "pattern "


@dataclass(frozen=True)
class LaterChange:
    """The latest change that someone else made to a pattern after a file was exported."""

    # The id of its audit entry.
    id: str
    pattern: str
    actor: str
    action: str
    reason: str
    created_at: datetime


def audit_target(name: str) -> str:
    """Return the target under which the audit log keeps the changes to a pattern."""
    return _TARGET + name


def export_header(moment: datetime) -> str:
    """Return the comment with which an export begins."""
    return f"# Exported at {moment.isoformat()}. Keep this line: it protects later changes.\n\n"


def later_changes(actor: Actor, content: str, definitions: Mapping[str, str]) -> list[LaterChange]:
    """Return the other people's changes that storing these definitions, by name, would undo.

    A file that does not say when it was exported counts as older than a change if it has the very
    definition which that change replaced.
    """
    exported_at, found = _exported_at(content), dict[str, LaterChange]()
    entries = AuditEntry.objects.filter(task_id=None, target__in=map(audit_target, definitions))
    older = set()
    for one in entries.defer("after").order_by("id"):
        name = one.target.removeprefix(_TARGET)
        if exported_at:
            if one.created_at > exported_at:
                older.add(name)
        elif one.before and json.loads(one.before) == json.loads(definitions[name]):
            older.add(name)
        if name in older and one.actor != actor.name:
            found[name] = LaterChange(
                str(one.pk), name, one.actor, one.action, one.reason, one.created_at
            )
    return list(found.values())


def _exported_at(content: str) -> datetime | None:
    if not (found := _EXPORTED_AT.search(content)):
        return None
    try:
        moment = datetime.fromisoformat(found[1])
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
