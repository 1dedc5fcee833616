import random

import pytest

from benchmarks.peeking import simulate
from resilience.fallback_rules.experiment_statistics import (
    ExperimentOutcome,
    Metric,
    Sample,
    compare,
    evaluate,
    format_metric,
    half_width,
    is_unbalanced,
)

pytestmark = pytest.mark.only_on("sqlite")

UNDECIDED = (ExperimentOutcome.TOO_EARLY, ExperimentOutcome.NO_DIFFERENCE)


def test_the_interval_is_the_published_one():
    variance = 0.10 * 0.90 / 2_000 + 0.13 * 0.87 / 2_000
    assert half_width(variance, 0.0004, 0.05) == pytest.approx(0.031085, abs=1e-6)


def test_equal_arms_seldom_have_a_winner_however_often_one_looks():
    chance = random.Random(1)
    outcomes = [simulate(chance, (0.8, 0.8), 50)[0] for _ in range(1_000)]
    assert sum(outcome not in UNDECIDED for outcome in outcomes) <= 50


def test_a_gain_of_five_points_is_found():
    chance = random.Random(2)
    outcomes = [simulate(chance, (0.8, 0.85), 400)[0] for _ in range(50)]
    assert outcomes.count(ExperimentOutcome.CANDIDATE_WINS) >= 47


def test_less_latency_is_better():
    slow, quick = Sample(500, 1_000, 2_500), Sample(500, 500, 1_000)
    assert [
        compare(Metric.LATENCY, *arms, 0.05).direction for arms in ((slow, quick), (quick, slow))
    ] == [1, -1]


def test_a_verdict_quotes_the_reported_range_and_that_range_is_possible():
    arms = (Sample(60, 60, 60), Sample(60, 0, 0))
    results = evaluate(Metric.SUCCESS, 0.5, (60, 60), {Metric.SUCCESS: arms})
    [success] = results.comparisons
    assert (results.outcome, success.low) == (ExperimentOutcome.HARMFUL, -1)
    high = format_metric(Metric.SUCCESS, success.high, signed=True)
    assert results.verdict.endswith(f"between -100.0 points and {high}.")


def test_a_split_that_is_off_is_noticed():
    assert not is_unbalanced(8_950, 1_050, 0.1)
    assert is_unbalanced(9_200, 800, 0.1)
