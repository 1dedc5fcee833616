"""Measure how often the shipped patterns diagnose labelled failures correctly, and how fast.

python -m benchmarks.diagnosis [--misses] [FILE.jsonl ...]
"""

import json
import statistics
import time
from pathlib import Path
from typing import Any

import click

from resilience.diagnosis.causes import Action, Symptoms
from resilience.diagnosis.library import shipped_patterns
from resilience.diagnosis.matching import Library
from resilience.diagnosis.patterns import Example

FOLDER = Path(__file__).parent / "failures"
_RETRIED_STATUSES = (408, 409, 429, *range(500, 600))


def milliseconds(library: Library, symptoms: Symptoms) -> float:
    """Return how long one diagnosis takes."""
    began = time.perf_counter()
    library.diagnose(symptoms)
    return (time.perf_counter() - began) * 1_000


def score(file: Path, *, show_misses: bool) -> None:
    """Print the accuracy and the speed of the patterns on one file of labelled failures."""
    lines: list[dict[str, Any]] = [json.loads(line) for line in file.read_bytes().splitlines()]
    failures = [Example.model_validate(line).symptoms() for line in lines]
    library = Library(shipped_patterns())
    first_sight = [milliseconds(library, symptoms) for symptoms in failures]
    again = [milliseconds(library, symptoms) for symptoms in failures]
    retries = causes = by_status = 0
    for line, symptoms in zip(lines, failures, strict=True):
        found = library.diagnose(symptoms)
        retry_is_right = (found.action is Action.RETRY) == line["retry_helps"]
        retries += retry_is_right
        causes += found.cause == line["cause"]
        by_status += (line["status"] in _RETRIED_STATUSES) == line["retry_helps"]
        if show_misses and not (retry_is_right and found.cause == line["cause"]):
            print(f"  {found.pattern or 'no pattern'}: {found.cause}, {found.action} for {line}")
    count = len(lines)
    print(
        f"{file.name}: {count} failures. Retry or not {retries / count:.1%}, cause "
        f"{causes / count:.1%} (retry by status alone {by_status / count:.1%})."
    )
    for label, times in (("first sight", first_sight), ("seen before", again)):
        median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        print(f"  ms a match, {label}: median {median:.3f}, p95 {slow:.3f}")


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--misses", is_flag=True, help="Print each failure that was misjudged.")
def main(files: list[Path], misses: bool) -> None:
    for file in files or sorted(FOLDER.glob("*.jsonl")):
        score(file, show_misses=misses)
    library = Library(shipped_patterns())
    large = Symptoms(message="error code: the rate of tokens, 500 times over. " * 22_000)
    print(
        f"{len(library.patterns)} patterns. 1 MB of message: {milliseconds(library, large):.2f} ms"
    )


if __name__ == "__main__":
    main()
