"""The pure decisions behind a response to a failure."""

import itertools
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resilience.dependencies import breakers
from resilience.dependencies.breakers import BreakerState, Condition, Limits
from resilience.diagnosis.causes import Action
from resilience.diagnosis.symptoms import seconds_to_wait, status_in
from resilience.engine.recovery.decision import Options, decide

pytestmark = pytest.mark.only_on("sqlite")


@given(st.sampled_from(Action), st.builds(Options, *[st.booleans()] * 5))
def test_a_decision_is_possible_and_never_bolder_than_the_diagnosis(wanted, means):
    action = decide(wanted, means)
    assert action in (Action.FAIL, Action.HOLD) or getattr(means, action)
    assert action in (wanted, Action.FALLBACK, Action.SKIP, Action.FAIL)
    if wanted in (Action.FAIL, Action.HOLD, Action.REPLAY_UPSTREAM):
        assert action in (wanted, Action.FAIL)
    if action in (Action.RETRY, Action.REPAIR):
        assert means.retry


@given(
    st.builds(
        Limits,
        rate=st.sampled_from([None, 2]),
        concurrency=st.sampled_from([None, 3]),
        opens_after=st.just(2),
    ),
    st.lists(
        st.tuples(
            st.sampled_from(["call"] * 3 + ["fail"] * 3 + ["succeed"]),
            st.integers(0, 9),
            st.sampled_from([0, 0, 0.1, 2]),
        ),
        min_size=30,
        max_size=80,
    ),
)
def test_whatever_the_order_of_calls_the_limits_hold_and_an_open_breaker_lets_one_through(
    limits, events
):
    condition, now, flying, turns = Condition(limits), 100.0, [], []
    for event, pick, pause in events:
        now += pause
        worker = "ab"[pick % 2]
        if event == "call":
            was_open, seated = condition.is_open, sum(name == worker for name, *_ in flying)
            condition, admission = breakers.admit(
                condition, now, breakers.Caller(worker, seated, 10_000)
            )
            if not admission.obstacle:
                assert admission.is_probe == was_open
                flying.append((worker, now, admission.is_probe))
                turns.append(admission.call_at)
        elif flying:
            worker, began, is_probe = flying.pop(pick % len(flying))
            was_open = condition.is_open
            if event == "fail":
                condition = breakers.after_outage(condition, now, began, 0, is_probe=is_probe)
            else:
                condition = breakers.after_success(condition, now, is_probe=is_probe)
            assert condition.is_open or not was_open or (is_probe and event == "succeed")
            if limits.concurrency:
                condition = condition.with_calls(worker, sum(name == worker for name, *_ in flying))
        assert sum(is_probe for *_, is_probe in flying) <= 1
        assert len(flying) <= (limits.concurrency or len(flying))
    if limits.rate:
        assert all(later - earlier > 0.499 for earlier, later in itertools.pairwise(turns))


def test_probes_slow_down_and_waiting_tasks_are_released_in_growing_numbers():
    condition, now, pauses = Condition(Limits(opens_after=1, probe_every=8)), 100.0, []
    for turn in range(6):
        condition = breakers.after_outage(condition, now, now, 0, is_probe=turn > 0)
        assert (condition.state(now), breakers.release(condition, now)[1]) == (BreakerState.OPEN, 0)
        pauses.append(condition.probe_at - now)
        now = condition.probe_at
    assert pauses == [1, 2, 4, 8, 8, 8]
    assert breakers.release(condition, now)[1] == 1
    condition, released = breakers.after_success(condition, now, is_probe=True), []
    for turn in range(8):
        condition, count = breakers.release(condition, now + turn / 4)
        released.append(count)
    assert released == [2, 0, 4, 0, 8, 0, 16, 0]


def test_healthy_traffic_earns_retries():
    def wait_after(first_attempts):
        condition = Condition()
        for _ in range(1_000):
            condition, turn = breakers.pace_retry(condition, 100, first_attempts)
        return turn - 100

    assert wait_after(0) == pytest.approx(90)
    assert wait_after(5) <= 0


@pytest.mark.parametrize(
    ("headers", "text", "seconds"),
    [
        ({"retry-after": "Tue, 01 Jan 2030 00:00:42 GMT"}, "", 42),
        ({"retry-after": "nan"}, "", None),
        ({"retry-after": "soon"}, "try again in 250ms.", 0.25),
        ({}, "Please retry after 7 seconds", 7),
        ({}, "try again in 2 minutes", 120),
        ({}, "try again later", None),
    ],
)
def test_the_wait_that_a_service_asks_for_is_read(headers, text, seconds):
    assert seconds_to_wait(headers, text, datetime(2030, 1, 1, tzinfo=UTC)) == seconds


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("error code: 429 - no", 429),
        ("503 unavailable", 503),
        ("it has 500 rows", None),
        ("code: 4001", None),
    ],
)
def test_a_status_is_read_from_text_only_where_it_is_one(text, status):
    assert status_in(text) == status
