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
from resilience.db.models import ApiToken
from resilience.monitoring.query_parameters import FailureFilter, TaskFilter
from tests.console.form_examples import all_examples
from tests.console.scene import set_the_scene
from tests.console.test_access import live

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


# An admin's requests run every endpoint's queries, so one store is enough for the other roles.
@pytest.mark.parametrize(
    "role",
    [
        pytest.param(role, marks=() if role == Role.ADMIN else pytest.mark.only_on("postgres"))
        for role in Role
    ],
)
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
def test_each_page_takes_its_role_and_no_post_that_names_no_form(address, link, scene, role):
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
        for page in walked:
            assert browser.post("/" + scene.fill(page), data=csrf).status_code == 405, page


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
    lists.add("incidents/")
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
            url, form = httpx.URL("/" + scene.fill(page)), {}
            if page == "tasks/<task_id>/edit/":
                form = all_examples()["EditForm"].values(scene) | {"form": "EditForm"}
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
