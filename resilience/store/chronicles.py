"""Read the chronicles of many tasks at once. The ORM costs more for a row than its step did."""

from resilience.policy.chronicles import Chronicle, Mishap, Output, Rating, Run, Use
from resilience.store.database import database

_OF_TASKS = "task_id = ANY($1::bigint[])"
_RUNS = """
    SELECT id, workflow, status, degraded <> '', unreached, trace_id, traceparent, created_at,
        due_at, ended_at
    FROM resilience_task WHERE id = ANY($1::bigint[])"""
# A migration's revision is no step.
_CHECKPOINTS = f"""
    SELECT task_id, path, kind, name, state, degraded <> '', author <> '', started_at, created_at
    FROM resilience_checkpoint
    WHERE {_OF_TASKS} AND NOT (state = 'done' AND attempt = 0 AND author = '')"""
_EFFECTS = f"""
    SELECT task_id, path, kind, name, state, FALSE, FALSE, sent_at, ended_at
    FROM resilience_effect WHERE {_OF_TASKS} AND kind = 'tool' AND state = 'done'"""
_FAILURES = f"""
    SELECT task_id, path, name, agent, tool, model, error_type, cause, attempt,
        retry_at IS NOT NULL AND attempt > 0 AND action IN ('retry', 'repair'),
        started_at, created_at
    FROM resilience_failure WHERE {_OF_TASKS} ORDER BY created_at, id"""
_USES = f"""
    SELECT task_id, path, name, provider, model, input_tokens, output_tokens, started_at, created_at
    FROM resilience_modelcall WHERE {_OF_TASKS}"""
_RESTARTS = f"SELECT task_id, created_at FROM resilience_restart WHERE {_OF_TASKS}"
_RATINGS = f"""
    SELECT task_id, degraded_at, degraded_accepted FROM resilience_feedback
    WHERE {_OF_TASKS} AND degraded_at IS NOT NULL"""


def read_chronicles(task_ids: list[int]) -> list[Chronicle]:
    execute = database().execute
    found = {row[0]: Chronicle(Run._make(row)) for row in execute(_RUNS, (task_ids,))}
    ids = (list(found),)
    for row in (*execute(_CHECKPOINTS, ids), *execute(_EFFECTS, ids)):
        found[row[0]].outputs.append(Output._make(row[1:]))
    for row in execute(_FAILURES, ids):
        found[row[0]].mishaps.append(Mishap._make(row[1:]))
    for row in execute(_USES, ids):
        found[row[0]].uses.append(Use._make(row[1:]))
    for task_id, moment in execute(_RESTARTS, ids):
        found[task_id].restarts.append(moment)
    for task_id, moment, accepted in execute(_RATINGS, ids):
        found[task_id].rating = Rating(moment, bool(accepted))
    for chronicle in found.values():
        chronicle.outputs.sort(key=lambda one: one.created_at)
    return list(found.values())
