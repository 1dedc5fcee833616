"""Judge a loan with a model. If the model cannot answer, a decision table decides clear cases."""

from typing import Annotated, Literal

from pydantic import BaseModel

from resilience import SecondApprover, Sensitive, agent, llm, workflow


class Application(BaseModel):
    credit_score: int
    amount: int
    yearly_income: Annotated[int, Sensitive]
    missed_payments: int = 0


class Decision(BaseModel):
    outcome: Annotated[Literal["approve", "decline", "refer"], SecondApprover]
    reason: str


@agent(
    timeout=60,
    examples=[
        {"application": {"credit_score": 780, "amount": 5_000, "yearly_income": 60_000}},
        {"application": {"credit_score": 640, "amount": 30_000, "yearly_income": 50_000}},
    ],
)
def judge_application(application: Application) -> Decision:
    """Approve, decline or refer a loan."""
    return llm.ask(f"Judge this loan application: {application}", model="large", output=Decision)


judge_application.fallback_table(
    "lending_rules",
    [
        {
            "name": "poor history",
            "when": "application.credit_score < 550 || application.missed_payments > 3",
            "then": {"outcome": "decline", "reason": "The credit history is too poor."},
        },
        {
            "name": "small and safe",
            "when": "application.credit_score >= 720"
            " && application.amount * 5 <= application.yearly_income",
            "then": {"outcome": "approve", "reason": "A good score, and a small loan."},
        },
    ],
    notice="Decided by our standard rules.",
)


@judge_application.fallback("path", weight=0.2, notice="A person will look at your application.")
def refer_to_a_person(application: Application) -> Decision:
    return Decision(outcome="refer", reason="No standard rule covers it.")


@workflow(team="lending")
def approve_credit(application: Application) -> Decision:
    """Decide on a loan, by the model named `large` or else by the lending rules."""
    return judge_application(application)
