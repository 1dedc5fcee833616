"""The template filter that says in words what a filter of tasks selects."""

import contextlib
from datetime import datetime

from django import template

from resilience.monitoring.task_list import parse_point
from resilience.slos.drill_counts import DRILL_SCOPES
from resilience.slos.objectives import OBJECTIVES

register = template.Library()

# A filter that is not here is shown as its name and its value.
_TITLES = {
    "since": "Created in the last {}",
    "ended_since": "Ended in the last {}",
    "resumable": "Can be resumed",
    "parent": "Children of task {}",
    "runs_of": "Runs of task {}",
    "group": "Failure group {}",
    "dependency": "A failure of {}",
    "stopped": "Stopped by a failure",
    "step": "Stopped at {}",
    "waits_for": "Waiting for {}",
    "incident": "Blocked by incident {}",
    "affected_by": "Affected by incident {}",
    "job": "In bulk job {}",
    "experiment": "In experiment {}",
}
_TIME = "%Y-%m-%d %H:%M"


@register.filter
def filter_title(name: str, text: str) -> str:
    """Return a task filter in words, such as `Waiting for payments`."""
    if name == "point":
        return _point_title(text)
    if name == "ended_since":
        with contextlib.suppress(ValueError):
            return f"Ended since {datetime.fromisoformat(text):{_TIME} %Z}"
    if name == "cause":
        text = text.replace("_", " ")
    return _TITLES.get(name, f"{name.replace('_', ' ').capitalize()}: {{}}").format(text)


def _point_title(text: str) -> str:
    point = parse_point(text)
    kind, _, name = point.scope.partition(":")
    if point.scope.startswith(DRILL_SCOPES):
        return f"Affected by drill {name.replace(':', ': ').replace('_', ' ')}"
    scope = f" of {kind} {name}" if name else ""
    until = "%H:%M" if point.since.date() == point.until.date() else _TIME
    period = f"{point.since:{_TIME}} to {point.until:{until}} UTC"
    return f"{OBJECTIVES[point.objective].title}{scope}, {period}"
