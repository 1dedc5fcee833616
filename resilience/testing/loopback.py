"""A JSON server on a free loopback port, for the simulated services to build on."""

import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl


class Loopback(ABC):
    def __init__(self) -> None:
        self._server = _Server(("127.0.0.1", 0), Call)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def start(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @abstractmethod
    def handle(self, call: "Call") -> None:
        """Handle one request. If this returns without an answer, the server hangs up."""


class _Server(ThreadingHTTPServer):
    request_queue_size = 1_024
    service: Loopback

    def handle_error(self, *_: Any) -> None:
        """Ignore broken connections, since tests kill clients in the middle of a request."""


class Call(BaseHTTPRequestHandler):
    server: _Server
    content = b""

    @cached_property
    def body(self) -> dict[str, Any]:
        if self.headers.get_content_type() == "application/x-www-form-urlencoded":
            return dict(parse_qsl(self.content.decode()))
        return dict(json.loads(self.content or "{}"))

    def do_GET(self) -> None:
        self.server.service.handle(self)

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        self.content = self.rfile.read(length)
        # A client that died between its headers and its body has made no request.
        if len(self.content) == length:
            self.server.service.handle(self)

    def log_message(self, *_: Any) -> None:
        pass

    def answer(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> None:
        content = json.dumps(body).encode()
        self.begin(status, {**(headers or {}), "Content-Length": str(len(content))})
        self.wfile.write(content)

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
