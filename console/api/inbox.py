"""What tasks need from people."""

from typing import Any

from pydantic import Field

from console.api.routes import ReasonBody, Shape, route
from resilience.access.actors import Actor
from resilience.repair import inbox


class InboxQuery(Shape):
    task: str = ""
    after: str = Field("", description="The `next` of the page before.")
    limit: int = 50


class AnswerBody(ReasonBody):
    choice: str
    value: Any = Field(default_factory=lambda: inbox.NO_VALUE)


@route("GET inbox/")
def list_inbox(actor: Actor, query: InboxQuery) -> inbox.InboxPage:
    """List the open items, oldest first."""
    return inbox.list_inbox(actor, **dict(query))


@route("GET inbox/<item_id>/", name="api-item")
def show_item(actor: Actor, item_id: str) -> inbox.Item:
    """Read an item."""
    return inbox.show_item(actor, item_id)


@route("POST inbox/<item_id>/answer/")
def answer_item(actor: Actor, item_id: str, body: AnswerBody) -> inbox.Item:
    """Answer an item with one of its choices."""
    inbox.answer_item(actor, item_id, body.choice, body.value, body.reason)
    return inbox.show_item(actor, item_id)
