"""Migrations that convert a step's stored output from an earlier `schema_version`."""

import json
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from resilience.authoring.values import Codec, Encoded
from resilience.errors import InvalidValue, UsageError


class Migrations:
    """A step's migration functions, each of which converts an output to the next version."""

    def __init__(self, name: str, latest: int) -> None:
        self._name = name
        self._latest = latest
        # Keyed by the version that each function reads.
        self._functions: dict[int, Callable[[Any], Any]] = {}

    def add(self, version: int, function: Callable[[Any], Any]) -> None:
        if version >= self._latest:
            raise UsageError(
                f"`{self._name}` has schema_version={self._latest}, so there is nothing to migrate "
                f"from version {version}. Raise its schema_version."
            )
        if version in self._functions:
            raise UsageError(f"`{self._name}` has two migrations from version {version}.")
        self._functions[version] = function

    def load(self, text: str, version: int, codec: Codec) -> Encoded:
        """Decode an output that was stored with schema `version`, and migrate it if it is old.

        Raise `InvalidValue` with the reason if it cannot be read as the current type.
        """
        if version == self._latest:
            return Encoded(text, codec.decode(text))
        stored = f"Its checkpoint has schema version {version}, and `{self._name}` {self._latest}"
        if version > self._latest:
            raise InvalidValue(f"{stored}: this code is the older.")
        for step in range(version, self._latest):
            if step not in self._functions:
                raise InvalidValue(f"{stored}, with no migration from {step}.")
            try:
                text = to_json(self._functions[step](json.loads(text)), by_alias=False).decode()
            except Exception as error:
                raise InvalidValue(
                    f"{stored}. The migration from {step} raised {type(error).__name__}."
                ) from error
        return codec.encode(codec.decode(text))
