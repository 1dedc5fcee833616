"""Print an inbox item, for `resilience inbox` and `resilience show`."""

from typing import TYPE_CHECKING

from pydantic_core import to_json

from console.cli.shared import say
from resilience.statuses import QuestionKind

if TYPE_CHECKING:
    from resilience.repair.inbox import Item

_FACTS_SHOWN = 2_000


def say_inbox_item(item: "Item") -> None:
    """Print what an item asks, its facts, and the command that answers it."""
    say(f"Item {item.id}, task {item.task} of {item.workflow}: {item.prompt}")
    sent = item.effect and {"key": item.effect.key, "arguments": item.effect.arguments}
    for label, facts in (("Sent", sent), ("Next" if sent else "Facts", item.facts)):
        if facts is not None:
            text = to_json(facts).decode()
            # Two calls may differ only at their ends.
            if len(text) > _FACTS_SHOWN and item.kind != QuestionKind.BYPASSED:
                text = f"{text[:_FACTS_SHOWN]} … (--json has it all)"
            say(f"  {label}: {text}")
    say(f"  resilience answer {item.id} {' | '.join(item.choices)}")
