import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resilience.slos import objectives
from resilience.slos.objectives import BURN_RULES, Share, TargetSpec
from resilience.trace_context import parse_parent

TRACE, SPAN = "ab" * 16, "cd" * 8


@given(st.lists(st.floats(1e-4, 1e6), min_size=1), st.sampled_from([0.5, 0.95]))
def test_a_percentile_is_within_two_percent_and_a_count_under_a_limit_is_exact(values, share):
    found = [objectives.bucket_of(one) for one in values]
    buckets = {one: found.count(one) for one in found}
    exact = sorted(values)[math.ceil(round(share * len(values), 9)) - 1]
    assert objectives.percentile(buckets, share) == pytest.approx(exact, 0.02)
    for limit in (0.25, 7.5, 8, 120):
        assert objectives.count_within(buckets, limit) == sum(one <= limit for one in values)


@given(st.floats(0.01, 0.99999), st.integers(1, 90), st.sampled_from(BURN_RULES))
def test_each_burn_rule_can_fire_for_any_target_and_none_does_while_it_is_met(target, days, rule):
    spec, dead, healthy = (
        TargetSpec(target, days),
        Share(0, 20),
        Share(math.ceil(target * 1e6), 10**6),
    )
    assert rule.fires(spec, dead, dead)
    assert not rule.fires(spec, healthy, healthy)
    assert not rule.fires(spec, dead, healthy)
    assert not rule.fires(spec, Share(0, 19), Share(0, 19))


def test_a_tight_target_gets_the_usual_thresholds():
    assert [rule.threshold(TargetSpec(0.999)) for rule in BURN_RULES] == [14.4, 6, 1]


@pytest.mark.parametrize(
    "header",
    ["", "x", f"00-{'0' * 32}-{SPAN}-01", f"00-{TRACE}-{'0' * 16}-01", f"ff-{TRACE}-{SPAN}-01"],
)
def test_a_traceparent_that_is_not_valid_is_ignored(header):
    assert parse_parent(header) is None
    assert parse_parent(f"01-{TRACE}-{SPAN}-03-more") == (TRACE, SPAN, True)
