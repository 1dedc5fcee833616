"""The pure function that says which settings apply to a call. Workers and pages both use it."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Generic, NamedTuple, Protocol, TypeVar

from resilience.diagnosis.causes import Layer
from resilience.fallback_rules.rules import Controls


class Declared(Protocol):
    """What the code declares about a fallback, as far as the settings depend on it."""

    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def layer(self) -> Layer: ...
    @property
    def fidelity_levels(self) -> int: ...


D = TypeVar("D", bound=Declared)


class SettingsInEffect(NamedTuple, Generic[D]):
    """What an agent's declarations and its operators' settings together mean for a call."""

    # `auto` if the chosen level changes nothing, as when no fallback of its layer is usable.
    level: str
    # The fallbacks that may answer.
    fallbacks: list[D]
    # Whether the fallbacks answer without the agent's own code being tried.
    skips_own_code: bool = False
    uses_lightest_model: bool = False
    # The level that the output is cut down to. None means the whole output.
    fidelity: int | None = None


def settings_in_effect(
    declared: Sequence[D],
    controls: Controls,
    now: datetime,
    is_in_share: Callable[[str, float], bool],
) -> SettingsInEffect[D]:
    """Return the settings that apply to a call at `now`.

    `is_in_share` is given a rule's name and its share of traffic, and says if the call is in it.
    """
    chosen = controls.switch.at(now)
    if chosen.level == "off":
        return SettingsInEffect("off", [])
    usable = [
        one
        for one in declared
        if (rule := controls.rule(one.name)).enabled and not rule.paused
        if one.layer == chosen.level or is_in_share(one.name, rule.share)
    ]
    forced = {one.kind for one in usable if one.layer == chosen.level}
    # These two kinds run the agent's own code.
    if forced and not forced & {"fidelity", "ladder"}:
        return SettingsInEffect(chosen.level, usable, skips_own_code=True)
    wanted = chosen.fidelity or (1 if "fidelity" in forced else None)
    levels = max((one.fidelity_levels for one in usable), default=0)
    fidelity = wanted if wanted and wanted < levels else None
    is_lightest = "ladder" in forced
    level = chosen.level if is_lightest or (forced and fidelity) else "auto"
    return SettingsInEffect(level, usable, uses_lightest_model=is_lightest, fidelity=fidelity)
