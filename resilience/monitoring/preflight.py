"""The preflight checks of `resilience check`.

They test the database, the broker, the archive and the models. With the user's code loaded, they
also test its types and fallbacks, and whether it can replay the open tasks.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from resilience.archive.storage_settings import NOT_SHARED
from resilience.authoring import field_annotations
from resilience.authoring.contracts import Arguments
from resilience.authoring.definitions import registry
from resilience.authoring.fallbacks import Fallback, Ladder, Substitute, Table
from resilience.authoring.steps import Agent, Step
from resilience.authoring.tools import Tool
from resilience.db.config import config
from resilience.db.connections import connection
from resilience.db.database import behind_pooler
from resilience.db.keyring import keyring, keyring_path
from resilience.db.models import Task
from resilience.db.object_store import objects
from resilience.db.setup import open_store
from resilience.engine.replay.dry_replay import Outcome
from resilience.errors import NoAnswer, ResilienceError, SetupError
from resilience.fallback_rules import decision_tables
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.integrations.llm.settings import all_models, find_model, models_path
from resilience.monitoring.deploy_check import check_open_tasks
from resilience.redaction import clean
from resilience.statuses import MOVING
from resilience.tasks.results import served_workflows
from resilience.worker.loading import load_apps

_TASKS_NAMED = 20
_OUTCOMES = {
    Outcome.HOLDS: "would be held",
    Outcome.FAILS: "would fail",
    Outcome.RUNS_AGAIN: "would run again",
    Outcome.UNCHECKED: "is only partly checked: the replay ends",
}


@dataclass(frozen=True)
class Check:
    """The result of one preflight check."""

    name: str
    ok: bool
    detail: str


def run_checks(apps: Sequence[str], *, try_fallbacks: bool = False) -> Iterator[Check]:
    """Run the preflight checks, and yield each result as soon as it is known.

    `apps` is the code to load and check. `try_fallbacks` also runs each fallback on its examples.
    """
    store = _check("database", _database)
    yield store
    if store.ok:
        yield _check("keyring", lambda: f"key {keyring().key_id} in {keyring_path()}")
        yield _check("archive", _archive)
    yield _check("broker", _broker)
    if apps:
        yield (loaded := _check("agents", lambda: f"workflows: {', '.join(load_apps(apps))}"))
        if loaded.ok and store.ok:
            broken = [Check("contracts", False, problem) for problem in _broken_contracts()]
            yield from broken or [
                Check("contracts", True, "all types can be stored, and all examples are valid")
            ]
            names = ", ".join(_agents_without_fallback())
            yield Check(
                "fallbacks", True, f"these have none: {names}" if names else "every agent has one"
            )
            yield from (
                Check("fallbacks", *result)
                for result in (_try_fallbacks() if try_fallbacks else ())
            )
            yield from _open_tasks()
    yield _check("models", _models)
    if store.ok:
        yield _check("workers", _workers)


def ping_database() -> None:
    """Run a trivial query, which raises an error if the database is unreachable."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")


def _check(name: str, probe: Callable[[], str]) -> Check:
    try:
        return Check(name, True, probe())
    except ResilienceError as error:
        return Check(name, False, str(error))


def _database() -> str:
    open_store()
    if config().embedded:
        return config().describe()
    with connection.cursor() as cursor:
        for setting in ("fsync", "synchronous_commit"):
            cursor.execute("SELECT current_setting(%s)", [setting])
            if cursor.fetchone()[0] == "off":
                raise SetupError(f"{setting} is off, so a crash could lose checkpoints.")
    pooled = ", behind a pooler: dead workers are found by their lease" if behind_pooler() else ""
    return config().describe() + pooled


def _archive() -> str:
    return objects().address if config().shares_archive else NOT_SHARED


def _open_tasks() -> Iterator[Check]:
    """Check that the loaded code can replay the open tasks, with one result for each problem."""
    report = check_open_tasks()
    for one in report.disturbances:
        listed = ", ".join(map(str, one.tasks[:_TASKS_NAMED]))
        more = f" and {len(one.tasks) - _TASKS_NAMED:,} more" * (len(one.tasks) > _TASKS_NAMED)
        found, example = one.finding, f"In task {one.tasks[0]}: " * (len(one.tasks) > 1)
        place = f"at `{found.path}`" if found.path else "in the workflow's own code"
        said = f"task {listed}{more} {_OUTCOMES[found.outcome]} {place}. {example}{found.detail}"
        if one.later_effect and found.outcome is Outcome.RUNS_AGAIN:
            said += f" `{one.later_effect}` was already sent, so the task may then be held."
        yield Check("tasks", not one.stops_tasks, said)
    if not report.disturbances:
        yield Check("tasks", True, f"this code replays all {report.tasks:,} open tasks unchanged")


def _broker() -> str:
    address = config().redis
    if address is None:
        return "in memory; workers in other processes find tasks by polling"
    import redis

    try:
        with redis.Redis.from_url(
            address.url(), socket_timeout=2, socket_connect_timeout=2
        ) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        raise SetupError(f"Redis is not answering: {clean(str(error))}") from None
    return "Redis answers"


def _models() -> str:
    models = all_models()
    for model in models.values():
        model.api_key()
    described = (f"{name} is {model.model}" for name, model in models.items())
    return "; ".join(described) or f"none is named in {models_path()}"


def _workers() -> str:
    served = served_workflows()
    unclaimed = Task.objects.filter(status__in=MOVING, worker_id=None)
    unserved = set(unclaimed.values_list("workflow", flat=True).distinct()) - served
    detail = f"serving: {', '.join(sorted(served))}" if served else "none is running"
    return detail + (
        f"; tasks wait for a worker that serves: {', '.join(sorted(unserved))}" if unserved else ""
    )


def _broken_contracts() -> Iterator[str]:
    """Yield a message for each type that cannot be stored, and for each invalid example.

    This runs no agent, so it calls no model.
    """
    for code in registry.all():
        for side in (code.contract.input, code.contract.output):
            for name in sorted(field_annotations.marked_names(side.schema(), "writeOnly")):
                yield f"{side.label} cannot be stored: {f'`{name}`' if name else 'it'} is a secret."
        if not isinstance(code, Step):
            continue
        for number, example in enumerate(code.examples, 1):
            try:
                code.check_input(code.contract.bind((), example))
            except Exception as error:
                yield clean(f"Example {number} of `{code.name}` is not a valid input: {error}")


def _agents_without_fallback() -> list[str]:
    """Return the agents that have no fallback and are not a fallback themselves."""
    steps = [one for one in registry.all() if isinstance(one, Step)]
    substitutes = {
        f.step.name for step in steps for f in step.fallbacks if isinstance(f, Substitute)
    }
    return sorted(
        s.name
        for s in steps
        if isinstance(s, Agent) and not s.fallbacks and s.name not in substitutes
    )


def _try_fallbacks() -> Iterator[tuple[bool, str]]:
    """Run each fallback on its step's examples, and yield whether it worked, with a message.

    The fallbacks run outside any task, so they send no side effect.
    """
    for step in (one for one in registry.all() if isinstance(one, Step)):
        for fallback in step.fallbacks:
            label = f"{step.name}, {fallback.name}"
            try:
                yield True, f"{label}: {_try_fallback(step, fallback)}"
            except Exception as error:
                yield False, clean(f"{label}: {type(error).__name__}: {error}")


def _try_fallback(step: Step[..., Any], fallback: Fallback) -> str:
    """Run one fallback on its step's examples, and describe the result."""
    if isinstance(fallback, Ladder):
        return f"its models are {', '.join(find_model(name).model for name in fallback.models)}"
    if not isinstance(fallback, Substitute | Table):
        return "its types match, and it has no code to run"
    if (
        isinstance(fallback, Substitute)
        and isinstance(fallback.step, Tool)
        and not fallback.step.read_only
    ):
        return "not run, because it is a side effect"
    if not step.examples:
        return "not run, because the step has no `examples`"
    answered = sum(_answers(step, fallback, step.contract.bind((), one)) for one in step.examples)
    return f"it answers {answered} of {len(step.examples)} examples"


def _answers(step: Step[..., Any], fallback: Substitute | Table, arguments: Arguments) -> bool:
    """Whether the fallback gives an acceptable answer for these arguments."""
    if isinstance(fallback, Table):
        rows = controls_in_force().get().of(step.name).rows(fallback.name, fallback.rows)
        row = decision_tables.first_match(rows, step.contract.as_json(arguments))
        return bool(row and step.accept(json.loads(json.dumps(row.then)), arguments))
    try:
        args, kwargs = step.contract.for_substitute(arguments, fallback.step.contract)
        return bool(step.accept(fallback.step(*args, **kwargs), arguments))
    except NoAnswer:
        return False
