"""Steering agents on a real worker, through REST, `Client` and the command line."""

import json
from pathlib import Path

import httpx
import pytest

from resilience import Client, NotFound
from tests.apps.flows import welcome
from tests.support import APP, cli, eventually


def greeted(expected, name="Bo"):
    eventually(lambda: welcome.start(name).result(45) == expected)


def test_an_operator_s_round_by_rest(api):
    assert api.post("agents/greet/level/", json={"level": "output"}).status_code == 400
    assert (
        api.post("agents/greet/level/", json={"level": "path", "seconds": 600}).json()["level"]
        == "path"
    )
    greeted("Hello")
    task = welcome.start("Bo")
    task.result(45)
    [noted] = api.get(f"tasks/{task.id}/").json()["degradations"]
    assert (noted["layer"], noted["rule"], noted["cause"], noted["notice"]) == (
        "path",
        "nod",
        "forced",
        "A plain greeting.",
    )
    [change] = api.get("agents/greet/").json()["history"]
    api.post(f"agents/greet/changes/{change['id']}/revert/")
    api.post("agents/greet/parameters/", json={"set": {"marks": 3}})
    greeted("Hello, Bo!!!")
    api.post(f"tasks/{task.id}/redo/").raise_for_status()
    assert task.result(45) == "Hello, Bo!!!"
    assert (
        api.post("agents/greet/rules/phrases/try/", json={"input": {"name": "Ann"}}).json()["rule"]
        == "ann"
    )
    body = {"agent": "greet", "name": "Calmer", "candidate": {"parameters": {"marks": 0}}}
    started = api.post("experiments/", json=body).json()
    assert (started["share"], started["reading"]["outcome"]) == (0.1, "too_early")
    assert api.post("experiments/", json=body).status_code == 409
    api.post(f"experiments/{started['id']}/promote/").raise_for_status()
    greeted("Hello, Bo")


def test_a_viewer_steers_nothing(address, token):
    task = welcome.start("Bo")
    task.result(45)
    headers = {"Authorization": f"Bearer {token('viewer')}"}
    with httpx.Client(base_url=f"{address}/api/v1/", headers=headers) as viewer:
        assert "greet" in [one["name"] for one in viewer.get("agents/").json()["results"]]
        bodies = {
            "agents/greet/level/": {"level": "off"},
            "agents/greet/parameters/": {"set": {"marks": 2}},
            "agents/greet/rules/nod/": {"set": {"enabled": False}},
            "agents/greet/changes/1/revert/": {},
            "experiments/": {"agent": "greet", "name": "x", "candidate": {"level": "off"}},
            "experiments/1/promote/": {},
            "experiments/1/stop/": {},
            "drills/": {"target": "greet", "fault": "timeout"},
            f"tasks/{task.id}/feedback/": {"accepted": True},
            f"tasks/{task.id}/redo/": {},
        }
        assert {viewer.post(path, json=body).status_code for path, body in bodies.items()} == {403}


def test_feedback_from_a_client_makes_an_example_to_export(address, token):
    with Client(address, token("operator")) as client:
        task_id = client.start("welcome", {"name": "安"}, subject="customer-1")
        eventually(lambda: client.task(task_id)["status"] == "succeeded")
        client.feedback(task_id, accepted=True, score=4.5)
        assert client.task(task_id)["feedback"]["score"] == 4.5
        with pytest.raises(NotFound):
            client.feedback(10**9, accepted=False)
    assert json.loads(cli("export", "greet")) == {"input": {"name": "安"}, "output": "Hello, 安!"}


@pytest.mark.only_on("sqlite")
def test_an_operator_s_round_by_command(address):
    assert "has no capability fallback" in cli("level", "greet", "capability", ok=False)
    cli("level", "greet", "INPUT", "--for", "30m")
    greeted("Hi, Ann", "Ann")
    cli(
        "rule", "greet", "phrases", "--set", 'rows=[{"name": "all", "when": "true", "then": "Hey"}]'
    )
    greeted("Hey")
    assert "greet is at input" in cli("agents", "greet")


@pytest.mark.only_on("sqlite")
def test_check_lists_agents_with_no_fallback_and_rehearses_the_others(tmp_path):
    report = cli("check", "--app", APP, "--fallbacks")
    assert "these have none: announce" in report
    assert "greet, phrases: it answers 1 of 1 examples" in report
    broken = tmp_path / "broken_flows.py"
    broken.write_text(Path(APP).read_text().replace('return "Hello"\n', "return 7\n"))
    assert "FAIL fallbacks greet, nod: BadAnswer" in cli(
        "check", "--app", broken, "--fallbacks", ok=False
    )
