"""What generated programs import: their steps, the target of their effects, and their traces.

With `PLAIN_PYTHON` set, the same programs run without the product.
"""

import asyncio
import concurrent.futures as futures
import json
import os
import random
import threading
import time
import uuid
import zlib
from collections import defaultdict
from functools import partial  # noqa: F401
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from tests.unit import typed_values
from tests.unit.value_examples import described

if os.environ.get("PLAIN_PYTHON"):
    from tests.programs import plain as api

    api.carry_sagas_into_pools()
else:
    import resilience as api

agent, tool, workflow, current = api.agent, api.tool, api.workflow, api.current
ask, sleep, saga, parallel, StepFailed = api.ask, api.sleep, api.saga, api.parallel, api.StepFailed

# A `Change` has a random id, which would differ between processes.
TYPED = [pair for pair in typed_values.TYPED if "Change(" not in repr(pair[1])]
UNSTORABLE = [float("inf"), SecretStr("a"), defaultdict(lambda: 0), [object()], "\ud800"]


class World:
    """The logs in one folder, and the target's memory, which outlasts every process."""

    def open(self, folder):
        self._lock, self._gates, self._receipts = threading.Lock(), {}, {}
        self._files = {
            name: os.open(Path(folder, name), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            for name in ("trace", "target")
        }
        for line in read(folder, "target"):
            self._take_in(*line)

    def note(self, *line, log="trace"):
        os.write(self._files[log], f"{json.dumps(line)}\n".encode())

    def act(self, label, what, key):
        """Act once for each key, and return the receipt."""
        with self._lock:
            if key not in self._receipts:
                self.note(label, what, key, log="target")
                self._take_in(label, what, key)
            return self._receipts[key]

    def find(self, key):
        return self._receipts.get(key)

    def gate(self, name):
        (gate := futures.Future()).set_running_or_notify_cancel()
        return self._gates.setdefault(name, gate)

    def _take_in(self, label, what, key):
        self._receipts[key] = label, len(self._receipts)
        if what == "open" and not self.gate(label).done():
            self.gate(label).set_result(None)


def read(folder, log):
    return [json.loads(line) for line in Path(folder, log).read_text().splitlines()]


world = World()


class Strand:
    """A coroutine's or a thread's sequence of calls. The coroutines of a scope share a trace."""

    def __init__(self, name, trace=None):
        self.name, self.program, self._count = name, name.partition("/")[0], 0
        self._trace = trace or (name, uuid.uuid4().hex)

    def label(self):
        self._count += 1
        return f"{self.name}/{self._count}"

    def fork(self):
        return Strand(self.label(), self._trace)

    def call(self):
        """Return the label for a call that is about to be made."""
        world.note("call", label := self.label(), None, *self._trace)
        return label

    def see(self, value):
        """Note a value that is the same in every run of the program."""
        world.note("see", self.label(), repr(described(value)), *self._trace)
        return value

    def see_any(self, value):
        """Note a value that a race or chance decides. Only a replay has to repeat it."""
        world.note("see any", self.label(), repr(described(value)), *self._trace)
        return value

    def got(self, value):
        """Note the result of the last call, whose step must never run again."""
        world.note("got", f"{self.name}/{self._count}", None, *self._trace)
        return self.see(value)


def ran(label, value=None):
    world.note("ran", label, None, None, None)
    return value


@agent
def number(label: str) -> int:
    return ran(label, zlib.crc32(label.encode()) % 6)


@agent
async def echo(label: str, value: Any) -> Any:
    return ran(label, value)


@tool(read_only=True)
def unstorable(label: str, which: int) -> Any:
    return UNSTORABLE[which]


@agent(attempts=1)
def fail(label: str) -> None:
    raise LookupError(ran(label, label))


@agent
def roll() -> float:
    time.sleep(random.random() * 0.004)
    return random.random()


@agent
def behind_gate(label: str, gate: str) -> str:
    world.gate(ran(label, gate)).result()
    return gate


@agent
async def behind_async_gate(label: str, gate: str) -> str:
    await asyncio.wrap_future(world.gate(ran(label, gate)))
    return gate


@agent
def open_gate(label: str, gate: str) -> None:
    world.act(ran(label, gate), "open", gate)


# A kill between a send and its outcome uses up an attempt.
_PATIENT = {"attempts": 100, "backoff": api.Backoff(first=0)}


@tool(idempotent=True, **_PATIENT)
def send(label: str, value: Any) -> tuple[str, int]:
    return world.act(ran(label, label), repr(described(value)), current().idempotency_key)


@send.undo(idempotent=True, **_PATIENT)
def take_back(receipt: tuple[str, int]) -> None:
    world.act(receipt[0], "undo", current().idempotency_key)


@tool(idempotent=True, **_PATIENT)
def draw_ticket(program: str) -> tuple[str, int]:
    """An effect whose calls all look the same."""
    return world.act(program, "ticket", current().idempotency_key)


@draw_ticket.undo(idempotent=True, **_PATIENT)
def return_ticket(receipt: tuple[str, int]) -> None:
    world.act(receipt[0], "undo", current().idempotency_key)
