"""Run one storm on one system: submit tasks, inject process and server faults, and score it."""

import signal
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import redis

from benchmarks.storm import tasks
from benchmarks.storm.faults import LENGTH, FaultyServices
from benchmarks.storm.tasks import FallbackCoverage
from resilience.testing.servers import PostgresServer, RedisServer

# In seconds of the storm.
KILLS = (10, 78)
REDIS_IS_FLUSHED = 18
FREEZE = (48, 68)
POSTGRES_RESTARTS = 88
_TIMEOUT_SECONDS = 120
_COVERAGE_LEVELS = {
    "with a full fallback": FallbackCoverage.FULL,
    "with any fallback": FallbackCoverage.NEEDS_MODEL,
    "of all": FallbackCoverage.NONE,
}


class TaskResult(NamedTuple):
    """How one task ended."""

    # None if the task failed, or waits for a person.
    output: Any
    # How long the task took.
    seconds: float
    degraded: bool = False


class Recovery(NamedTuple):
    """The time from a step's first failure, or the loss of its worker, to its next good output."""

    seconds: float
    retries: int
    # From `tasks.coverage_of`. The loss of a worker counts as `FULL`.
    coverage: FallbackCoverage


class System(ABC):
    """A system under test, which runs the storm's tasks on two worker processes."""

    workers: list["subprocess.Popen[str]"]

    @abstractmethod
    def start_worker(self, index: int) -> None: ...

    @abstractmethod
    def submit(self, number: int) -> None: ...

    @abstractmethod
    def results(self) -> dict[int, TaskResult]: ...

    @abstractmethod
    def count_ended(self) -> int: ...

    @abstractmethod
    def recoveries(self) -> list[Recovery]: ...

    def interrupt(self, index: int, how: signal.Signals) -> None:
        self.workers[index].send_signal(how)


@dataclass
class Storm:
    """One run of the storm on one system."""

    system: System
    services: FaultyServices
    postgres: PostgresServer
    redis: RedisServer
    count: int

    def run(self) -> dict[str, float]:
        system, self.services.began = self.system, time.monotonic()
        faults = threading.Thread(target=self._inject_faults)
        faults.start()
        for number in range(self.count):
            self._wait_until(LENGTH * number / self.count)
            system.submit(number)
        faults.join()
        self.services.is_over = True
        give_up_at = time.monotonic() + _TIMEOUT_SECONDS
        while system.count_ended() < self.count and time.monotonic() < give_up_at:
            time.sleep(0.5)
        return self._score()

    def _wait_until(self, second: float) -> None:
        time.sleep(max(self.services.began + second - time.monotonic(), 0))

    def _inject_faults(self) -> None:
        plan = [(second, self._kill) for second in KILLS]
        plan += [(REDIS_IS_FLUSHED, self._flush), (POSTGRES_RESTARTS, self._restart)]
        plan += [(FREEZE[0], lambda: self.system.interrupt(1, signal.SIGSTOP))]
        plan += [(FREEZE[1], lambda: self.system.interrupt(1, signal.SIGCONT))]
        for second, act in sorted(plan, key=lambda one: one[0]):
            self._wait_until(second)
            act()

    def _kill(self) -> None:
        self.system.interrupt(0, signal.SIGKILL)
        self.system.start_worker(0)

    def _flush(self) -> None:
        with redis.Redis.from_url(self.redis.url) as client:
            client.flushall()

    def _restart(self) -> None:
        self.postgres.stop(signal.SIGQUIT)
        self.postgres.start()

    def _score(self) -> dict[str, float]:
        results, shop = self.system.results(), self.services.shop
        done = {number: one for number, one in results.items() if one.output is not None}
        right = [
            one
            for number, one in done.items()
            if tasks.is_right(number, one.output, degraded=one.degraded, shop=shop)
        ]
        effects = Counter((one.path, one.body.get("order")) for one in shop.log)
        recoveries = self.system.recoveries()
        return {
            "complete, %": 100 * len(right) / self.count,
            "in full": sum(not one.degraded for one in right),
            "degraded": sum(one.degraded for one in right),
            "needed a person": len(results) - len(done),
            "lost": self.count - len(results),
            "wrong results": len(done) - len(right),
            "duplicate effects": effects.total() - len(effects),
            "wasted calls": self.services.wasted,
            "failures": len(recoveries),
            "retries per failure": sum(one.retries for one in recoveries) / len(recoveries),
            **{
                f"recovery p95 {which}, s": _p95(
                    one.seconds for one in recoveries if one.coverage >= least
                )
                for which, least in _COVERAGE_LEVELS.items()
            },
            "a completed task's p95, s": _p95(one.seconds for one in right),
        }


def _p95(seconds: Iterable[float]) -> float:
    ordered = sorted(seconds)
    return ordered[int(0.95 * len(ordered))]
