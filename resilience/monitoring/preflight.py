"""`resilience check`: is everything that a worker or the console needs in place?"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from resilience import step_paths
from resilience.archive.storage_settings import NOT_SHARED
from resilience.db.config import config
from resilience.db.connections import connection
from resilience.db.database import behind_pooler
from resilience.db.keyring import keyring, keyring_path
from resilience.db.models import Task
from resilience.db.object_store import objects
from resilience.db.setup import open_store
from resilience.errors import ResilienceError, SetupError
from resilience.integrations.llm.settings import all_models, models_path
from resilience.monitoring.code_checks import (
    broken_contracts,
    find_obstacles,
    open_tasks,
    rehearse,
    without_fallback,
)
from resilience.redaction import clean
from resilience.statuses import MOVING
from resilience.tasks.results import served_workflows
from resilience.worker.loading import load_apps

_TASKS_NAMED = 20


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def run_checks(apps: Sequence[str], *, rehearses: bool = False) -> Iterator[Check]:
    store = _check("database", _database)
    yield store
    if store.ok:
        yield _check("keyring", lambda: f"key {keyring().key_id} in {keyring_path()}")
        yield _check("archive", _archive)
    yield _check("broker", _broker)
    if apps:
        yield (loaded := _check("agents", lambda: f"workflows: {', '.join(load_apps(apps))}"))
        if loaded.ok and store.ok:
            broken = [Check("contracts", False, problem) for problem in broken_contracts()]
            yield from broken or [Check("contracts", True, "all can be stored, and examples fit")]
            bare = ", ".join(without_fallback())
            yield Check(
                "fallbacks", True, f"these have none: {bare}" if bare else "every agent has one"
            )
            yield from (Check("fallbacks", *result) for result in (rehearse() if rehearses else ()))
            yield from _open_tasks()
    yield _check("models", _models)
    if store.ok:
        yield _check("workers", _workers)


def database_answers() -> None:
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
    ids, alike = open_tasks(), defaultdict[tuple[bool, str, str], set[int]](set)
    for one in find_obstacles(ids):
        alike[one.stops, step_paths.name_of(one.path), one.problem].add(one.task)
    for (stops, name, problem), tasks in sorted(alike.items(), reverse=True):
        listed = ", ".join(map(str, sorted(tasks)[:_TASKS_NAMED]))
        more = f" and {len(tasks) - _TASKS_NAMED:,} more" * (len(tasks) > _TASKS_NAMED)
        outcome = "would stop" if stops else "would run again"
        yield Check("tasks", not stops, f"task {listed}{more} {outcome} at `{name}`. {problem}")
    if not alike:
        yield Check("tasks", True, f"this code can load all {len(ids):,} that are open")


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
    open_tasks = Task.objects.filter(status__in=MOVING, worker_id=None)
    unserved = set(open_tasks.values_list("workflow", flat=True).distinct()) - served
    detail = f"serving: {', '.join(sorted(served))}" if served else "none is running"
    return detail + (f"; tasks wait for one of: {', '.join(sorted(unserved))}" if unserved else "")
