import pytest
from opentelemetry.sdk.trace import TracerProvider

from resilience.db.models import JobLease
from resilience.slos import span_export
from resilience.slos.measuring import EXPORTING_SPANS, measure_tasks
from resilience.worker.maintenance import take_lease
from tests.apps.flows import billing
from tests.receiver import attributes_of, spans_in
from tests.support import Local, shown, stopped

TRACE, CALLER = "4b" * 16, "0f" * 8


@pytest.fixture
def exported(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    span_export.exporter.cache_clear()
    take_lease(EXPORTING_SPANS, 0)

    def export():
        receiver.calls.clear()
        measure_tasks()
        span_export.export_spans()
        return spans_in(receiver)

    yield export
    JobLease.objects.all().delete()


def test_spans_have_the_genai_names_continue_the_caller_and_hold_no_content(
    history, exported, receiver
):
    Local(history.errand, "flaky", traceparent=f"00-{TRACE}-{CALLER}-01").run()
    spans = exported()
    names = {one.span_id.hex(): one.name for one in spans} | {CALLER: "caller"}
    assert [(names[one.parent_span_id.hex()], one.name, one.status.code) for one in spans] == [
        ("caller", "invoke_workflow errand", 0),
        ("invoke_workflow errand", "invoke_agent gather", 0),
        ("invoke_agent gather", "chat default", 0),
        *[("invoke_workflow errand", "invoke_agent judge", code) for code in (2, 2, 0)],
    ]
    assert {one.trace_id.hex() for one in spans} == {TRACE}
    assert (
        attributes_of(spans[2]).items()
        >= {"gen_ai.operation.name": "chat", "gen_ai.usage.output_tokens": 3}.items()
    )
    assert not any(text in receiver.calls[0].content for text in (b"flaky", b"Quite", b"known"))
    assert exported() == []


def test_a_collectors_outage_and_a_resume_lose_and_repeat_no_span(history, exported, receiver):
    task = history.play("abandoned")
    receiver.status = 400
    assert exported() == []
    receiver.status = 200
    first = exported()
    history.mended.add(task.id)
    task.resume()
    second = exported()
    assert (first[0].status.code, second[0].status.code) == (2, 0)
    assert [one.name for one in second] == ["invoke_workflow errand", "invoke_agent judge"]
    assert len({one.span_id for one in first + second}) == len(first) + 2


def test_a_task_joins_the_span_that_it_was_started_in_unless_that_is_not_sampled(history, exported):
    with TracerProvider().get_tracer("app").start_as_current_span("request") as span:
        task = history.play("clean")
    assert shown(task).trace_id == f"{span.context.trace_id:032x}"
    assert exported()[0].parent_span_id.hex() == f"{span.context.span_id:016x}"
    Local(history.errand, "clean", traceparent=f"00-{TRACE}-{CALLER}-00").run()
    assert exported() == []


def test_content_is_sent_on_request_with_sensitive_fields_masked(exported, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    task = Local(billing, "Ann")
    stopped(task)
    task.handle.cancel()
    content = attributes_of(exported()[1])
    assert "Ann" in content["resilience.input"]
    assert "tea" in content["resilience.output"]
    assert b"DE021203" not in receiver.calls[0].content
