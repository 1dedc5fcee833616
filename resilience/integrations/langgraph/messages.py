"""LangGraph gives a message with no id a random one, which would differ in every pass."""

import itertools
import uuid
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.graph.message import add_messages
from langgraph.types import Command, Overwrite

from resilience.authoring.context import current


def message_channels(builder: Any) -> set[str]:
    def merges_messages(channel: Any) -> bool:
        reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
        module = getattr(getattr(reducer, "func", reducer), "__module__", None)
        return module == add_messages.__module__

    return {name for name, channel in builder.channels.items() if merges_messages(channel)}


def with_ids(update: Any, channels: Collection[str], place: str, state: Any) -> Any:
    """The ids follow from the place and from those in `state`, so they replace no other message."""
    lists = (found for name in channels if isinstance(found := _fields(state).get(name), list))
    known = [_fields(message).get("id") for messages in lists for message in messages]
    seed = uuid.uuid5(uuid.NAMESPACE_OID, f"{current().path} {place} {sorted(map(str, known))}")
    ids = (str(uuid.uuid5(seed, str(count))) for count in itertools.count())
    return _in_update(update, channels, ids)


def _fields(holder: Any) -> dict[str, Any]:
    return holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})


def _in_update(update: Any, channels: Collection[str], ids: Iterator[str]) -> Any:
    if isinstance(update, Command):
        return replace(update, update=_in_update(update.update, channels, ids))
    if isinstance(update, list) and any(isinstance(one, Command) for one in update):
        return [_in_update(one, channels, ids) for one in update]
    fields = _fields(update)
    for name, value in fields.items():
        given = value if isinstance(value, list) else [value]
        if name in channels and value is not None and not isinstance(value, Overwrite):
            given = fields[name] = convert_to_messages(given)
        for message in given:
            if isinstance(message, BaseMessage) and message.id is None:
                message.id = next(ids)
    return update
