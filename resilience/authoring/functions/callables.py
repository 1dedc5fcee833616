"""Turns what users decorate into a function: a `partial`, a callable object or a wrapper."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]

# A wrapper that mentions one of these runs the coroutine itself, as `asyncio.run` does.
_RUNS_COROUTINES = frozenset(
    {"run", "run_until_complete", "run_coroutine_threadsafe", "async_to_sync", "await_"}
)


def as_function(given: Function) -> Function:
    """Return a function that does what `given` does, and is `async def` if it must be awaited."""
    if isinstance(given, functools.partial):
        return _from_partial(given)
    if not inspect.isroutine(given):
        return _from_object(given)
    if is_async(given) and not inspect.iscoroutinefunction(given):
        return like(given, given)  # type: ignore[no-any-return]
    return given


def is_async(function: Any) -> bool:
    """Whether calling `function` gives a coroutine, as a plain wrapper of an `async def` does."""
    if inspect.iscoroutinefunction(function):
        return True
    if isinstance(function, functools.partial):
        return is_async(function.func)
    if not inspect.isroutine(function):
        return inspect.iscoroutinefunction(type(function).__call__)
    code, inner = getattr(function, "__code__", None), getattr(function, "__wrapped__", None)
    if inner is None or not is_async(inner):
        return False
    if code is None:
        return True
    # `functools.wraps` is also used to borrow the signature of a function that is never called.
    calls_it = any(value is inner for value in captured(function))
    return calls_it and _RUNS_COROUTINES.isdisjoint(code.co_names)


def captured(function: Any) -> list[Any]:
    """Return the values that a function carries beside its code: its closure and its defaults."""
    if inspect.ismethod(function):
        return [function.__self__, *captured(function.__func__)]
    if isinstance(function, functools.partial):
        return [function.func, *function.args, *function.keywords.values()]
    values = [*(getattr(function, "__defaults__", None) or ())]
    values += (getattr(function, "__kwdefaults__", None) or {}).values()
    for cell in getattr(function, "__closure__", None) or ():
        # A cell is empty until its variable is assigned.
        with contextlib.suppress(ValueError):
            values.append(cell.cell_contents)
    return values


def completed(result: Any) -> Any:
    """Return what a plain function returned, and run it first if it is a coroutine."""
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def like(model: Function, call: Function) -> Any:
    """Return a function that calls `call`, with the name, signature and manner of `model`."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    return functools.wraps(model)(awaiting if is_async(model) else plain)


def _from_partial(given: functools.partial[Any]) -> Function:
    """What a `partial` has filled in is no argument of the step, and so is never stored."""
    function = like(as_function(given.func), given)
    signature = inspect.signature(given)
    left = [one for one in signature.parameters.values() if one.name not in given.keywords]
    function.__signature__ = signature.replace(parameters=left)
    return function  # type: ignore[no-any-return]


def _from_object(given: Any) -> Function:
    if hasattr(given, "__wrapped__"):
        # A decorator that is written as a class.
        function = like(given.__call__ if is_async(given) else given.__wrapped__, given)
        return functools.update_wrapper(function, given.__wrapped__)
    function = like(given.__call__, given)
    function.__name__, function.__qualname__ = type(given).__name__, type(given).__qualname__
    function.__doc__ = function.__doc__ or type(given).__doc__
    return function  # type: ignore[no-any-return]
