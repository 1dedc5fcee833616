import os
import signal
import sys
import uuid

import pytest
from mcp import StdioServerParameters

from resilience import llm
from resilience.integrations.mcp import McpServer
from resilience.testing.models import calls
from resilience.testing.servers import free_port
from tests.support import AT_ONCE, ROOT, answer, shown, stopped, task_of

PROGRAM = str(ROOT / "tests" / "apps" / "mcp_orders.py")


@pytest.fixture
def sent(tmp_path):
    (tmp_path / "sent").touch()
    return tmp_path / "sent"


def connect(address, **options):
    return McpServer(
        f"orders-{uuid.uuid4().hex[:6]}", address, tools={"refund": {"backoff": AT_ONCE}}, **options
    )


def causes(task):
    return [one.cause for one in shown(task).failures]


def test_a_local_servers_tools_are_ours(sent, model):
    orders = connect(StdioServerParameters(command=sys.executable, args=[PROGRAM, str(sent)]))
    name = orders.dependency.name
    model.script(calls(f"{name}_find", order="A1"), calls(f"{name}_refund", order=5))
    model.script(calls(f"{name}_refund", order="A1"), "Done.")
    task = task_of(lambda: llm.ask("Refund A1", tools=orders.tools()))
    assert task.run() == "Done."
    assert model.requests[0].body["tools"][0]["function"]["description"] == "Find an order."
    assert "does not fit its schema" in model.requests[2].text
    [effect] = shown(task).effects
    assert sent.read_text() == f"A1 {effect.key}\n"

    # It died between two calls: the effect surely did not happen, and a new process gets it.
    def after_a_death():
        refund = orders.tool("refund")
        os.kill(orders.tool("find")("A1")["pid"], signal.SIGKILL)
        return refund(order="A2")

    assert task_of(after_a_death).run() == {"result": "refunded"}

    # Servers send -32602, "invalid params", also for a result that they could not encode.
    orders_that_ran = ["raises", "-32602", "-32601", "dies"]
    for order in orders_that_ran:
        task = task_of(lambda order=order: orders.tool("refund")(order))
        assert "outcome is unknown" in stopped(task)
        answer(task, "happened", {"result": "refunded"})
        assert task.run() == {"result": "refunded"}
    assert [line.split()[0] for line in sent.read_text().splitlines()] == [
        "A1",
        "A2",
        *orders_that_ran,
    ]


def test_a_remote_servers_refusals_are_diagnosed(sent, spawn, monkeypatch):
    port = free_port()
    orders = connect(f"http://127.0.0.1:{port}/mcp", key_env="ORDERS_KEY")
    monkeypatch.setenv("ORDERS_KEY", "wrong-key")
    spawn(sys.executable, PROGRAM, sent, port, until="Uvicorn running")
    task = task_of(lambda: orders.tool("refund")(order="A1"))
    assert "401" in stopped(task)
    assert set(causes(task)) == {"auth"}

    monkeypatch.setenv("ORDERS_KEY", "right-key")
    sent.with_name("busy").touch()
    assert task.resume() == {"result": "refunded"}
    assert causes(task)[-1] == "rate_limit"
    assert len(sent.read_text().splitlines()) == 1
