"""Answer a support ticket. Change anything here while `resilience up --reload` runs."""

from typing import Literal

from pydantic import BaseModel

from resilience import agent, current, llm, tool, workflow


class Triage(BaseModel):
    topic: Literal["billing", "other"]
    refund_cents: int = 0


@agent(timeout=60, examples=[{"ticket": "I was charged twice."}])
def triage(ticket: str) -> Triage:
    return llm.ask(f"Sort this ticket, and say what refund is due: {ticket}", output=Triage)


@triage.fallback("path")
def by_keyword(ticket: str) -> Triage:
    """It answers when the model cannot, and the task is marked degraded."""
    return (
        Triage(topic="billing", refund_cents=500) if "charged" in ticket else Triage(topic="other")
    )


# A side effect: once per customer here, and a large one waits in the inbox for a person.
@tool(key=lambda customer: customer, approval=lambda cents: cents > 10_000)
def refund(customer: str, cents: int) -> str:
    return f"Refunded {cents} cents to {customer}, with key {current().idempotency_key}."


@workflow
def support(customer: str, ticket: str) -> str:
    found = triage(ticket)
    return refund(customer, found.refund_cents) if found.refund_cents else "No refund is due."
