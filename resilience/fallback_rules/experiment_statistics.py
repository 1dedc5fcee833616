"""Compare two arms with intervals that stay valid however often one looks.

They come from the mixture sequential probability ratio test, with a normal prior on the difference.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from resilience.percentages import exact_percent, format_percent

# The false positive rates of the goal metric and the two guardrail metrics add up to 5%.
GOAL_ALPHA, GUARDRAIL_ALPHA = 0.04, 0.005
# The test is most sensitive to a difference of 4 points in a rate, or 0.2 standard deviations.
_RATE_PRIOR, _SPREAD_PRIOR = 0.04**2, 0.2**2
FEWEST_UNITS, _FEWEST_OF_EACH = 30, 10
_MISMATCH_ODDS, _MISMATCH_PRIOR = 1_000, 100


class Metric(StrEnum):
    """A measure on which an experiment compares its arms."""

    SUCCESS = "success"
    SATISFACTION = "satisfaction"
    LATENCY = "latency"
    COST = "cost"


RATES = (Metric.SUCCESS, Metric.SATISFACTION)


class ExperimentOutcome(StrEnum):
    """What an experiment's results show so far."""

    TOO_EARLY = "too_early"
    NO_DIFFERENCE = "no_difference"
    CANDIDATE_WINS = "candidate_wins"
    CONTROL_WINS = "control_wins"
    HARMFUL = "harmful"
    UNBALANCED = "unbalanced"
    # The candidate made a fallback fail, or made a rule on trial fire too often.
    BROKEN = "broken"


class Sample(NamedTuple):
    """One arm's values of one metric: their number, their sum and the sum of their squares."""

    size: int = 0
    total: float = 0.0
    squares: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.size

    @property
    def variance(self) -> float:
        return max(self.squares / self.size - self.mean**2, 0)


@dataclass(frozen=True)
class Comparison:
    """The two arms' means for one metric, with a confidence interval for their difference."""

    metric: Metric
    control_size: int
    candidate_size: int
    control: float | None
    candidate: float | None
    # The interval for the candidate's mean minus the control's. None until there is enough data.
    low: float | None = None
    high: float | None = None

    @property
    def direction(self) -> int:
        """The result's direction: 1 if the candidate is clearly better, -1 if worse, or else 0."""
        if self.low is None or self.high is None:
            return 0
        return ((self.low > 0) - (self.high < 0)) * (1 if self.metric in RATES else -1)


def half_width(variance: float, prior: float, alpha: float) -> float:
    """Return half the width of the confidence interval for a difference with this variance."""
    spread = variance * (variance + prior) / prior
    return math.sqrt(spread * math.log((variance + prior) / (variance * alpha**2)))


def compare(metric: Metric, control: Sample, candidate: Sample, alpha: float) -> Comparison:
    """Compare two arms on one metric. The result has no interval if there is too little data."""
    a, b = control, candidate
    observed = (metric, a.size, b.size, a.mean if a.size else None, b.mean if b.size else None)
    both = Sample(a.size + b.size, a.total + b.total, a.squares + b.squares)
    is_lopsided = metric in RATES and min(both.total, both.size - both.total) < _FEWEST_OF_EACH
    if min(a.size, b.size) < FEWEST_UNITS or is_lopsided or not both.variance:
        return Comparison(*observed)
    # The larger of two estimates: an arm with no failure yet would otherwise look certain.
    pooled = both.variance * (1 / a.size + 1 / b.size)
    variance = max(a.variance / a.size + b.variance / b.size, pooled)
    prior = _RATE_PRIOR if metric in RATES else _SPREAD_PRIOR * both.variance
    difference, half = b.mean - a.mean, half_width(variance, prior, alpha)
    # Two rates cannot differ by more than 100 points.
    most = 1.0 if metric in RATES else math.inf
    return Comparison(*observed, max(difference - half, -most), min(difference + half, most))


def is_unbalanced(control: int, candidate: int, share: float) -> bool:
    """Whether the arms' sizes are too far from the configured share to be chance.

    Like the intervals, this test stays valid however often it is run.
    """

    def log_beta(x: float, y: float) -> float:
        return math.lgamma(x) + math.lgamma(y) - math.lgamma(x + y)

    x, y = _MISMATCH_PRIOR * (1 - share), _MISMATCH_PRIOR * share
    as_set = control * math.log(1 - share) + candidate * math.log(share)
    return log_beta(x + control, y + candidate) - log_beta(x, y) - as_set >= math.log(
        _MISMATCH_ODDS
    )


@dataclass(frozen=True)
class ExperimentResults:
    """An experiment's results so far: its outcome, that outcome in words, and each comparison."""

    outcome: ExperimentOutcome
    verdict: str
    # The number of subjects or tasks in each arm.
    control_units: int
    candidate_units: int
    comparisons: list[Comparison]

    @property
    def rules_out_promotion(self) -> bool:
        return self.outcome in (ExperimentOutcome.HARMFUL, ExperimentOutcome.BROKEN)


def evaluate(
    goal: Metric,
    share: float,
    units: tuple[int, int],
    samples: Mapping[Metric, tuple[Sample, Sample]],
) -> ExperimentResults:
    """Decide an experiment's outcome from its samples.

    `goal` is the metric that it aims to improve. `units` and each pair in `samples` have the
    control arm first and the candidate second.
    """
    by_metric = {metric: compare(metric, *arms, GOAL_ALPHA) for metric, arms in samples.items()}
    guardrails = (
        compare(metric, *samples[metric], GUARDRAIL_ALPHA) for metric in RATES if metric in samples
    )
    on_goal = by_metric[goal]
    # Report harm even when the split is unbalanced, because a broken arm is a likely cause of that.
    if harm := next((one for one in guardrails if one.direction < 0), None):
        # The guardrail's wider interval decides, but the verdict quotes the one that is reported.
        reported = _describe(by_metric[harm.metric])
        outcome, verdict = ExperimentOutcome.HARMFUL, f"The candidate harms {reported}"
    elif is_unbalanced(*units, share):
        actual = format_percent(units[1] / sum(units), beside=share)
        got = f"The candidate has {actual} of the traffic, not {exact_percent(share)}"
        outcome, verdict = (
            ExperimentOutcome.UNBALANCED,
            f"{got}. Do not trust the results until you know why.",
        )
    elif on_goal.direction > 0:
        outcome, verdict = (
            ExperimentOutcome.CANDIDATE_WINS,
            f"The candidate wins on {_describe(on_goal)}",
        )
        if worse := [metric for metric, one in by_metric.items() if one.direction < 0]:
            verdict += f" But it is worse on {' and '.join(worse)}."
    elif on_goal.direction < 0:
        outcome, verdict = (
            ExperimentOutcome.CONTROL_WINS,
            f"The present settings win on {_describe(on_goal)}",
        )
    elif on_goal.low is None:
        outcome, verdict = ExperimentOutcome.TOO_EARLY, f"It is too early to compare {goal}."
    else:
        outcome, verdict = (
            ExperimentOutcome.NO_DIFFERENCE,
            f"No difference shows yet in {_describe(on_goal)}",
        )
    return ExperimentResults(outcome, verdict, *units, list(by_metric.values()))


def format_metric(metric: str, value: float | None, *, signed: bool = False) -> str:
    """Format a metric's value for display, or with `signed`, a difference between two values."""
    if value is None:
        return "none"
    sign = "+" * signed
    if metric in RATES:
        return f"{value * 100:+.1f} points" if signed else format_percent(value)
    return f"{value:{sign},.3f} s" if metric == Metric.LATENCY else f"{value:{sign}.4g}"


def _describe(one: Comparison) -> str:
    low, high = (format_metric(one.metric, end, signed=True) for end in (one.low, one.high))
    ours, theirs = format_metric(one.metric, one.candidate), format_metric(one.metric, one.control)
    arms = f"{ours} for the candidate, against {theirs}"
    return f"{one.metric}: {arms}. The difference is between {low} and {high}."
