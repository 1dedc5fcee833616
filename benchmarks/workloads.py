"""The work that the steps of every compared system do, and the results that it must give."""

import asyncio
import base64
import hashlib
import random
import time
from collections.abc import Callable, Iterable
from typing import Any

from pydantic import BaseModel

# 1 kB that does not compress, and differs at every step.
FIRST_TEXT = base64.b64encode(random.Random(1).randbytes(768)).decode()
SLOW_STEP_SECONDS = 1

# A wake's answer, and the wall clock and the process's CPU time when it arrived.
Stamp = tuple[int, float, float]


class Ticket(BaseModel):
    number: int = 0
    urgent: bool = False
    score: float = 0.5
    labels: list[str] = ["billing", "refund"]
    text: str = FIRST_TEXT[:128]


class Message(BaseModel):
    # Not `role`, or LangGraph would spend time on converting each message to its own class.
    author: str
    content: str


def next_text(text: str) -> str:
    """Return a step's output, which depends on its input."""
    return text[32:] + hashlib.md5(text.encode()).hexdigest()


async def next_text_slowly(text: str) -> str:
    await asyncio.sleep(SLOW_STEP_SECONDS)
    return next_text(text)


def next_ticket(ticket: Ticket) -> Ticket:
    return Ticket(
        number=ticket.number + 1,
        urgent=not ticket.urgent,
        score=ticket.score,
        labels=ticket.labels,
        text=next_text(ticket.text),
    )


def _next_content(turn: int, last: str) -> str:
    """Return 2 kB that does not compress."""
    return base64.b64encode(hashlib.shake_128(f"{turn}{last}".encode()).digest(1536)).decode()


def next_dict(history: list[dict[str, str]]) -> dict[str, str]:
    last = history[-1]["content"] if history else ""
    return {"author": "assistant", "content": _next_content(len(history), last)}


def next_message(history: list[Message]) -> Message:
    last = history[-1].content if history else ""
    return Message(author="assistant", content=_next_content(len(history), last))


def converse(reply: Callable[[list[Any]], Any], turns: int) -> str:
    """Pass a growing list of messages to `reply`, and return a digest of them all."""
    history: list[Any] = []
    for _ in range(turns):
        history.append(reply(history))
    return digest_of_messages(history)


def repeat(step: Callable[[Any], Any], value: Any, steps: int) -> Any:
    """Pass `value` through a chain of steps."""
    for _ in range(steps):
        value = step(value)
    return value


def texts(count: int) -> list[str]:
    """Return different texts of 1 kB."""
    return [f"{FIRST_TEXT[8:]}{number:08}" for number in range(count)]


def digest(outputs: Iterable[str]) -> str:
    return hashlib.md5("".join(outputs).encode()).hexdigest()


def digest_of_messages(history: list[Any]) -> str:
    return digest(dict(message)["content"] for message in history)


def stamp(answer: int) -> Stamp:
    return answer, time.perf_counter(), time.process_time()


def seconds(work: Callable[[], object]) -> float:
    """Return how long `work` takes."""
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
