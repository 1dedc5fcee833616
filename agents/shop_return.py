"""Handle a shop return: check the order and the stock, work out the refund, pay it, make a label.

It talks to the shop at SHOP_URL. The demo starts a simulated one, and so does
`python -m resilience.testing.shop`.
"""

import functools
import os
from urllib.parse import quote

from pydantic import BaseModel, Field

from resilience import NotDone, StateMachine, agent, current, parallel, saga, tool, workflow
from resilience.integrations.http import Http

NEEDS_APPROVAL_CENTS = 50_000
OPENED_SHARE = 0.85

orders = StateMachine("order", "delivered -> refunded")


class Order(BaseModel):
    id: str
    item: str
    cents: int
    status: str


class Refund(BaseModel):
    cents: int = Field(gt=0)
    why: str


class Receipt(BaseModel):
    id: str
    cents: int


class Label(BaseModel):
    id: str


class Return(BaseModel):
    receipt: Receipt
    label: Label


@functools.cache
def _client(url: str) -> Http:
    return Http(url)


def shop() -> Http:
    if "SHOP_URL" not in os.environ:
        raise NotDone("SHOP_URL is not set. `python -m resilience.testing.shop` prints one.")
    return _client(os.environ["SHOP_URL"])


@tool(read_only=True, dependency="shop", timeout=10)
def check_order(order_id: str) -> Order:
    return Order(**shop().get(f"/orders/{quote(order_id, safe='')}").json())


@tool(read_only=True, dependency="shop", timeout=10)
def check_stock(order_id: str) -> bool:
    """Whether the order's item is still sold, and so can go back on the shelf."""
    return bool(shop().get(f"/stock/{quote(order_id, safe='')}").json()["still_sold"])


@agent
def compute_refund(order: Order, opened: bool, still_sold: bool) -> Refund:
    if opened and still_sold:
        return Refund(cents=round(order.cents * OPENED_SHARE), why="Opened, to be sold as used.")
    return Refund(cents=order.cents, why="In full.")


@tool(
    dependency="payments",
    timeout=10,
    idempotent=True,
    key=lambda order_id: order_id,
    moves=orders.to("refunded", entity=lambda order_id: order_id),
    approval=lambda cents: cents > NEEDS_APPROVAL_CENTS,
)
def pay_refund(order_id: str, cents: int) -> Receipt:
    return Receipt(**shop().post("/refunds", json={"order": order_id, "cents": cents}).json())


@pay_refund.guard
def is_undisputed(order_id: str) -> bool:
    return check_order(order_id).status == "delivered"


@pay_refund.undo(idempotent=True)
def cancel_refund(receipt: Receipt) -> None:
    shop().post(f"/refunds/{receipt.id}/cancel")


@tool(dependency="carrier", timeout=10, key=lambda order_id: order_id)
def make_label(order_id: str) -> Label:
    wanted = {"order": order_id, "reference": current().idempotency_key}
    return Label(**shop().post("/labels", json=wanted).json())


@make_label.lookup
def find_label() -> Label | None:
    found = shop().get(f"/labels/{current().idempotency_key}").json()["label"]
    return Label(**found) if found else None


@make_label.undo
def void_label(label: Label) -> None:
    shop().post(f"/labels/{label.id}/void")


@workflow(team="shop")
def handle_return(order_id: str, opened: bool = False) -> Return:
    """Refund an order and make its return label. If the label fails, undo the refund."""
    order, still_sold = parallel(lambda: check_order(order_id), lambda: check_stock(order_id))
    refund = compute_refund(order, opened, still_sold)
    with saga():
        return Return(receipt=pay_refund(order.id, refund.cents), label=make_label(order.id))
