import json
import uuid

import pytest
from pydantic import BaseModel

from resilience import UsageError, tool
from resilience.integrations.remote import Coze, Dify, Service
from resilience.testing.models import Response
from tests.support import AT_ONCE, breaker_of, fell_back, shown, stopped, task_of


class Score(BaseModel):
    points: int


@pytest.fixture
def make(server, monkeypatch):
    monkeypatch.setenv("REMOTE_KEY", "a-remote-key")
    return lambda kind: kind(f"remote-{uuid.uuid4().hex[:6]}", server.url, key_env="REMOTE_KEY")


def causes(task):
    return [one.cause for one in shown(task).failures]


def test_a_service_gets_diagnosis_a_breaker_and_fallbacks(make, server):
    risk = make(Service)

    @risk.agent("/score", backoff=AT_ONCE)
    def score(account: str, days: int = 30) -> Score: ...

    @score.fallback("path")
    def neutral(account: str, days: int = 30) -> Score:
        return Score(points=50)

    server.script(Response(503, "busy"), Response(body={"pts": 1}), Response(body={"points": 7}))
    task = task_of(lambda: score("ann").points)
    assert (task.run(), causes(task)) == (7, ["overloaded", "bad_output"])
    asked = server.requests[0]
    assert (asked.path, asked.body) == ("/score", {"account": "ann", "days": 30})
    assert asked.headers["authorization"] == "Bearer a-remote-key"

    server.fault = lambda _: Response(503, "busy")
    for _ in range(5):
        task = task_of(lambda: score("ann").points)
        assert (task.run(), fell_back(task)[0][1]) == (50, "neutral")
    assert breaker_of(risk.dependency).breaker != "closed"


def test_a_dify_run_that_failed_is_a_failure_despite_its_status(make, server):
    @make(Dify).agent(field="text", backoff=AT_ONCE)
    def summarise(article: str) -> str: ...

    failed = {"status": "failed", "error": "Rate limit reached for requests", "outputs": None}
    server.script(Response(body={"data": failed}))
    server.script(Response(body={"data": {"status": "succeeded", "outputs": {"text": "Short."}}}))
    task = task_of(lambda: summarise("Long."))
    assert (task.run(), causes(task)) == ("Short.", ["rate_limit"])
    asked = server.requests[0]
    assert (asked.path, asked.body["inputs"]) == ("/workflows/run", {"article": "Long."})


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (4020, "rate_limit"),
        (4100, "auth"),
        (4019, "quota"),
        (4010, "context_overflow"),
        (4105, "content_filter"),
    ],
)
def test_cozes_codes_are_diagnosed(make, server, code, cause):
    @make(Coze).agent("7351", attempts=1)
    def translate(text: str) -> dict: ...

    server.fault = lambda _: Response(body={"code": code, "msg": "no"})
    task = task_of(lambda: translate("Hej"))
    stopped(task)
    assert causes(task)[0] == cause


def test_a_remote_effect_is_sent_again_only_if_it_surely_did_not_run(make, server):
    @make(Coze).tool("7351", field="output")
    def send(text: str) -> str: ...

    server.script(Response(body={"code": 4200, "msg": "The workflow is not published."}))
    task = task_of(lambda: send("Hej"))
    assert "not published" in stopped(task)
    server.script(Response(body={"code": 0, "data": json.dumps({"output": "sent"})}))
    assert task.resume() == "sent"
    server.script(Response(body={"code": 5000, "msg": "Internal error"}))
    assert "outcome is unknown" in stopped(task_of(lambda: send("Hej")))


PAUSED = {
    Coze: {"code": 0, "data": "", "interrupt_data": {"event_id": "74/25", "type": 2, "data": "{}"}},
    Dify: {"data": {"id": "74/25", "status": "paused", "outputs": {}, "error": None}},
}


@pytest.mark.parametrize("service", PAUSED)
def test_a_paused_run_is_neither_done_nor_started_again(make, server, service):
    remote = make(service)

    @remote.tool("7351")
    def send(text: str) -> None: ...

    @remote.agent("7351", backoff=AT_ONCE)
    def draft(text: str) -> dict | None: ...

    server.fault = lambda _: Response(body=PAUSED[service])
    task = task_of(lambda: send("Hej"))
    assert "outcome is unknown" in stopped(task)
    assert "74/25" in shown(task).failures[0].message
    assert "74/25" in stopped(task_of(lambda: draft("Hej")))
    assert len(server.requests) == 2


@pytest.mark.parametrize("said", ["Hello, Ann.", "1.50", "true", "{not JSON"])
def test_cozes_plain_text_is_the_output(make, server, said):
    @make(Coze).agent("7351")
    def greet(name: str) -> str: ...

    server.script(Response(body={"code": 0, "data": said}))
    assert (task_of(lambda: greet("Ann")).run(), len(server.requests)) == (said, 1)


def test_cozes_text_becomes_the_declared_type(make, server):
    @make(Coze).agent("7351")
    def count(name: str) -> int: ...

    @make(Coze).tool("7351")
    def send(name: str) -> None: ...

    server.script(
        Response(body={"code": 0, "data": "12"}), Response(body={"code": 0, "data": "Ok"})
    )
    assert task_of(lambda: [count("Ann"), send("Ann")]).run() == [12, None]


@pytest.mark.parametrize("owner", ["bot_id", "app_id"])
def test_coze_is_told_whose_workflow_it_is(server, owner):
    @Coze("coze-owned", server.url, **{owner: "73"}).agent("7351")
    def recall(name: str) -> str: ...

    server.fault = lambda asked: Response(
        body={"code": 4000 * (owner not in asked.body), "data": "x"}
    )
    assert task_of(lambda: recall("Ann")).run() == "x"
    with pytest.raises(UsageError, match="refuses both"):
        Coze("coze-owned", server.url, bot_id="1", app_id="2")


def test_a_dify_run_that_handled_a_nodes_error_keeps_its_outputs(make, server):
    @make(Dify).tool(field="text")
    def publish(article: str) -> str: ...

    server.script(
        Response(body={"data": {"status": "partial-succeeded", "outputs": {"text": "Up"}}})
    )
    assert task_of(lambda: publish("Long.")).run() == "Up"


def test_a_run_that_did_not_begin_says_nothing_of_the_tools_earlier_write(make, server):
    coze = make(Coze)
    both = tool(name="both")(lambda: [coze.exchange("1", {}), coze.exchange("2", {})])
    server.script(Response(body={"code": 0, "data": "sent"}), Response(body={"code": 4200}))
    assert "outcome is unknown" in stopped(task_of(lambda: both()))
