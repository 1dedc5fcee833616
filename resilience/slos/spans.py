"""A task's chronicle as spans, under OpenTelemetry's GenAI names. Those are all written here."""

from bisect import bisect_right
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from resilience import step_paths, trace_context
from resilience.slos.task_history import PastFailure, TaskHistory, Use
from resilience.statuses import CheckpointState, Status

_OPERATIONS = {
    "workflow": "invoke_workflow",
    "agent": "invoke_agent",
    "tool": "execute_tool",
    "model": "chat",
}
# For each kind, the names of its input and of its output.
CONTENT = {"tool": ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result")}
OTHER_CONTENT = ("resilience.input", "resilience.output")

Attributes = dict[str, str | int | bool]


class Span(NamedTuple):
    id: str
    parent_id: str | None
    name: str
    kind: str
    path: str
    started_at: datetime
    ended_at: datetime
    attributes: Attributes
    is_error: bool


class _Attempt(NamedTuple):
    path: str
    kind: str
    name: str
    started_at: datetime
    ended_at: datetime
    more: Attributes


def spans_of(chronicle: TaskHistory, since: datetime | None) -> list[Span]:
    """Of a task that has ended. `since` is when it had ended before, if it had."""
    run, attempts = chronicle.run, _attempts(chronicle)
    assert run.ended_at is not None
    starts: dict[str, list[datetime]] = defaultdict(list)
    for one in attempts:
        starts[one.path].append(one.started_at)
    root, caller = trace_context.span_id(run.id), trace_context.parse_parent(run.traceparent)

    def parent_of(inner: _Attempt) -> str:
        for path in step_paths.ancestors(inner.path):
            if path in starts:
                # An attempt that a wait or a crash cut short left no record. The next stands in.
                index = max(bisect_right(starts[path], inner.started_at) - 1, 0)
                return trace_context.span_id(run.id, path, starts[path][index])
        return root

    outcome: Attributes = {
        "resilience.status": run.status,
        "resilience.degraded": bool(run.is_degraded),
    }
    if run.status == Status.FAILED:
        outcome["error.type"] = (
            chronicle.mishaps[-1].error_type if chronicle.mishaps else "TaskFailed"
        )
    whole = _Attempt("", "workflow", run.workflow, since or run.created_at, run.ended_at, outcome)
    # A span cannot be sent twice, so what follows a resume gets one of its own inside the first.
    place = (
        (trace_context.span_id(run.id, "", since), root)
        if since
        else (root, caller and caller.span_id)
    )
    fresh = (one for one in attempts if one.ended_at > (since or run.created_at))
    return [
        _span(run.id, *place, whole),
        *(
            _span(
                run.id, trace_context.span_id(run.id, one.path, one.started_at), parent_of(one), one
            )
            for one in fresh
        ),
    ]


def _attempts(chronicle: TaskHistory) -> list[_Attempt]:
    uses = {(one.path, one.started_at): one for one in chronicle.uses}
    models = {one.path for one in chronicle.outputs if one.kind == "model"}
    models |= {one.path for one in chronicle.uses}
    failed = [one for one in chronicle.mishaps if one.path and one.attempt]
    found = {(one.path, one.started_at): _failed(one, one.path in models) for one in failed}
    has_own_failure = {one.path for one in failed}
    for one in chronicle.outputs:
        is_done = one.state == CheckpointState.DONE
        ends_an_attempt = is_done or (
            one.state == CheckpointState.FAILED and one.path not in has_own_failure
        )
        if ends_an_attempt and one.kind in ("agent", "tool", "model") and not one.is_by_a_person:
            more: Attributes = (
                {"resilience.degraded": bool(one.is_degraded)}
                if is_done
                else {"error.type": "StepFailed"}
            )
            found[one.path, one.started_at] = _Attempt(
                one.path, one.kind, one.name, one.started_at, one.created_at, more
            )
    return sorted(
        (_with_use(one, uses.get(place)) for place, one in found.items()),
        key=lambda one: one.started_at,
    )


def _failed(one: PastFailure, is_model: bool) -> _Attempt:
    kind = "model" if is_model else "tool" if one.tool else "agent"
    more: Attributes = {
        "error.type": one.error_type,
        "resilience.cause": one.cause,
        "resilience.attempt": one.attempt,
    }
    return _Attempt(one.path, kind, one.name, one.started_at, one.created_at, more)


def _with_use(attempt: _Attempt, use: Use | None) -> _Attempt:
    if use is None or attempt.kind != "model":
        return attempt
    more: Attributes = {
        "gen_ai.provider.name": use.provider,
        "gen_ai.request.model": use.name,
        "gen_ai.response.model": use.model,
        "gen_ai.usage.input_tokens": use.input_tokens,
        "gen_ai.usage.output_tokens": use.output_tokens,
    }
    return attempt._replace(name=use.name, more=attempt.more | more)


def _span(task_id: int, span_id: str, parent_id: str | None, one: _Attempt) -> Span:
    operation = _OPERATIONS[one.kind]
    attributes: Attributes = {
        "gen_ai.operation.name": operation,
        "resilience.task.id": str(task_id),
        **one.more,
    }
    if one.kind != "model":
        attributes[f"gen_ai.{one.kind}.name"] = one.name
    return Span(
        span_id,
        parent_id,
        f"{operation} {one.name}",
        one.kind,
        one.path,
        one.started_at,
        one.ended_at,
        attributes,
        "error.type" in attributes,
    )
