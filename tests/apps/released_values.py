"""The workflows whose tasks release 0.3.0 left in `tests/processes/values_stored_by_0.3.json`.

That release stored these values without their classes, zones and set fields.
"""

from collections import Counter
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from resilience import agent, ask, tool, workflow
from tests.apps.diary import Diary

diary = Diary(Path.cwd())


class Risk(StrEnum):
    HIGH = "high"


class Decision(BaseModel):
    why: str = ""


class Rejected(Decision):
    pass


class Case(BaseModel):
    decision: Decision
    at: datetime
    anything: Any
    note: str | None = None


def case():
    nine = datetime(2027, 3, 27, 9, tzinfo=ZoneInfo("Europe/Berlin"))
    return Case(decision=Rejected(), at=nine, anything=[Risk.HIGH, (1, 2)])


@agent
def assess(case: Case, share: float, counts: dict[str, int]) -> Case:
    diary.note("assess")
    return case


@tool(key=lambda number: str(number), volatile=["case.note"])
def record(number: int, case: Case) -> None:
    diary.note(f"record {number}")


@tool(approval=True)
def pay(case: Case) -> None:
    diary.note("pay")


@workflow
def close(case: Case) -> bool:
    return ask("Close it?", facts=case)


@workflow
def claim(given: Case) -> bool:
    record(1, assess(case(), 3, Counter("aab")))
    record(2, case())
    pay(case())
    return close(case())


@workflow
def record_again() -> None:
    record(2, case())
