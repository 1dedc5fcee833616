"""Recognise a model's turn again, whatever has become of its system prompt and its settings."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from resilience.hashing import digest
from resilience.value_notes import plain_json

_SYSTEM_ROLES = ("system", "developer")


class TurnIdentity(NamedTuple):
    """What makes a request the same turn as a stored one."""

    # Covers the model, the conversation without its system prompt, and the names of the tools.
    conversation_hash: str = ""
    # Whether today's code can use a stored reply.
    can_use: Callable[[dict[str, Any]], bool] = bool

    def matches(
        self, given: Mapping[str, str], stored: Mapping[str, str], output: str, *, continues: bool
    ) -> bool:
        """Whether a stored turn differs from this one only in how the model is instructed."""
        with suppress(ValueError, TypeError, LookupError, AttributeError):
            reply = plain_json(output)
            new, old = ({k: plain_json(v) for k, v in one.items()} for one in (given, stored))
            if known := reply.get("conversation_hash"):
                is_same = known == self.conversation_hash
            else:
                # The hash of the earlier turns covers their system prompt, and cannot be compared.
                has_same_past = old["earlier"] == new["earlier"] or (
                    continues and old["earlier"] and new["earlier"]
                )
                is_same = has_same_past and _comparable(old) == _comparable(new)
            return bool(is_same) and self.can_use(reply)
        return False


def conversation_hash(messages: Sequence[Any], *rest: object) -> str:
    """Return a hash of messages without their system prompt, and of anything else that counts."""
    return digest(json.dumps([list(_without_system(messages)), rest], sort_keys=True))


def without_descriptions(schema: Any) -> Any:
    """Return a JSON Schema without the texts that only explain it to a model."""
    if isinstance(schema, list):
        return list(map(without_descriptions, schema))
    if not isinstance(schema, dict):
        return schema
    kept = (k for k, v in schema.items() if k != "description" or not isinstance(v, str))
    return {name: without_descriptions(schema[name]) for name in kept}


def _comparable(given: Mapping[str, Any]) -> str:
    """Return what can be compared of a turn that has no conversation hash, as 0.3.0's have not."""
    return conversation_hash(given["messages"], given["asked"], given["settings"].get("tools"))


def _without_system(messages: Sequence[Any]) -> Iterator[Any]:
    for message in messages:
        if "parts" in message and "kind" in message:
            # Pydantic AI keeps the system prompt inside a request.
            parts = [one for one in message["parts"] if one.get("part_kind") != "system-prompt"]
            yield from [parts] * bool(parts)
        elif message.get("role") not in _SYSTEM_ROLES:
            yield message
