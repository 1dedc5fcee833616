"""Normalize a subject's name, and find or remove its mentions in text."""

import json
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

ERASED = "[erased]"

# Pasted text may begin or end with zero-width characters.
_EDGES = re.compile(r"^[\s\u200b-\u200f\u2060\ufeff]+|[\s\u200b-\u200f\u2060\ufeff]+$")
# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean put no space beside a name.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"[^\W_{_UNSPACED}]"


def trimmed(subject: str) -> str:
    """Return a subject in its normal form: in Unicode NFC, with no space at either end.

    Two subjects are the same if their normal forms are. Letter case still tells two apart.
    """
    return unicodedata.normalize("NFC", _EDGES.sub("", subject))


def spellings(subject: str) -> set[str]:
    """Return each way in which a subject may be written inside stored text, which may be JSON."""
    forms = _forms(subject)
    escaped = (json.dumps(one, ensure_ascii=flag)[1:-1] for one in forms for flag in (True, False))
    return forms | set(escaped)


class Mentions:
    """A matcher that finds a subject as a whole word, in any letter case: `17` is not in `4417`.

    `others` are stored subjects that contain it, such as `Ann Lee` for `Ann`. They are left alone.
    """

    def __init__(self, subject: str, others: Iterable[str] = ()) -> None:
        self.subject = trimmed(subject)
        self._pattern = re.compile("|".join(map(_as_word, _forms(subject))), re.IGNORECASE)
        self._others = {trimmed(one) for one in others if self._pattern.search(one)}
        self._others -= {self.subject}

    def are_in(self, value: Any) -> bool:
        """Whether a text or a JSON value mentions the subject."""
        return bool(self.without(value) != value)

    def without(self, value: Any) -> Any:
        """Return a text or a JSON value with `[erased]` in place of each mention."""
        if isinstance(value, dict):
            return {self.without(key): self.without(part) for key, part in value.items()}
        if isinstance(value, list):
            return list(map(self.without, value))
        return self._text_without(value) if isinstance(value, str) else value

    def _text_without(self, text: str) -> str:
        if not self._pattern.search(text):
            return text
        spared = [
            found.span()
            for one in (*self._others, ERASED)
            if one in text
            for found in re.finditer(_as_word(one), text)
        ]

        def replacement(found: re.Match[str]) -> str:
            is_spared = any(start <= found.start() and found.end() <= end for start, end in spared)
            return found[0] if is_spared else ERASED

        return self._pattern.sub(replacement, text)


def _forms(subject: str) -> set[str]:
    return {unicodedata.normalize(form, trimmed(subject)) for form in ("NFC", "NFD")}


def _as_word(text: str) -> str:
    before = rf"(?<!{_LETTER})" if re.match(_LETTER, text[0]) else ""
    after = rf"(?!{_LETTER})" if re.match(_LETTER, text[-1]) else ""
    if text.isdecimal():
        # A number is no mention inside a date, a time or an amount, or as a task's or a job's id.
        before += r"(?<!\d[.,:/-])(?<!\btask )(?<!\bjob )"
        after += r"(?![.,:/-]\d)"
    return f"{before}{re.escape(text)}{after}"
