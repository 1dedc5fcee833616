"""The workflows that real worker processes load."""

import asyncio
import logging
import os
import signal
import time
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from resilience import (
    Backoff,
    File,
    Holds,
    Locked,
    SecondApprover,
    Sensitive,
    Tunable,
    agent,
    ask,
    continue_as_new,
    dependency,
    emit,
    sleep,
    tool,
    workflow,
)
from tests.apps.diary import Diary

if "TEST_DISPATCH_SECONDS" in os.environ:
    from resilience.worker import runner

    runner._DISPATCH_SECONDS = float(os.environ["TEST_DISPATCH_SECONDS"])
if "TEST_STALL_SECONDS" in os.environ:
    from resilience.worker import heartbeat

    heartbeat.STALL_SECONDS = float(os.environ["TEST_STALL_SECONDS"])
if "TEST_REVIEW_SECONDS" in os.environ:
    from console import maintenance
    from resilience.alerts import conditions

    maintenance._REVIEW_SECONDS = float(os.environ["TEST_REVIEW_SECONDS"])
    conditions._QUIET = timedelta(seconds=float(os.environ["TEST_QUIET_SECONDS"]))


@agent
def leg(folder: str, name: str, gated: bool = False) -> str:
    diary = Diary(folder)
    logging.getLogger("flows").info("Running %s.", name)
    diary.note(name)
    if gated:
        diary.wait_for(name)
    return f"{name}@{os.getpid()}"


@workflow
def relay(folder: str, names: list[str], gated: list[str]) -> list[str]:
    return [leg(folder, name, name in gated) for name in names]


@workflow
def laps(folder: str, names: list[str], gated: list[str]) -> str:
    """One run for each name."""
    last = leg(folder, names[0], names[0] in gated)
    emit(names[0])
    if names[1:]:
        continue_as_new(folder, names[1:], gated)
    return last


@workflow
def relay_team(folder: str, names: list[str]) -> list[list[str]]:
    return [relay(folder, [name], []) for name in names]


@workflow
def napper(seconds: float) -> str:
    sleep(seconds)
    return "awake"


@agent
def crash(folder: str) -> str:
    Diary(folder).note("crash")
    if not Diary(folder).is_open("fixed"):
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


@workflow
def poison(folder: str) -> str:
    return crash(folder)


@agent
def fork_and_wait(folder: str) -> None:
    diary = Diary(folder)
    if not diary.entries() and os.fork() == 0:
        diary.wait_for("end")
        os._exit(0)
    diary.note("forked")
    diary.wait_for("end")


@workflow
def forker(folder: str) -> None:
    fork_and_wait(folder)


@agent(timeout=0.3, attempts=1)
def spin() -> None:
    while True:
        pass


@agent(timeout=0.3, attempts=1)
async def spin_async() -> None:
    while True:
        pass


@agent
async def breathe() -> str:
    await asyncio.sleep(0)
    return "alive"


@agent
def misbehave(how: str) -> str:
    if how == "exit":
        raise SystemExit(3)
    if how == "garbled":
        raise ValueError("bad \x00 \ud800 text")
    return {"huge": "x" * 33 * 2**20, "surrogate": "\ud83d"}[how]


@workflow
def unruly(how: str) -> object:
    while how == "spin in workflow":
        pass
    special = {"spin": spin, "spin async": spin_async, "breathe": breathe}
    return special[how]() if how in special else misbehave(how)


class Score(BaseModel):
    points: int = Field(ge=0, le=100)
    note: str


@agent
def grade(folder: str, note: str) -> Score:
    Diary(folder).note("grade")
    return Score(points=40, note=note)


@agent
def announce(folder: str, points: int) -> str:
    Diary(folder).note("announce")
    time.sleep(0.05)
    if points < 50 and not Diary(folder).is_open("lenient"):
        raise ValueError("the score is too low")
    return f"{points} points"


@workflow
def exam(folder: str, note: str = "fine") -> str:
    """Grade, then announce."""
    return announce(folder, grade(folder, note).points)


@tool(approval=lambda cents: cents > 50)
def wire(folder: str, cents: int) -> str:
    diary = Diary(folder)
    diary.note(f"wire {cents}")
    if diary.is_open("flaky bank"):
        raise ConnectionResetError("the bank hung up")
    return "wired"


@wire.undo
def recall(receipt: str, folder: str) -> None:
    Diary(folder).note(f"recall {receipt}")


@workflow
def payout(folder: str, cents: int) -> str:
    receipt = wire(folder, cents)
    if not ask("Did it arrive?"):
        raise ValueError("it went astray")
    return receipt


exchange = dependency("exchange", probe_every=0.5)


@exchange.credentials
def exchange_key() -> str:
    # Every worker of a test runs in the test's own folder.
    return "rotated" if Diary(".").is_open("rotated") else "original"


@exchange.repair
def rotate() -> None:
    Diary(".").note("repair")
    time.sleep(0.5)
    Diary(".").open("rotated")


@tool(read_only=True, dependency=exchange, backoff=Backoff(first=0.1))
def quote(folder: str) -> str:
    diary = Diary(folder)
    diary.note("quote")
    if diary.is_open("down") and not diary.is_open("up"):
        raise ConnectionRefusedError
    if diary.is_open("expired") and exchange_key() != "rotated":
        raise PermissionError("401 Unauthorized: the key has expired")
    if diary.is_open("polishing"):
        raise RuntimeError("the shard is being polished")
    if diary.is_open("slow"):
        diary.wait_for("done")
    return "1.07"


@workflow
def convert(folder: str) -> str:
    return quote(folder)


@agent(examples=[{"name": "Ann"}])
def greet(name: str, marks: Annotated[int, Tunable, Field(ge=0, le=5)] = 1) -> str:
    return f"Hello, {name}{'!' * marks}"


greet.fallback_table("phrases", [{"name": "ann", "when": "name == 'Ann'", "then": "Hi, Ann"}])


@greet.fallback("path", weight=0.5, notice="A plain greeting.")
def nod(name: str) -> str:
    return "Hello"


@workflow
def welcome(name: str) -> str:
    return greet(name)


class Line(BaseModel):
    item: str
    cents: int = Field(ge=1)


class Invoice(BaseModel):
    number: Annotated[int, Locked]
    iban: Annotated[str, Sensitive]
    review: Annotated[Literal["in_review", "cleared"], Holds("in_review")]
    discount: Annotated[int, SecondApprover] = 0
    note: str | None = None
    lines: list[Line]


@agent
def draft_invoice(customer: str) -> Invoice:
    lines = [Line(item="tea", cents=300), Line(item="cups\nand saucers", cents=2**53 + 1)]
    return Invoice(number=7, iban="DE02120300000000202051", review="in_review", lines=lines)


@workflow
def billing(customer: str) -> Invoice:
    return draft_invoice(customer)


@tool(read_only=True, dependency="registry", attempts=1)
def look_up(folder: str, n: int) -> int:
    if not Diary(folder).is_open("renewed"):
        raise PermissionError("401 Unauthorized" if n % 2 else "403 Forbidden: the key is revoked")
    return n


@workflow
def enrol(folder: str, n: int) -> int:
    return look_up(folder, n)


@agent
def count_bytes(document: File) -> int:
    return len(document.read())


@workflow
def weigh(document: File) -> int:
    return count_bytes(document)
