"""Take erased data out of patterns' examples, which are often copied from real failures."""

import json
from collections.abc import Callable
from typing import Any

from django.db.models import F

from resilience.store.models import AuditEntry, FailurePattern, Setting
from resilience.store.snapshots import note_change


def drop_examples(is_erased: Callable[[str], bool]) -> list[str]:
    """By their messages, from patterns and their history. Returns each example's pattern.

    An example decides no match, so every pattern goes on working as it did.
    """
    shipped = {
        one.get("message")
        for text in FailurePattern.objects.exclude(definition=F("shipped"))
        .exclude(shipped="")
        .values_list("shipped", flat=True)
        for one in json.loads(text).get("examples", ())
    }

    def without(text: str) -> tuple[str, int]:
        pattern: dict[str, Any] = json.loads(text or "{}")
        examples = pattern.pop("examples", [])
        kept = [
            one
            for one in examples
            if not (message := one.get("message")) or message in shipped or not is_erased(message)
        ]
        if len(kept) == len(examples):
            return text, 0
        pattern |= {"examples": kept} if kept else {}
        return json.dumps(pattern, sort_keys=True), len(examples) - len(kept)

    changed = FailurePattern.objects.exclude(definition=F("shipped"))
    names = []
    if any(without(text)[1] for text in changed.values_list("definition", flat=True)):
        note_change(Setting.PATTERNS)
        for row in changed.all():
            row.definition, dropped = without(row.definition)
            if dropped:
                row.revision += 1
                row.save()
                names += [row.name] * dropped
    for entry in AuditEntry.objects.filter(task_id=None, target__startswith="pattern "):
        sides = [without(text) for text in (entry.before, entry.after)]
        if any(dropped for _, dropped in sides):
            entry.before, entry.after = (text for text, _ in sides)
            entry.save()
    return names
