"""Some tasks, a target and a clock, driven a pass at a time, with a crash at any write."""

import contextlib
import itertools
import secrets
from collections import Counter
from datetime import timedelta
from urllib.request import urlopen

import pytest
from django.db.models import Min

from resilience import StepFailed, agent, current, limits, saga, tool, workflow
from resilience.db import database, statements
from resilience.db.connections import off_thread
from resilience.db.models import AgentSwitch, Task, Worker
from resilience.engine.replay.parking_pass import ParkingPass
from resilience.engine.signals import Revoked
from resilience.engine.threads import threads
from resilience.fallback_rules.rule_store import (
    changing_controls,
    controls_in_force,
    switch_row,
    write,
)
from resilience.fallback_rules.rules import Switch
from resilience.integrations.http import Http
from resilience.tasks import transitions
from resilience.testing.shop import Fault, Request
from resilience.testing.worker import renew_salt
from resilience.worker.catalog import Catalog
from resilience.worker.parking import Parking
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
    # The tool makes two requests, of which the target refuses the second.
    "done, then refused": None,
    "read, then refused": Fault(429),
}
TOOL_FALLBACKS = ("second tool", "deputy")


def _deputy(second):
    @agent(name=f"deputy_{second.name}")
    def deputy(order: str, cents: int) -> None:
        second(order, cents)

    return deputy


class World:
    def __init__(self, shop, orders, shape, catches, undoes, fallback, features=()):
        # "children": a child task makes each call. "keys": each order is a business key.
        # "parks": a waiting pass stays in memory until its worker dies.
        self.features = features
        self._worker_id = secrets.token_hex(7)
        self._parking = Parking(self._worker_id)
        if "parks" not in features:
            self._parking.limits = self._parking.limits._replace(tasks=0)
        self.needs_approval = False
        # The calls that a person has approved, and those sent without an approval that was due.
        self.approved, self.unapproved = set(), []
        self.shop, self.orders = shop, list(orders)
        self.shape, self.catches, self.undoes = shape, catches, undoes
        # What stands in: the same effect again, another effect, none, a second tool, or an
        # agent that calls one.
        self.fallback = None if "keys" in features and fallback in TOOL_FALLBACKS else fallback
        self.faults, self.late = [], []
        # The orders whose agent fails after its effect; and "end" for the last step.
        self.broken = set()
        # By task id, the amount that a task plans for each order, where it is not the usual one.
        self.cents = {}
        self.clerk_name = "clerk"
        self._http = Http(shop.url, verify=False)
        self._ahead = timedelta()
        self._execute = database.database().execute
        self._patch = pytest.MonkeyPatch()
        real = database.timestamp
        self._patch.setattr(database, "timestamp", lambda: real() + self._ahead.total_seconds())
        self._patch.setattr(limits, "INLINE_WAIT_SECONDS", 0)
        shop.log.clear()
        shop.fault = lambda _: FAULTS[self.faults.pop(0)] if self.faults else None
        self.task = self.deploy().start()
        # It, its forks, and other tasks for the same orders.
        self.tasks = [self.task]

    def close(self):
        self._parking.drop_all()
        self._patch.undo()
        Task.objects.all().delete()
        renew_salt()
        self.force("auto")

    def force(self, level):
        with changing_controls():
            AgentSwitch.objects.all().delete()
            for name in self.degradable * (level != "auto"):
                write(switch_row(name), Switch(level=level), "test", "set level", "")
        controls_in_force().get(within=0)

    def deploy(self):
        tools = {kind: self._tool(kind) for kind in PATHS}

        @workflow
        def errand(order: str, cents: int) -> None:
            tools[KINDS[order]](order, cents)

        send = errand if "children" in self.features else errand.function

        @agent
        def plan() -> list[tuple[str, int]]:
            return [(order, self.cents.get(current().task_id, 100)) for order in self.orders]

        @agent(name=self.clerk_name)
        def clerk(item: tuple[str, int]) -> tuple[str, int]:
            send(*item)
            if item[0] in self.broken:
                raise RuntimeError("out of order")
            return item

        def stand_in(item: tuple[str, int]) -> tuple[str, int]:
            cents = {"same": item[1], "other": item[1] + 1, "nothing": 0}[self.fallback]
            if cents:
                send(item[0], cents)
            return item[0], cents

        covers_tools = self.fallback in TOOL_FALLBACKS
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

        self.flow, self._workflows = flow, {"flow": flow, "errand": errand}
        # An edit is checked against the published type, and no worker runs here to publish it.
        _CATALOG.publish()
        return flow

    def run_pass(self, crash_at=None, *, meanwhile=None):
        """Run one pass of each task that is ready, or else of each that waits.

        With `crash_at`, the worker dies just before or just after one of its writes. With
        `meanwhile` too, it does not die there, but is held up while that function runs.
        """
        waiting = Task.objects.filter(status="waiting")
        if waiting.exists() and not Task.objects.filter(status="queued").exists():
            soonest = waiting.aggregate(at=Min("wake_at"))["at"]
            self.pass_time((soonest or database.now()) - database.now())
            waiting.update(status="queued", wake_at=None)
        worker = Worker.objects.create(
            id=self._worker_id, pid=0, slots=1, workflows=[], has_presence=False,
            lease_ends_at=database.now() + timedelta(days=1),
        )  # fmt: skip
        moments = itertools.count()
        for _ in range(Task.objects.filter(status="queued").count()):
            step = transitions.epoch_step()
            claim = (worker.id, database.now(), list(self._workflows), 1, step)
            for claimed in map(statements.Claim._make, self._execute(transitions.CLAIM, claim)):
                running, start = self._pass_for(claimed, step)
                with self._stopping(running, lambda: next(moments) == crash_at, meanwhile):
                    running.over.clear()
                    start()
                    assert running.over.wait(45)
                # A worker that has died signs nothing more.
                transitions.release(claimed)
        worker.delete()
        if crash_at is not None and not meanwhile:
            self._parking.drop_all()
            self._worker_id = secrets.token_hex(7)

    def _pass_for(self, claim, step):
        """The task's parked pass or a new one, and the function that starts it."""

        def run():
            try:
                new.run()
            finally:
                new.over.set()

        if parked := self._parking.take(claim.id):
            if parked.take_over(claim, step):
                return parked, parked.go_on
            parked.fence()
        flow, keep = self._workflows[claim.workflow], self._parking.keep
        new = ParkingPass(claim, flow, lambda _: None, keep, lambda one: one.over.set())
        return new, lambda: threads().spawn(run)

    def pass_time(self, length):
        self._ahead += max(length, timedelta())
        while self.late and self.late[0][0] <= database.now():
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
    def _stopping(self, running, is_the_moment, meanwhile):
        def moment():
            if meanwhile and is_the_moment():
                off_thread(meanwhile)
            elif not meanwhile and (running.task.fenced or is_the_moment()):
                running.task.fenced = True
                raise Revoked

        def mortal(statement, *values):
            # The test process's own heartbeat shares this connection.
            is_others = "orphan" in statement or "resilience_tally" in statement
            # Every task of this process would wait for a checkpoint's write that is held up.
            is_others |= bool(meanwhile) and "INSERT INTO resilience_checkpoint" in statement
            if is_others or statement.lstrip().startswith("SELECT"):
                return self._execute(statement, *values)
            moment()
            rows = self._execute(statement, *values)
            moment()
            return rows

        with self._patch.context() as patch, contextlib.suppress(Revoked):
            patch.setattr(database.database(), "execute", mortal)
            yield

    def _post(self, path, order, cents):
        key = current().idempotency_key
        body = {"order": order, "cents": cents, "reference": key}
        fault = self.faults[0] if self.faults else None
        if self.needs_approval and path != "/undos" and (order, cents) not in self.approved:
            self.unapproved.append((order, cents))
        if fault == "late":
            self.faults.pop(0)
            self.late.append(
                (database.now() + timedelta(seconds=20), Request(path, body, key, None))
            )
            raise TimeoutError
        if fault == "read, then refused":
            self._http.get("/orders/kettle-1")
        self._http.post(path, json=body)
        if fault == "done, then refused":
            # With another client, as an SDK's own would be.
            urlopen(f"{self.shop.url}/receipts/{order}")

    def _tool(self, kind, name=None):
        @tool(
            name=name or kind,
            idempotent=kind == "idempotent",
            approval=self.needs_approval,
            key=(lambda order: order) if "keys" in self.features else None,
        )
        def send(order: str, cents: int) -> None:
            self._post(PATHS[kind], order, cents)

        @send.undo
        def take_back(_: None, order: str, cents: int) -> None:
            self._post("/undos", order, cents)

        if kind == "lookup":

            @send.lookup
            def matches() -> list[dict]:
                label = self._http.get(f"/labels/{current().idempotency_key}").json()["label"]
                return [label] if label else []

        return send
