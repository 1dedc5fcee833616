"""One task, a target and a clock, driven a pass at a time, with a crash at any write."""

import contextlib
import secrets
from collections import Counter
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from resilience import StepFailed, agent, current, saga, tool, workflow
from resilience.engine.catalog import Catalog
from resilience.engine.replay.passes import Pass
from resilience.engine.signals import Revoked
from resilience.integrations.http import Http
from resilience.policy import limits
from resilience.policy.controls import Switch
from resilience.store import database as store
from resilience.store import statements
from resilience.store.controls import changing_controls, controls_in_force, switch_row, write
from resilience.store.models import AgentSwitch, Task, Worker
from resilience.testing.shop import Fault, Request
from tests.effects.target import PATHS

_CATALOG = Catalog()
KINDS = {
    "a": "idempotent",
    "b": "lookup",
    "c": "plain",
    "d": "idempotent",
    "e": "lookup",
    "f": "plain",
}
FAULTS = {
    "rate limit": Fault(429),
    "rejected": Fault(402),
    "5xx, not done": Fault(503),
    "done, answer lost": Fault(acts=True, hangs_up=True),
    # The caller times out, and the request lands twenty seconds later.
    "late": None,
}


def _deputy(second):
    @agent(name=f"deputy_{second.name}")
    def deputy(order: str, cents: int) -> None:
        second(order, cents)

    return deputy


class World:
    def __init__(self, shop, orders, shape, catches, undoes, fallback):
        self.shop, self.orders = shop, list(orders)
        self.shape, self.catches, self.undoes = shape, catches, undoes
        # What stands in: the same effect again, another effect, none, a second tool, or an
        # agent that calls one.
        self.fallback = fallback
        self.faults, self.late = [], []
        # The orders whose agent fails after its effect; and "end" for the last step.
        self.broken = set()
        self.clerk_name = "clerk"
        self._http = Http(shop.url, verify=False)
        self._ahead = timedelta()
        self._dead = False
        self._patch = pytest.MonkeyPatch()
        clock = SimpleNamespace(
            now=lambda zone: datetime.now(zone) + self._ahead, fromisoformat=datetime.fromisoformat
        )
        self._patch.setattr(store, "datetime", clock)
        self._patch.setattr(limits, "INLINE_WAIT_SECONDS", 0)
        shop.log.clear()
        shop.fault = lambda _: FAULTS[self.faults.pop(0)] if self.faults else None
        self.task = self.deploy().start()

    def close(self):
        self._patch.undo()
        Task.objects.all().delete()
        self.force("auto")

    def force(self, level):
        with changing_controls():
            AgentSwitch.objects.all().delete()
            for name in self.degradable * (level != "auto"):
                write(switch_row(name), Switch(level=level), "test", "set level", "")
        controls_in_force().get(within=0)

    def deploy(self):
        tools = {kind: self._tool(kind) for kind in PATHS}

        @agent
        def plan() -> list[tuple[str, int]]:
            return [(order, 100) for order in self.orders]

        @agent(name=self.clerk_name)
        def clerk(item: tuple[str, int]) -> tuple[str, int]:
            tools[KINDS[item[0]]](*item)
            if item[0] in self.broken:
                raise RuntimeError("out of order")
            return item

        def stand_in(item: tuple[str, int]) -> tuple[str, int]:
            cents = {"same": item[1], "other": item[1] + 1, "nothing": 0}[self.fallback]
            if cents:
                tools[KINDS[item[0]]](item[0], cents)
            return item[0], cents

        covers_tools = self.fallback in ("second tool", "deputy")
        if covers_tools:
            for kind, first in tools.items():
                second = self._tool(kind, f"second_{kind}")
                first.fallback("path")(_deputy(second) if self.fallback == "deputy" else second)
        elif self.fallback:
            clerk.fallback("path")(stand_in)
        self.degradable = list(tools) if covers_tools else [self.clerk_name]

        @agent
        def finish() -> None:
            assert "end" not in self.broken

        @workflow(saga=self.undoes == "workflow")
        def flow() -> list[tuple[str, int]]:
            items, served = plan(), []
            with saga() if self.undoes == "block" else contextlib.nullcontext():
                if self.shape == "map":
                    served = clerk.map(
                        items, limit=2, errors="collect" if self.catches else "raise"
                    )
                for item in items if self.shape == "loop" else ():
                    with contextlib.suppress(*[StepFailed] * self.catches):
                        served.append(clerk(item))
                finish()
            return [item for item in served if not isinstance(item, StepFailed) and item[1]]

        self.flow = flow
        # An edit is checked against the published type, and no worker runs here to publish it.
        _CATALOG.publish()
        return flow

    def run_pass(self, crash_at=None):
        """With `crash_at`, the worker dies just before or just after one of its writes."""
        if self.task.status() == "waiting":
            self.pass_time((Task.objects.get().wake_at or store.now()) - store.now())
            Task.objects.update(status="queued", wake_at=None)
        worker = Worker.objects.create(
            id=secrets.token_hex(7), pid=0, slots=1, workflows=[], has_presence=False,
            lease_ends_at=store.now() + timedelta(days=1),
        )  # fmt: skip
        claim = (worker.id, store.now(), ["flow"], 1, int(self.task.id))
        for row in store.database().execute(statements.CLAIM_FAMILY, claim):
            running = Pass(statements.Claim(*row), self.flow, lambda _: None)
            with self._dying(running, crash_at), contextlib.suppress(Revoked):
                running.run()
            running.release()
        worker.delete()

    def pass_time(self, length):
        self._ahead += max(length, timedelta())
        while self.late and self.late[0][0] <= store.now():
            with self._patch.context() as healthy:
                healthy.setattr(self.shop, "fault", lambda _: None)
                self.shop.write(self.late.pop(0)[1])

    def standing(self):
        """By the target's log: how many times each (order, cents) stands."""
        net = Counter()
        for request in self.shop.log:
            net[request.body["order"], request.body["cents"]] += (
                -1 if request.path == "/undos" else 1
            )
        return net

    @contextlib.contextmanager
    def _dying(self, running, crash_at):
        execute, moments = store.database().execute, iter(range(10_000))

        def moment():
            if self._dead or next(moments) == crash_at:
                self._dead = running.state.fenced = True
                raise Revoked

        def mortal(statement, *values):
            # The test process's own heartbeat shares this connection.
            is_others = "orphan" in statement or "resilience_tally" in statement
            if is_others or statement.lstrip().startswith("SELECT"):
                return execute(statement, *values)
            moment()
            rows = execute(statement, *values)
            moment()
            return rows

        with self._patch.context() as patch:
            patch.setattr(store.database(), "execute", mortal)
            yield
        self._dead = False

    def _post(self, path, order, cents):
        key = current().idempotency_key
        body = {"order": order, "cents": cents, "reference": key}
        if self.faults and self.faults[0] == "late":
            self.faults.pop(0)
            self.late.append((store.now() + timedelta(seconds=20), Request(path, body, key, None)))
            raise TimeoutError
        self._http.post(path, json=body)

    def _tool(self, kind, name=None):
        @tool(name=name or kind, idempotent=kind == "idempotent")
        def send(order: str, cents: int) -> None:
            self._post(PATHS[kind], order, cents)

        @send.undo
        def take_back(_: None, order: str, cents: int) -> None:
            self._post("/undos", order, cents)

        if kind == "lookup":
            send.lookup(
                lambda: self._http.get(f"/labels/{current().idempotency_key}").json()["label"]
            )
        return send
