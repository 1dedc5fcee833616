"""Split text into passages and rank them, for `document_analysis.py`."""

import math
import re
import textwrap
import unicodedata
from collections import Counter

_LONGEST_PASSAGE = 2_000
_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a about an and are as at be by can do does for from has have how i if in is it long many "
        "much of on or our should that the this to was we what when where which who why will with",
    )
)
# Chinese and Japanese have no spaces, so each of their characters is a term.
_TERM = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|(?<!s)s)$")


def terms_of(text: str) -> list[str]:
    """Return a text's search terms: its words, without common words and simple endings."""
    words = _TERM.findall(unicodedata.normalize("NFKC", text).casefold())
    return [_ENDING.sub("", word) for word in words if word not in _COMMON]


def passages_of(text: str) -> list[str]:
    """Split a text into paragraphs, and split any long paragraph further."""
    passages = []
    for paragraph in re.split(r"\n\s*\n", text):
        flat = " ".join(paragraph.split())
        passages += (
            textwrap.wrap(flat, _LONGEST_PASSAGE) if len(flat) > _LONGEST_PASSAGE else [flat]
        )
    return [passage for passage in passages if passage]


def sentences_of(text: str) -> list[str]:
    return [one for one in re.split(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])", text) if one]


def bm25(texts: list[str], terms: list[str]) -> list[int]:
    """Return the indexes of the texts that contain any of the terms, the best match first."""
    wanted = set(terms)
    lengths, hits = [], {}
    for index, text in enumerate(texts):
        words = terms_of(text)
        lengths.append(len(words))
        if found := Counter(word for word in words if word in wanted):
            hits[index] = found
    spread = Counter(term for found in hits.values() for term in found)
    rarity = {term: math.log(1 + (len(texts) - n + 0.5) / (n + 0.5)) for term, n in spread.items()}
    usual_length = sum(lengths) / max(len(lengths), 1)

    def score(index: int) -> float:
        damping = 1.2 * (0.25 + 0.75 * lengths[index] / usual_length)
        return sum(rarity[term] * n / (n + damping) for term, n in hits[index].items())

    return sorted(hits, key=score, reverse=True)
