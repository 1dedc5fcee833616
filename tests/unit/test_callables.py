import asyncio
import functools

import pytest

from resilience import UsageError, agent, tool


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def running(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return asyncio.run(function(*args, **kwargs))

    return wrapper


class Counted:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


async def doubled(number: int) -> int:
    return number * 2


def scaled(factor: int, number: int, *, client: object) -> int:
    return number * factor


class Doubler:
    def __call__(self, number: int) -> int:
        return number * 2


class AsyncDoubler:
    async def __call__(self, number: int) -> int:
        return number * 2


@pytest.mark.parametrize(
    ("given", "name", "is_async"),
    [
        (passing_on(doubled), "doubled", True),
        (passing_on(running(doubled)), "doubled", False),
        (running(passing_on(doubled)), "doubled", False),
        (Counted(doubled), "doubled", True),
        (Counted(running(doubled)), "doubled", False),
        (functools.cache(running(doubled)), "doubled", False),
        (functools.partial(doubled), "doubled", True),
        (functools.partial(scaled, 2, client=object()), "scaled", False),
        (Doubler(), "Doubler", False),
        (AsyncDoubler(), "AsyncDoubler", True),
    ],
)
def test_a_decorated_function_or_a_callable_is_a_typed_step(given, name, is_async):
    step = agent(given)
    assert (step.name, step.is_async) == (name, is_async)
    assert step(4) == asyncio.run(step.aio(number=4)) == 8
    assert step.contract.input_schema["properties"].keys() == {"number"}
    assert step.contract.bind(("4",), {}).values == {"number": 4}
    assert step.contract.output_type is int


def test_a_side_effect_that_returns_a_coroutine_is_carried_out():
    send = tool(name="send_later")(lambda number: doubled(number))
    assert send.apply(send.function, '{"number": 4}') == 8


@pytest.mark.parametrize("given", [Doubler, agent(doubled), "assess"])
def test_a_class_a_step_or_a_text_is_no_function(given):
    with pytest.raises(UsageError, match="goes on a function"):
        agent(given)
