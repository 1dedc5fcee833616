"""Run the storm on each system, and print a table of the scores."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import click

from benchmarks.processes import private_store
from benchmarks.storm.faults import FaultyServices
from benchmarks.storm.ours import Ours
from benchmarks.storm.peer_engines import ENGINES
from benchmarks.storm.peers import Peer
from benchmarks.storm.runner import Storm

OURS, NO_FALLBACKS = "ours", "no fallbacks"
SYSTEMS = (OURS, NO_FALLBACKS, *ENGINES)
MUST_BE_ZERO = ("lost", "wrong results", "duplicate effects")


def score(name: str, count: int, seed: int) -> dict[str, float]:
    """Run the storm on one system, with new servers, and return its figures."""
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(private_store())
        services = FaultyServices(seed)
        os.environ.update(services.settings)
        system = Peer(stack, name) if name in ENGINES else Ours(stack, has_fallbacks=name == OURS)
        return Storm(system, services, postgres, redis, count).run()


@click.command()
@click.option("--tasks", "count", default=2_400, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--only", type=click.Choice(SYSTEMS), help="Print its figures as JSON.")
def main(count: int, seed: int, only: str | None) -> None:
    if only:
        return print(json.dumps(score(only, count, seed)))
    # Each system needs its own process, because a process can open only one store.
    command = [sys.executable, "-m", "benchmarks.storm", f"--tasks={count}", f"--seed={seed}"]
    scores = {
        one: json.loads(subprocess.check_output([*command, "--only", one])) for one in SYSTEMS
    }
    print(f"{count:,} tasks".ljust(34) + "".join(f"{name:>14}" for name in scores))
    for figure in scores[OURS]:
        print(f"{figure:<34}" + "".join(f"{one[figure]:>14.5g}" for one in scores.values()))
    sys.exit(any(scores[name][figure] for name in (OURS, NO_FALLBACKS) for figure in MUST_BE_ZERO))


if __name__ == "__main__":
    main()
