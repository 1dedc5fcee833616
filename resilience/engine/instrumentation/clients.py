"""Count what a side effect sends, through whichever client it uses.

An HTTP request is seen below the client's redirects and retries, with its own answer. Whatever
else goes to a socket, a database or another program is a write whose outcome we cannot see.
"""

import asyncio
import http.client
import os
import re
import socket
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from resilience.authoring import sent_requests
from resilience.authoring.sent_requests import Writes, note_write, watched_writes
from resilience.diagnosis.symptoms import symptoms_of
from resilience.engine.instrumentation.patching import (
    Function,
    callers,
    is_called_by_store,
    once,
    patch,
    when_imported,
)

# They run programs such as `uname` to describe the host, which SDKs put in their User-Agent.
_DESCRIBE_THE_HOST = ("platform", "ctypes.util", "uuid")
_READING_SQL = re.compile(r"[\s(]*(select|show|begin|set|savepoint|release|rollback)\b", re.I)

# Inside an HTTP client that we understand, whose bytes and helper tasks need no counting.
_in_http_client = ContextVar("resilience_in_http_client", default=False)
# By socket: the call that last sent HTTP on it. Closing it may write too, as TLS does.
_http_sockets: WeakKeyDictionary[socket.socket, Writes] = WeakKeyDictionary()


@once
def watch_clients() -> None:
    """Patch the classes of clients and sockets. Existing connections are covered too."""
    patch(socket.socket, "send sendall sendmsg sendfile", _socket_send)
    patch(ssl.SSLSocket, "send write", _socket_send)
    patch(subprocess.Popen, "__init__", _run_program)
    patch(os, "system posix_spawn posix_spawnp", _run_program)
    os.register_at_fork(before=note_write)
    # urllib, requests and botocore all send through this class.
    patch(http.client.HTTPConnection, "putrequest", _connection_putrequest)
    patch(http.client.HTTPConnection, "send", _connection_send)
    patch(http.client.HTTPConnection, "getresponse", _connection_getresponse)
    when_imported("httpx", _watch_httpx)
    when_imported("httpx2", _watch_httpx)
    when_imported("aiohttp", _watch_aiohttp)
    when_imported("psycopg", _watch_psycopg)
    when_imported("django.db.backends.utils", _watch_django)


def follow(task: "asyncio.Task[Any]") -> None:
    """Count the writes of an asyncio task that the running code has just made."""
    if (writes := watched_writes.get()) is not None and not _in_http_client.get():
        writes.follow(task.done)


class _Request:
    """One HTTP request on the wire."""

    def __init__(self, method: str, address: object) -> None:
        writes = watched_writes.get()
        # A read is counted where nobody looks.
        if writes is None or not sent_requests.is_write(method) or is_called_by_store():
            writes = Writes()
        writes.check_may_send(str(address))
        self._writes, self._rule_out = writes, writes.begin(str(address))

    @contextmanager
    def sending(self) -> Iterator[None]:
        try:
            with _http_client():
                yield
        except Exception as error:
            if sent_requests.was_never_sent(symptoms_of(error)):
                self._rule_out()
            else:
                self._writes.has_failed_write = True
            raise

    def answered(self, status: int) -> None:
        if sent_requests.is_refusal(status):
            self._rule_out()
        elif status >= http.client.BAD_REQUEST:
            self._writes.has_failed_write = True
        elif status == http.client.SWITCHING_PROTOCOLS:
            # From here on the connection carries something else, such as a WebSocket.
            note_write()


@contextmanager
def _http_client() -> Iterator[None]:
    token = _in_http_client.set(True)
    try:
        yield
    finally:
        _in_http_client.reset(token)


def _socket_send(original: Function) -> Function:
    def send(self: socket.socket, /, *args: Any, **kwargs: Any) -> Any:
        if (writes := watched_writes.get()) is not None:
            if _in_http_client.get():
                _http_sockets[self] = writes
            elif _http_sockets.get(self) is not writes and _reaches_a_service(self):
                writes.begin()
        return original(self, *args, **kwargs)

    return send


def _reaches_a_service(sender: socket.socket) -> bool:
    """Whether a socket leads to a service.

    Datagrams carry metrics, logs and DNS. An event loop wakes itself through a nameless pair.
    """
    with suppress(OSError):
        if sender.type != socket.SOCK_STREAM or not sender.getpeername():
            return False
    return not is_called_by_store()


def _run_program(original: Function) -> Function:
    def run(*args: Any, **kwargs: Any) -> Any:
        if watched_writes.get() is not None:
            caller = next((module for module in callers() if module != "subprocess"), "")
            if caller not in _DESCRIBE_THE_HOST:
                note_write()
        return original(*args, **kwargs)

    return run


def _connection_putrequest(original: Function) -> Function:
    def putrequest(self: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        original(self, method, url, *args, **kwargs)
        is_watched = watched_writes.get() is not None
        self._resilience_request = _Request(method, f"{self.host}{url}") if is_watched else None

    return putrequest


def _connection_send(original: Function) -> Function:
    def send(self: Any, data: Any) -> Any:
        if watched_writes.get() is None:
            return original(self, data)
        # With no request under way, it is asking a proxy for a tunnel.
        request = getattr(self, "_resilience_request", None)
        with request.sending() if request else _http_client():
            return original(self, data)

    return send


def _connection_getresponse(original: Function) -> Function:
    def getresponse(self: Any) -> Any:
        request = vars(self).pop("_resilience_request", None)
        response = original(self)
        if request:
            request.answered(response.status)
        return response

    return getresponse


def _watch_httpx(httpx: ModuleType) -> None:
    def handle(original: Function) -> Function:
        def handle_request(self: Any, request: Any) -> Any:
            if watched_writes.get() is None:
                return original(self, request)
            with (watched := _Request(request.method, request.url)).sending():
                response = original(self, request)
            watched.answered(response.status_code)
            return response

        return handle_request

    def handle_async(original: Function) -> Function:
        async def handle_async_request(self: Any, request: Any) -> Any:
            if watched_writes.get() is None:
                return await original(self, request)
            with (watched := _Request(request.method, request.url)).sending():
                response = await original(self, request)
            watched.answered(response.status_code)
            return response

        return handle_async_request

    if _has(httpx, "HTTPTransport.handle_request", "AsyncHTTPTransport.handle_async_request"):
        patch(httpx.HTTPTransport, "handle_request", handle)
        patch(httpx.AsyncHTTPTransport, "handle_async_request", handle_async)


def _watch_aiohttp(aiohttp: ModuleType) -> None:
    def with_redirects(original: Function) -> Function:
        async def request(self: Any, method: str, str_or_url: Any, **options: Any) -> Any:
            if (writes := watched_writes.get()) is None:
                return await original(self, method, str_or_url, **options)
            if sent_requests.is_write(method):
                writes.check_may_send(str(str_or_url))
            with _http_client():
                return await original(self, method, str_or_url, **options)

        return request

    def read_answer(original: Function) -> Function:
        # It is called as soon as a request has been handed to its connection.
        async def start(self: Any, *args: Any, **kwargs: Any) -> Any:
            if watched_writes.get() is None:
                return await original(self, *args, **kwargs)
            with (watched := _Request(self.method, self.url)).sending():
                result = await original(self, *args, **kwargs)
            watched.answered(self.status)
            return result

        return start

    if _has(aiohttp, "ClientSession._request", "ClientResponse.start"):
        patch(aiohttp.ClientSession, "_request", with_redirects)
        patch(aiohttp.ClientResponse, "start", read_answer)


def _has(module: ModuleType, *methods: str) -> bool:
    """Whether a library has these functions. If not, its socket is counted like any other."""
    places = (method.split(".") for method in methods)
    return all(hasattr(getattr(module, kind, None), name) for kind, name in places)


def _watch_psycopg(psycopg: ModuleType) -> None:
    """Patch psycopg, whose socket belongs to a C library and so is not seen otherwise."""
    patch(psycopg.Cursor, "execute executemany copy", _execute)
    patch(psycopg.AsyncCursor, "copy", _execute)
    patch(psycopg.AsyncCursor, "execute executemany", _execute_async)


def _watch_django(backend: ModuleType) -> None:
    patch(backend.CursorWrapper, "execute executemany", _execute)


def _execute(original: Function) -> Function:
    def execute(*args: Any, **kwargs: Any) -> Any:
        if watched_writes.get() is not None:
            _note_statement(args)
        return original(*args, **kwargs)

    return execute


def _execute_async(original: Function) -> Function:
    async def execute(*args: Any, **kwargs: Any) -> Any:
        if watched_writes.get() is not None:
            _note_statement(args)
        return await original(*args, **kwargs)

    return execute


def _note_statement(args: tuple[Any, ...]) -> None:
    sql = args[1] if len(args) > 1 else None
    # A pool checks its connection with an empty statement.
    is_read = isinstance(sql, str) and (not sql or _READING_SQL.match(sql))
    if not is_read and not is_called_by_store():
        note_write()
