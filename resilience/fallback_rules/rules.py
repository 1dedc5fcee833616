"""What operators set for an agent, and which of its fallbacks that leaves in play."""

from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Any, Literal, NamedTuple, Protocol, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from resilience import limits
from resilience.diagnosis.causes import Cause, Layer
from resilience.validation import check_label

LEVELS = ("auto", "off", *(layer.value for layer in Layer))
FIDELITY_LEVELS = 5

Level = Literal["auto", "off", "input", "path", "output", "capability"]
Share = Annotated[float, Field(ge=0, le=1)]
FidelityLevel = Annotated[int, Field(ge=1, le=FIDELITY_LEVELS)]
_Label = Annotated[str, AfterValidator(lambda text: check_label("name", text))]


class Setting(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Row(Setting):
    """One rule of a decision table."""

    name: _Label
    when: Annotated[
        str, AfterValidator(lambda text: check_label("condition", text, limits.CONDITION_LENGTH))
    ]
    then: Any


class Rule(Setting):
    """When one fallback is used. As it comes, it is used whenever it can be."""

    enabled: bool = True
    # With both empty, for any failure. Otherwise for one that either names.
    causes: tuple[Cause, ...] = ()
    patterns: Annotated[tuple[_Label, ...], Field(max_length=limits.PATTERN_VALUES)] = ()
    # Lower goes first, and ahead of all that have none.
    order: Annotated[int, Field(ge=0, le=1_000)] | None = None
    share: Share = 1.0

    trial: bool = False
    on_guard: Literal["alert", "pause"] = "alert"
    guard_share: Share = 0.05
    guard_minimum: Annotated[int, Field(ge=1, le=10**9)] = 20
    # Why the guard has paused it.
    paused: Annotated[str, Field(max_length=limits.REASON_LENGTH)] = ""

    # For a decision table: in place of the code's rows.
    rows: Annotated[tuple[Row, ...], Field(max_length=limits.TABLE_ROWS)] | None = None

    def covers(self, cause: str, pattern: str) -> bool:
        return (
            not (self.causes or self.patterns) or cause in self.causes or pattern in self.patterns
        )


class Override(Setting):
    level: Level
    fidelity: FidelityLevel | None = None
    until: datetime


class Switch(Setting):
    level: Level = "auto"
    # The most that the agent gives. None is all of it.
    fidelity: FidelityLevel | None = None
    # It ends by itself: nothing has to run at that time.
    override: Override | None = None
    parameters: dict[str, Any] = {}

    def at(self, now: datetime) -> "Switch | Override":
        return self.override if self.override and now < self.override.until else self


class Candidate(Setting):
    """An experiment's other arm: what it changes."""

    # Only the fields that differ, so that an operator's later changes hold in both arms.
    rules: dict[str, dict[str, Any]] = {}
    parameters: dict[str, Any] = {}
    level: Level | None = None
    fidelity: FidelityLevel | None = None


USUAL_RULE = Rule()


class Controls(Setting):
    switch: Switch = Switch()
    rules: dict[str, Rule] = {}

    def rule(self, name: str) -> Rule:
        return self.rules.get(name, USUAL_RULE)

    def means_the_same(self, other: "Controls", defaults: dict[str, Any]) -> bool:
        def meaning(one: Controls) -> tuple[object, ...]:
            rules = {name: rule for name, rule in one.rules.items() if rule != USUAL_RULE}
            return one.switch.level, one.switch.fidelity, defaults | one.switch.parameters, rules

        return meaning(self) == meaning(other)

    def with_candidate(self, candidate: Candidate) -> "Controls":
        """An operator's level and a guard's pause hold in both arms."""
        switch = self.switch
        changes = {
            "parameters": switch.parameters | candidate.parameters,
            "level": (switch.level == "auto" and candidate.level) or switch.level,
            "fidelity": candidate.fidelity or switch.fidelity,
        }
        rules = {
            name: Rule(**dict(self.rule(name)) | fields) for name, fields in candidate.rules.items()
        }
        return Controls(switch=switch.model_copy(update=changes), rules=self.rules | rules)


def is_in_share(share: float, *names: object) -> bool:
    """Stable: the same names always get the same answer, and a larger share keeps those it had."""
    if share >= 1:
        return True
    return int.from_bytes(sha256(repr(names).encode()).digest()[:8]) < share * 2**64


class Offer(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def layer(self) -> Layer: ...
    @property
    def weight(self) -> float: ...


O = TypeVar("O", bound=Offer)  # noqa: E741


def in_order(
    offers: Sequence[O], controls: Controls, layer: str, *, insist: bool = False
) -> list[O]:
    """By the operator's order, then `layer` first, then the weightiest, then as declared.

    With `insist`, the layer goes ahead of the operator's order too.
    """

    def place(offer: O) -> tuple[bool, float, bool, float]:
        order, is_other = controls.rule(offer.name).order, offer.layer != layer
        return (
            insist and is_other,
            float("inf") if order is None else order,
            is_other,
            -offer.weight,
        )

    return sorted(offers, key=place)


WINDOW_MINUTES = 10


class Counts(NamedTuple):
    calls: int = 0
    fired: int = 0
    # It was tried, and crashed or broke the contract. An outage is not its own failure.
    failed: int = 0


class RuleWarningDraft(NamedTuple):
    message: str
    pauses: bool


def judge(rule: Rule, counts: Counts) -> RuleWarningDraft | None:
    calls, fired, failed = counts
    if failed >= rule.guard_minimum and failed >= fired:
        return RuleWarningDraft(
            f"its own result failed {failed:,} of {failed + fired:,} times", pauses=True
        )
    if fired >= rule.guard_minimum and fired > rule.guard_share * calls:
        share = f"{fired / max(calls, fired):.0%} of {max(calls, fired):,} calls"
        # Pausing an established rule in an outage would remove the protection.
        pauses = rule.trial or rule.on_guard == "pause"
        return RuleWarningDraft(
            f"it answered {share}, over its limit of {rule.guard_share * 100:g}%", pauses
        )
    return None
