"""Every route, for each role and for nobody."""

import os
import random
import re
from urllib.parse import quote

import httpx
import pytest
from websockets.exceptions import InvalidStatus

from console.api.routes import ROUTES
from console.folders import TEMPLATES
from console.urls import urlpatterns
from resilience.access import users
from resilience.access.actors import Actor, Role
from resilience.db.database import now
from resilience.db.models import ApiToken, AuditEntry, BulkJob
from resilience.monitoring.query_parameters import FailureFilter, TaskFilter
from tests.console.scene import set_the_scene
from tests.console.test_access import live
from tests.support import eventually

OPEN = {"healthz", "sign-in/", "sign-in/link/", "sign-in/sso/", "sign-in/sso/back/"}
PAGES = [str(one.pattern) for one in urlpatterns if str(one.pattern) != "api/v1/"]
# The role that reading a page takes, where that is more than a viewer's.
READERS = {
    "access/": Role.ADMIN,
    "destinations/": Role.ADMIN,
    "tasks/<task_id>/edit/": Role.OPERATOR,
    "bulk/new/": Role.OPERATOR,
    "erasures/": Role.ADMIN,
    "erasures/<erasure_id>/": Role.ADMIN,
}
# For each page that changes something: a form that does, and the role that it takes.
FORMS = {
    "access/": ({"name": "walker", "role": "viewer"}, Role.ADMIN),
    "drills/": ({"target": "agent greet", "fault": "quota", "minutes": "0.01"}, Role.ADMIN),
    "tasks/<task_id>/act/": ({"action": "resume"}, Role.OPERATOR),
    "tasks/<task_id>/edit/": (
        {"document": '{"points": 41, "note": ""}', "then": "hold", "reason": "x"},
        Role.OPERATOR,
    ),
    "tasks/<task_id>/rewind/": ({"fork": ""}, Role.OPERATOR),
    "tasks/<task_id>/feedback/": ({"accepted": "yes"}, Role.OPERATOR),
    "proposals/<proposal_id>/": ({}, Role.OPERATOR),
    "bulk/new/": ({"reason": "x", "pace": "0.001"}, Role.OPERATOR),
    "bulk/<job_id>/stop/": ({}, Role.OPERATOR),
    "workflows/<name>/": ({"document": '{"name": "Bo"}', "start": ""}, Role.OPERATOR),
    "workflows/<name>/act/": ({"pause": ""}, Role.OPERATOR),
    "workflows/<name>/schedules/": (
        {
            "document": '{"name": "Bo"}',
            "save": "",
            "name": "new",
            "cron": "0 0 1 1 *",
            "zone": "UTC",
        },
        Role.OPERATOR,
    ),
    "workflows/<name>/schedules/<schedule_name>/": (
        {"save": "", "cron": "0 0 2 1 *", "zone": "UTC"},
        Role.OPERATOR,
    ),
    "inbox/<item_id>/answer/": ({"choice": "reject"}, Role.OPERATOR),
    "agents/<name>/act/": ({"level": "off"}, Role.OPERATOR),
    "agents/<name>/rules/<rule_name>/": (
        {"save": "", "enabled": "on", "share": "50", "on_guard": "alert"},
        Role.OPERATOR,
    ),
    "experiments/<experiment_id>/end/": ({}, Role.OPERATOR),
    "failures/<group_id>/mark/": ({"state": "muted"}, Role.OPERATOR),
    "patterns/<name>/": (
        {"save": "", "revision": "1", "keywords": "b", "cause": "quota"},
        Role.OPERATOR,
    ),
    "patterns/<name>/act/": ({"before": ""}, Role.OPERATOR),
    "new-pattern/": (
        {"save": "", "name": "own.new", "keywords": "b", "cause": "quota"},
        Role.OPERATOR,
    ),
    "import-patterns/": (
        {"save": "", "text": "- {name: own.file, keywords: c, cause: quota}"},
        Role.OPERATOR,
    ),
    "slos/targets/<objective>/": ({"target": "90"}, Role.OPERATOR),
    "alerts/<alert_id>/act/": ({"hours": "1"}, Role.OPERATOR),
    "destinations/": ({"test": "hook"}, Role.ADMIN),
    "checkpoints/": ({}, Role.OPERATOR),
    "storage/": (
        {"save": "", "hot_seconds": "2h", "warm_after_seconds": "1d", "cold_after_seconds": "9d"},
        Role.ADMIN,
    ),
    "erasures/": ({"erase": "", "subject": "nobody"}, Role.ADMIN),
}
MOVERS = {"bulk/new/": 1, "tasks/<task_id>/edit/": 2, "tasks/<task_id>/act/": 3}


@pytest.fixture
def scene(address, diary, receiver):
    return set_the_scene(diary, receiver)


def may(role, needed):
    return Actor("", Role(role)).may(needed)


def least_body(route):
    shape = route.hints.get("body")
    samples = {"string": "x", "integer": 1, "boolean": True}
    schema = shape.model_json_schema() if shape else {}
    return {
        n: None
        if "anyOf" in schema["properties"][n]
        else samples.get(schema["properties"][n].get("type"), {})
        for n in schema.get("required", ())
    }


@pytest.mark.only_on("postgres")
def test_nobody_reaches_only_sign_in_and_health(address):
    answered = set()
    routes = [*PAGES, *(f"api/v1/{route.path}" for route in ROUTES), "admin/", "api/v2/"]
    with httpx.Client(base_url=address) as stranger:
        for route in routes:
            for method in ("GET", "POST", "PUT", "DELETE", "OPTIONS"):
                path = "/" + re.sub(r"<[\w:]+>", "1", route)
                response = stranger.request(method, path, headers={"Authorization": "Bearer wrong"})
                sent_away = response.headers.get("location", "").startswith("/sign-in/")
                if response.status_code != 401 and not sent_away:
                    answered.add(route)
    assert answered == OPEN


@pytest.mark.parametrize("role", list(Role))
def test_each_endpoint_takes_the_role_that_its_documentation_gives(address, token, scene, role):
    # With an owner, since only a person can approve an edit.
    users.save_user(Actor.local(), "token-owner", "admin")
    headers = {"Authorization": f"Bearer {token(role, owner='token-owner')}"}
    with httpx.Client(base_url=f"{address}/api/v1/", headers=headers, timeout=30) as client:
        for route in sorted(ROUTES, key=lambda one: one.method != "GET"):
            body = None if route.method == "GET" else least_body(route)
            for name, value in {"action": "resume", "seconds": 1}.items():
                if name in (body or ()):
                    body[name] = value
            status = client.request(
                route.method, scene.fill(route.path, route.hints.get("query")), json=body
            ).status_code
            assert status < 500, route.path
            assert (status != 403) == may(role, route.role), (route.method, route.path)
            assert route.method != "GET" or status in (200, 403), route.path


@pytest.mark.parametrize("role", list(Role))
@pytest.mark.only_on("sqlite")
def test_each_page_and_form_takes_its_role_and_each_change_is_audited(address, link, scene, role):
    with httpx.Client(base_url=address, timeout=30) as browser:
        browser.get(link(role))
        walked = [one for one in PAGES if one not in OPEN and one != "sign-out/"]
        for page in walked:
            status = browser.get("/" + scene.fill(page)).status_code
            if status != 405:
                assert status in (
                    (200, 302) if may(role, READERS.get(page, Role.VIEWER)) else (403,)
                ), page
        # Its form only diagnoses a message.
        walked.remove("patterns/")
        # It takes a token, like the API.
        walked.remove("metrics")
        csrf = {"csrfmiddlewaretoken": browser.cookies["resilience_csrf"]}
        # Those that move the one failed task come last.
        for page in sorted(walked, key=lambda one: MOVERS.get(one, 0)):
            form, needed = FORMS.get(page, ({}, None))
            before = AuditEntry.objects.filter(actor=f"{role}-user").count()
            status = browser.post("/" + scene.fill(page), data=form | csrf).status_code
            if status == 405 and needed:
                # TRANSITIONAL: the page has moved to OperatorForm, which test_forms.py covers.
                continue
            changed = AuditEntry.objects.filter(actor=f"{role}-user").count() > before
            expected = (
                (405, False)
                if needed is None
                else (302, True)
                if may(role, needed)
                else (403, False)
            )
            assert (status, changed) == expected, page
            # The job resumes a task, and must not do so between two later forms.
            eventually(lambda: not BulkJob.objects.filter(reason="x", reached=0, state="running"))


def test_a_scoped_token_reaches_its_own_workflows_tasks_and_nothing_else(address, token, scene):
    secret = token("admin", workflows=["napper"])
    with httpx.Client(
        base_url=f"{address}/api/v1/", headers={"Authorization": f"Bearer {secret}"}
    ) as client:
        own = client.post("tasks/", json={"workflow": "napper", "input": {"seconds": 3_600}}).json()
        assert client.post(f"tasks/{own['id']}/cancel/").status_code == 200
        assert (
            client.post("tasks/", json={"workflow": "welcome", "input": {"name": "Bo"}}).status_code
            == 403
        )
        allowed = {}
        for route in ROUTES:
            body = None if route.method == "GET" else least_body(route)
            response = client.request(
                route.method, scene.fill(route.path, route.hints.get("query")), json=body
            )
            if response.is_success:
                allowed[route.path] = response.text
    lists = {"tasks/", "tasks.csv", "checkpoints/", "proposals/", "inbox/", "workflows/"}
    assert set(allowed) == {*lists, "files/", "openapi.json"}
    assert not any(
        name in allowed[path] for path in lists for name in ("exam", "payout", "invoice")
    )
    with pytest.raises(InvalidStatus, match="403"):
        live(address, Authorization=f"Bearer {secret}")


def test_a_token_stops_working_when_its_time_is_up(address, token):
    headers = {"Authorization": f"Bearer {token('viewer', seconds=3_600)}"}
    assert httpx.get(f"{address}/api/v1/tasks/", headers=headers).status_code == 200
    ApiToken.objects.filter(expires_at__isnull=False).update(expires_at=now())
    assert httpx.get(f"{address}/api/v1/tasks/", headers=headers).status_code == 401


@pytest.mark.only_on("postgres")
def test_no_page_breaks_on_a_bad_address_or_form(address, link, scene):
    names = {
        *re.findall(
            r'name="([a-z_]+)"', "".join(one.read_text() for one in TEMPLATES.rglob("*.html"))
        )
    }
    names = sorted(
        (names | {*TaskFilter.model_fields, *FailureFilter.model_fields, "page", "restore", "step"})
        - {"disable"}
    )
    junk = [
        "\0",
        "9" * 30,
        "-1",
        "nan",
        "1e999",
        "٣",
        " ",
        "x" * 300,
        "%s'\"`<",
        "[]",
        "1",
        "resume",
        "@input",
        "view raw",
    ]
    chance, pages = (
        random.Random(1),
        [one for one in PAGES if one not in OPEN and one != "sign-out/"],
    )
    with httpx.Client(base_url=address, timeout=30) as browser:
        browser.get(link("admin"))
        csrf = {"csrfmiddlewaretoken": browser.cookies["resilience_csrf"]}
        for page in pages * int(os.environ.get("PAGE_ROUNDS", 4)):
            url, form = httpx.URL("/" + scene.fill(page)), FORMS.get(page, ({},))[0]
            noise = {
                name: chance.choice(junk) for name in chance.sample(names, chance.choice([3, 12]))
            }
            spoilt = {
                name: chance.choice([text, *junk[:1], text, chance.choice(junk)])
                for name, text in form.items()
            }
            for response in (
                browser.get(url.copy_merge_params(noise)),
                browser.post(url, data={**noise, **spoilt, **csrf}),
                browser.get("/" + re.sub(r"<[\w:]+>", quote(chance.choice(junk), safe=""), page)),
            ):
                assert response.status_code < 500, (response.request.url, response.request.content)
