"""The workflows whose tasks release 0.3.0 left in `concurrency_stored_by_0.3.json`.

That release recorded no order. There, the quotes finished in the order c, b, a. Each task was left
either waiting for an answer, or with its worker killed in the step `last`.
"""

import asyncio
import contextvars
import os
import time
from concurrent import futures
from pathlib import Path

from resilience import agent, ask, current, tool, workflow
from tests.apps.diary import Diary

diary = Diary(Path.cwd())


@agent
def quote(name: str) -> str:
    diary.note(f"quote {name}")
    time.sleep(0.2 * "cba".index(name))
    return name


@tool
def open_folder() -> str:
    diary.note("open_folder")
    return os.urandom(4).hex()


@tool
def pay(what: str) -> str:
    diary.note(f"pay {what}")
    return what


@agent
def last() -> None:
    diary.note("last")
    diary.wait_for("upgraded")


def stop(waits):
    return ask("Go on?") if waits else last()


async def with_id(name):
    return await pay.aio(f"{await quote.aio(name)} {current().uuid()}")


async def with_folder(name):
    return await pay.aio(f"{await quote.aio(name)} {await open_folder.aio()}")


async def gathered():
    return await asyncio.gather(*map(with_folder, "abc"))


async def with_ids():
    return await asyncio.gather(*map(with_id, "abc"))


async def first_wins():
    quotes = [asyncio.ensure_future(quote.aio(name)) for name in "abc"]
    return await pay.aio("".join([await one for one in asyncio.as_completed(quotes)]))


def quote_and_pay(name):
    return pay(quote(name))


async def on_threads():
    return await asyncio.gather(*(asyncio.to_thread(quote_and_pay, name) for name in "abc"))


COROUTINES = {one.__name__: one for one in (gathered, with_ids, first_wins, on_threads)}


@agent
async def concurrently(way: str, waits: bool) -> list[str] | str:
    paid = await COROUTINES[way]()
    stop(waits)
    return paid


@workflow
def in_agent(way: str, waits: bool) -> list[str] | str:
    return concurrently(way, waits)


@workflow
def in_own_loop(way: str, waits: bool) -> list[str] | str:
    paid = asyncio.run(COROUTINES[way]())
    stop(waits)
    return paid


@workflow
def in_pool(way: str, waits: bool) -> list[str] | str:
    with futures.ThreadPoolExecutor(3) as pool:
        if way == "map":
            paid = list(pool.map(quote_and_pay, "abc"))
        elif way == "context":
            run = [contextvars.copy_context().run for _ in "abc"]
            jobs = [pool.submit(one, quote_and_pay, n) for one, n in zip(run, "abc", strict=True)]
            paid = [job.result() for job in jobs]
        else:
            jobs = [pool.submit(quote, name) for name in "abc"]
            paid = pay("".join(job.result() for job in futures.as_completed(jobs)))
    stop(waits)
    return paid
