"""A shop's orders, payments, carrier and share prices, on loopback. Its log says what happened.

Refunds follow Stripe's documented rules for idempotency keys. The carrier ignores keys, but can
find a label by its reference. Messages have neither.

Run it with `python -m resilience.testing.shop`.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from resilience.testing.loopback import Call, Loopback

Body = dict[str, Any]
Answer = tuple[int, Body]

_KEY_SECONDS = 24 * 3600
_LONGEST_KEY = 255
# An order's id begins with its item, as in `kettle-17`.
_PRICES = {"kettle": 4_900, "battery": 2_500, "bicycle": 89_000}


@dataclass(frozen=True)
class Request:
    path: str
    body: Body
    key: str | None
    traceparent: str | None


@dataclass(frozen=True)
class Fault:
    """A way in which the shop mishandles a write.

    It answers `status` without acting. Or it acts after `delay`, and then answers `status` or hangs
    up.
    """

    status: int | None = None
    acts: bool = False
    delay: float = 0.0
    hangs_up: bool = False


class Shop(Loopback):
    def __init__(self) -> None:
        self.requests: list[Request] = []
        # The requests that had an effect, each once for each time that it had one.
        self.log: list[Request] = []
        self.quotes_are_down = False
        self.disputed: set[str] = set()
        self.fault: Callable[[Request], Fault | None] = lambda _: None
        self._labels: dict[str, Body] = {}
        self._by_key: dict[str, tuple[Request, float, Answer | None]] = {}
        self._lock = threading.Lock()
        super().__init__()

    def handle(self, call: Call) -> None:
        if call.command == "GET":
            call.answer(*self.read(unquote(call.path)))
            return
        headers = (call.headers["Idempotency-Key"], call.headers["traceparent"])
        if answer := self.write(Request(call.path, call.body, *headers)):
            call.answer(*answer)

    def read(self, path: str) -> Answer:
        kind, _, name = path.strip("/").partition("/")
        item = name.partition("-")[0]
        if kind == "orders" and item in _PRICES:
            status = "disputed" if name in self.disputed else "delivered"
            return 200, {"id": name, "item": item, "cents": _PRICES[item], "status": status}
        if kind == "stock" and item in _PRICES:
            return 200, {"item": item, "still_sold": item != "battery"}
        if kind == "quotes":
            quote = {"symbol": name, "cents": 1_000 + sum(name.encode()) * 7}
            return _error(503, "unavailable") if self.quotes_are_down else (200, quote)
        if kind == "labels":
            return 200, {"label": self._labels.get(name)}
        return _error(404, "resource_missing")

    def write(self, request: Request) -> Answer | None:
        """Handle a write, and return its answer. None makes the server hang up."""
        self.requests.append(request)
        fault = self.fault(request) or Fault(acts=True)
        if not fault.acts:
            return None if fault.hangs_up else _error(fault.status or 503, "injected")
        key = request.key if request.path.startswith("/refunds") else None
        if refusal := self._validate(request) or (key and self._reserve(key, request)):
            return refusal
        time.sleep(fault.delay)
        answer = self._act(request)
        if fault.status:
            answer = _error(fault.status, "injected")
        if key:
            # Whatever came of it is replayed from now on, a 500 too.
            self._by_key[key] = (request, time.monotonic(), answer)
        return None if fault.hangs_up else answer

    def _validate(self, request: Request) -> Answer | None:
        if len(request.key or "") > _LONGEST_KEY:
            return _error(400, "idempotency_key_too_long")
        if request.path == "/refunds" and request.body.get("cents", 0) <= 0:
            return _error(400, "parameter_invalid_integer")
        if request.path == "/labels" and request.body.get("order", "").startswith("battery"):
            return _error(422, "dangerous_goods")
        return None

    def _reserve(self, key: str, request: Request) -> Answer | None:
        with self._lock:
            first, since, answer = self._by_key.get(key, (None, 0.0, None))
            if first is None or time.monotonic() - since > _KEY_SECONDS:
                self._by_key[key] = (request, time.monotonic(), None)
                return None
        if (first.path, first.body) != (request.path, request.body):
            return _error(400, "idempotency_error")
        return answer or _error(409, "idempotency_key_in_use")

    def _act(self, request: Request) -> Answer:
        with self._lock:
            self.log.append(request)
            made = {"id": f"{request.path.split('/')[1][:-1]}_{len(self.log)}", **request.body}
            if request.path == "/labels":
                self._labels[request.body.get("reference", "")] = made
        return 200, made


def _error(status: int, code: str) -> Answer:
    return status, {"error": {"code": code}}


if __name__ == "__main__":
    print(f"export SHOP_URL={Shop().start().url}", flush=True)  # noqa: T201
    with contextlib.suppress(KeyboardInterrupt):
        threading.Event().wait()
