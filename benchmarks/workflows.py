"""The workflows that the benchmarks run, with every option at its default."""

import os
import time
import uuid
from pathlib import Path

from benchmarks import workloads
from benchmarks.workloads import FIRST_TEXT, Stamp, Ticket, next_text
from resilience import Backoff, agent, ask, current, llm, sleep, tool, workflow


@agent
def advance(text: str) -> str:
    return next_text(text)


@agent
def think(seconds: float) -> str:
    time.sleep(seconds)
    return FIRST_TEXT


@tool
def act(text: str) -> str:
    return next_text(text)


@workflow
def chain_of_effects(steps: int) -> str:
    text = FIRST_TEXT
    for _ in range(steps):
        text = act(text)
    return text


@workflow
def chain(steps: int) -> str:
    text = FIRST_TEXT
    for _ in range(steps):
        text = advance(text)
    return text


@workflow
def slow_chain(steps: int, seconds: float) -> int:
    return sum(len(think(seconds)) for _ in range(steps))


@workflow
def nap(seconds: float) -> None:
    sleep(seconds)


@workflow
def fan_out(items: int) -> int:
    return len(advance.map(f"{item:>1024}" for item in range(items)))


@agent
def fill(size: int) -> str:
    # Never the same twice, or the archive would have it already.
    return uuid.uuid4().hex + FIRST_TEXT * (size // len(FIRST_TEXT))


@workflow
def echo(size: int) -> int:
    return len(fill(size))


@workflow
def family(children: int) -> int:
    return len(chain.map([1] * children))


@workflow
def survey() -> bool:
    return ask("Is this right?", facts=FIRST_TEXT)


@workflow
def chat(turns: int) -> int:
    return sum(len(llm.ask(f"Question {turn}")) for turn in range(turns))


@agent(backoff=Backoff(first=0))
def trip_once(item: int) -> int:
    if current().attempt == 1:
        raise ConnectionResetError(f"Connection {item} was reset by its peer")
    return item


@workflow
def stumble(steps: int) -> int:
    return sum(trip_once(item) for item in range(steps))


guarded = agent(name="guarded")(advance.function)
guarded.fallback("path")(advance)


@workflow
def guarded_chain(steps: int) -> str:
    """Run the same steps as `chain`, with a fallback that is never needed."""
    text = FIRST_TEXT
    for _ in range(steps):
        text = guarded(text)
    return text


@agent
def which_level() -> tuple[int, str]:
    return os.getpid(), "auto"


@which_level.fallback("path")
def on_the_path() -> tuple[int, str]:
    return os.getpid(), "path"


@workflow
def report_level() -> tuple[int, str]:
    return which_level()


@agent(attempts=1)
def need_a_file(path: str) -> str:
    return Path(path).read_text()


@workflow
def stopped_by(path: str, steps: int = 0) -> str:
    """Run a chain whose last step fails until the file at `path` exists."""
    text = FIRST_TEXT
    for _ in range(steps):
        text = advance(text)
    return need_a_file(path)


advance_ticket = agent(workloads.next_ticket)
advance_slowly = agent(workloads.next_text_slowly)
reply_with_dict = agent(workloads.next_dict)
reply_with_model = agent(workloads.next_message)
stamp = agent(workloads.stamp)


@workflow
def model_chain(steps: int) -> Ticket:
    ticket: Ticket = workloads.repeat(advance_ticket, Ticket(), steps)
    return ticket


@workflow
async def async_chain(steps: int) -> str:
    text = FIRST_TEXT
    for _ in range(steps):
        text = await advance_slowly.aio(text)
    return text


@workflow
def conversation(models: bool, turns: int) -> str:
    return workloads.converse(reply_with_model if models else reply_with_dict, turns)


@workflow
def child(text: str) -> str:
    return advance(text)


@workflow
def spread(children: bool, width: int, items: int) -> str:
    each = child if children else advance
    return workloads.digest(each.map(workloads.texts(items), limit=width))


@workflow
def interview(questions: int) -> list[Stamp]:
    return [stamp(ask("Which number is next?", int)) for _ in range(questions)]
