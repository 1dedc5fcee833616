"""Answer a customer on a ladder of three models, named `small`, `medium` and `large`."""

from typing import Annotated

from pydantic import BaseModel, Field

from resilience import agent, llm, workflow

URGENT = ("urgent", "asap", "emergency", "紧急", "马上", "立刻")


class Reply(BaseModel):
    text: str
    confidence: Annotated[float, Field(ge=0, le=1)]


@agent(timeout=30)
def answer_ticket(ticket: str) -> Reply:
    """Reply to a customer."""
    return llm.ask(ticket, system="You are a support desk. Say how sure you are.", output=Reply)


answer_ticket.fallback_ladder(
    "small", "medium", "large", start="medium", routes={"small": URGENT}, step_up_below=0.6
)


@workflow(team="shop")
def support_desk(ticket: str) -> Reply:
    """Answer a ticket: an urgent one on the fastest model, and on a larger model if unsure."""
    return answer_ticket(ticket)
