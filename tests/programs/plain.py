"""The authoring names as plain Python would have them, with nothing stored and nothing replayed."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import SimpleNamespace

_threads = ThreadPoolExecutor(200)
_undos = contextvars.ContextVar("undos", default=None)


class StepFailed(Exception):
    def __init__(self, error):
        self.error_type, self.message = type(error).__name__, str(error)


def _submit_in_context(pool, function, *args, submit=ThreadPoolExecutor.submit):
    return submit(pool, contextvars.copy_context().run, function, *args)


def _on_thread(function, *args):
    return _submit_in_context(_threads, function, *args)


def carry_sagas_into_pools():
    ThreadPoolExecutor.submit = _submit_in_context


class Step:
    def __init__(self, function):
        self.function, self.undoing = function, None

    def __call__(self, *args):
        try:
            if inspect.iscoroutinefunction(self.function):
                return _on_thread(asyncio.run, self.function(*args)).result()
            value = self.function(*args)
        except LookupError as error:
            raise StepFailed(error) from None
        if self.undoing and _undos.get() is not None:
            _undos.get().append(functools.partial(self.undoing, value))
        return value

    async def aio(self, *args):
        if inspect.iscoroutinefunction(self.function):
            return await self.function(*args)
        return await asyncio.wrap_future(_on_thread(self, *args))

    def map(self, items):
        return list(parallel(*(functools.partial(self, item) for item in items)))

    def start(self, *args):
        return SimpleNamespace(result=Step(_on_thread(self, *args).result))

    def undo(self, **_):
        return functools.partial(setattr, self, "undoing")

    def lookup(self, function):
        return function


def agent(function=None, **_):
    return Step(function) if function else Step


tool = workflow = agent
sleep = Step(time.sleep)
ask = Step(lambda question, kind: len(question))
Backoff = dict


def parallel(*branches):
    return tuple(job.result() for job in [_on_thread(branch) for branch in branches])


def current():
    now = functools.partial(datetime.now, UTC)
    return SimpleNamespace(uuid=uuid.uuid4, now=now, idempotency_key=uuid.uuid4().hex)


@contextlib.contextmanager
def saga():
    outer = _undos.get()
    _undos.set(undos := [])
    try:
        yield
    except Exception:
        for undo in reversed(undos):
            undo()
        raise
    else:
        if outer is not None:
            outer += undos
    finally:
        _undos.set(outer)
