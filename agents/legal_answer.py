"""Answer a legal question. If the answer is cut off, keep its complete fields, less confidently."""

from typing import Annotated

from pydantic import BaseModel, Field

from resilience import agent, llm, workflow


class Opinion(BaseModel):
    # The most important fields come first, so that they survive if the answer is cut off.
    answer: str
    confidence: Annotated[float, Field(ge=0, le=1)] = 0.5
    statutes: list[str] = []
    reasoning: str = ""
    cases: list[str] = []
    next_steps: list[str] = []


@agent(timeout=120)
def give_opinion(question: str) -> Opinion:
    """Answer, with the law behind the answer."""
    return llm.ask(f"Give a legal opinion: {question}", model="large", output=Opinion)


give_opinion.fallback_fidelity(
    ["answer"],
    ["statutes"],
    ["reasoning"],
    ["cases"],
    ["next_steps"],
    confidence="confidence",
    notice="This is a shortened answer.",
)


@workflow
def legal_answer(question: str) -> Opinion:
    """Answer a legal question with the model named `large`."""
    return give_opinion(question)
