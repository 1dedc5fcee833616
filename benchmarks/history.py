"""Fill a database with a long history, by copying rows that real tasks stored."""

from typing import Any

from django.db import connection
from django.db.models import Model

from resilience.db.models import AuditEntry, Checkpoint, Effect, Failure, Task

TASKS, STEPS, FAILURES = 100_000, 10, 200_000
# Ids above any that the real tasks have.
FIRST = 1_000
_CAUSES = (
    "(ARRAY['rate_limit', 'overloaded', 'timeout', 'auth', 'quota', 'bad_output', 'contract'])"
)
# The step at which one outage has stopped 10,000 tasks.
OUTAGE_STEP = "charge"


def _copy(model: type[Model], source: int, count: int, /, **changes: str) -> None:
    """Insert `count` copies of the row `source`.

    `changes` maps columns to SQL expressions of `n`, the number of the copy, which counts from 0.
    """
    columns = [
        one.column for one in model._meta.concrete_fields if one.column != "id" or "id" in changes
    ]
    names = ", ".join(f'"{name}"' for name in columns)
    values = ", ".join(changes.get(str(name), f'"{name}"') for name in columns)
    table = model._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({names}) SELECT {values} "
            f"FROM generate_series(0, {count - 1}) n, {table} WHERE id = {source} ORDER BY n"
        )


def _when(task: str) -> str:
    """Return SQL for a task's time. All times fall in one day, so long windows count them all."""
    return f"now() - interval '0.8 s' * ({TASKS} - {task})"


def _first(model: Any, **wanted: object) -> int:
    return int(model.objects.filter(**wanted).earliest("id").pk)


def _in_outage(task: str, then: str, otherwise: str) -> str:
    """Return SQL for a value that is `then` in the tenth of the tasks that one outage stopped."""
    return f"CASE WHEN {task} % 100 / 10 = 1 THEN '{then}' ELSE {otherwise} END"


def fill() -> None:
    """Insert 100,000 tasks, of which half have a side effect.

    One outage has stopped 10% of them. Another 8% have failed, 1% are held and 10% are degraded.
    """
    task, failing = f"n / {STEPS}", f"n / {FAILURES // TASKS}"
    stopped = "CASE WHEN n % 100 < 8 THEN 'failed' WHEN n % 100 = 8 THEN 'held' ELSE status END"
    _copy(
        Task,
        _first(Task, workflow="chain"),
        TASKS,
        id=f"{FIRST} + n",
        identity="md5('i' || n)",
        trace_id="md5('t' || n)",
        subject="'customer-' || n % 20000",
        key="'order-' || n",
        workflow="(ARRAY['chain', 'fan_out', 'echo', 'chat', 'survey'])[n % 5 + 1]",
        status=_in_outage("n", "failed", stopped),
        step=_in_outage("n", OUTAGE_STEP, "step"),
        degraded="CASE WHEN n % 100 >= 90 THEN 'A fallback answered.' ELSE '' END",
        ended_at=f"CASE WHEN n % 100 <> 8 THEN {_when('n')} END",
        created_at=_when("n"),
        started_at=_when("n"),
    )
    _copy(
        Checkpoint,
        _first(Checkpoint, name="advance"),
        TASKS * STEPS,
        task_id=f"{FIRST} + {task}",
        path=f"'agent_' || ({task} % 4 * {STEPS} + n % {STEPS})",
        name=f"'agent_' || ({task} % 4 * {STEPS} + n % {STEPS})",
        version=f"CASE WHEN {task} > {TASKS * 0.8} THEN '2' ELSE '1' END",
        state=f"CASE WHEN {task} % 100 < 9 THEN 'failed' ELSE 'done' END",
        input="'{}'",
    )
    agent = f"'agent_' || ({failing} % 4 * {STEPS} + n / 200 % {STEPS})"
    step = _in_outage(failing, OUTAGE_STEP, agent)
    cause = _in_outage(failing, "auth", f"{_CAUSES}[n % 7 + 1]")
    dependency = "CASE WHEN n % 7 < 4 THEN 'service_' || n % 7 ELSE '' END"
    _copy(
        Failure,
        _first(Failure),
        FAILURES,
        task_id=f"{FIRST} + {failing}",
        path=step,
        name=step,
        agent=step,
        tool="CASE WHEN n / 7 % 3 = 0 THEN 'tool_' || n / 200 % 10 ELSE '' END",
        model="CASE WHEN n / 7 % 3 = 1 THEN 'model_' || n / 200 % 2 ELSE '' END",
        dependency=_in_outage(failing, "payments", dependency),
        cause=cause,
        message=f"'Order ' || n || ' met ' || {cause}",
        created_at=_when(failing),
        started_at=_when(failing),
        group_id="NULL",
        impact="''",
        judged_at_epoch="-1",
    )
    _copy(
        Effect,
        _first(Effect),
        TASKS // 2,
        task_id=f"{FIRST} + 2 * n",
        arguments="'{}'",
        output="'null'",
    )
    _copy(
        AuditEntry,
        _first(AuditEntry),
        TASKS,
        task_id=f"{FIRST} + n",
        action="'start'",
        actor="'app-' || n % 9",
    )
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT setval('resilience_task_id_seq', {FIRST + TASKS})")
