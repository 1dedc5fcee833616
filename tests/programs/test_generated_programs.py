"""A generated program does the same as plain Python, and as a task that is killed at every write.

`PROGRAM_ROUNDS` makes the search longer, and `PROGRAM_SEED` changes where it searches.
"""

import itertools
import json
import os
import subprocess
import sys
from collections import Counter, defaultdict

import pytest

from tests.programs.generator import KINDS, Program
from tests.support import ROOT, embedded_in, environment, run

pytestmark = [pytest.mark.only_on("sqlite"), pytest.mark.slow]

ROUNDS = int(os.environ.get("PROGRAM_ROUNDS", 1))
SEED = int(os.environ.get("PROGRAM_SEED", 0))
PER_ROUND = 48
MOST_NOTES = 60 if ROUNDS == 1 else 200
MOST_WORKERS = 5 * MOST_NOTES

SERVE = """
from resilience.db.setup import configure_django
configure_django()
from tests.programs.mortal_worker import serve
serve()
"""
RUN_PLAINLY = """
import importlib, sys
from tests.programs.world import world
world.open(sys.argv[1])
programs = importlib.import_module(sys.argv[2])
for name in sys.argv[3:]:
    getattr(programs, name)(name)
assert "resilience" not in sys.modules
"""


class Runs:
    """Runs programs both ways. The workers come in turn from processes with two hash seeds."""

    def __init__(self, folder, parents, env):
        self._folder, self._parents, self._env = folder, itertools.cycle(parents), env
        self._numbers = itertools.count()

    def faults(self, programs, most_writes=1, without=None):
        """Return what differs, by program."""
        module, names = f"programs_{next(self._numbers)}", [one.name for one in programs]
        sources = ["from tests.programs.world import *", *(one.source for one in programs)]
        (self._folder / f"{module}.py").write_text("\n\n".join(sources))
        plain, durable = (self._folder / f"{module}-{way}" for way in ("plain", "durable"))
        plain.mkdir()
        durable.mkdir()
        env = self._env | {"PLAIN_PYTHON": 1}
        run(sys.executable, "-c", RUN_PLAINLY, plain, module, *names, env=env)
        expected = Logs(plain)
        # The longest program decides how many workers are needed.
        programs = [one for one in programs if len(expected.traces[one.name]) <= MOST_NOTES]
        self._ask(module, "start", [one.name for one in programs])
        self.kills, self.programs = 0, programs
        for _ in range(MOST_WORKERS):
            said = self._ask(module, "live", str(durable), most_writes, without)
            self.kills += said["killed"]
            if said["tasks"]:
                break
        else:
            pytest.fail("The tasks never came to an end.")
        endings = {name: ending for name, *ending in said["tasks"]}
        found = Logs(durable)
        faults = {
            one.name: [*compare(one, expected, found, *endings[one.name])] for one in programs
        }
        faults["log"] = (durable / "log").read_text().splitlines()
        return {name: some for name, some in faults.items() if some}

    def _ask(self, *request):
        parent = next(self._parents)
        print(json.dumps(request), file=parent.stdin, flush=True)
        said = json.loads(parent.stdout.readline())
        assert not said or "error" not in said, said["error"]
        return said


class Logs:
    """By program: what its code saw and which steps ran, and what the target did."""

    def __init__(self, folder):
        self.traces, self.effects = defaultdict(list), defaultdict(Counter)
        for line in map(json.loads, (folder / "trace").read_text().splitlines()):
            self.traces[line[1].partition("/")[0]].append(line)
        for label, what, _ in map(json.loads, (folder / "target").read_text().splitlines()):
            self.effects[label.partition("/")[0]][label, what] += 1

    def values(self, name):
        return {(label, value) for kind, label, value, *_ in self.traces[name] if kind == "see"}


def compare(program, plain, durable, status, reason):
    name = program.name
    if program.is_refused:
        if status != "failed" or "`unstorable`" not in reason:
            yield f"not refused: {status} {reason}"
    elif status != "succeeded":
        yield f"{status}: {reason}"
    expected, found = plain.values(name), durable.values(name)
    for label, value in sorted(found - expected):
        yield f"another value: {value} at {label}, for {dict(expected).get(label)}"
    # A refusal comes before the last value.
    if len(missing := dict(expected).keys() - dict(found).keys()) != program.is_refused:
        yield f"never reached: {sorted(missing)}"
    if (sent := durable.effects[name]) != (wanted := plain.effects[name]):
        yield f"other effects: {sent - wanted} for {wanted - sent}"
    yield from replay_faults(durable.traces[name])


def replay_faults(lines):
    """Once a call's step has begun, each later pass must see all that led to that call."""
    passes, settled, calls, finished = defaultdict(list), defaultdict(list), {}, set()
    for kind, label, value, trace, number in lines:
        if kind == "ran":
            if label in finished:
                yield f"ran again: {label}"
            trace, before = calls[label]
            settled[trace] = max(settled[trace], before, key=len)
            continue
        (seen := passes[number]).append((kind, label, value))
        if len(seen) <= len(settled[trace]) and seen[-1] != settled[trace][len(seen) - 1]:
            yield f"another replay: {seen[-1]} for {settled[trace][len(seen) - 1]}"
            return
        if kind == "call":
            calls[label] = trace, list(seen)
        elif kind == "got":
            finished.add(label)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    env = embedded_in(folder / "home") | {"PYTHONPATH": f"{ROOT}{os.pathsep}{folder}"}
    command = (sys.executable, "-c", SERVE)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(command, env=environment(**env, PYTHONHASHSEED=1), **pipes) as first,
        subprocess.Popen(command, env=environment(**env, PYTHONHASHSEED=2), **pipes) as second,
    ):
        yield Runs(folder, (first, second), env)


def programs_of(first, count=PER_ROUND):
    return [Program(seed) for seed in range(first, first + count)]


@pytest.mark.parametrize("most_writes", [1, 8])
@pytest.mark.parametrize("number", range(ROUNDS))
def test_a_killed_task_has_the_values_and_effects_of_plain_python(runs, number, most_writes):
    """With several writes in a pass, more of a race happens before the kill."""
    programs = programs_of(SEED + (2 * number + (most_writes > 1)) * PER_ROUND)
    faults = runs.faults(programs, most_writes)
    sources = "".join(one.source for one in programs if one.name in faults)
    assert not faults, f"{json.dumps(faults, indent=1)}\n{sources}"
    assert runs.kills > len(programs)
    if most_writes == 1 and ROUNDS == 1 and not SEED:
        assert {kind for one in runs.programs for kind in one.kinds} == set(KINDS)
    print(f"{len(runs.programs)} programs, {runs.kills} kills")


@pytest.mark.parametrize(
    ("without", "kinds"),
    [("order log", ["as_completed", "pool_race"]), ("exact values", ["typed_value"])],
)
def test_the_comparison_fails_without_a_part_of_the_engine(runs, without, kinds):
    faults = runs.faults([Program(f"_{without[0]}{n}", 2, kinds) for n in range(8)], 3, without)
    assert any(fault.startswith("another value") for some in faults.values() for fault in some)
