"""Infer which step's output went into which step's input, by comparing their values.

The result is a guess, and is used only for display.
"""

from typing import Any

from resilience.authoring.field_annotations import parts_of

_SHORTEST_TEXT = 3


class Lineage:
    """An index of the values that steps produced, which finds the sources of a later input."""

    def __init__(self) -> None:
        self._producers: dict[int, str] = {}

    def note(self, producer: str, output: Any) -> None:
        """Record a step's output. Call it in the order in which the steps ran.

        A value that is passed along still belongs to the step that first produced it.
        """
        for fingerprint in _fingerprints(output).values():
            self._producers.setdefault(fingerprint, producer)

    def sources(self, arguments: Any) -> set[str]:
        """Return the steps whose recorded outputs appear in these arguments."""
        fingerprints, found = _fingerprints(arguments), set()
        pending = [part for _, part in parts_of(arguments)]
        while pending:
            value = pending.pop()
            if (fingerprint := fingerprints.get(id(value))) in self._producers:
                found.add(self._producers[fingerprint])
            else:
                pending += [part for _, part in parts_of(value)]
        return found


def _fingerprints(whole: Any) -> dict[int, int]:
    """Map the `id` of each part of a value to a hash of its content, except common values."""
    found: dict[int, int] = {}

    def visit(value: Any) -> int:
        parts = parts_of(value)
        if parts:
            fingerprint = hash(frozenset((key, visit(part)) for key, part in parts))
        else:
            fingerprint = hash(repr(value))
        is_text = isinstance(value, str) and len(value) >= _SHORTEST_TEXT
        if parts or is_text or (type(value) in (int, float) and value not in (-1, 0, 1)):
            found[id(value)] = fingerprint
        return fingerprint

    visit(whole)
    return found
