"""The passes that a worker keeps in memory while their tasks wait, within its limits."""

import math
import os
import resource
import threading
import time
from itertools import islice
from typing import NamedTuple

from resilience import limits
from resilience.db.database import database
from resilience.engine.replay.parking_pass import ParkingPass, ReplayCost

# A pass yields its place to an equal one only after this long, or a burst would park and drop each.
_KEPT_SECONDS = 60.0
_READ_EPOCHS = "SELECT id, epoch, worker_id FROM resilience_task WHERE id = ANY($1::bigint[])"


class ParkingLimits(NamedTuple):
    """How many passes a worker parks, how much memory they may take, and for how long."""

    tasks: int = limits.PARKED_TASKS
    bytes: int = limits.PARKED_BYTES
    seconds: float = limits.PARKED_SECONDS


class _Parked(NamedTuple):
    running: ParkingPass
    epoch: int
    bytes: int
    # By the monotonic clock.
    since: float


class Parking:
    """A worker's parked passes. Dropping one is always safe, since its task is then replayed."""

    def __init__(self, worker_id: str) -> None:
        self.limits = ParkingLimits()
        self.bytes = 0
        self._worker_id = worker_id
        self._lock = threading.Lock()
        # By what a replay would cost, and then by task, the oldest first.
        self._parked: dict[ReplayCost, dict[int, _Parked]] = {cost: {} for cost in ReplayCost}

    def __len__(self) -> int:
        return sum(map(len, self._parked.values()))

    def keep(self, running: ParkingPass) -> bool:
        """Take a pass. To make room, drop those that cost less to replay, or are old."""
        if not self.limits.tasks or running.bytes > self.limits.bytes or _is_short_of_files():
            return False
        with self._lock:
            dropped = [self._remove(running.claim.id)]
            while not (has_room := self._has_room_for(running)):
                if (yielding := self._next_to_yield(running.replay_cost)) is None:
                    break
                dropped.append(self._remove(yielding))
            if has_room:
                parked = _Parked(running, running.parked_epoch, running.bytes, time.monotonic())
                self._parked[running.replay_cost][running.claim.id] = parked
                self.bytes += parked.bytes
        for one in filter(None, dropped):
            one.fence()
        return has_room

    def take(self, task_id: int) -> ParkingPass | None:
        """Remove and return the parked pass of a task that this worker has claimed, if any."""
        with self._lock:
            return self._remove(task_id)

    def drop_outdated(self) -> None:
        """Drop the passes that are too old, and those whose tasks have changed or are gone."""
        if not (parked := self._all()):
            return
        rows = {row[0]: row[1:] for row in database().execute(_READ_EPOCHS, (list(parked),))}
        too_old = time.monotonic() - self.limits.seconds
        for task_id, one in parked.items():
            epoch, worker_id = rows.get(task_id, (None, None))
            # This worker has not yet given the task up, or has just claimed it again.
            if worker_id != self._worker_id and (epoch != one.epoch or one.since < too_old):
                self._drop(task_id, one)

    def drop_all(self) -> list[ParkingPass]:
        """Drop every pass, and return them."""
        parked = self._all()
        for task_id, one in parked.items():
            self._drop(task_id, one)
        return [one.running for one in parked.values()]

    def _all(self) -> dict[int, _Parked]:
        with self._lock:
            return {n: one for alike in self._parked.values() for n, one in alike.items()}

    def _drop(self, task_id: int, one: _Parked) -> None:
        with self._lock:
            if all(alike.get(task_id) is not one for alike in self._parked.values()):
                return
            self._remove(task_id)
        one.running.fence()

    def _remove(self, task_id: int) -> ParkingPass | None:
        for alike in self._parked.values():
            if found := alike.pop(task_id, None):
                self.bytes -= found.bytes
                return found.running
        return None

    def _next_to_yield(self, to: ReplayCost) -> int | None:
        # Passes that would repeat calls do not displace each other, or none might ever finish.
        old = time.monotonic() - _KEPT_SECONDS if to < ReplayCost.CALLS else -math.inf
        for cost, alike in self._parked.items():
            for task_id, oldest in islice(alike.items(), 1):
                if cost < to or (cost == to and oldest.since < old):
                    return task_id
        return None

    def _has_room_for(self, running: ParkingPass) -> bool:
        return len(self) < self.limits.tasks and self.bytes + running.bytes <= self.limits.bytes


def _is_short_of_files() -> bool:
    """Whether half the files that the process may open are in use, as by parked code's sockets."""
    try:
        # A new file gets the lowest number that is free.
        os.close(lowest := os.open(os.devnull, os.O_RDONLY))
    except OSError:
        return True
    return 0 < resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2 * lowest
