import threading
from dataclasses import dataclass, field

import httpx
import pytest

from resilience.integrations.frameworks.shared_context import Snapshot


class Cart:
    def __init__(self):
        self.items, self.total = [], 0


@dataclass
class Context:
    name: str = "ann"
    cart: Cart = field(default_factory=Cart)
    carts: list = field(default_factory=lambda: [Cart()])
    client: object = field(default_factory=lambda: httpx.Client(verify=False))
    _cache: dict = field(default_factory=dict)


def shop(context):
    context.name, context.cart.total, context.cart.coupon = "bo", 5, "TEA"
    context.cart.items.append(("tea", 1))
    context.client.max_redirects, context._cache["a"] = 1, threading.Lock()


def test_changes_are_made_again_on_another_copy_and_can_be_taken_back():
    first, second = Context(), Context()
    before, items = Snapshot(first), second.cart.items
    shop(first)
    changed, lost = before.changes()
    assert (sorted(changed), lost) == (["cart.coupon", "cart.items", "cart.total", "name"], [])
    Snapshot(second).apply(changed)
    assert (second.name, vars(second.cart), items) == ("bo", vars(first.cart), [("tea", 1)])
    assert Snapshot(second).digest == Snapshot(first).digest != before.digest
    before.restore()
    assert (first.name, vars(first.cart)) == ("ann", vars(Cart()))


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda context: context.carts.append(Cart()), "carts"),
        (lambda context: setattr(context, "client", object()), "client"),
        (lambda context: delattr(context.cart, "total"), "cart.total"),
    ],
)
def test_a_change_that_cannot_be_stored_is_named(change, name):
    before = Snapshot(context := Context())
    change(context)
    assert before.changes() == ({}, [name])


@pytest.mark.parametrize("make", [list, set, dict])
def test_a_bare_collection_is_a_context_too(make):
    first, second = make(), make()
    before = Snapshot(first)
    first.update({"a.b": 1}) if make is not list else first.append(1)
    Snapshot(second).apply(before.changes()[0])
    assert (second, before.can_change) == (first, True)
