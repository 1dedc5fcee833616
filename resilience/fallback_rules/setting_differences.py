"""Compare and merge an agent's settings, for its history, for a revert and for a promotion.

The functions take the values of a rule or a switch, as `rule_values` and `switch_values` give them.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from resilience.fallback_rules.rules import DEFAULT_RULE, Switch
from resilience.fallback_rules.table_differences import Rows, TableDifference

Values = Mapping[str, Any]

# Of two long texts, this many equal characters are kept on each side of the part that differs.
_CONTEXT, _LONG = 40, 200
_POSITION = "position"
_CELLS = {"when": "condition", "then": "output"}


@dataclass(frozen=True)
class SettingDifference:
    """One setting, parameter or table row that differs, with its old and its new value."""

    # Such as ("share",), ("parameters", "words") or ("rows", "fraud", "when").
    place: tuple[str, ...]
    # The place in words.
    field: str
    # Both values are text for display, or null where there is no such value.
    before: str | None
    after: str | None

    def __str__(self) -> str:
        if self.before is None:
            return f"{self.field} added: {self.after}"
        if self.after is None:
            return f"{self.field} removed"
        return f"{self.field}: {self.before} → {self.after}"


def rule_values(stored: Values, declared: Values) -> dict[str, Any]:
    """Return a stored rule with its defaults, and with the code's rows if it has no others."""
    values = DEFAULT_RULE.model_dump(mode="json") | dict(stored)
    return values | {"rows": declared.get("rows")} if values["rows"] is None else values


def switch_values(stored: Values, defaults: Values) -> dict[str, Any]:
    """Return a stored switch with its defaults, and with a value for every parameter."""
    values = Switch().model_dump(mode="json") | dict(stored)
    return values | {"parameters": {**defaults, **values["parameters"]}}


def differences(before: Values, after: Values) -> list[SettingDifference]:
    """Return each field, parameter and table row in which two settings differ."""
    found: list[SettingDifference] = []
    for name, new in after.items():
        if (old := before[name]) == new:
            continue
        if name == "rows":
            found += _row_differences(old or (), new or ())
        elif name == "parameters":
            found += (
                _difference((name, key), f"parameter {key}", _text(old, key), _text(new, key))
                for key in old | new
                if _text(old, key) != _text(new, key)
            )
        elif name == "override":
            found.append(_difference((name,), "temporary level", _timed(old), _timed(new)))
        elif name == "paused":
            found.append(_difference((name,), "pause", old or None, new or None))
        else:
            unset = {"fidelity": "full", "order": "by weight"}.get(name, "")
            texts = (unset if one is None else _json(one) for one in (old, new))
            found.append(_difference((name,), name, *texts))
    return found


def merge(base: Values, edited: Values, current: Values) -> dict[str, Any]:
    """Return `current` with the changes that lead from `base` to `edited`, and no others."""
    merged = dict(current)
    for name, new in edited.items():
        if (old := base[name]) == new:
            continue
        if name == "rows":
            difference = TableDifference.between(old or (), new or ())
            merged[name] = difference.apply_to(current[name] or ())
        elif name == "parameters":
            touched = {key for key in old | new if _text(old, key) != _text(new, key)}
            kept = {key: value for key, value in current[name].items() if key not in touched}
            merged[name] = kept | {key: value for key, value in new.items() if key in touched}
        else:
            merged[name] = new
    return merged


def conflicts(base: Values, edited: Values, current: Values) -> list[SettingDifference]:
    """Return the changes from `base` to `current` that `merge` would overwrite."""
    mine, unequal = differences(base, edited), differences(edited, current)
    return [
        one for one in differences(base, current) if _touches(one, mine) and _touches(one, unequal)
    ]


def summarize(found: Sequence[SettingDifference], most: int = 5) -> str:
    """Return the first few differences as one line of text."""
    rest = [f"and {len(found) - most} more"] if len(found) > most else []
    return "; ".join([*(str(one)[: 2 * _LONG] for one in found[:most]), *rest])


def _touches(one: SettingDifference, others: Sequence[SettingDifference]) -> bool:
    """Whether one of `others` is about the same place as `one`, or about a part or whole of it."""
    places = (other.place for other in others if other.place[2:] != (_POSITION,))
    return one.place[2:] != (_POSITION,) and any(
        place[: len(one.place)] == one.place[: len(place)] for place in places
    )


def _row_differences(before: Rows, after: Rows) -> Iterator[SettingDifference]:
    difference = TableDifference.between(before, after)
    old, new = (
        {row["name"]: {**row, _POSITION: n} for n, row in enumerate(rows, 1)}
        for rows in (before, after)
    )

    def whole(row: Values) -> str:
        return f"when {row['when']} then {_json(row['then'])} (position {row[_POSITION]})"

    for name in difference.added:
        yield _difference(("rows", name), f"row “{name}”", None, whole(new[name]))
    for name in difference.removed:
        yield _difference(("rows", name), f"row “{name}”", whole(old[name]), None)
    for name, cells in difference.changed.items():
        for cell in cells:
            values = (old[name][cell], new[name][cell])
            texts = values if cell == "when" else map(_json, values)
            yield _difference(("rows", name, cell), f"{_CELLS[cell]} of row “{name}”", *texts)
    for name in difference.moved:
        places = (_place(before, old[name][_POSITION]), _place(after, new[name][_POSITION]))
        yield _difference(("rows", name, _POSITION), f"position of row “{name}”", *places)


def _place(rows: Rows, position: int) -> str:
    return f"{position}, below “{rows[position - 2]['name']}”" if position > 1 else "1"


def _difference(
    place: tuple[str, ...], field: str, before: str | None, after: str | None
) -> SettingDifference:
    if before and after and max(len(before), len(after)) > _LONG:
        start = max(_shared_length(before, after) - _CONTEXT, 0)
        tails = [text[start + _CONTEXT :][::-1] for text in (before, after)]
        end = max(_shared_length(*tails) - _CONTEXT, 0)
        before, after = (
            "…" * bool(start) + text[start : len(text) - end] + "…" * bool(end)
            for text in (before, after)
        )
    return SettingDifference(place, field, before, after)


def _shared_length(one: str, other: str) -> int:
    unequal = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unequal, min(len(one), len(other)))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _text(values: Values, key: str) -> str | None:
    return _json(values[key]) if key in values else None


def _timed(override: Values | None) -> str | None:
    if override is None:
        return None
    fidelity = f" at fidelity {override['fidelity']}" if override.get("fidelity") else ""
    return f"{override['level']}{fidelity} until {override['until'][:19].replace('T', ' ')} UTC"
