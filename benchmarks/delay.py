"""A proxy on loopback that makes a local server as slow to reach as a distant one."""

import asyncio
import selectors
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


async def _forward(
    source: asyncio.StreamReader, target: asyncio.StreamWriter, seconds: float
) -> None:
    later = asyncio.get_running_loop().call_later

    def write(data: bytes) -> None:
        if not target.is_closing():
            target.write(data)

    with suppress(OSError):
        while data := await source.read(1 << 18):
            later(seconds, write, data) if seconds else write(data)
    later(seconds, target.close)


@contextmanager
def delayed(port: int, seconds: float) -> Iterator[int]:
    """Yield a port that leads to `port`, and adds `seconds` to every round trip."""

    async def relay(requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        replies, server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_forward(requests, server, 0), _forward(replies, client, seconds))

    # The default selector, epoll, rounds each wait up to a whole millisecond.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    listener = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield listener.sockets[0].getsockname()[1]
    finally:
        loop.call_soon_threadsafe(listener.close)
