"""Export the spans of ended tasks to an OpenTelemetry collector.

Spans are built from stored rows, so they add no time to a step, and none is lost to a wait, a
takeover or a collector's outage.
"""

import functools
import os
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import BooleanField, ExpressionWrapper, Q
from pydantic_core import to_json

from resilience import trace_context
from resilience.access.masking import masked_for_all
from resilience.authoring.json_schemas import stored_json
from resilience.db import connections
from resilience.db.models import Checkpoint, Effect, Measurement, Task
from resilience.errors import SetupError
from resilience.monitoring.effect_list import entries
from resilience.redaction import clean, mask_fields
from resilience.slos import spans
from resilience.slos.measuring import read_task_histories
from resilience.slos.spans import Span
from resilience.slos.task_history import TaskRow
from resilience.statuses import CheckpointState
from resilience.tasks import checkpoints

_TASKS_AT_ONCE = 100
_SPANS_AT_ONCE = 500
_LONGEST_CONTENT = 16_000


@dataclass(frozen=True)
class _Content:
    path: str
    kind: str
    ended_at: datetime | None
    input: Any
    output: Any


def is_enabled() -> bool:
    """Whether the environment names an OTLP endpoint and leaves OpenTelemetry enabled."""
    named = any(os.environ.get(f"OTEL_EXPORTER_OTLP_{name}ENDPOINT") for name in ("", "TRACES_"))
    return named and not _is_on("OTEL_SDK_DISABLED")


@functools.cache
def exporter() -> Any:
    """Return the OTLP exporter, or raise `SetupError` if the `otel` extra is not installed."""
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    except ImportError:
        raise SetupError("Exporting spans needs the `otel` extra: pip install '.[otel]'") from None
    return OTLPSpanExporter()


def export_spans() -> bool:
    """Export the spans of one batch of tasks, and return whether another batch may be ready."""
    waiting = Measurement.objects.filter(is_untraced=True).order_by("task")
    due = {
        row[0]: row[1:]
        for row in waiting.values_list("task_id", "revision", "traced_at")[:_TASKS_AT_ONCE]
    }
    histories, ready = read_task_histories(list(due)) if due else [], []
    for one in histories:
        run, traced_at = one.run, due[one.run.id][1]
        if run.ended_at and run.ended_at != traced_at and trace_context.is_sampled(run.traceparent):
            found = spans.spans_of(one, traced_at)
            if _is_on("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"):
                _add_content(run, found)
            ready += [_for_the_sdk(run, span) for span in found]
    for start in range(0, len(ready), _SPANS_AT_ONCE):
        if exporter().export(ready[start : start + _SPANS_AT_ONCE]).name != "SUCCESS":
            return False
    with connections.atomic():
        for run in (one.run for one in histories):
            revision, traced_at = due[run.id]
            # If it was measured again meanwhile, it may have ended again too.
            is_newer = ExpressionWrapper(
                ~Q(revision=revision) & Q(is_untraced=True), BooleanField()
            )
            Measurement.objects.filter(task_id=run.id).update(
                traced_at=run.ended_at or traced_at, is_untraced=is_newer
            )
    return len(histories) == _TASKS_AT_ONCE


def _is_on(name: str) -> bool:
    return os.environ.get(name, "").strip().lower() == "true"


def _add_content(run: TaskRow, found: list[Span]) -> None:
    """Add each step's masked input and output to its span."""
    done = Checkpoint.objects.filter(task_id=run.id, state=CheckpointState.DONE)
    records = list(checkpoints.records(done))
    contents = [
        _Content(one.path, one.kind, one.created_at, given, stored_json(one.output))
        for one, given in zip(records, checkpoints.inputs_of(records), strict=True)
    ]
    contents += [
        _Content(
            one.path, "tool", one.ended_at, stored_json(one.arguments), stored_json(one.output)
        )
        for one in entries(Effect.objects.filter(task_id=run.id, kind="tool"))
    ]
    for given, output in Task.objects.filter(id=run.id).values_list("input", "output"):
        contents.append(
            _Content("", "workflow", run.ended_at, stored_json(given), stored_json(output))
        )
    by_step = {
        (raw.path, raw.ended_at): one
        for raw, one in zip(contents, masked_for_all(contents, [run.id]), strict=True)
    }
    for span in found:
        if content := by_step.get((span.path, span.ended_at)):
            texts = (
                clean(mask_fields(to_json(one).decode()), _LONGEST_CONTENT)
                for one in (content.input, content.output)
            )
            span.attributes.update(
                zip(spans.CONTENT.get(span.kind, spans.OTHER_CONTENT), texts, strict=True)
            )


@functools.cache
def _resource() -> Any:
    from opentelemetry.sdk.resources import Resource

    return Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME") or "resilience"})


def _for_the_sdk(run: TaskRow, span: Span) -> Any:
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

    def context(span_id: str) -> SpanContext:
        return SpanContext(
            int(run.trace_id, 16), int(span_id, 16), False, TraceFlags(TraceFlags.SAMPLED)
        )

    return ReadableSpan(
        name=span.name,
        context=context(span.id),
        parent=context(span.parent_id) if span.parent_id else None,
        resource=_resource(),
        attributes=span.attributes,
        kind=SpanKind.CLIENT if span.kind == "model" else SpanKind.INTERNAL,
        status=Status(StatusCode.ERROR if span.is_error else StatusCode.UNSET),
        start_time=round(span.started_at.timestamp() * 1e6) * 1_000,
        end_time=round(span.ended_at.timestamp() * 1e6) * 1_000,
        instrumentation_scope=InstrumentationScope("resilience"),
    )
