"""The template filters and tags that format values.

Everything that comes from a task is escaped.
"""

import json
import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from django import template
from django.core.paginator import Page
from django.utils.html import escape, format_html
from django.utils.http import urlencode
from django.utils.safestring import SafeString, mark_safe
from pydantic_core import to_json

from resilience.db.database import now
from resilience.liveness import describe_skew
from resilience.percentages import exact_percent, format_percent
from resilience.repair.editing import FieldChange, field_changes

register = template.Library()

# Of two long values, this many equal characters are shown on each side of what differs.
_LONG_CHANGE, _AROUND_CHANGE = 400, 60

SHOWN_CHARACTERS = 20_000
_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))
_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*"?)(:)?|(-?\d[\d.eE+-]*|true|false|null)')


@register.filter
def duration(length: timedelta | None) -> str:
    """Format a duration in its largest unit, such as `1.5 h` or `20 ms`."""
    if length is None:
        return ""
    seconds = abs(length.total_seconds())
    for unit, size in _UNITS:
        if seconds >= size:
            return f"{seconds / size:.{0 if seconds >= 10 * size else 1}f} {unit}"
    if seconds >= 1:
        return f"{seconds:.{0 if seconds >= 10 else 1}f} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"


@register.filter
def since(start: datetime | None, end: datetime | None) -> str:
    """Format the time from `start` to `end`, or until now if there is no end."""
    return duration((end or now()) - start) if start else ""


register.filter("skew", describe_skew)


@register.filter
def moment(when: datetime | None) -> str:
    """Render a time that the page's script shows as relative, with the local time on hover."""
    if when is None:
        return ""
    return format_html('<time datetime="{}">{}</time>', when.isoformat(), f"{when:%H:%M:%S} UTC")


@register.filter
def prose(text: str) -> SafeString:
    """Escape a text, and render its `backticked` parts as code."""
    return mark_safe(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(text)))


@register.filter
def seconds(count: float) -> str:
    """Format a number of seconds as a duration."""
    return duration(timedelta(seconds=count))


@register.filter
def span(count: int) -> str:
    """Format seconds that make whole minutes, hours or days, such as `5 min`."""
    return seconds(count).replace(".0 ", " ")


register.filter("percent", format_percent)
register.filter("exact_percent", exact_percent)


@register.filter
def times_spent(budget_left: float) -> str:
    """Format how many times an error budget has been spent, from the share of it that is left."""
    return f"{1 - budget_left:,.1f}".removesuffix(".0")


@register.filter
def words(name: str) -> str:
    """Replace the underscores in a name with spaces."""
    return name.replace("_", " ")


@register.filter
def clock(when: datetime | None) -> str:
    """Render a date and time that the page's script shows in the local time zone."""
    if when is None:
        return ""
    return format_html(
        '<time datetime="{}" data-clock>{}</time>', when.isoformat(), f"{when:%Y-%m-%d %H:%M} UTC"
    )


@register.filter
def as_query(fields: Mapping[str, str]) -> str:
    """Encode a mapping as a URL's query string."""
    return urlencode(fields)


@register.filter
def item(mapping: Mapping[str, Any], key: str) -> Any:
    """Return a mapping's value for a key, or None."""
    return mapping.get(key)


@register.filter
def pairs(fields: Mapping[str, Any] | None) -> list[tuple[str, str]]:
    """Return a mapping's names, each with its value as JSON.

    In a template, `.items` would find a field called `items` first.
    """
    return [(name, to_json(one).decode()) for name, one in (fields or {}).items()]


@register.simple_tag(takes_context=True)
def toggled(context: template.Context, name: str, value: str) -> str:
    """Return the page's query string with a filter set, or removed if it has that value."""
    query = context["request"].GET.copy()
    query.pop("before", None)
    if query.pop(name, [None])[-1] != value:
        query[name] = value
    return f"?{query.urlencode()}"


@register.inclusion_tag("parts/numbered_pager.html", takes_context=True)
def numbered_pager(context: template.Context, page: "Page[Any]", name: str) -> dict[str, Any]:
    """Render links to the pages next to this one. `name` is the page number's query parameter."""

    def link(number: int) -> str:
        return f"?{urlencode({**context['request'].GET.dict(), name: number})}"

    links = {"previous": link(page.number - 1), "next": link(page.number + 1)}
    return {"page": page, "name": name, **links}


@register.inclusion_tag("parts/changes.html")
def changes(before: Any, after: Any) -> dict[str, Any]:
    """Render the fields that differ between two values."""
    return {"changes": field_changes(before or {}, after or {})}


@register.filter
def around_difference(change: FieldChange) -> FieldChange:
    """Leave out most of the start and the end that two long values have in common."""
    before, after = change.before, change.after
    if before is None or after is None or max(len(before), len(after)) <= _LONG_CHANGE:
        return change
    same_start = _common_length(before, after)
    same_end = _common_length(before[same_start:][::-1], after[same_start:][::-1])
    start, end = (max(same - _AROUND_CHANGE, 0) for same in (same_start, same_end))
    before, after = (
        "…" * bool(start) + one[start : len(one) - end] + "…" * bool(end) for one in (before, after)
    )
    return FieldChange(change.field, before, after)


def _common_length(one: str, other: str) -> int:
    """Return how many characters two texts have in common at their start."""
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


@register.simple_tag
def sparkline(counts: list[int]) -> str:
    """Render counts as a small SVG bar chart.

    It has only two paths, because a page may show fifty of these charts.
    """
    tallest, step = max(*counts, 1), 120 / len(counts)
    # Even one failure beside thousands must show.
    heights = [max(round(count / tallest * 24), 3) if count else 1 for count in counts]
    bars = [
        f"M{n * step:.1f} 24v-{height}h{step * 0.8:.1f}V24z" for n, height in enumerate(heights)
    ]
    return format_html(
        '<svg class="sparkline" viewBox="0 0 120 24" preserveAspectRatio="none" role="img" '
        'aria-label="{} in all"><path d="{}"/><path class="some" d="{}"/></svg>',
        f"{sum(counts):,}",
        *(
            "".join(b for b, n in zip(bars, counts, strict=True) if bool(n) is some)
            for some in (False, True)
        ),
    )


@register.inclusion_tag("parts/value.html")
def value(content: Any, whole_url: str) -> dict[str, Any]:
    """Render a value as highlighted JSON. A long value is cut, with a link to `whole_url`."""
    text = to_json(content, indent=2, inf_nan_mode="strings").decode()
    return {
        "html": _highlight(text[:SHOWN_CHARACTERS]),
        "is_cut": len(text) > SHOWN_CHARACTERS,
        "whole_url": whole_url,
    }


def _highlight(text: str) -> SafeString:
    def wrap(token: re.Match[str]) -> str:
        string, colon, literal = token.groups()
        kind = "literal" if literal else "key" if colon else "string"
        return f'<span class="json-{kind}">{escape(string or literal)}</span>{colon or ""}'

    # Outside its tokens, JSON has only brackets, commas and white space.
    return mark_safe(_JSON_TOKEN.sub(wrap, text))


@register.filter
def as_line(data: object) -> str:
    """Return text unchanged, and any other value as one line of JSON."""
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
