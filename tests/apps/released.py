"""The workflows whose tasks release 0.3.0 left in `tests/processes/stored_by_0.3.json`."""

from pathlib import Path

from resilience import NotDone, agent, ask, tool, workflow
from tests.apps.diary import Diary

diary = Diary(Path.cwd())


@agent
def price(cents: int) -> int:
    diary.note(f"price {cents}")
    return cents


@tool(key=lambda order: order, approval=lambda cents: cents >= 500, attempts=1)
def pay(order: str, cents: int) -> str:
    if not diary.is_open("upgraded") and order == "declined":
        raise NotDone("declined")
    if not diary.is_open("upgraded") and order == "lost":
        raise ConnectionResetError
    diary.note(f"pay {order} {cents}")
    return f"paid {cents}"


@workflow
def bill(order: str, cents: int, asks: bool = False) -> str:
    receipt = pay(order, price(cents))
    return f"{receipt}, {ask('Close it?')}" if asks else receipt


@workflow
def bill_by_child(order: str) -> str:
    return bill(order, 7, asks=True)
