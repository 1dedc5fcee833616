"""The inbox page, and the cards that it shares with the task page."""

import json
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.views.decorators.http import require_POST, require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.forms import page_path
from console.pages.shell import page
from resilience.access.actors import Role
from resilience.authoring.json_schemas import parse_json
from resilience.errors import Conflict, InvalidValue
from resilience.repair import second_approver
from resilience.repair.inbox import NO_VALUE, Item, answer_item, list_inbox

# Each kind's title, and the status whose colour it borrows.
_KINDS = {
    "ask": ("Question", "waiting"),
    "approval": ("Approval", "waiting"),
    "review": ("Review", "waiting"),
    "unknown": ("Unknown outcome", "held"),
    "unreadable": ("Result needed", "held"),
    "bypassed": ("Bypassed effect", "held"),
    "undo_failed": ("Undo failed", "failed"),
    "integrity": ("Records changed", "failed"),
}
_LABELS = {
    "answer": "Answer",
    "approve": "Approve",
    "reject": "Reject",
    "happened": "It happened",
    "did-not-happen": "It did not happen",
    "keep": "Keep it",
    "undo": "Undo it",
    "undone-by-hand": "I undid it myself",
    "accept": "Accept the records as they are",
}
_MOST_BUTTONS = 8


@dataclass(frozen=True)
class Card:
    """An inbox item as it is shown, with its buttons and its answer field."""

    item: Item
    title: str
    tone: str
    may_answer: bool
    # Each button's label, and what it sends: a choice, then perhaps a space and a JSON value.
    buttons: list[tuple[str, str]]
    # Whether the first button is highlighted. A question of fact has no default answer.
    has_lead: bool
    field: str
    field_label: str
    example: str


@require_safe
def inbox_page(request: SignedRequest) -> HttpResponse:
    """Show the open inbox items, and the edits that are waiting for a second approver."""
    items = list_inbox(request.actor, after=request.GET.get("after", ""), limit=25)
    edits = second_approver.list_proposals(
        request.actor, before=request.GET.get("before", ""), limit=25
    )
    return page(
        request,
        "inbox",
        "inbox/page.html",
        page=items,
        cards=inbox_cards(request, items.results),
        edits=edits,
    )


@require_POST
def decide_proposal(request: SignedRequest, proposal_id: str) -> HttpResponse:
    """Approve a proposed edit if the form has `approve`, and otherwise reject it."""
    actor, reason = request.actor, request.POST.get("reason", "")
    with forms.refusals_as_messages(request):
        if "approve" not in request.POST:
            second_approver.reject_proposal(actor, proposal_id, reason)
        elif second_approver.approve_proposal(actor, proposal_id, reason).proposal:
            messages.info(request, "Your approval is saved. It now waits for a second person.")
    return forms.back(request, "inbox")


@require_POST
def answer_inbox_item(request: SignedRequest, item_id: str) -> HttpResponse:
    choice, _, preset = request.POST.get("choice", "").partition(" ")
    text, given = request.POST.get("text"), preset or request.POST.get("json", "").strip()
    try:
        value = NO_VALUE
        if choice in ("answer", "happened") and (given or text):
            value = parse_json(given, "The value") if given else text
        answer_item(request.actor, item_id, choice, value, request.POST.get("reason", ""))
    except (Conflict, InvalidValue) as error:
        typed = (
            f" You gave: {(given or text or '')[:2000]}" if (given or text) and not preset else ""
        )
        messages.error(request, f"{error}{typed}")
    return forms.back(request, "inbox")


def inbox_cards(request: SignedRequest, items: list[Item]) -> list[Card]:
    """Return the cards for inbox items, which the inbox and the task page both show."""
    return [_card(item, request.actor.may(Role(item.role))) for item in items]


def _card(item: Item, may_answer: bool) -> Card:
    schema = item.value_schema
    buttons = [(_LABELS[choice], choice) for choice in item.choices]
    field = ""
    if item.kind == "ask" and (options := _options(schema)):
        buttons = [(label, f"answer {json.dumps(value)}") for label, value in options]
    elif schema is not None and schema.get("type") != "null":
        field = "text" if schema.get("type") == "string" else "json"
    label = {"ask": "Answer", "unknown": "Its result, if it happened"}.get(item.kind, "Its result")
    has_lead = "approve" in item.choices or (len(buttons) == 1 and item.kind != "integrity")
    return Card(
        item, *_KINDS[item.kind], may_answer, buttons, has_lead, field, label, _example(schema)
    )


def _options(schema: dict[str, Any]) -> list[tuple[str, Any]]:
    """Return a button's label and value for each possible answer, or none if there are many."""
    if schema.get("type") == "boolean":
        return [("Yes", True), ("No", False)]
    listed = schema.get("enum", ())
    return [(str(value), value) for value in listed] if len(listed) <= _MOST_BUTTONS else []


def _example(schema: dict[str, Any] | None) -> str:
    """Return a hint of the JSON that an answer needs, such as `{"amount": integer}`."""
    if schema and "properties" in schema:
        fields = (f'"{name}": {one.get("type", "…")}' for name, one in schema["properties"].items())
        return f"{{{', '.join(fields)}}}"
    return str((schema or {}).get("type", ""))


urlpatterns = [
    page_path("proposals/<proposal_id>/", decide_proposal, name="decide"),
    page_path("inbox/", inbox_page, name="inbox"),
    page_path("inbox/<item_id>/answer/", answer_inbox_item, name="answer"),
]
