import json
import os
import subprocess
import sys
from contextlib import ExitStack

import click

from benchmarks.processes import private_store
from benchmarks.storm.ours import Ours
from benchmarks.storm.peer_engines import ENGINES
from benchmarks.storm.peers import Peer
from benchmarks.storm.running import Storm
from benchmarks.storm.weather import Weather

OURS, BARE = "ours", "no fallbacks"
SYSTEMS = (OURS, BARE, *ENGINES)
NEVER = ("lost", "wrong results", "duplicate effects")


def score(name: str, count: int, seed: int) -> dict[str, float]:
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(private_store())
        weather = Weather(seed)
        os.environ.update(weather.settings)
        system = Peer(stack, name) if name in ENGINES else Ours(stack, has_fallbacks=name == OURS)
        return Storm(system, weather, postgres, redis, count).run()


@click.command()
@click.option("--tasks", "count", default=2_400, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--only", type=click.Choice(SYSTEMS), help="Print its figures as JSON.")
def main(count: int, seed: int, only: str | None) -> None:
    if only:
        return print(json.dumps(score(only, count, seed)))
    # A process has one store.
    command = [sys.executable, "-m", "benchmarks.storm", f"--tasks={count}", f"--seed={seed}"]
    scores = {
        one: json.loads(subprocess.check_output([*command, "--only", one])) for one in SYSTEMS
    }
    print(f"{count:,} tasks".ljust(34) + "".join(f"{name:>14}" for name in scores))
    for figure in scores[OURS]:
        print(f"{figure:<34}" + "".join(f"{one[figure]:>14.5g}" for one in scores.values()))
    sys.exit(any(scores[name][figure] for name in (OURS, BARE) for figure in NEVER))


if __name__ == "__main__":
    main()
