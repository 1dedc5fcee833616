"""Simulate experiments that are read after every batch, and count their verdicts."""

import random
import statistics

from resilience.fallback_rules.experiment_statistics import (
    ExperimentOutcome,
    Metric,
    Sample,
    evaluate,
)

_VERDICTS = (
    ExperimentOutcome.CANDIDATE_WINS,
    ExperimentOutcome.CONTROL_WINS,
    ExperimentOutcome.HARMFUL,
)
BATCH = 100


def simulate(
    rng: random.Random, rates: tuple[float, float], batches: int, share: float = 0.1
) -> tuple[ExperimentOutcome, int]:
    """Return an experiment's first verdict, and how many tasks it took.

    `rates` are the success rates of the control and the candidate. Satisfaction is 90% in both.
    """
    sizes, succeeded, accepted = [0, 0], [0, 0], [0, 0]
    for batch in range(1, batches + 1):
        for _ in range(BATCH):
            arm = rng.random() < share
            sizes[arm] += 1
            succeeded[arm] += rng.random() < rates[arm]
            accepted[arm] += rng.random() < 0.9
        samples = {
            metric: (Sample(sizes[0], good[0], good[0]), Sample(sizes[1], good[1], good[1]))
            for metric, good in ((Metric.SUCCESS, succeeded), (Metric.SATISFACTION, accepted))
        }
        outcome = evaluate(Metric.SUCCESS, share, (sizes[0], sizes[1]), samples).outcome
        if outcome in _VERDICTS:
            return outcome, batch * BATCH
    return outcome, batches * BATCH


def main() -> None:
    rng = random.Random(1)
    print(f"\n1,000 experiments of up to 30,000 tasks, 10% on the candidate, read every {BATCH}")
    for rates in ((0.8, 0.8), (0.99, 0.99), (0.8, 0.85)):
        runs = [simulate(rng, rates, 300) for _ in range(1_000)]
        took = [tasks for outcome, tasks in runs if outcome in _VERDICTS]
        won = sum(outcome is ExperimentOutcome.CANDIDATE_WINS for outcome, _ in runs)
        when = f", after a median of {statistics.median(took):,.0f} tasks" if took else ""
        arms = f"{rates[0]:.0%} against {rates[1]:.0%}"
        print(f"  {arms}: {len(took)} verdicts, {won} for the candidate{when}")


if __name__ == "__main__":
    main()
