"""Turn a task's history into spans.

All of OpenTelemetry's GenAI attribute names are in this module.
"""

from bisect import bisect_right
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from resilience import step_paths, trace_context
from resilience.slos.task_history import ModelUsage, PastFailure, TaskHistory
from resilience.statuses import CheckpointState, Status

_OPERATIONS = {
    "workflow": "invoke_workflow",
    "agent": "invoke_agent",
    "tool": "execute_tool",
    "model": "chat",
}
# The attribute names for a span's input and output, by kind of span.
CONTENT = {"tool": ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result")}
OTHER_CONTENT = ("resilience.input", "resilience.output")

Attributes = dict[str, str | int | bool]


class Span(NamedTuple):
    """One span of a task's trace, in a form that does not need the OpenTelemetry SDK."""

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


def spans_of(history: TaskHistory, since: datetime | None) -> list[Span]:
    """Return the spans of an ended task: one for the task, and one for each attempt of a step.

    If the task was resumed, `since` is when it previously ended, and only later attempts are
    included.
    """
    run, attempts = history.run, _attempts(history)
    assert run.ended_at is not None
    starts: dict[str, list[datetime]] = defaultdict(list)
    for one in attempts:
        starts[one.path].append(one.started_at)
    root, caller = trace_context.span_id(run.id), trace_context.parse_parent(run.traceparent)

    def parent_of(inner: _Attempt) -> str:
        for path in step_paths.ancestors(inner.path):
            if path in starts:
                # An attempt that a wait or a crash interrupted has no record, so use the next
                # attempt.
                index = max(bisect_right(starts[path], inner.started_at) - 1, 0)
                return trace_context.span_id(run.id, path, starts[path][index])
        return root

    outcome: Attributes = {
        "resilience.status": run.status,
        "resilience.degraded": bool(run.is_degraded),
    }
    if run.status == Status.FAILED:
        outcome["error.type"] = (
            history.failures[-1].error_type if history.failures else "TaskFailed"
        )
    whole = _Attempt("", "workflow", run.workflow, since or run.created_at, run.ended_at, outcome)
    # A span cannot be sent twice, so the work after a resume gets a new span inside the first.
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


def _attempts(history: TaskHistory) -> list[_Attempt]:
    model_calls = {(one.path, one.started_at): one for one in history.model_calls}
    models = {one.path for one in history.outputs if one.kind == "model"}
    models |= {one.path for one in history.model_calls}
    failed = [one for one in history.failures if one.path and one.attempt]
    found = {(one.path, one.started_at): _failed(one, one.path in models) for one in failed}
    has_own_failure = {one.path for one in failed}
    for one in history.outputs:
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
        (_with_usage(one, model_calls.get(place)) for place, one in found.items()),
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


def _with_usage(attempt: _Attempt, usage: ModelUsage | None) -> _Attempt:
    if usage is None or attempt.kind != "model":
        return attempt
    more: Attributes = {
        "gen_ai.provider.name": usage.provider,
        "gen_ai.request.model": usage.name,
        "gen_ai.response.model": usage.model,
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
    }
    return attempt._replace(name=usage.name, more=attempt.more | more)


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
