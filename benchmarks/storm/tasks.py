"""The storm's tasks, what their models answer, and what their outputs must be."""

import re
from enum import IntEnum
from typing import Any

from resilience.authoring.fallbacks import Fidelity, Ladder
from resilience.testing.shop import Shop

WORKFLOWS = {
    "handle_return": "shop_return",
    "plan_trip": "trip_planning",
    "market_brief": "market_brief",
    "approve_credit": "credit_approval",
    "support_desk": "support_desk",
    "legal_answer": "legal_answer",
}
_LETTERS = str.maketrans("0123456789", "ABCDEFGHIJ")
_DIGITS = str.maketrans("ABCDEFGHIJ", "0123456789")
# Every request names its task, as a number after one of these.
_NUMBER = re.compile(r"(?:kettle-|Town|amount=|#)(\d+)|\bS([A-J]+)\b")


class FallbackCoverage(IntEnum):
    """How well a step's fallbacks protect it during an outage."""

    NONE = 0
    # A ladder or a lower fidelity, neither of which can answer while every model is down.
    NEEDS_MODEL = 1
    FULL = 2


def coverage_of(step: Any) -> FallbackCoverage:
    """Return the best coverage among a step's fallbacks."""
    coverages = (
        FallbackCoverage.NEEDS_MODEL
        if isinstance(one, Ladder | Fidelity)
        else FallbackCoverage.FULL
        for one in step.fallbacks
    )
    return max(coverages, default=FallbackCoverage.NONE)


def task(number: int) -> tuple[str, dict[str, Any]]:
    """Return the workflow and the input of the storm's task with this number."""
    application = {"credit_score": 780, "amount": number, "yearly_income": 900_000}
    inputs: list[dict[str, Any]] = [
        {"order_id": f"kettle-{number}"},
        {"request": f"Two days in Town{number}"},
        {"symbol": _symbol(number), "headlines": [f"News {number}."]},
        {"application": application},
        {"ticket": f"Ticket #{number}"},
        {"question": f"Question #{number}"},
    ]
    return list(WORKFLOWS)[number % len(inputs)], inputs[number % len(inputs)]


def number_in(text: str) -> int | None:
    """Return the number of the task that a request belongs to, if the text names one."""
    found = _NUMBER.search(text)
    return found and int(found[1] or found[2].translate(_DIGITS))


def answer_to(prompt: str) -> tuple[str, Any]:
    """Return the kind of question that a prompt asks, and the correct answer."""
    number, price = number_in(prompt), re.search(r"is at (\S+)\. ", prompt)
    sights = [f"Tower {number}", f"Park {number}"]
    opinion = {
        "answer": f"Yes {number}",
        "confidence": 0.9,
        "statutes": ["A"],
        "reasoning": "So" * 60,
    }
    answers = {
        "Extract the": {"city": f"Town{number}", "days": 2, "interests": []},
        "Pick up to": [{"name": name, "entry_euros": 5} for name in sights],
        "Arrange these": [{"sights": [name]} for name in sights],
        "market brief": f"{number} is at {price and price[1]}",
        "loan application": {"outcome": "approve", "reason": f"Loan {number}"},
        "support desk": {"text": f"Reply {number}", "confidence": 0.9},
        "legal opinion": opinion,
    }
    return next(pair for pair in answers.items() if pair[0] in prompt)


def is_right(number: int, output: Any, *, degraded: bool, shop: Shop) -> bool:
    """Whether a task's output is correct. A fallback's answer must be marked as degraded."""
    workflow, _ = task(number)
    if workflow == "handle_return":
        made = {one.path for one in shop.log if one.body.get("order") == f"kettle-{number}"}
        return bool(output["receipt"]["cents"] == 4_900 and made == {"/refunds", "/labels"})
    if workflow == "plan_trip":
        days = [{"sights": [f"{name} {number}"]} for name in ("Tower", "Park")]
        return (output["days"], output["costs"]["total_euros"]) == (days, 190)
    if workflow == "market_brief":
        cents = 1_000 + sum(_symbol(number).encode()) * 7
        fallback_texts = [f"{_symbol(number)}: News {number}."] * degraded
        return output["text"] in (f"{number} is at {cents / 100:.2f}", *fallback_texts)
    if workflow == "approve_credit":
        return output["outcome"] == "approve" and (degraded or output["reason"] == f"Loan {number}")
    if workflow == "support_desk":
        return bool(output["text"] == f"Reply {number}")
    return output["answer"] == f"Yes {number}" and (degraded or len(output["reasoning"]) == 120)


def _symbol(number: int) -> str:
    return f"S{str(number).translate(_LETTERS)}"
