"""The commands that read and answer the inbox."""

import click
from pydantic_core import to_json

from console.cli.shared import connect, json_option, reason_option, report, say, say_json

_FACTS_SHOWN = 2_000


@click.command()
@click.option("--task", default="", help="Only this task's items.")
@click.option("--after", default="", metavar="ITEM", help="Only items newer than this one.")
@click.option("--limit", type=int, default=50, show_default=True)
@json_option
def inbox(task: str, after: str, limit: int, as_json: bool) -> None:
    """List what tasks need from a person."""
    actor = connect()
    from resilience.operations.inbox import list_inbox

    page = list_inbox(actor, task=task, after=after, limit=limit)
    if as_json:
        return say_json(page)
    for item in page.results:
        say(f"Item {item.id}, task {item.task} of {item.workflow}: {item.prompt}")
        sent = item.effect and {"key": item.effect.key, "arguments": item.effect.arguments}
        for label, facts in (("Sent", sent), ("Next" if sent else "Facts", item.facts)):
            if facts is not None:
                text = to_json(facts).decode()
                cut = " … (--json has it all)" if len(text) > _FACTS_SHOWN else ""
                say(f"  {label}: {text[:_FACTS_SHOWN]}{cut}")
        say(f"  resilience answer {item.id} {' | '.join(item.choices)}")
    if page.next:
        say(f"There are more: --after {page.next}")
    return None if page.results else say("Nothing needs a person.")


@click.command()
@click.argument("item")
@click.argument("choice")
@click.option("--value", metavar="JSON", help="A question's answer, or an effect's result.")
@reason_option
@json_option
def answer(as_json: bool, item: str, choice: str, value: str | None, reason: str) -> None:
    """Answer an item with one of the choices that `resilience inbox` lists."""
    actor = connect()
    from resilience.operations.answering import NO_VALUE, answer_item
    from resilience.operations.inbox import show_item
    from resilience.operations.schemas import parse_json

    given = NO_VALUE if value is None else parse_json(value, "The value")
    answer_item(actor, item, choice, given, reason)
    report(as_json, show_item(actor, item), f"Item {item} is answered.")


COMMANDS = (inbox, answer)
