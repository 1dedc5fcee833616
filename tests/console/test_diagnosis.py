"""Failures, patterns and dependencies, through REST and the command line."""

import json

import httpx
import pytest

from tests.apps.flows import convert
from tests.support import cli, embedded_in, eventually, reaches

OWN = {"name": "own.polish", "keywords": ["being polished"], "cause": "conflict"}


def failed(diary):
    diary.open("polishing")
    task = convert.start(diary.folder)
    reaches(task, "failed")
    return task


def test_from_an_unmatched_failure_to_a_pattern_by_rest(api, diary):
    task = failed(diary)
    [group] = api.get("failure-groups/?state=unmatched").json()["results"]
    [failure] = api.get(f"failures/?task={task.id}&cause=UNKNOWN&tool=quote").json()["results"]
    assert api.get(f"failures/{failure['id']}/").json()["group"] == group["id"]
    assert [one["id"] for one in api.get(f"tasks/?group={group['id']}").json()["results"]] == [
        task.id
    ]
    draft = api.get(f"failures/{failure['id']}/pattern/").json() | {"cause": "conflict"}
    assert (
        api.post("patterns/", json={"pattern": draft, "dry_run": True}).json()["trial"]["changed"]
        == 1
    )
    assert api.post("patterns/", json={"pattern": draft, "revision": 0}).status_code == 201
    logged = {"exception": "RuntimeError", "message": failure["message"]}
    assert api.post("classify/", json=logged).json()["action"] == "retry"
    exported = api.get("patterns.yaml?changes_only=true").text
    assert api.delete(f"patterns/{draft['name']}/").status_code == 204
    assert api.post("patterns.yaml", content=exported).json()["added"] == [draft["name"]]
    assert (
        api.patch(f"failure-groups/{group['id']}/", json={"state": "muted"}).json()["state"]
        == "muted"
    )


def test_bad_requests_name_their_cause(api):
    for status, response in (
        (400, api.get("failures/?cause=gremlins")),
        (400, api.get("failure-groups/?search=%00")),
        (400, api.post("patterns/", json={"pattern": OWN | {"regex": "("}})),
        (400, api.post("patterns/", json={"pattern": OWN | {"keywords": "\x00"}})),
        (400, api.post("classify/", json=[])),
        (400, api.post("dependencies/exchange/limits/", json={"rate": -1})),
        (400, api.post("dependencies/exchange/breaker/", json={"mode": "ajar"})),
        (404, api.post("dependencies/no/such/breaker/", json={"mode": "open"})),
        (404, api.get("patterns/%00/")),
        (404, api.get("failures/x/")),
        (409, api.delete("patterns/engine.timeout/")),
    ):
        assert (response.status_code, bool(response.json()["error"]["message"])) == (status, True)


def test_a_viewer_changes_nothing(address, token, diary):
    failed(diary)
    headers = {"Authorization": f"Bearer {token('viewer')}"}
    with httpx.Client(base_url=f"{address}/api/v1/", headers=headers) as viewer:
        [group] = viewer.get("failure-groups/").json()["results"]
        refused = (
            viewer.patch(f"failure-groups/{group['id']}/", json={"state": "muted"}),
            viewer.post("patterns/", json={"pattern": OWN}),
            viewer.post("patterns.yaml", json=[OWN]),
            viewer.post("patterns/engine.timeout/move/", json={"before": None}),
            viewer.delete("patterns/engine.timeout/"),
            viewer.post("dependencies/exchange/breaker/", json={"mode": "open"}),
            viewer.post("dependencies/exchange/limits/", json={"rate": 1}),
        )
    assert {response.status_code for response in refused} == {403}


@pytest.mark.only_on("sqlite")
def test_an_operator_s_round_by_command(address, diary):
    task = failed(diary)
    assert "Cause: unknown. No pattern matches" in cli("show", task.id)
    [group] = json.loads(cli("failures", "--json"))["results"]
    assert "is resolved" in cli("failures", group["id"], "--mark", "resolved")
    assert "1 of the last 1" in cli("patterns", "import", "-", "--dry-run", input=json.dumps([OWN]))
    cli("patterns", "import", "-", input=json.dumps([OWN]))
    assert (
        json.loads(cli("classify", input='{"message": "being polished"}'))["pattern"] == OWN["name"]
    )
    cli("breaker", "exchange", "open")
    task.resume()
    eventually(lambda: "waits for `exchange`" in cli("show", task.id))
    assert ["exchange", "open", "open", "1"] in [
        row.split()[:4] for row in cli("dependencies").splitlines()
    ]


def test_classify_answers_every_line_and_makes_no_store(tmp_path):
    lines = [
        '\ufeff{"exception": null, "status": 429, "message": "insufficient_quota"}',
        "",
        '{"Status": "503", "Message": {"error": "\\ud83d"}, "cause": "ignored"}',
        "not json",
        '{"exception": null, "status": null, "message": null, "provider": null}',
    ]
    printed = cli(
        "classify", input="\r\n".join(lines), env=embedded_in(tmp_path / "home"), ok=False
    )
    answers = [json.loads(line) for line in printed.splitlines()[:4]]
    assert [one["cause"] for one in answers] == ["quota", "overloaded", None, "unknown"]
    assert [one["action"] == "retry" for one in answers] == [False, True, False, False]
    assert answers[2]["error"].startswith("Line 4: It is not valid JSON")
    assert not (tmp_path / "home").exists()
