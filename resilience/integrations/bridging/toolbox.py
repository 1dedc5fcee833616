"""Our tools for another framework's: one for each name, made when it is first met."""

import copy
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from resilience.authoring.registry import registry
from resilience.authoring.steps import DEFAULT_TIMEOUT, Step
from resilience.authoring.tools import ToolOptions
from resilience.integrations.bridging.described import DescribedTool, JsonSchema
from resilience.policy import limits
from resilience.policy.errors import UsageError
from resilience.policy.fingerprints import digest

S = TypeVar("S", bound=Step[..., Any])


class Toolbox:
    def __init__(
        self, read_only: Iterable[str] = (), tools: Mapping[str, ToolOptions] | None = None
    ) -> None:
        names = [read_only] if isinstance(read_only, str) else read_only
        self._options: dict[str, dict[str, Any]] = {name: {"read_only": True} for name in names}
        for name, options in (tools or {}).items():
            for unknown in options.keys() - ToolOptions.__annotations__.keys():
                raise UsageError(f"A tool has no option `{unknown}`. It was given for `{name}`.")
            self._options[name] = {**self._options.get(name, {}), **options}
        self._made: dict[tuple[str, str, bool], DescribedTool] = {}

    def check_names(self, known: Collection[str]) -> None:
        """A misspelt name would leave a tool without the approval that was meant for it."""
        # A capability's operations and hosted servers have a dot, and are not known beforehand.
        for name in {name for name in self._options if "." not in name} - set(known):
            raise UsageError(f"There is no tool `{name}`. There are: {', '.join(sorted(known))}.")

    def is_read_only(self, name: str) -> bool:
        return bool(self._options.get(name, {}).get("read_only"))

    def tool(
        self, owner: str, name: str, function: Callable[..., Any], schema: JsonSchema, **usual: Any
    ) -> DescribedTool:
        """The user's options win over the `usual` ones."""
        # Code that was written for another framework expects no short timeout.
        options = {"name": usable_name(f"{owner}.{name}"), "timeout": DEFAULT_TIMEOUT, **usual}
        options |= self._options.get(name, {})
        place = (owner, name, bool(options.get("read_only")))
        known = self._made.get(place)
        if known and known.described == schema:
            return known
        made = known.described_as(schema) if known else DescribedTool(function, schema, **options)
        self._made[place] = made
        registry.add(made)
        return made


def doing(step: S, function: Callable[..., Any]) -> S:
    """A copy for one call, whose function holds what no checkpoint could."""
    once = copy.copy(step)
    once.function = function
    return once


def usable_name(name: str) -> str:
    usable = re.sub(r"^(?=[\d.-])|[^\w.-]", "_", name)
    if len(usable) <= limits.NAME_LENGTH:
        return usable
    return f"{usable[: limits.NAME_LENGTH - 9]}-{digest(name)[:8]}"
