"""The manual's program for each framework: plain, and with its few changes, killed half way."""

import sys

import pytest

from resilience.db.models import Task
from resilience.testing.models import Response, calls, fault
from tests.manual.pages import blocks, side_of
from tests.support import eventually, run, shown


def responded(item):
    usage = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
    usage |= {"input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}}
    usage |= {"output_tokens_details": {"reasoning_tokens": 0}}
    item = {"id": f"item_{item.get('name')}", "status": "completed", **item}
    body = {"id": "resp_1", "object": "response", "status": "completed", "model": "gpt-5"}
    return Response(body={**body, "output": [item], "usage": usage})


def function_call(name, arguments):
    return responded(
        {"type": "function_call", "call_id": name, "name": name, "arguments": arguments}
    )


TEXT = {"type": "output_text", "text": "It is refunded.", "annotations": []}
SCRIPTS = {
    "Pydantic AI": [calls("refund", order="A1"), "It is refunded."],
    "OpenAI Agents SDK": [
        function_call("transfer_to_billing", "{}"),
        function_call("refund", '{"order": "A1"}'),
        responded({"type": "message", "role": "assistant", "content": [TEXT]}),
    ],
    "LangGraph": ["A1", "It is refunded."],
}


@pytest.mark.parametrize("framework", SCRIPTS)
def test_a_killed_program_pays_for_no_answer_twice_and_repeats_no_effect(
    framework, server, receiver, spawn, tmp_path
):
    [diff] = blocks("docs/integrations.md", framework, "diff")
    assert sum(line.startswith("+") for line in diff.splitlines()) <= 5
    *before, last = script = SCRIPTS[framework]
    env = {
        "OPENAI_BASE_URL": server.base_url,
        "OPENAI_API_KEY": "none",
        "PAYMENTS_URL": receiver.url,
    }
    env |= {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    program = tmp_path / "program.py"

    program.write_text(side_of(diff, "-"))
    server.script(*script)
    assert run(sys.executable, program, env=env).endswith("It is refunded.\n")
    plain = [request.body for request in server.requests]
    server.requests.clear()
    receiver.calls.clear()

    program.write_text(side_of(diff, "+"))
    server.script(*before, fault("hang"), last)
    first = spawn(sys.executable, program, env=env)
    eventually(lambda: len(server.requests) == len(script) or first.poll() is not None)
    assert first.poll() is None, first.output
    first.kill()
    spawn.serve("worker", "--app", program, env=env)
    task = eventually(lambda: Task.objects.exclude(ended_at=None).first())
    assert task.status == "succeeded", task.reason
    assert "It is refunded." in str(shown(task.pk).output)
    # The model is asked just what the plain program asked, and only the lost request again.
    assert [request.body for request in server.requests] == [*plain, plain[-1]]
    assert [call.body for call in receiver.calls] == [{"order": "A1"}]
