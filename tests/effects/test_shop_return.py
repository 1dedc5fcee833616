import httpx
import pytest
from shop_return import handle_return

from resilience import TaskFailed
from resilience.testing.shop import Fault
from tests.effects.target import LANDS_THEN_HANGS_UP, script
from tests.support import Local, answer, eventually


def paths(shop):
    return [request.path for request in shop.log]


def test_an_order_is_refunded_once_through_lost_answers_and_a_second_task(shop):
    script(shop, LANDS_THEN_HANGS_UP, None, LANDS_THEN_HANGS_UP)
    first = handle_return.run("kettle-1", opened=True)
    assert (first.receipt.cents, paths(shop)) == (4_165, ["/refunds", "/labels"])
    assert handle_return.run("kettle-1", opened=True) == first
    assert len(paths(shop)) == 2


def test_a_large_refund_waits_for_approval_and_its_guard_sees_a_later_dispute(shop):
    task = Local(handle_return, "bicycle-1").run_in_background()
    shop.disputed.add("bicycle-1")
    answer(task, "approve")
    with pytest.raises(TaskFailed, match="guard refused"):
        task.run()
    assert paths(shop) == []


def test_a_refund_is_taken_back_when_there_can_be_no_label(shop):
    with pytest.raises(TaskFailed, match="dangerous_goods"):
        handle_return.run("battery-1")
    assert paths(shop) == ["/refunds", "/refunds/refund_1/cancel"]


def test_the_simulated_shop_follows_stripes_rules_for_keys(shop):
    def post(key, cents=1, **options):
        headers = {"Idempotency-Key": key}
        return httpx.post(f"{shop.url}/refunds", json={"cents": cents}, headers=headers, **options)

    script(
        shop, Fault(429), None, None, None, Fault(500, acts=True), None, Fault(acts=True, delay=60)
    )
    assert [post("a").status_code, post("a", 0).status_code, post("a").status_code] == [
        429,
        400,
        200,
    ]
    assert post("a", 2).json()["error"]["code"] == "idempotency_error"
    assert [post("b").status_code, post("b").status_code] == [500, 500]
    with pytest.raises(httpx.ReadTimeout):
        post("c", timeout=httpx.Timeout(30, read=0.3))
    eventually(lambda: "c" in shop._by_key)
    assert post("c").status_code == 409
    assert len(shop.log) == 2
