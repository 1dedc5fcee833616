"""Tools of each kind, against the simulated shop."""

import itertools

from resilience import current, tool
from resilience.integrations.http import Http
from resilience.testing.shop import Fault
from tests.support import AT_ONCE

LANDS_THEN_HANGS_UP = Fault(acts=True, hangs_up=True)
NEVER_LANDS = Fault(hangs_up=True)
PATHS = {"idempotent": "/refunds", "lookup": "/labels", "plain": "/messages"}


def make_tool(shop, kind="plain", name="pay", undo=False, **options):
    http = Http(shop.url, verify=False)

    @tool(name=name, idempotent=kind == "idempotent", **{"backoff": AT_ONCE, **options})
    def pay(order: str, cents: int = 100) -> str:
        body = {"order": order, "cents": cents, "reference": current().idempotency_key}
        return http.post(PATHS[kind], json=body).json()["id"]

    if kind == "lookup":

        @pay.lookup
        def find() -> str | None:
            label = http.get(f"/labels/{current().idempotency_key}").json()["label"]
            return label and label["id"]

    if undo:

        @pay.undo(backoff=AT_ONCE)
        def take_back(receipt: str, order: str, cents: int) -> None:
            http.post("/undos", json={"order": order, "cents": cents, "receipt": receipt})

    return pay


def script(shop, *faults):
    """The next requests meet these faults, one each; None is a healthy one."""
    upcoming = itertools.chain(faults, itertools.repeat(None))
    shop.fault = lambda _: next(upcoming)


def happened(shop):
    """Such as ["a", "b", "-b"]: each order that was paid, and with a minus, taken back."""
    return [("-" if r.path == "/undos" else "") + r.body["order"] for r in shop.log]
