"""Wrap other libraries' functions, without importing a library that the program does not use."""

import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, FunctionType, ModuleType
from typing import Any

from resilience.db import is_database_module

Function = Callable[..., Any]


def patch(owner: object, names: str, make_wrapper: Callable[[Function], Function]) -> None:
    """Replace each of the functions in `names`, which are separated by spaces."""
    for name in names.split():
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(make_wrapper(original)))


def patch_in_place(function: Any, make_wrapper: Callable[[Function], Function]) -> None:
    """Wrap a module's function, also for code that has already imported it by name."""
    original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    function.__wrapped__, function.__defaults__ = original, None
    function.__kwdefaults__ = {"_wrapper": make_wrapper(original)}
    # Python 3.13 warns of code of another kind.
    is_generator = inspect.isgeneratorfunction(original)
    function.__code__ = (_yield_from_wrapper if is_generator else _call_wrapper).__code__


def _call_wrapper(*args: Any, _wrapper: Function, **kwargs: Any) -> Any:
    return _wrapper(*args, **kwargs)


def _yield_from_wrapper(*args: Any, _wrapper: Function, **kwargs: Any) -> Iterator[Any]:
    yield from _wrapper(*args, **kwargs)


def once(install: Callable[[], None]) -> Callable[[], None]:
    """Make `install` run on its first call only. Other threads wait until it has finished."""
    lock, is_done = threading.Lock(), False

    @functools.wraps(install)
    def ensure() -> None:
        nonlocal is_done
        if not is_done:
            with lock:
                if not is_done:
                    install()
                    is_done = True

    return ensure


def when_imported(name: str, hook: Callable[[ModuleType], None]) -> None:
    """Call `hook` with the module: now if the program has imported it, or else when it does."""
    finder = _Finder(name, hook)
    sys.meta_path.insert(0, finder)
    if sys.modules.get(name):
        # This waits if another thread is still importing it.
        finder.announce(importlib.import_module(name))


def callers() -> Iterator[str]:
    """Yield the modules on this thread's stack, the nearest first, except this package's."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not (module := str(frame.f_globals.get("__name__"))).startswith(__package__):
            yield module
        frame = frame.f_back


def is_called_by_store() -> bool:
    """Whether the caller is our own database code, whose requests are no side effects."""
    return any(map(is_database_module, callers()))


class _Finder:
    def __init__(self, name: str, hook: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._hook = hook
        self._unannounced = threading.Lock()
        self._searching = threading.local()

    def announce(self, module: ModuleType) -> None:
        if self._unannounced.acquire(blocking=False):
            self._hook(module)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another tool's import hook may ask every finder in its turn, this one included.
        if name != self._name or vars(self._searching):
            return None
        self._searching.now = True
        try:
            specs = (finder.find_spec(name, path, target) for finder in list(sys.meta_path))
            spec = next(filter(None, specs), None)
        finally:
            del self._searching.now
        if spec and spec.loader:
            patch(spec.loader, "exec_module", self._announcing)
        return spec

    def _announcing(self, execute: Function) -> Function:
        def exec_module(module: ModuleType) -> None:
            execute(module)
            # One loader may serve many modules, as that of a zip file does.
            if module.__name__ == self._name:
                self.announce(module)

        return exec_module
