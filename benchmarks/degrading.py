"""Measure what fallbacks cost, how soon a new level takes effect, and an outage of quotes."""

import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.processes import running
from benchmarks.workflows import chain, guarded_chain, report_level
from benchmarks.workloads import seconds
from console import folders
from resilience.db.setup import open_store
from resilience.fallback_rules import decision_tables
from resilience.fallback_rules.rules import Row
from resilience.testing.models import ModelServer
from resilience.testing.shop import Shop

WORKERS, CHANGES, BRIEFS = 4, 100, 2_000
_APPS = ("--app", "benchmarks.workflows", "--app", str(folders.AGENTS / "market_brief.py"))


def costs() -> None:
    """Time a large decision table, and a healthy step with and without a fallback."""
    rows = [
        Row(
            name=str(n),
            when=f"loan.score >= {700 + n} && loan.kind == 'car' && loan.amount < 5000",
            then=n,
        )
        for n in range(100)
    ]
    loan = {"loan": {"score": 600, "kind": "car", "amount": 100, "note": "x" * 1_000}}
    took = statistics.median(
        seconds(lambda: decision_tables.first_match(rows, loan)) for _ in range(200)
    )
    print(f"  A table of 100 rules, of which none matches: {took * 1_000:.2f} ms")
    rounds = [
        (seconds(lambda: chain.run(500)), seconds(lambda: guarded_chain.run(500))) for _ in range(9)
    ]
    plain, guarded = (statistics.median(column) * 2 for column in zip(*rounds, strict=True))
    print(f"  A healthy step: {plain:.3f} ms with no fallback, {guarded:.3f} ms with one")


def propagation() -> None:
    """Time how long a change of an agent's level takes to reach every worker."""
    from resilience.access.actors import Actor
    from resilience.fallback_rules.rule_editing import set_level

    delays = []
    for level in itertools.islice(itertools.cycle(["path", "auto"]), CHANGES):
        set_level(Actor.local(), "which_level", level)
        changed_at, obeyed = time.monotonic(), dict[int, float]()
        while len(obeyed) < WORKERS:
            for task in [report_level.start() for _ in range(WORKERS)]:
                worker, found = task.result(30)
                if found == level:
                    obeyed.setdefault(worker, time.monotonic() - changed_at)
        delays.append(max(obeyed.values()))
    delays.sort()
    median, p99 = statistics.median(delays), delays[int(CHANGES * 0.99) - 1]
    print(f"  Until all {WORKERS} workers have run a task at a new level, over {CHANGES} changes:")
    print(f"    median {median:.2f} s, p99 {p99:.2f} s, worst {delays[-1]:.2f} s")


def briefs(shop: Shop) -> None:
    """Run market briefs while the quote service is down, and count which fallbacks answered."""
    sys.path.append(str(folders.AGENTS))
    from market_brief import market_brief

    from resilience.db.models import Task
    from resilience.repair.redo_degraded import degradations_of

    symbols = ["".join(letters) for letters in itertools.product("ABCDE", repeat=3)][:100]
    for task in [market_brief.start(symbol, ["News."]) for symbol in symbols[:50]]:
        task.result(60)
    time.sleep(1)
    shop.quotes_are_down, began = True, time.monotonic()
    ids = [market_brief.start(symbols[n % 100], ["News."]).id for n in range(BRIEFS)]
    tasks = Task.objects.filter(id__gte=ids[0], workflow="market_brief")
    while tasks.filter(ended_at=None).exists() and time.monotonic() < began + 180:
        time.sleep(0.2)
    took = time.monotonic() - began
    outcomes = Counter(
        (task.status, next((one.rule for one in degradations_of(task)), "not degraded"))
        for task in tasks
    )
    print(f"  {BRIEFS:,} briefs with the quotes down, half on shares seen before: {dict(outcomes)}")
    print(f"    in {took:.0f} s")


def main() -> None:
    open_store()
    print("\nFallbacks")
    costs()
    with (
        Shop() as shop,
        ModelServer() as model,
        tempfile.TemporaryDirectory() as folder,
        contextlib.ExitStack() as stack,
    ):
        model.when("", "All is calm.")
        settings = Path(folder) / "resilience.toml"
        settings.write_text(f'[models.large]\nmodel = "simulated"\nbase_url = "{model.base_url}"')
        os.environ.update(SHOP_URL=shop.url, RESILIENCE_MODELS=str(settings))
        for _ in range(WORKERS):
            stack.enter_context(
                running("-m", "console", "worker", *_APPS, stderr=subprocess.DEVNULL)
            )
        propagation()
        briefs(shop)


if __name__ == "__main__":
    main()
