"""Export an incident as a Markdown summary, for a ticket or a postmortem."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from pydantic_core import to_json

from resilience.access.actors import Actor
from resilience.db.database import now
from resilience.json_diff import ABSENT, differences
from resilience.monitoring.incident_history import Event
from resilience.monitoring.incidents import IncidentDetail, show_incident

_FIELDS_SHOWN = 10
_VALUE_LENGTH = 200
# Renderers also make links of addresses and of names such as `example.com`, `@dana` and `#12`.
_ACTIVE = re.compile(r"[\\`*\[\]<>&|~$@#]|\w\.\w|://|:\w+:|(?<![^\W_])_|_(?![^\W_])")
_BACKTICKED = re.compile(r"`([^`]+)`")


def export_incident(actor: Actor, incident_id: str | int) -> str:
    """Return an incident's summary in Markdown, masked for the actor."""
    return "\n".join(_lines(show_incident(actor, incident_id))) + "\n"


def _lines(one: IncidentDetail) -> Iterator[str]:
    yield f"# Incident {one.id}: {_code(one.subject)}, {one.cause.replace('_', ' ')}"
    yield ""
    if one.drill:
        yield f"- Drill {one.drill} caused this incident. The faults were injected on purpose."
    yield f"- It began at {_time(one.began_at)}."
    if one.ended_at:
        minutes = round((one.ended_at - one.began_at).total_seconds() / 60)
        length = _count(minutes, "minute") if minutes else "less than a minute"
        yield f"- It ended at {_time(one.ended_at)}, after {length}."
    else:
        yield f"- It was still open at {_time(now())}, and blocked {_count(one.tasks, 'task')}."
    statuses = ", ".join(f"{count:,} {status}" for status, count in one.affected.items())
    total = _count(sum(one.affected.values()), "task")
    yield f"- It affected {total}." + (f" At the time of export: {statuses}." if statuses else "")
    messages = [error.message for error in one.errors] or [one.message]
    sections = {
        "Errors": [f"- {_code(message)}" for message in messages if message],
        "What changed just before": [line for e in one.changes_before for line in _event(e)],
        "What the engine did": [f"- {_prose(text)}" for text in one.engine_actions],
        "Timeline": [line for event in one.timeline for line in _event(event)],
    }
    if one.next_action:
        sections["Next action"] = [f"- Advice: {_prose(one.next_action.advice)}"]
    for heading, lines in sections.items():
        yield from ("", f"## {heading}", "", *(lines or ["Nothing was recorded."]))


def _event(event: Event) -> Iterator[str]:
    reason = f" Reason: {_code(event.reason)}" if event.reason else ""
    yield f"- {_time(event.at)}: {_prose(event.text)}{reason}"
    for one in islice(differences(event.before or {}, event.after or {}), _FIELDS_SHOWN):
        before, after = (
            "not set" if value is ABSENT else _code(to_json(value).decode()[:_VALUE_LENGTH])
            for value in (one.before, one.after)
        )
        yield f"  - {_code(one.field)} was {before}, and became {after}."


def _code(text: str) -> str:
    """Return any text as a code span, in which Markdown interprets nothing."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    padding = " " if "`" in line or not line else ""
    return f"{fence}{padding}{line}{padding}{fence}"


def _prose(text: str) -> str:
    """Return a sentence with its `names` as code, and any word that could be markup as code too."""
    words = []
    for n, part in enumerate(_BACKTICKED.split(text)):
        plain = (_code(word) if _ACTIVE.search(word) else word for word in re.split(r"\s", part))
        words.append(_code(part) if n % 2 else " ".join(plain))
    # Two code spans that touch would read as one longer fence.
    joined = ""
    for word in words:
        joined += f" {word}" if joined.endswith("`") and word.startswith("`") else word
    return "".join(c if c.isprintable() else " " for c in joined)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
