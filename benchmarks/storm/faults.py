"""A simulated model and shop that fail at random and on a timetable, and count their calls."""

import json
import random
import re
import threading
import time
from collections import Counter
from dataclasses import replace
from urllib.parse import unquote

from pydantic_core import to_json

from benchmarks.storm import tasks
from resilience.testing import models
from resilience.testing.loopback import Call
from resilience.testing.shop import Shop

# Shares of the requests.
MODEL_FAULTS = {"rate_limit": 0.03, "empty": 0.015, "cut_off": 0.015}
READ_FAULTS = {"rate_limit": 0.02}
WRITE_FAULTS = {"rate_limit": 0.02, "lands_and_times_out": 0.02}
# In seconds of a storm of 100: from, until.
CHANGED_SCHEMA = (22, 32)
KEY_EXPIRES, KEY_IS_RENEWED = 36, 46
OUTAGE = (55, 70)
LENGTH = 100

_MODEL_SECONDS = 0.2
# The shipped tools wait for 10.
_TOO_LATE_SECONDS = 12
# The refund's guard reads the order again.
_NEEDED_TWICE = "GET /orders"


class FaultyServices:
    """The storm's model server and shop, with the faults that they inject."""

    def __init__(self, seed: int) -> None:
        self.began = time.monotonic()
        self.is_over = False
        self._seed = seed
        self._lock = threading.Lock()
        self._expiries = self._renewed_by_request = 0
        # By task and question.
        self.asked: Counter[tuple[int | None, str]] = Counter()
        self.answered: Counter[tuple[int | None, str]] = Counter()
        self.model, self.shop = models.ModelServer().start(), _StormShop(self).start()
        self.model.fault = self._answer

    @property
    def settings(self) -> dict[str, str]:
        return {"SHOP_URL": self.shop.url, "STORM_MODEL_URL": self.model.base_url}

    @property
    def wasted(self) -> int:
        """The number of calls that failed, or that repeated a request that had been answered."""
        needed = (min(n, 1 + (what == _NEEDED_TWICE)) for (_, what), n in self.answered.items())
        return self.asked.total() - sum(needed)

    def is_within(self, start: float, end: float) -> bool:
        """Whether the current round of the storm is between these two seconds."""
        return not self.is_over and start <= (time.monotonic() - self.began) % LENGTH < end

    def key(self, *, in_the_vault: bool = False) -> str:
        """Return the API key that the model accepts now, or the one that the vault holds."""
        if not self.is_over:
            self._expiries = int((time.monotonic() - self.began + LENGTH - KEY_EXPIRES) // LENGTH)
        expiries = self._expiries
        is_stale = (
            self.is_within(KEY_EXPIRES, KEY_IS_RENEWED) and self._renewed_by_request < expiries
        )
        return f"storm-key-{expiries - (in_the_vault and is_stale)}"

    def renew_key(self) -> None:
        self._renewed_by_request = int(self.key().rpartition("-")[2])

    def draw(self, call: tuple[int | None, str], shares: dict[str, float]) -> str:
        """Choose a request's fault, if any. The nth try gets the same fault on every system."""
        with self._lock:
            self.asked[call] += 1
            rng = random.Random(f"{self._seed} {call} {self.asked[call]}")
        if self.is_within(*OUTAGE):
            return "overloaded"
        return rng.choices([*shares, ""], [*shares.values(), 1 - sum(shares.values())])[0]

    def _answer(self, request: models.Received) -> models.Response:
        self.model.requests.clear()
        question, answer = tasks.answer_to(request.text)
        call = tasks.number_in(request.text), question
        fault = self.draw(call, MODEL_FAULTS)
        if request.headers["authorization"] != f"Bearer {self.key()}":
            fault = "auth"
        text = answer if isinstance(answer, str) else to_json(answer).decode()
        if fault == "cut_off":
            return replace(
                models.completion(text[: len(text) // 2], "length"), delay=_MODEL_SECONDS
            )
        if fault:
            return models.fault(fault)
        self.answered[call] += 1
        return replace(models.completion(text), delay=_MODEL_SECONDS)


class _StormShop(Shop):
    def __init__(self, services: FaultyServices) -> None:
        super().__init__()
        self._services = services

    def handle(self, call: Call) -> None:
        services, path = self._services, unquote(call.path)
        if path == "/vault":
            if call.command == "POST":
                services.renew_key()
            return call.answer(200, services.key(in_the_vault=True))
        what = f"{call.command} {re.match('/[a-z]*', path)[0]}"  # type: ignore[index]
        place = tasks.number_in(f"{path} {json.dumps(call.body)}"), what
        fault = services.draw(place, READ_FAULTS if call.command == "GET" else WRITE_FAULTS)
        if fault in ("rate_limit", "overloaded"):
            refusal = models.fault(fault)
            return call.answer(refusal.status, refusal.body, refusal.headers)
        if what == "GET /quotes" and services.is_within(*CHANGED_SCHEMA):
            _, quote = self.read(path)
            return call.answer(200, {"symbol": quote["symbol"], "price": quote["cents"] / 100})
        if fault:
            call.answer = lambda *_: time.sleep(_TOO_LATE_SECONDS)  # type: ignore[method-assign]
        elif place[0] is not None:
            services.answered[place] += 1
        return super().handle(call)
