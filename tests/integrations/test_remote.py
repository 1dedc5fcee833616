import json
import uuid

import pytest
from pydantic import BaseModel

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
