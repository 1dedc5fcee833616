"""The pure rules of fallbacks: operators' settings, the order of fallbacks, and when to warn."""

from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Any, Literal, NamedTuple, Protocol, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from resilience import limits
from resilience.diagnosis.causes import Cause, Layer
from resilience.fallback_rules.table_differences import TableDifference
from resilience.hashing import short_digest
from resilience.percentages import exact_percent, format_percent
from resilience.validation import check_label

LEVELS = ("auto", "off", *(layer.value for layer in Layer))
FIDELITY_LEVELS = 5

Level = Literal["auto", "off", "input", "path", "output", "capability"]
Share = Annotated[float, Field(ge=0, le=1)]
FidelityLevel = Annotated[int, Field(ge=1, le=FIDELITY_LEVELS)]
_Label = Annotated[str, AfterValidator(lambda text: check_label("name", text))]

# Rule warnings are based on the counts of this many recent minutes.
WINDOW_MINUTES = 10


class Setting(BaseModel):
    """The base class of operators' settings, which are immutable and refuse unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Row(Setting):
    """One rule of a decision table."""

    name: _Label
    when: Annotated[
        str, AfterValidator(lambda text: check_label("condition", text, limits.CONDITION_LENGTH))
    ]
    then: Any


class Rule(Setting):
    """The settings that say when one fallback is used. By default it is used whenever it can be."""

    enabled: bool = True
    # If both are empty, the rule applies to any failure. Otherwise a failure must match either.
    causes: tuple[Cause, ...] = ()
    patterns: Annotated[tuple[_Label, ...], Field(max_length=limits.PATTERN_VALUES)] = ()
    # A lower number is tried first, and any number is tried before a rule that has none.
    order: Annotated[int, Field(ge=0, le=1_000)] | None = None
    share: Share = 1.0

    # A rule that fires too often is paused if `trial` is true or `on_guard` is "pause".
    trial: bool = False
    on_guard: Literal["alert", "pause"] = "alert"
    # The largest share of calls that the rule may answer, and the fewest events for a warning.
    guard_share: Share = 0.05
    guard_minimum: Annotated[int, Field(ge=1, le=10**9)] = 20
    # Why the rule was paused automatically. Empty if it is not paused.
    paused: Annotated[str, Field(max_length=limits.REASON_LENGTH)] = ""

    # For a decision table: rows that replace the ones in the code.
    rows: Annotated[tuple[Row, ...], Field(max_length=limits.TABLE_ROWS)] | None = None

    def covers(self, cause: str, pattern: str) -> bool:
        """Whether the rule applies to a failure with this cause and pattern."""
        return (
            not (self.causes or self.patterns) or cause in self.causes or pattern in self.patterns
        )


class Override(Setting):
    """A temporary level and fidelity, which replace the agent's own until a given time."""

    level: Level
    fidelity: FidelityLevel | None = None
    until: datetime


class Switch(Setting):
    """An agent's own settings: its fallback level, its fidelity and its parameters."""

    level: Level = "auto"
    # The highest fidelity that the agent gives. None means full fidelity.
    fidelity: FidelityLevel | None = None
    # An override expires when it is read after its end, so no job has to remove it.
    override: Override | None = None
    parameters: dict[str, Any] = {}

    def at(self, now: datetime) -> "Switch | Override":
        """Return the override if one is active at `now`, or else this switch."""
        return self.override if self.override and now < self.override.until else self

    @property
    def level_version(self) -> str:
        """The version of the level and the fidelity, which a change of parameters leaves alone."""
        return short_digest(self.model_dump_json(exclude={"parameters"}))

    @property
    def parameters_version(self) -> str:
        """The version of the parameters, which a change of level leaves alone."""
        return short_digest(self.model_dump_json(include={"parameters"}))


class SettingChanges(Setting):
    """The changes to an agent's settings that an operator asks an experiment to try."""

    rules: dict[str, dict[str, Any]] = {}
    parameters: dict[str, Any] = {}
    level: Level | None = None
    fidelity: FidelityLevel | None = None


class Candidate(SettingChanges):
    """An experiment's candidate, as a difference from the live settings.

    It has only the fields, parameters and table rows that differ, so that operators' later changes
    to anything else apply in both arms.
    """

    tables: dict[str, TableDifference] = {}


DEFAULT_RULE = Rule()


class Controls(Setting):
    """Everything that operators have set for one agent: its switch and its rules."""

    switch: Switch = Switch()
    rules: dict[str, Rule] = {}
    # Only in a candidate arm. They are applied late, because the rows may be those in the code.
    table_differences: dict[str, TableDifference] = {}

    def rule(self, name: str) -> Rule:
        """Return the rule of the fallback `name`, or the default rule if none is set."""
        return self.rules.get(name, DEFAULT_RULE)

    def rows(self, name: str, in_code: Sequence[Row]) -> Sequence[Row]:
        """Return the rows in effect for the decision table `name`."""
        edited, difference = self.rule(name).rows, self.table_differences.get(name)
        rows = in_code if edited is None else edited
        if difference is None:
            return rows
        return [Row.model_construct(**row) for row in difference.apply_to(list(map(vars, rows)))]

    def with_candidate(self, candidate: Candidate) -> "Controls":
        """Return these controls with an experiment's changes applied.

        A level that an operator has set, and a rule's automatic pause, apply in both arms.
        """
        switch = self.switch
        changes = {
            "parameters": switch.parameters | candidate.parameters,
            "level": (switch.level == "auto" and candidate.level) or switch.level,
            "fidelity": candidate.fidelity or switch.fidelity,
        }
        rules = {
            name: Rule(**dict(self.rule(name)) | fields) for name, fields in candidate.rules.items()
        }
        return Controls(
            switch=switch.model_copy(update=changes),
            rules=self.rules | rules,
            table_differences=candidate.tables,
        )


def is_in_share(share: float, *names: object) -> bool:
    """Whether the item that `names` identify falls within `share` of all items.

    The same names always get the same answer, and a larger share keeps the items of a smaller one.
    """
    if share >= 1:
        return True
    return int.from_bytes(sha256(repr(names).encode()).digest()[:8]) < share * 2**64


class Orderable(Protocol):
    """What `in_order` needs to know about a fallback."""

    @property
    def name(self) -> str: ...
    @property
    def layer(self) -> Layer: ...
    @property
    def weight(self) -> float: ...


F = TypeVar("F", bound=Orderable)


def in_order(
    fallbacks: Sequence[F], controls: Controls, layer: str, *, insist: bool = False
) -> list[F]:
    """Return the fallbacks in the order in which they are tried.

    The operator's order decides first. Then fallbacks in `layer` come first, then those with more
    weight, then those that were declared earlier. With `insist`, `layer` outranks the operator's
    order.
    """

    def sort_key(fallback: F) -> tuple[bool, float, bool, float]:
        order, is_other = controls.rule(fallback.name).order, fallback.layer != layer
        return (
            insist and is_other,
            float("inf") if order is None else order,
            is_other,
            -fallback.weight,
        )

    return sorted(fallbacks, key=sort_key)


class Counts(NamedTuple):
    """How often an agent was called, and how often one of its fallbacks answered or failed."""

    calls: int = 0
    fired: int = 0
    # The times that the fallback crashed or broke the contract. An outage does not count.
    failed: int = 0
    # Its answers that did not follow a real failure: those that a level forced, or a drill caused.
    forced: int = 0
    drilled: int = 0


class RuleWarningDraft(NamedTuple):
    """A rule warning that is not yet stored: its message, and whether to pause the rule."""

    message: str
    pauses: bool


def warning_for(rule: Rule, counts: Counts) -> RuleWarningDraft | None:
    """Return the warning that a rule's recent counts call for, or None."""
    calls, fired, failed = counts.calls, counts.fired, counts.failed
    answered = fired + counts.forced
    if failed >= rule.guard_minimum and failed >= answered:
        return RuleWarningDraft(
            f"its own result failed {failed:,} of {failed + answered:,} times", pauses=True
        )
    if fired >= rule.guard_minimum and fired > rule.guard_share * calls:
        total = max(calls, fired)
        share = f"{format_percent(fired / total, beside=rule.guard_share)} of {total:,} calls"
        # Pausing an established rule in an outage would remove the protection.
        pauses = rule.trial or rule.on_guard == "pause"
        return RuleWarningDraft(
            f"it answered {share}, over its limit of {exact_percent(rule.guard_share)}", pauses
        )
    return None
