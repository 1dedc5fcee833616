"""The definition of a failure pattern, its validation, and the YAML files that hold patterns."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Self

import re2
import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from resilience import limits
from resilience.diagnosis import symptoms
from resilience.diagnosis.causes import (
    CAUSE_DEFAULTS,
    Action,
    Cause,
    Diagnosis,
    Layer,
    PatternScope,
    Symptoms,
)
from resilience.errors import InvalidValue
from resilience.validation import check_label, check_name

# Shipped patterns rank from 1,000 up, so an operator's own come first unless they are moved.
OPERATORS_RANK = 500.0
CONDITIONS = (
    "exceptions",
    "statuses",
    "codes",
    "providers",
    "tools",
    "models",
    "keywords",
    "regex",
)

_MAX_DEPTH = 8
_PROBLEMS_SHOWN = 5
# What to say for each of pydantic's types of error.
_PROBLEMS = {
    "missing": "This field is required",
    "extra_forbidden": "A pattern has no such field. Check its spelling",
    "enum": "Choose {expected}",
    "string_type": "Write a text",
    "string_pattern_mismatch": "Write each HTTP status as three digits, like 429, or like 5xx",
    "bool_parsing": "Write true or false",
    "int_parsing": "Write a whole number",
    "float_parsing": "Write a number",
    "greater_than_equal": "Write a number of at least {ge:,.0f}",
    "less_than_equal": "Write a number of at most {le:,.0f}",
    "too_long": "Give at most {max_length} values",
    "model_type": "Write fields with their values, such as `cause: timeout`",
}
_MISTAKES = {
    r"^ *\t": "is indented with a tab. Use spaces",
    r"^\s*```": "is a Markdown fence. Remove it, and the one at the end",
    r"(^[ -]*|:)\xa0": "has a no-break space, as text from a web page can. Type a normal space",
}


def regex_options() -> Any:
    """Return the RE2 options with which every pattern's regex is compiled."""
    options = re2.Options()
    options.case_sensitive, options.dot_nl = False, True
    options.never_capture, options.log_errors = True, False
    return options


def _check_regex(text: str) -> str:
    if text:
        try:
            compiled = re2.compile(check_label("regex", text, limits.REGEX_LENGTH), regex_options())
        except re2.error as error:
            why = error.args[0].decode(errors="replace")
            raise ValueError(
                f"RE2 cannot compile it ({why}). RE2 supports no look-around or \\1"
            ) from None
        if compiled.programsize > limits.REGEX_INSTRUCTIONS:
            raise ValueError(
                "The regex is too large. Use smaller counts in {n,m}, or split the pattern"
            )
    return text


def _listed(given: Any) -> Any:
    """Return the value as a list.

    A single value becomes a list of one, and a number such as the code 1210 becomes text.
    """
    items = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [str(item) if type(item) is int else item for item in items]


def _word(given: Any) -> Any:
    return given.strip().lower() if isinstance(given, str) else given


def _text(longest: int) -> AfterValidator:
    return AfterValidator(lambda text: text and check_label("text", text, longest))


_Many = Field(max_length=limits.PATTERN_VALUES)
_Label = Annotated[str, AfterValidator(lambda text: check_label("value", text))]
Labels = Annotated[tuple[_Label, ...], _Many, BeforeValidator(_listed)]
Regex = Annotated[str, AfterValidator(_check_regex)]
_Status = Annotated[str, Field(pattern=r"^[1-5](\d\d|xx)$"), BeforeValidator(_word)]
_Word = BeforeValidator(_word)


class Example(BaseModel):
    """A failure as a log reports it: a pattern's example, or a line for `resilience classify`."""

    model_config = ConfigDict(frozen=True)

    exception: str | None = None
    status: int | None = None
    message: str | None = None
    provider: str | None = None
    tool: str | None = None
    model: str | None = None

    def symptoms(self) -> Symptoms:
        called = {"tool": self.tool or "", "model": self.model or ""}
        return symptoms.symptoms_from_log(
            self.exception, self.status, self.message, self.provider, **called
        )


def _example(given: Any) -> Any:
    return {"message": given} if isinstance(given, str) else given


class Pattern(BaseModel):
    """A description of one kind of error, with its cause and the action to take.

    Every condition that is given must hold. Within a condition's list, any one value is enough.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: Annotated[str, AfterValidator(check_name)]
    rank: Annotated[float, Field(ge=-1e9, le=1e9)] = OPERATORS_RANK
    enabled: bool = True

    exceptions: Labels = ()
    statuses: Annotated[tuple[_Status, ...], _Many, BeforeValidator(_listed)] = ()
    codes: Labels = ()
    providers: Labels = ()
    tools: Labels = ()
    models: Labels = ()
    keywords: Labels = ()
    regex: Regex = ""
    unless: Regex = ""

    cause: Annotated[Cause, _Word]
    # The cause gives the defaults for these three.
    action: Annotated[Action | None, _Word] = None
    scope: Annotated[PatternScope | None, _Word] = None
    advice: Annotated[str, _text(limits.REASON_LENGTH)] = ""
    layer: Annotated[Layer | None, _Word] = None
    examples: Annotated[
        tuple[Annotated[Example, BeforeValidator(_example)], ...], _Many, BeforeValidator(_listed)
    ] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not any(getattr(self, condition) for condition in CONDITIONS):
            raise ValueError(f"It would match everything. Give one of: {', '.join(CONDITIONS)}")
        if self.layer and self.diagnosis().action is not Action.FALLBACK:
            raise ValueError("A fallback to try first (`layer`) needs the action `fallback`")
        if len(self.model_dump_json()) > limits.PATTERN_BYTES:
            raise ValueError(f"It is over {limits.PATTERN_BYTES:,} bytes. Shorten its examples")
        return self

    def diagnosis(self) -> Diagnosis:
        """Return the diagnosis that this pattern gives, with the cause's defaults filled in."""
        defaults = CAUSE_DEFAULTS[self.cause]
        action, scope = self.action or defaults.action, self.scope or defaults.scope
        return Diagnosis(
            self.name, self.cause, action, self.layer, scope, self.advice or defaults.advice
        )

    def as_data(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as JSON values."""
        return self.model_dump(mode="json", exclude_defaults=True)


class _Loader(yaml.CBaseLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Refuse a repeated key. PyYAML would silently keep only its last value."""
        keys = Counter(str(key.value).lower() for key, _ in node.value)
        for key in (key for key, count in keys.items() if count > 1):
            line = node.start_mark.line + 1
            raise InvalidValue(f"The entry at line {line} of the file has `{key[:80]}` twice.")
        return super().construct_mapping(node, deep)


class InvalidPattern(InvalidValue):
    """A pattern is not valid."""

    # A sentence for each field that is wrong. The key is empty for the pattern as a whole.
    problems: dict[str, str]


def read_pattern(given: Any, label: str = "The pattern") -> Pattern:
    """Validate `given` as a pattern, and return it. An error's message starts with `label`."""
    try:
        return Pattern.model_validate(given)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for one in error.errors(include_input=False):
            problems.setdefault("".join(map(str, one["loc"][:1]))[:80], _in_words(one))
    listed = [f"`{field}`: {text}" if field else text for field, text in problems.items()]
    refusal = InvalidPattern(f"{label} is not valid. {' '.join(listed[:_PROBLEMS_SHOWN])}")
    refusal.problems = problems
    raise refusal


def _in_words(problem: ErrorDetails) -> str:
    """Return one of pydantic's errors as a sentence for an operator."""
    context = problem.get("ctx", {})
    if problem["type"] == "value_error":
        text = str(context["error"])
    else:
        text = _PROBLEMS.get(problem["type"], "That value cannot be used here").format(**context)
    text = text.rstrip(".") + "."
    # An example has fields of its own.
    return f"In `{problem['loc'][2]}`: {text}" if problem["loc"][2:] else text


def parse_patterns(content: bytes | str) -> list[Pattern]:
    """Return the validated patterns of a YAML file.

    If a pattern gives no rank, `rank` is not in its `model_fields_set`, and the caller chooses one.
    """
    listed = _load(text_of_file(content))
    if not isinstance(listed, list) or not listed:
        raise InvalidValue("The file must hold a list of patterns, each beginning `- name:`.")
    if len(listed) > limits.PATTERNS:
        raise InvalidValue(f"The file has more than {limits.PATTERNS:,} patterns, the limit.")
    patterns = [
        read_pattern(_with_plain_keys(given), f"Pattern {number}{_name_of(given)}")
        for number, given in enumerate(listed, 1)
    ]
    for name, count in Counter(pattern.name for pattern in patterns).most_common(1):
        if count > 1:
            raise InvalidValue(f"The file has {count} patterns named `{name}`.")
    return patterns


def in_order(
    patterns: Iterable[Pattern], first: float = OPERATORS_RANK, gap: float = 1
) -> list[Pattern]:
    """Give each pattern that has no rank a rank from its position, starting at `first`."""
    return [
        pattern
        if "rank" in pattern.model_fields_set
        else pattern.model_copy(update={"rank": first + index * gap})
        for index, pattern in enumerate(patterns)
    ]


def write_patterns(patterns: Iterable[Pattern]) -> str:
    """Return the patterns as the text of a YAML file."""
    listed = [{"name": one.name, "rank": one.rank, **one.as_data()} for one in patterns]
    options: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": 100}
    return "\n".join(yaml.safe_dump([pattern], **options) for pattern in listed)


def text_of_file(content: bytes | str) -> str:
    """Return an uploaded file as text, or raise `InvalidValue` if it is too large or not UTF-8."""
    if len(content) > limits.PATTERN_FILE_BYTES:
        raise InvalidValue(f"The file is over {limits.PATTERN_FILE_BYTES // 2**20} MiB, the limit.")
    try:
        return content if isinstance(content, str) else content.decode("utf-8-sig")
    except UnicodeError:
        raise InvalidValue("The file is not UTF-8 text. Save it as UTF-8.") from None


def _load(content: str) -> Any:
    try:
        _check_shape(content)
        # Load every value as text, or YAML would read the keyword `no` as false and the code 0123
        # as 83.
        return _without_blanks(yaml.load(content, _Loader))
    except (yaml.YAMLError, UnicodeError) as error:
        raise InvalidValue(f"The file is not valid YAML. {_yaml_problem(content, error)}") from None


def _yaml_problem(content: str, error: Exception) -> str:
    """Say where the YAML is wrong. It names a likely cause that is hard to see, if there is one."""
    if not (mark := getattr(error, "problem_mark", None)):
        return " ".join(str(error).split())
    # The parser may notice a fault only on the line after it.
    for number, line in list(enumerate(content.splitlines(), 1))[: mark.line + 1][:-3:-1]:
        for mistake, advice in _MISTAKES.items():
            if re.search(mistake, line):
                return f"Line {number} {advice}."
    return f"At line {mark.line + 1}, column {mark.column + 1}: {getattr(error, 'problem', '')}."


def _check_shape(content: str) -> None:
    """Refuse YAML that has aliases or deep nesting.

    Aliases can expand a small file into a huge one, and deep nesting overflows libyaml's stack.
    """
    depth = 0
    for event in yaml.parse(content, yaml.CBaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH or isinstance(event, yaml.AliasEvent):
            problem = "an alias (quote a value that starts with *)"
            problem = "too many levels of nesting" if depth > _MAX_DEPTH else problem
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise InvalidValue(f"Line {line} of the file has {problem}.")


def _without_blanks(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_blanks(v) for k, v in value.items() if v not in ("", "null", "~")}
    return list(map(_without_blanks, value)) if isinstance(value, list) else value


def _with_plain_keys(given: Any) -> Any:
    return (
        {key.lower(): value for key, value in given.items()} if isinstance(given, dict) else given
    )


def _name_of(given: Any) -> str:
    return f" (`{str(given['name'])[:100]}`)" if isinstance(given, dict) and "name" in given else ""
