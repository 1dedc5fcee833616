"""The inbox page, and the cards that it shares with the task page."""

import json
from dataclasses import dataclass
from typing import Any

from django import forms
from django.http import HttpResponse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages.forms import Done, OperatorForm, hidden, page_path, reason
from console.pages.shell import page
from resilience.access.actors import Role
from resilience.authoring.json_schemas import parse_json
from resilience.errors import InvalidValue
from resilience.repair import second_approver
from resilience.repair.inbox import (
    NO_VALUE,
    Item,
    answer_item,
    count_open,
    list_inbox,
    recent_decisions,
    show_item,
)
from resilience.repair.second_approver import ProposalView
from resilience.validation import errors_at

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
_VALUE_FORMATS = {"string": "text", "integer": "number", "number": "number"}
_VALUE_LABELS = {"ask": "Answer", "unknown": "Its result, if it happened"}
_MOST_BUTTONS = 8
# Each one costs a plan.
_PROPOSALS_SHOWN = 5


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
    # How the answer's value is typed: `text`, `number`, `json`, or empty if it needs no field.
    value_format: str
    example: str


class AnswerForm(OperatorForm):
    """The form that answers an inbox item. An item never changes, so it needs no version."""

    identified_by = ("item_id",)
    item_id = hidden()
    kind = hidden(required=False)
    value_format = hidden(required=False)
    value = forms.CharField(required=False, strip=False)
    reason = reason(label="Reason (optional)")

    def __init__(self, request: SignedRequest, **options: Any) -> None:
        super().__init__(request, **options)
        field = self.fields["value"]
        field.label = _VALUE_LABELS.get(self["kind"].value(), "Its result")
        if self["value_format"].value() == "json":
            field.label += ", as JSON"
            field.widget = forms.Textarea({"class": "mono", "rows": 2})
        elif self["value_format"].value() == "number":
            field.widget = forms.TextInput({"inputmode": "decimal"})
        elif not self["value_format"].value():
            field.widget = forms.HiddenInput()

    @classmethod
    def initial_for(cls, subject: Card) -> dict[str, Any]:
        item = subject.item
        return {"item_id": item.id, "kind": item.kind, "value_format": subject.value_format}

    def apply(self) -> Done:
        data = self.cleaned_data
        choice, _, preset = self.pressed.partition(" ")
        value = self._value(preset) if choice in ("answer", "happened") else NO_VALUE
        answer_item(self.actor, data["item_id"], choice, value, data["reason"])
        item = show_item(self.actor, data["item_id"])
        saved = "Your answer" if choice == "answer" else f"Your answer “{_LABELS[choice]}”"
        waits = f" The task does not continue yet. {item.paused}" if item.paused else ""
        return Done(f"{saved} for task {item.task} is saved.{waits}")

    def _value(self, preset: str) -> Any:
        typed = self.cleaned_data["value"]
        if self.cleaned_data["value_format"] == "text":
            return typed or NO_VALUE
        if not (given := preset or typed.strip()):
            return NO_VALUE
        with errors_at("value"):
            try:
                return parse_json(given, "The value")
            except InvalidValue:
                if self.cleaned_data["value_format"] != "number":
                    raise
                raise InvalidValue("Write a number in digits, such as 1200.") from None


class ProposalForm(OperatorForm):
    """The form that approves or rejects a proposal."""

    identified_by = ("proposal_id",)
    proposal_id = hidden()
    reason = reason(label="Reason (optional)")

    @classmethod
    def initial_for(cls, subject: ProposalView) -> dict[str, Any]:
        return {"proposal_id": subject.id}

    def apply(self) -> Done:
        if self.pressed == "reject":
            second_approver.reject_proposal(self.actor, **self.cleaned_data)
            return Done("The proposal is closed, and nothing was changed.")
        if self.pressed != "approve":
            raise InvalidValue("Press one of the buttons to approve or reject the proposal.")
        done = second_approver.approve_proposal(
            self.actor, **self.cleaned_data, plan_version=self.shown_plan
        )
        if done.proposal:
            return Done("Your approval is saved. It now waits for a second person.")
        return Done("The proposal is approved and applied.")


@require_safe
def inbox_page(request: SignedRequest) -> HttpResponse:
    """Show the open inbox items, and the edits that are waiting for a second approver."""
    if "item" in request.GET or "proposal" in request.GET:
        return _card_page(request)
    items = list_inbox(request.actor, after=request.GET.get("after", ""), limit=25)
    edits = second_approver.list_proposals(
        request.actor, before=request.GET.get("before", ""), limit=_PROPOSALS_SHOWN
    )
    return page(
        request,
        "inbox",
        "inbox/page.html",
        page=items,
        cards=inbox_cards(request, items.results),
        edits=edits,
        item_count=count_open(request.actor),
        edit_count=second_approver.count_proposals(request.actor),
        decisions=[
            (one, _LABELS.get(one.choice, one.choice.capitalize()))
            for one in recent_decisions(request.actor)
        ],
    )


def _card_page(request: SignedRequest) -> HttpResponse:
    """Show one item or proposal, or who has settled it."""
    if "proposal" in request.GET:
        edit = second_approver.show_proposal(request.actor, request.GET["proposal"])
        return page(request, "inbox", "inbox/card.html", edit=edit)
    item = show_item(request.actor, request.GET["item"])
    [card] = inbox_cards(request, [item])
    choice = _LABELS.get(item.choice, "")
    return page(request, "inbox", "inbox/card.html", item=item, card=card, choice=choice)


def inbox_cards(request: SignedRequest, items: list[Item]) -> list[Card]:
    """Return the cards for inbox items, which the inbox and the task page both show."""
    return [_card(item, request.actor.may(Role(item.role))) for item in items]


def _card(item: Item, may_answer: bool) -> Card:
    schema = item.value_schema
    buttons = [(_LABELS[choice], choice) for choice in item.choices]
    value_format = ""
    if item.kind == "ask" and (options := _options(schema)):
        buttons = [(label, f"answer {json.dumps(value)}") for label, value in options]
    elif schema is not None and schema.get("type") != "null":
        value_format = _VALUE_FORMATS.get(str(schema.get("type")), "json")
    has_lead = "approve" in item.choices or (len(buttons) == 1 and item.kind != "integrity")
    has_lead = has_lead and not item.outdated_by
    return Card(
        item, *_KINDS[item.kind], may_answer, buttons, has_lead, value_format, _example(schema)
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


urlpatterns = [page_path("inbox/", inbox_page, name="inbox")]
