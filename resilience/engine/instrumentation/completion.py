"""Make `as_completed`, `wait` and `imap_unordered` give a replay what they gave the first pass."""

from __future__ import annotations

import concurrent.futures
import multiprocessing
import time
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future
from functools import partial
from typing import Any, NamedTuple, Protocol, cast
from weakref import WeakKeyDictionary

from resilience.authoring.runtime import active_scope
from resilience.engine.instrumentation.patching import Function, patch_in_place

_names: WeakKeyDictionary[Future[Any], str] = WeakKeyDictionary()


class Finished(NamedTuple):
    """How one wait for jobs ended."""

    jobs: list[str]
    timed_out: bool = False


class Recorder(Protocol):
    """The record of a scope's waits for jobs."""

    def replay(self, jobs: Collection[str] | None) -> Finished | None: ...
    def record(self, seen: Finished) -> None: ...
    def was_cancelled(self, job: str) -> bool: ...
    def record_cancelled(self, job: str) -> None: ...
    def flush(self) -> None: ...


class _HasRecorder(Protocol):
    def job_order(self) -> Recorder | None: ...


def recorder_here() -> Recorder | None:
    """Return the caller's recorder, unless its waits are no part of a task's replay."""
    scope = cast(_HasRecorder | None, active_scope.get())
    return scope.job_order() if scope else None


def watch_waits() -> None:
    patch_in_place(concurrent.futures.wait, _wait)
    patch_in_place(concurrent.futures.as_completed, _as_completed)


def submit_named(name: str, submit: Function) -> Future[Any]:
    """Submit a job, unless the first pass cancelled it, and return its future."""
    if not name or (recorder := recorder_here()) is None:
        return cast(Future[Any], submit())
    # The job may depend on what the code has seen so far.
    recorder.flush()
    future: Future[Any]
    if recorder.was_cancelled(name):
        # The jobs before it now finish at once, so a cancellation would come too late.
        (future := Future()).cancel()
        future.set_running_or_notify_cancel()
    else:
        (future := submit()).add_done_callback(partial(_note_cancelled, name))
    _names[future] = name
    return future


def _note_cancelled(name: str, future: Future[Any]) -> None:
    if future.cancelled() and (recorder := recorder_here()):
        recorder.record_cancelled(name)


def _by_name(futures: Iterable[Future[Any]]) -> dict[str, Future[Any]] | None:
    named = {_names.get(future, ""): future for future in futures}
    return None if "" in named else named


class _SortedSet(set[Future[Any]]):
    """A set of futures in the order of their names, and not of their addresses in memory."""

    def __iter__(self) -> Iterator[Future[Any]]:
        return iter(sorted(super().__iter__(), key=lambda one: _sort_key(_names.get(one, ""))))

    def pop(self) -> Future[Any]:
        if not self:
            return super().pop()
        self.remove(first := next(iter(self)))
        return first


def _sort_key(name: str) -> tuple[int, str]:
    return len(name), name


def _wait(original: Function) -> Function:
    def wait(fs: Any, timeout: float | None = None, return_when: str = "ALL_COMPLETED") -> Any:
        recorder, futures = recorder_here(), set(fs)
        if recorder is None or not (named := _by_name(futures)):
            return original(futures, timeout, return_when)
        if seen := recorder.replay(named):
            result = original([named[job] for job in seen.jobs])
        else:
            result = original(futures, timeout, return_when)
            is_met = not result.not_done or (return_when == FIRST_COMPLETED and result.done)
            names = [_names[future] for future in result.done]
            recorder.record(Finished(names, timed_out=timeout is not None and not is_met))
        return type(result)(_SortedSet(result.done), _SortedSet(futures - result.done))

    return wait


def _as_completed(original: Function) -> Function:
    def as_completed(fs: Any, timeout: float | None = None) -> Iterator[Future[Any]]:
        recorder, futures = recorder_here(), set(fs)
        if recorder is None or not (left := _by_name(futures)):
            return cast(Iterator[Future[Any]], original(futures, timeout))
        return in_order(recorder, left, timeout)

    def in_order(
        recorder: Recorder, left: dict[str, Future[Any]], timeout: float | None
    ) -> Iterator[Future[Any]]:
        began, total = time.monotonic(), len(left)
        while left and (seen := recorder.replay(left)):
            if seen.timed_out or not seen.jobs:
                raise TimeoutError(f"{len(left)} (of {total}) futures unfinished")
            yield from original([left.pop(job) for job in seen.jobs])
        try:
            for future in original(left.values(), timeout and timeout - time.monotonic() + began):
                recorder.record(Finished([_names[future]]))
                yield future
        except TimeoutError:
            recorder.record(Finished([], timed_out=True))
            raise

    return as_completed


def run_numbered(function: Function, numbered: tuple[int, Any]) -> tuple[str, Any, Any]:
    """Call a function on one item of `imap_unordered`. Returns its number, value and error."""
    number, item = numbered
    try:
        return str(number), function(item), None
    except Exception as error:
        return str(number), None, error


class UnorderedResults:
    """The iterator of `imap_unordered`, over the results of `run_numbered`."""

    def __init__(self, recorder: Recorder, results: Any) -> None:
        self._recorder = recorder
        self._results = results
        self._early: dict[str, tuple[Any, Exception | None]] = {}
        self._given: set[str] = set()

    def __iter__(self) -> UnorderedResults:
        return self

    def next(self, timeout: float | None = None) -> Any:
        seen = self._recorder.replay(None)
        if seen and seen.timed_out:
            raise multiprocessing.TimeoutError
        if not (seen and seen.jobs and self._has(seen.jobs[0])):
            seen = self._next_to_finish(timeout)
        if not seen.jobs:
            raise StopIteration
        value, error = self._early.pop(seen.jobs[0])
        self._given.add(seen.jobs[0])
        if error:
            raise error
        return value

    __next__ = next

    def _has(self, job: str) -> bool:
        while job not in self._early and job not in self._given and self._read(None):
            pass
        return job in self._early

    def _next_to_finish(self, timeout: float | None) -> Finished:
        try:
            if not self._early:
                self._read(timeout)
        except multiprocessing.TimeoutError:
            self._recorder.record(Finished([], timed_out=True))
            raise
        self._recorder.record(seen := Finished(list(self._early)[:1]))
        return seen

    def _read(self, timeout: float | None) -> bool:
        try:
            job, *outcome = self._results.next(timeout) if timeout else next(self._results)
        except StopIteration:
            return False
        self._early[job] = outcome[0], outcome[1]
        return True
