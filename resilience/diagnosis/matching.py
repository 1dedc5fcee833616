"""Find the first pattern that matches a failure, and explain why it matches."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import re2
from pydantic import ValidationError

from resilience.authoring.values import describe_problems
from resilience.diagnosis.causes import CAUSE_DEFAULTS, Cause, Diagnosis, Symptoms
from resilience.diagnosis.patterns import Example, Pattern, regex_options
from resilience.diagnosis.symptoms import class_names, codes_in, normalize, readable_part, status_in
from resilience.errors import InvalidValue
from resilience.validation import storable

_UNKNOWN = Diagnosis.of(Cause.UNKNOWN)

# The size limit of one set of keywords, because RE2 refuses a huge set. RE2 allocates the memory
# only when a text needs it.
_KEYWORD_BYTES = 100_000
_KEYWORD_MEMORY = 32 * 1024 * 1024
# The most wildcards in one set, for the same reason.
_WILDCARDS = 200
# How many patterns warm up RE2. They are the last in rank, which are the shipped ones.
_WARMED_PATTERNS = 400
# A change to one pattern leaves most compiled sets as they were. A few are kept, already warm.
_reused = functools.lru_cache(maxsize=4)

# A condition's name and one value that satisfies it.
Fact = tuple[str, object]

_SENTENCES = {
    "exceptions": "The exception, or one of its causes, is `{}`.",
    "statuses": "The HTTP status is `{}`.",
    "codes": "The error has the code `{}`.",
    "providers": "The error came from `{}`.",
    "tools": "The tool is `{}`.",
    "models": "The model is `{}`.",
    "keywords": "The error's text contains `{}`.",
}
_QUOTE_LENGTH = 200


class _Keywords:
    """Finds every pattern's keywords in one scan of a text.

    They are kept out of the regex filter, whose fixed cache would overflow with so many words.
    """

    def __init__(self, words: Iterable[str]) -> None:
        batches: dict[int, list[str]] = defaultdict(list)
        size = 0
        for word in sorted({normalize(word) for word in words}):
            size += len(word.encode())
            batches[size // _KEYWORD_BYTES].append(word)
        self._sets = [(self._compile(tuple(batch)), batch) for batch in batches.values()]

    def found_in(self, text: bytes) -> list[str]:
        return [words[n] for compiled, words in self._sets for n in compiled.Match(text) or ()]

    @staticmethod
    @_reused
    def _compile(words: tuple[str, ...]) -> Any:
        options = re2.Options()
        options.literal, options.max_mem = True, _KEYWORD_MEMORY
        compiled = re2.Set.SearchSet(options)
        for word in words:
            compiled.Add(word)
        compiled.Compile()
        return compiled


class _Wildcards:
    """Matches exception classes against names with `*` in them, such as `*Timeout*`."""

    def __init__(self, names: Iterable[str]) -> None:
        starred = sorted({_known_as(name) for name in names if "*" in name})
        batches = [starred[n : n + _WILDCARDS] for n in range(0, len(starred), _WILDCARDS)]
        self._sets = [(self._compile(tuple(batch)), batch) for batch in batches]

    def matching(self, classes: Iterable[str]) -> list[str]:
        lines = "\n".join(classes).encode(errors="replace")
        return [names[n] for compiled, names in self._sets for n in compiled.Match(lines) or ()]

    @staticmethod
    @_reused
    def _compile(names: tuple[str, ...]) -> Any:
        options = re2.Options()
        options.max_mem = _KEYWORD_MEMORY
        compiled = re2.Set.SearchSet(options)
        for name in names:
            compiled.Add("(?m)^" + r"[^.\n]*".join(map(re2.escape, name.split("*"))) + "$")
        compiled.Compile()
        return compiled


@_reused
def _filters(regexes: tuple[str, ...]) -> list[tuple[Any, tuple[str, ...]]]:
    """Compile the regexes into RE2 filters, and return each filter with its regexes.

    One filter is usually enough. If RE2 refuses it for having too many literals, the list is
    halved.
    """
    if not regexes:
        return []
    compiled = re2.Filter()
    for regex in regexes:
        compiled.Add(regex, regex_options())
    try:
        compiled.Compile()
    except re2.error:
        if not (half := len(regexes) // 2):
            raise
        return _filters(regexes[:half]) + _filters(regexes[half:])
    return [(compiled, regexes)]


class Library:
    """A set of patterns, indexed so that a failure is compared with only a few of them.

    Each fact about a failure leads to the patterns that require it. One scan of the text finds
    every keyword, and another finds the literal parts of every regex. A regex is run only if its
    parts are all present and no earlier pattern has matched.
    """

    def __init__(self, patterns: Iterable[Pattern]) -> None:
        ranked = sorted(patterns, key=lambda pattern: (pattern.rank, pattern.name))
        self.patterns = [pattern for pattern in ranked if pattern.enabled]
        self._diagnoses = [pattern.diagnosis() for pattern in self.patterns]
        self._keywords = _Keywords(word for pattern in self.patterns for word in pattern.keywords)
        self._filters = _filters(tuple(sorted({p.regex for p in self.patterns if p.regex})))
        self._regexes = {
            regex: compiled.re(n)
            for compiled, regexes in self._filters
            for n, regex in enumerate(regexes)
        }
        self._required = [self._conditions(pattern) for pattern in self.patterns]
        self._unless = {p.unless: re2.compile(p.unless, regex_options()) for p in self.patterns}
        self._wildcards = _Wildcards(name for p in self.patterns for name in p.exceptions)
        self._by_fact: dict[Fact, list[int]] = defaultdict(list)
        for index, conditions in enumerate(self._required):
            for fact in conditions[0]:
                self._by_fact[fact].append(index)
        # RE2 builds its automata lazily. Warm them up now, so that the first failures are not slow.
        for pattern in self.patterns[-_WARMED_PATTERNS:]:
            for example in pattern.examples[:1]:
                self.diagnose(example.symptoms())

    def diagnose(self, symptoms: Symptoms) -> Diagnosis:
        """Return the first matching pattern's diagnosis, or the cause `unknown` if none matches."""
        readable = readable_part(symptoms.message)
        text = readable.encode(errors="replace")
        facts = _facts(symptoms, readable)
        facts.update(("class", name) for name in self._wildcards.matching(symptoms.classes))
        facts.update(("keyword", word) for word in self._keywords.found_in(text))
        for compiled, regexes in self._filters:
            possible = compiled.Match(text, potential=True) or ()
            facts.update(("regex", regexes[n]) for n in possible)
        for index in sorted({index for fact in facts for index in self._by_fact.get(fact, ())}):
            if self._matches(index, facts, text, symptoms):
                return self._diagnoses[index]
        return _UNKNOWN

    def _matches(self, index: int, facts: set[Fact], text: bytes, symptoms: Symptoms) -> bool:
        pattern, conditions = self.patterns[index], self._required[index]
        for condition in conditions:
            if facts.isdisjoint(condition):
                return False
        return (
            _is_named(symptoms.tool, pattern.tools)
            and _is_named(symptoms.model, pattern.models)
            and (not pattern.regex or self._regexes[pattern.regex].search(text) is not None)
            and not (pattern.unless and self._unless[pattern.unless].search(text))
        )

    def _conditions(self, pattern: Pattern) -> list[list[Fact]]:
        """Return the facts that can satisfy each of the pattern's conditions, rarest first."""
        conditions: list[list[Fact]] = [
            [("code", code.lower()) for code in pattern.codes],
            [("keyword", normalize(word)) for word in pattern.keywords],
            [("regex", pattern.regex)] if pattern.regex else [],
            [("class", _known_as(name)) for name in pattern.exceptions],
            [("status", status) for status in pattern.statuses],
            [("provider", provider.lower()) for provider in pattern.providers],
            [("any", "")],
        ]
        return [condition for condition in conditions if condition]


def _known_as(exception: str) -> str:
    return max(class_names(exception), key=len)


def _facts(symptoms: Symptoms, text: str) -> set[Fact]:
    facts: set[Fact] = {("any", ""), ("provider", symptoms.provider.lower())}
    facts.update(("class", name) for name in symptoms.classes)
    facts.update(("code", code) for code in (*symptoms.codes, *codes_in(text)))
    status = symptoms.status
    if status is None or status < 400:
        # A gateway may pass on its upstream's error inside a 200.
        status = status_in(text) or status
    if status is not None:
        facts.update((("status", str(status)), ("status", f"{status // 100}xx")))
    return facts


def _is_named(name: str, wanted: tuple[str, ...]) -> bool:
    return not wanted or any(name and fnmatchcase(name.lower(), one.lower()) for one in wanted)


def explain_match(pattern: Pattern, symptoms: Symptoms) -> list[str]:
    """Return one sentence for each condition that the failure meets, or [] if it misses one.

    Each value is tested by the real matcher, as a pattern of its own.
    """

    def matches(**condition: object) -> bool:
        blank = {**dict.fromkeys((*_SENTENCES, "examples"), ()), "enabled": True, "regex": ""}
        single = pattern.model_copy(update={**blank, **condition})
        return bool(Library([single]).diagnose(symptoms).pattern)

    found = []
    for field, sentence in _SENTENCES.items():
        if values := getattr(pattern, field):
            value = next((one for one in values if matches(**{field: (one,)})), None)
            if value is None:
                return []
            found.append(sentence.format(value))
    if pattern.regex:
        text = readable_part(symptoms.message).encode(errors="replace")
        if not (match := re2.search(pattern.regex, text, regex_options())):
            return []
        found.append(
            f"The pattern's regex matches `{match[0].decode(errors='replace')[:_QUOTE_LENGTH]}`."
        )
    return found


@dataclass(frozen=True)
class Classification:
    """The diagnosis of a logged failure. `pattern` is None if no pattern matched."""

    pattern: str | None
    cause: str
    action: str
    layer: str | None
    kind: str
    advice: str


def classify(library: Library, given: Any) -> Classification:
    """Diagnose a logged failure with the patterns in `library`.

    `given` is a dict with one or more of `exception`, `status`, `message`, `provider`, `tool` and
    `model`.
    """
    found = library.diagnose(_example(given).symptoms())
    layer, kind = found.layer and found.layer.value, CAUSE_DEFAULTS[found.cause].kind.value
    return Classification(
        found.pattern or None, found.cause.value, found.action.value, layer, kind, found.advice
    )


def _example(given: Any) -> Example:
    if not isinstance(given, dict):
        raise InvalidValue('A failure is a JSON object, like {"status": 429, "message": "..."}.')
    fields = {key.strip().lower(): value for key, value in given.items()}
    if fields.keys().isdisjoint(Example.model_fields):
        raise InvalidValue(f"The failure has none of: {', '.join(Example.model_fields)}.")
    if isinstance(fields.get("message"), dict | list | int):
        fields["message"] = json.dumps(fields["message"], ensure_ascii=False)
    texts = {k: storable(v).strip() or None for k, v in fields.items() if isinstance(v, str)}
    try:
        return Example.model_validate(fields | texts)
    except ValidationError as error:
        raise InvalidValue(f"The failure is not valid: {describe_problems(error)}.") from None
