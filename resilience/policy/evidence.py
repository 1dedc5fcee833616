"""Say why a pattern fits a failure."""

import re2

from resilience.policy import clues
from resilience.policy.diagnosis import Symptoms
from resilience.policy.matching import Library
from resilience.policy.patterns import Pattern, regex_options

_SENTENCES = {
    "exceptions": "The exception, or one behind it, is `{}`.",
    "statuses": "The HTTP status is `{}`.",
    "codes": "It carries the code `{}`.",
    "providers": "It came from `{}`.",
    "tools": "The tool is `{}`.",
    "models": "The model is `{}`.",
    "keywords": "Its text has `{}`.",
}
_QUOTED = 200


def why_it_fits(pattern: Pattern, symptoms: Symptoms) -> list[str]:
    """Empty if it does not. Each value is tried by the matcher itself, as a pattern of its own."""

    def fits(**condition: object) -> bool:
        blank = {**dict.fromkeys((*_SENTENCES, "examples"), ()), "enabled": True, "regex": ""}
        trial = pattern.model_copy(update={**blank, **condition})
        return bool(Library([trial]).diagnose(symptoms).pattern)

    found = []
    for field, sentence in _SENTENCES.items():
        if values := getattr(pattern, field):
            value = next((one for one in values if fits(**{field: (one,)})), None)
            if value is None:
                return []
            found.append(sentence.format(value))
    if pattern.regex:
        text = clues.readable_part(symptoms.message).encode(errors="replace")
        if not (match := re2.search(pattern.regex, text, regex_options())):
            return []
        found.append(f"Its regex finds `{match[0].decode(errors='replace')[:_QUOTED]}`.")
    return found
