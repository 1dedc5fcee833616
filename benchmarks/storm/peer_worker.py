"""A worker that runs the example workflows' functions with another system's steps and retries.

Each tool call and each request to a model is one step of that system. The system gets our checks of
an answer, our timeouts, the refund's guard and a stable idempotency key, as a careful team would
write them.
"""

import asyncio
import contextlib
import json
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

import httpx

from benchmarks.storm import app, tasks
from benchmarks.storm.peer_engines import ENGINES, Engine
from resilience.authoring.fallbacks import Ladder
from resilience.authoring.runtime import active_scope

_loop = asyncio.new_event_loop()
_printing = threading.Lock()


def report(number: int, **message: Any) -> None:
    """Send the supervisor a line of JSON about a task."""
    with _printing:
        print(json.dumps({"task": number, "at": time.time(), **message}), flush=True)


@dataclass
class PeerScope:
    """A replacement for the engine's scope, which hands each step to the other system."""

    engine: Engine
    number: int
    model: str = ""
    coverage: tasks.FallbackCoverage = tasks.FallbackCoverage.NONE
    path: str = ""
    idempotency_key: str | None = None
    model_uses: list[Any] = field(default_factory=list)
    task_id = trace_id = traceparent = feedback = ""
    subject = wanted_fields = None
    attempt = 1

    def call(self, step: Any, args: Any, kwargs: Any) -> Any:
        ladders = [one for one in step.fallbacks if isinstance(one, Ladder)]
        inner = replace(
            self,
            path=f"{self.path}/{step.name}",
            model=ladders[0].start if ladders else self.model,
            coverage=max(self.coverage, tasks.coverage_of(step)),
        )
        if step.kind == "agent":
            return inner.run(lambda: step.function(*args, **kwargs))
        if not getattr(step, "read_only", True):
            inner.idempotency_key = f"{self.number}-{step.name}"
        return step.contract.output.decode(self.engine.step(lambda: inner._try(step, args, kwargs)))

    def run(self, work: Callable[[], Any]) -> Any:
        token = active_scope.set(self)  # type: ignore[arg-type]
        try:
            return work()
        finally:
            active_scope.reset(token)

    def parallel(self, branches: Sequence[Callable[[], Any]], limit: int) -> list[Any]:
        return [branch() for branch in branches]

    def saga(self) -> Any:
        return contextlib.nullcontext()

    def degradations(self) -> list[Any]:
        return []

    def _try(self, step: Any, args: Any, kwargs: Any) -> str:
        def attempt() -> Any:
            if guard := getattr(step, "hooks", {}).get("guard"):
                assert guard(args[0])
            result = step.function(*args, **kwargs)
            return (
                asyncio.run_coroutine_threadsafe(result, _loop).result()
                if step.is_async
                else result
            )

        is_ok = False
        try:
            text: str = step.contract.output.encode(self.run(attempt)).text
            is_ok = True
        finally:
            if not is_ok:
                app.key.forget()
            report(self.number, step=self.path, ok=is_ok, coverage=self.coverage)
        return text


def main(name: str, index: str) -> None:
    def run_workflow(number: int) -> str:
        workflow, arguments = tasks.task(number)
        flow = app.shipped(workflow)
        values = flow.contract.bind((), arguments).values
        output = PeerScope(engine, number).run(lambda: flow.function(**values))
        return flow.contract.output.encode(output).text

    def serve(number: int) -> None:
        try:
            output = json.loads(engine.run(number))
        except Exception:
            output = None
        report(number, step="", ok=output is not None, output=output)

    import_module("shop_return").shop().timeout = httpx.Timeout(10)
    import_module("openai")
    threading.Thread(target=_loop.run_forever, daemon=True).start()
    engine = ENGINES[name](run_workflow)
    # A task that is recovered at launch must not print before "ready".
    with _printing:
        engine.launch(index)
        print("ready", flush=True)
    for line in sys.stdin:
        threading.Thread(target=serve, args=(int(line),), daemon=True).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
