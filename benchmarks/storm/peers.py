"""Run another system in the storm."""

import json
import signal
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from typing import Any

from benchmarks.processes import running
from benchmarks.storm.runner import Recovery, System, TaskResult
from benchmarks.storm.tasks import FallbackCoverage


class Peer(System):
    """A supervisor that sends tasks to two workers of another system.

    After a kill, it sends the unfinished tasks again, so that none is lost for lack of a queue.
    """

    def __init__(self, stack: ExitStack, name: str) -> None:
        self._stack, self._name = stack, name
        self._lock = threading.Lock()
        self._open: list[set[int]] = [set(), set()]
        self._began: dict[int, float] = {}
        self._unavailable: set[int] = set()
        self._results: dict[int, TaskResult] = {}
        # By task: its attempts, and the losses of its worker.
        self._history: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self.workers = [self._worker(0), self._worker(1)]

    def start_worker(self, index: int) -> None:
        self.workers[index] = self._worker(index)
        with self._lock:
            for number in list(self._open[index]):
                self._send(index, number)
            self._unavailable.discard(index)

    def interrupt(self, index: int, how: signal.Signals) -> None:
        with self._lock:
            super().interrupt(index, how)
            if how == signal.SIGCONT:
                return self._unavailable.discard(index)
            self._unavailable.add(index)
            for number in list(self._open[index]):
                self._history[number].append({"step": "", "at": time.time(), "ok": False})
        return None

    def submit(self, number: int) -> None:
        with self._lock:
            self._began[number] = time.time()
            index = number // 6 % 2
            self._send(1 - index if index in self._unavailable else index, number)

    def count_ended(self) -> int:
        return len(self._results)

    def results(self) -> dict[int, TaskResult]:
        return dict(self._results)

    def recoveries(self) -> list[Recovery]:
        return [one for history in self._history.values() for one in _recoveries(history)]

    def _send(self, index: int, number: int) -> None:
        self._open[index].add(number)
        print(number, file=self.workers[index].stdin, flush=True)

    def _worker(self, index: int) -> "subprocess.Popen[str]":
        command = ("-m", "benchmarks.storm.peer_worker", self._name, str(index))
        worker = self._stack.enter_context(running(*command, stderr=subprocess.DEVNULL))
        threading.Thread(target=self._read_reports, args=(index, worker), daemon=True).start()
        return worker

    def _read_reports(self, index: int, worker: "subprocess.Popen[str]") -> None:
        for line in worker.stdout or ():
            message = json.loads(line)
            self._history[message["task"]].append(message)
            if "output" in message:
                self._results[message["task"]] = TaskResult(
                    message["output"], message["at"] - self._began[message["task"]]
                )
                self._open[index].discard(message["task"])


def _recoveries(history: list[dict[str, Any]]) -> list[Recovery]:
    """Return the recoveries in one task's history, counted in the same way as ours.

    The loss of a worker belongs to no step, so any good output ends it.
    """
    found: list[Recovery] = []
    failing: dict[str, list[dict[str, Any]]] = {}

    def end(step: str, moment: float) -> None:
        if failed := failing.pop(step, None):
            retries = len(failed) - (moment == float("inf"))
            found.append(
                Recovery(
                    moment - failed[0]["at"],
                    retries,
                    failed[0].get("coverage", FallbackCoverage.FULL),
                )
            )

    for message in sorted(history, key=lambda one: one["at"]):
        if message["ok"]:
            end(message["step"], message["at"])
            end("", message["at"])
        elif "output" not in message:
            failing.setdefault(message["step"], []).append(message)
    for step in list(failing):
        end(step, float("inf"))
    return found
