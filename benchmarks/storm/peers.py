"""Another system in the storm. A supervisor feeds its two workers, and after a kill sends the
unfinished tasks again, so that none is lost for want of a queue."""

import json
import signal
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from typing import Any

from benchmarks.processes import running
from benchmarks.storm.running import Ending, Recovery, System
from benchmarks.storm.tasks import Cover


class Peer(System):
    def __init__(self, stack: ExitStack, name: str) -> None:
        self._stack, self._name = stack, name
        self._lock = threading.Lock()
        self._open: list[set[int]] = [set(), set()]
        self._began: dict[int, float] = {}
        self._away: set[int] = set()
        self._endings: dict[int, Ending] = {}
        # By task: its attempts, and the losses of its worker.
        self._history: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self.workers = [self._worker(0), self._worker(1)]

    def start_worker(self, place: int) -> None:
        self.workers[place] = self._worker(place)
        with self._lock:
            for number in list(self._open[place]):
                self._send(place, number)
            self._away.discard(place)

    def interrupt(self, place: int, how: signal.Signals) -> None:
        with self._lock:
            super().interrupt(place, how)
            if how == signal.SIGCONT:
                return self._away.discard(place)
            self._away.add(place)
            for number in list(self._open[place]):
                self._history[number].append({"step": "", "at": time.time(), "ok": False})
        return None

    def submit(self, number: int) -> None:
        with self._lock:
            self._began[number] = time.time()
            place = number // 6 % 2
            self._send(1 - place if place in self._away else place, number)

    def count_ended(self) -> int:
        return len(self._endings)

    def endings(self) -> dict[int, Ending]:
        return dict(self._endings)

    def recoveries(self) -> list[Recovery]:
        return [one for history in self._history.values() for one in _recoveries(history)]

    def _send(self, place: int, number: int) -> None:
        self._open[place].add(number)
        print(number, file=self.workers[place].stdin, flush=True)

    def _worker(self, place: int) -> "subprocess.Popen[str]":
        command = ("-m", "benchmarks.storm.peer_worker", self._name, str(place))
        worker = self._stack.enter_context(running(*command, stderr=subprocess.DEVNULL))
        threading.Thread(target=self._hear, args=(place, worker), daemon=True).start()
        return worker

    def _hear(self, place: int, worker: "subprocess.Popen[str]") -> None:
        for line in worker.stdout or ():
            news = json.loads(line)
            self._history[news["task"]].append(news)
            if "output" in news:
                self._endings[news["task"]] = Ending(
                    news["output"], news["at"] - self._began[news["task"]]
                )
                self._open[place].discard(news["task"])


def _recoveries(history: list[dict[str, Any]]) -> list[Recovery]:
    """As ours are counted. A loss has no step: any good output ends it."""
    found: list[Recovery] = []
    failing: dict[str, list[dict[str, Any]]] = {}

    def end(step: str, moment: float) -> None:
        if failed := failing.pop(step, None):
            retries = len(failed) - (moment == float("inf"))
            found.append(
                Recovery(moment - failed[0]["at"], retries, failed[0].get("cover", Cover.WHOLE))
            )

    for news in sorted(history, key=lambda one: one["at"]):
        if news["ok"]:
            end(news["step"], news["at"])
            end("", news["at"])
        elif "output" not in news:
            failing.setdefault(news["step"], []).append(news)
    for step in list(failing):
        end(step, float("inf"))
    return found
