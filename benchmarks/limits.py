"""Measure what each documented limit costs, and how soon one more than the limit is refused.

Each case runs in its own process, which is killed if it exceeds the cap on memory or time.
"""

import json
import pkgutil
import resource
import sys
import time
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any

import httpx
import psutil

from benchmarks.workloads import seconds
from resilience import File, InvalidValue, ResilienceError, agent, emit, limits, parallel, workflow
from resilience.archive.search_syntax import parse_tests
from resilience.db.setup import configure_django, open_store
from resilience.integrations.llm.settings import all_models
from resilience.liveness import STALL_SECONDS

_MOST_BYTES = 1024**3
_MOST_SECONDS = 150
# For the other columns of a checkpoint in an export.
_ROW_BYTES = 1_000


@agent(attempts=1)
def text_of(size: int) -> str:
    return "x" * (size - len('""'))


@agent(attempts=1)
def nested(depth: int) -> Any:
    return reduce(lambda inner, _: [inner], range(depth), 0)  # type: ignore[arg-type, return-value]


@agent(attempts=1)
def inside(depth: int) -> int:
    return inside(depth - 1) if depth > 1 else 0


@agent
def judge(number: int) -> int:
    return number


judge.fallback_table("rules")


@workflow
def descend(depth: int) -> int:
    return descend(depth - 1) if depth else 0


_WORK: dict[str, Callable[[int], object]] = {
    "output": text_of,
    "nesting": nested,
    "inside": inside,
    "steps": lambda count: judge.map(range(count)),
    "branches": lambda count: parallel(*[partial(time.sleep, 0.1)] * count, limit=count),
    "event": lambda size: emit("x" * (size - len('""'))),
    "megabytes": lambda count: sum(len(text_of(2**20 - _ROW_BYTES)) for _ in range(count)),
    # Sleep a second less or more than the limit, because a worker checks it twice a second.
    "stall": lambda length: time.sleep(length - (length == STALL_SECONDS)),
    "events": lambda count: list(map(emit, range(count))),
}


@workflow
def attempt(work: str, size: int) -> None:
    _WORK[work](size)


def file_of(size: int) -> None:
    with NamedTemporaryFile() as file:
        file.truncate(size)
        File.from_path(file.name)


def settings_of(size: int) -> None:
    path = Path("resilience.toml")
    path.write_text("#" * size)
    all_models()


def operate(name: str, *arguments: Any, **options: Any) -> Any:
    """Call an operation as the local user. `name` is `module:function`, inside `resilience`."""
    from resilience.access.actors import Actor

    return pkgutil.resolve_name(f"resilience.{name}")(Actor.local(), *arguments, **options)


def patterns(count: int, size: int = 0, **fields: Any) -> None:
    listed = [
        {"name": f"own.p{n}", "keywords": f"word{n}", "cause": "bug", **fields}
        for n in range(count)
    ]
    operate(
        "diagnosis.pattern_editing:import_patterns", json.dumps(listed).ljust(size), dry_run=True
    )


def all_patterns(count: int) -> None:
    from resilience.db.models import FailurePattern

    patterns(count - FailurePattern.objects.count())


def table(rows: int, length: int = 0) -> None:
    when = "number == 1 &&" + "true".rjust(length - len("number == 1 &&"))
    listed = [{"name": f"rule {n}", "when": when, "then": n} for n in range(rows)]
    operate("fallback_rules.rule_editing:change_rule", "judge", "rules", {"rows": listed})


def schedules(count: int) -> None:
    from resilience.db.models import Schedule

    save = partial(
        operate,
        "workflows.schedules:save_schedule",
        workflow="descend",
        cron="0 0 1 1 *",
        input={"depth": 0},
    )
    Schedule.objects.all().delete()
    save("first")
    first = Schedule.objects.values().get()
    Schedule.objects.bulk_create(
        Schedule(**first | {"id": None, "name": f"s{n}"}) for n in range(count - 2)
    )
    save("last")


def destinations(count: int) -> None:
    """Add alert destinations. Nothing is sent to them, because this process runs no outbox."""
    for number in range(len(operate("alerts.destinations:list_destinations")), count):
        operate("alerts.destinations:add_destination", f"hook{number}", "http://127.0.0.1/")


def export(megabytes: int) -> None:
    from resilience.archive.export_format import check_export
    from resilience.db.models import Task

    attempt.run("megabytes", megabytes)
    file = operate("archive.task_export:export_task", Task.objects.latest("id").pk)
    if faults := check_export(file, operate("archive.signing_keys:list_keys")[0].public_key).faults:
        sys.exit(faults[0])


def post(path: str, size: int) -> None:
    from console.server import WebServer

    (server := WebServer("127.0.0.1", 0)).start()
    answer = httpx.post(
        f"{server.address}/api/v1/{path}",
        content=b'{"status": 429}'.ljust(size),
        timeout=None,
        headers={
            "Authorization": f"Bearer {operate('access.tokens:create_token', 'operator', 'limit')}"
        },
    )
    server.stop()
    server.thread.join()
    if answer.is_error:
        raise InvalidValue(answer.json()["error"]["message"])


CASES: dict[str, tuple[int, Callable[[int], object]]] = {
    "bytes of an output": (limits.VALUE_BYTES, partial(attempt.run, "output")),
    "levels of a value": (limits.VALUE_NESTING, partial(attempt.run, "nesting")),
    "bytes of a file": (limits.FILE_BYTES, file_of),
    "steps in a task": (limits.STEPS_PER_TASK, partial(attempt.run, "steps")),
    "steps inside steps": (limits.STEP_NESTING, partial(attempt.run, "inside")),
    "children inside children": (limits.CHILD_NESTING, descend.run),
    "branches at once": (limits.BRANCHES_AT_ONCE, partial(attempt.run, "branches")),
    "characters of a key": (limits.KEY_LENGTH, lambda n: descend.options(key="k" * n).run(0)),
    "bytes of an event": (limits.EVENT_BYTES, partial(attempt.run, "event")),
    "events in a pass": (limits.EVENTS_PER_PASS, partial(attempt.run, "events")),
    "patterns": (limits.PATTERNS, all_patterns),
    "bytes of a file of patterns": (limits.PATTERN_FILE_BYTES, partial(patterns, 1)),
    "values in a pattern's list": (
        limits.PATTERN_VALUES,
        lambda n: patterns(1, codes=list(map(str, range(n)))),
    ),
    "characters of a regex": (limits.REGEX_LENGTH, lambda n: patterns(1, regex="a" * n)),
    "rules in a table": (limits.TABLE_ROWS, table),
    "characters of a condition": (limits.CONDITION_LENGTH, partial(table, 1)),
    "bytes of the models' settings": (1024**2, settings_of),
    "schedules": (limits.SCHEDULES, schedules),
    "destinations": (limits.DESTINATIONS, destinations),
    "MiB of an export": (limits.EXPORT_BYTES // 2**20, export),
    "bytes of a request": (limits.VALUE_BYTES, partial(post, "classify/")),
    "bytes of a file over REST": (limits.FILE_BYTES, partial(post, "files/?name=large")),
    "seconds of a workflow's own code": (int(STALL_SECONDS), partial(attempt.run, "stall")),
    "fields in a search": (limits.FIELD_TESTS, lambda n: parse_tests(" and ".join(["a < 1"] * n))),
}


def try_case(name: str) -> None:
    """Run one case at its limit and then past it, and print the time and memory that it took."""
    configure_django("console.settings")
    open_store()
    descend.run(0)
    limit, work = CASES[name]
    took, began = seconds(partial(work, limit)), time.perf_counter()
    try:
        work(limit + 1)
    except ResilienceError as refusal:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        refused = f"refused in {time.perf_counter() - began:.2f} s: {str(refusal)[:110]}"
        print(f"{f'{limit:,} {name}':<42}{took:>6.2f} s{peak:>6.0f} MB; one more is {refused}")
    else:
        sys.exit(f"{limit + 1:,} {name} were not refused.")


def is_within_the_caps(name: str, folder: str) -> bool:
    """Run one case in a new process, and return whether it succeeded within the caps."""
    ends = time.monotonic() + _MOST_SECONDS
    with psutil.Popen([sys.executable, "-m", "benchmarks.limits", name], cwd=folder) as process:
        while process.poll() is None:
            if process.memory_info().rss > _MOST_BYTES or time.monotonic() > ends:
                print(f"This case exceeded the cap on memory or time: {name}.")
                process.kill()
            time.sleep(0.02)
        return not process.returncode


def main() -> None:
    with TemporaryDirectory() as folder:
        failed = [name for name in CASES if not is_within_the_caps(name, folder)]
    sys.exit(", ".join(failed) or 0)


if __name__ == "__main__":
    try_case(sys.argv[1]) if sys.argv[1:] else main()
