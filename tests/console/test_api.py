import pytest

from resilience.db.models import Task
from tests.apps.flows import exam, napper, payout
from tests.support import eventually, reaches


def start(api, **body):
    return api.post("tasks/", json={"workflow": "napper", "input": {"seconds": 3_600}, **body})


def test_a_task_is_started_read_edited_and_finished(api, diary):
    started = start(api, workflow="exam", input={"folder": diary.folder}, subject="pupil-1")
    assert started.status_code == 201
    task = exam.task(started.json()["id"])
    reaches(task, "failed")
    detail = api.get(f"tasks/{task.id}/").json()
    assert [(s["path"], s["status"]) for s in detail["steps"]] == [
        ("grade", "succeeded"),
        ("announce", "failed"),
    ]
    assert detail["failures"][0]["message"] == "the score is too low"
    edit = {"step": "grade", "set": {"points": 101}, "reason": "regraded"}
    assert (
        "`points` is greater than the maximum" in api.post(f"tasks/{task.id}/edit/", json=edit).text
    )
    edit["set"]["points"] = 90
    assert api.post(f"tasks/{task.id}/edit/", json=edit).json()["revision"] == 2
    assert task.result(45) == "90 points" == api.get(f"tasks/{task.id}/").json()["output"]
    assert diary.entries() == ["grade", "announce", "announce"]
    revision = api.get(f"tasks/{task.id}/step/", params={"path": "grade"}).json()["revisions"][0]
    assert revision["author"].startswith("tests (token ")


def test_pause_resume_and_cancel(api):
    task = napper.task(start(api).json()["id"])
    reaches(task, "waiting")
    assert api.post(f"tasks/{task.id}/pause/").json()["status"] == "held"
    assert api.post(f"tasks/{task.id}/resume/").status_code == 200
    reaches(task, "waiting")
    assert (
        api.post(f"tasks/{task.id}/cancel/", json={"reason": "late"})
        .json()["reason"]
        .endswith("late")
    )
    refused = api.post(f"tasks/{task.id}/resume/")
    assert (refused.status_code, refused.json()["error"]["code"]) == (409, "conflict")


def test_a_key_is_shared_by_the_body_the_header_and_python(api):
    first = start(api, key="k", input={"seconds": 3_600.0}).json()["id"]
    body = {"workflow": "napper", "input": {"seconds": 3_600}}
    again = api.post("tasks/", json=body, headers={"Idempotency-Key": '"k"'})
    assert (again.status_code, again.json()["id"]) == (200, first)
    assert napper.options(key="k").start(3_600).id == first
    clash = start(api, key="k", input={"seconds": 1})
    assert (clash.status_code, clash.json()["error"]["code"]) == (409, "key_conflict")


def test_lists_are_filtered_and_paged(api):
    ids = [start(api, subject=f"s{n % 2}").json()["id"] for n in range(5)]
    eventually(lambda: len(api.get("tasks/?status=waiting").json()["results"]) == 5)
    first = api.get("tasks/?subject=s0&limit=2").json()
    rest = api.get(f"tasks/?subject=s0&limit=2&before={first['next']}").json()
    assert [task["id"] for task in first["results"] + rest["results"]] == ids[::-2]
    assert rest["next"] is None
    trace_id = first["results"][0]["trace_id"]
    assert api.get(f"tasks/?search={trace_id}").json()["results"] == first["results"][:1]
    listed = {one["name"]: one for one in api.get("workflows/").json()["results"]}
    assert (listed["exam"]["summary"], listed["exam"]["served"]) == ("Grade, then announce.", True)


@pytest.mark.parametrize(
    ("body", "status", "problem"),
    [
        (b'{"workflow": "naper"}', 404, "Did you mean `napper`?"),
        (b'{"workflow": "napper"}', 400, "'seconds' is a required property"),
        (b'{"workflow": "napper", "input": {"seconds": "x"}}', 400, "`seconds` must be a number"),
        (b'{"workflow": "napper", "input": {"seconds": 1, "x": 1}}', 400, "'x' was unexpected"),
        (b'{"workflow": "napper", "input": [1]}', 400, "must be a JSON object"),
        (b'{"workflow": "napper", "input": {"seconds": NaN}}', 400, "not valid JSON"),
        (b'{"workflow": "napper", "input": {"seconds": 1e999}}', 400, "`seconds` is inf"),
        (b'{"workflow": "exam", "input": {"folder": "\\ud800"}}', 400, "not valid JSON"),
        (b'{"workflow": "a\\u0000"}', 400, "NUL"),
        (b'{"workflow": "napper", "input": {"seconds": 1}, "delay": -1}', 400, "delay must be"),
        (b'{"workflow": "napper", "inptu": {}}', 400, "`inptu`"),
        (b"[]", 400, "not valid"),
        (b"", 400, "`workflow`: Field required"),
        (b"\xff\xfe{}", 400, "not UTF-8"),
        (b"[" * 100_000, 400, "not valid JSON"),
        (b" " * 34 * 2**20, 413, "limit of 33 MiB"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_bad_start_is_refused_with_its_cause(api, body, status, problem):
    response = api.post("tasks/", content=body)
    assert response.status_code == status
    assert problem in response.json()["error"]["message"]
    assert not Task.objects.exists()


def test_a_large_body_with_a_bom_is_accepted(api):
    body = '\ufeff{"workflow": "exam", "delay": 999,\r\n"input": {"folder": "%s"}}' % (
        "x" * 17 * 2**20
    )
    assert api.post("tasks/", content=body.encode()).status_code == 201


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("tasks/999999/", 404),
        ("tasks/abc/", 404),
        (f"tasks/{10**30}/", 404),
        ("nothing/", 404),
        ("tasks/?status=odd", 400),
        ("tasks/?limit=0", 400),
        ("tasks/?subject=%00", 400),
        ("tasks/?stauts=failed", 400),
        ("tasks/1/cancel/", 405),
    ],
)
def test_a_bad_read_gets_the_one_error_shape(api, path, status):
    response = api.get(path)
    assert (response.status_code, set(response.json()["error"])) == (status, {"code", "message"})


def test_the_inbox_is_read_and_answered_and_a_task_rolled_back(api, diary, token):
    def next_item(kind):
        found = eventually(lambda: api.get(f"inbox/?task={task.id}").json()["results"])[0]
        assert found["kind"] == kind
        return found, f"inbox/{found['id']}/answer/"

    task = payout.start(diary.folder, 500)
    item, path = next_item("approval")
    assert (item["facts"]["cents"], item["choices"]) == (500, ["approve", "reject"])
    viewer = {"Authorization": f"Bearer {token('viewer')}"}
    assert api.post(path, json={"choice": "approve"}, headers=viewer).status_code == 403
    assert api.post(path, json={"choice": "maybe"}).status_code == 400
    assert api.post(path, json={"choice": "approve"}).json()["state"] == "answered"
    assert "first: approve" in api.post(path, json={"choice": "reject"}).json()["error"]["message"]
    _, path = next_item("ask")
    assert api.post(path, json={"choice": "answer"}).status_code == 400
    assert api.post(path, json={"choice": "answer", "value": False}).status_code == 200
    reaches(task, "failed")
    assert api.post(f"tasks/{task.id}/rollback/").json()["closing"] in ("failed", "")
    eventually(lambda: api.get(f"tasks/{task.id}/").json()["effects"][0]["fate"] == "undone")
    assert diary.entries() == ["wire 500", "recall wired"]
