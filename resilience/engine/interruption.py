"""Ends abandoned code that does not stop by itself, and lets its cleanup finish."""

import ast
import contextlib
import ctypes
import functools
import gc
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, ClassVar

from resilience.db import is_database_module
from resilience.engine.signals import Revoked
from resilience.engine.syntax_trees import syntax_tree

# Abandoned code gets this long to finish by itself, and again after each interruption.
INTERRUPT_AFTER_SECONDS = 2.0
# Cleanup that takes longer than this is interrupted too.
CLEANUP_SECONDS = 30.0
_CLEANUP_METHODS = frozenset({"__exit__", "__aexit__", "__del__"})
_READING_THREADS = threading.Lock()


class Interrupter:
    """Raises `Revoked` in the code that a thread runs above the frame `base`.

    This ends a busy loop, which would otherwise compete with every other task for the GIL. It
    cannot break into a blocking call.
    """

    def __init__(self, thread: int, base: FrameType | None, abandoned_at: float) -> None:
        self._thread = thread
        self._base = base
        self._waiting_since = abandoned_at
        self._handled: BaseException | None = None
        self._was_raised = False
        self._is_over = False

    def interrupt_if_overdue(self) -> None:
        """Interrupt the code if its time is up, unless it is cleaning up or using the store."""
        waited = time.monotonic() - self._waiting_since
        if waited < INTERRUPT_AFTER_SECONDS or is_in_store(self._thread):
            return
        if waited < CLEANUP_SECONDS and self._is_cleaning_up():
            return
        interrupter, insists = self, self._was_raised

        class Interrupted(Revoked):
            """Python makes and frees this exception on the interrupted thread."""

            is_interruption: ClassVar[bool] = True

            def __init__(self) -> None:
                super().__init__()
                interrupter._note_raised()
                self._trace()

            def _trace(self) -> None:
                if insists:
                    interrupter._trace_lines(type(self))

            # The handler that caught it has ended.
            __del__ = _trace

        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(self._thread), ctypes.py_object(Interrupted)
        )

    def close(self) -> None:
        """Note that the code has ended."""
        self._is_over = True

    def _note_raised(self) -> None:
        self._was_raised, self._waiting_since = True, time.monotonic()

    def _frames(self) -> Iterator[FrameType]:
        return itertools.takewhile(lambda frame: frame is not self._base, stack(self._thread))

    def _is_cleaning_up(self) -> bool:
        if any(map(_is_in_finally, self._frames())):
            return True
        errors = list(_errors_being_handled(self._thread))
        if not errors or any(hasattr(error, "is_interruption") for error in errors):
            return bool(errors)
        # A loop that retries is nearly always in a handler, but of a new error each time.
        earlier, self._handled = self._handled, errors[-1]
        return earlier is None or earlier is errors[-1]

    def _trace_lines(self, signal: type[Revoked]) -> None:
        """Raise again at the first line after the handler, where a loop's `try` cannot catch it.

        This is for code that has already swallowed one interruption and gone on.
        """
        if self._is_over or threading.get_ident() != self._thread:
            return

        def on_line(frame: FrameType, event: str, _: object) -> Any:
            if event == "line" and not self._is_over and not self._would_skip_cleanup(frame):
                raise signal
            return on_line

        def on_call(*_: object) -> None:
            if self._is_over:
                sys.settrace(None)

        for frame in self._frames():
            if not module_of(frame).startswith(("resilience.", "asyncio.", "greenback.")):
                frame.f_trace = on_line
        if sys.gettrace() is None:
            sys.settrace(on_call)

    def _would_skip_cleanup(self, frame: FrameType) -> bool:
        # The line of a `with` runs again at the end of its block, just before `__exit__`.
        is_with = frame.f_lineno in _lines_of(frame.f_code.co_filename)[1]
        return is_with or sys.exception() is not None or any(map(_is_in_finally, self._frames()))


def _errors_being_handled(thread: int) -> Iterator[BaseException]:
    """Yield the error that a thread is handling, and then those during which it was raised."""
    handled: Any = _of_all_threads(sys._current_exceptions).get(thread)
    # Python 3.11 gives the type, the value and the traceback.
    error = handled[1] if isinstance(handled, tuple) else handled
    for _ in range(100):
        if error is not None:
            yield error
            error = error.__context__


def _is_in_finally(frame: FrameType) -> bool:
    code = frame.f_code
    return code.co_name in _CLEANUP_METHODS or frame.f_lineno in _lines_of(code.co_filename)[0]


@functools.lru_cache(maxsize=256)
def _lines_of(file: str) -> tuple[frozenset[int], frozenset[int]]:
    """Return the numbers of a file's lines in `finally` blocks, and those that begin a `with`."""
    in_finally: set[int] = set()
    begin_with: set[int] = set()
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(syntax_tree(file)):
            if isinstance(node, ast.Try | ast.TryStar) and node.finalbody:
                in_finally.update(range(node.finalbody[0].lineno, (node.end_lineno or 0) + 1))
            elif isinstance(node, ast.With | ast.AsyncWith):
                begin_with.update(range(node.lineno, max(node.body[0].lineno, node.lineno + 1)))
    return frozenset(in_finally), frozenset(begin_with)


def is_in_store(thread: int) -> bool:
    """Whether a thread is in a database call, where it may be writing for other tasks too."""
    return any(is_database_module(module_of(frame)) for frame in stack(thread))


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def current_frames() -> dict[int, FrameType]:
    """Return the innermost frame of each thread."""
    return _of_all_threads(sys._current_frames)


def _of_all_threads(read: Callable[[], dict[int, Any]]) -> dict[int, Any]:
    # Python 3.11 holds its lock on the list of threads meanwhile. If it collects garbage then,
    # another thread can take the GIL and wait for that lock, and the process stops for good.
    with _READING_THREADS:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            return read()
        finally:
            if was_enabled:
                gc.enable()


def stack(thread: int) -> Iterator[FrameType]:
    """Yield a thread's frames, the innermost first."""
    frame = current_frames().get(thread)
    while frame is not None:
        yield frame
        frame = frame.f_back
