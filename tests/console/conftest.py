import httpx
import pytest
from playwright.sync_api import expect


@pytest.fixture(scope="package")
def address(request, tmp_path_factory):
    """One process when embedded; in production, a web server and a worker apart."""
    from tests.support import APP, Spawner

    with Spawner(tmp_path_factory.mktemp("console")) as spawn:
        if request.config.getoption("store") == "sqlite":
            server = spawn.serve("up", "--app", APP, "--port", 0)
        else:
            spawn.worker()
            server = spawn.serve("web", "--port", 0, env={"RESILIENCE_DRILLS": "1"})
        yield server.address
        assert "Traceback" not in server.output


@pytest.fixture(scope="module")
def second_worker(address, tmp_path_factory):
    """Another worker beside the one that `address` starts."""
    from tests.support import Spawner

    with Spawner(tmp_path_factory.mktemp("worker")) as spawn:
        worker = spawn.worker()
        yield
        assert "Traceback" not in worker.output


@pytest.fixture
def token():
    from resilience.access import tokens
    from resilience.access.actors import Actor

    return lambda role, **options: tokens.create_token(Actor.local(), role, "tests", **options)


@pytest.fixture
def link(address):
    from resilience.access import sign_in, users
    from resilience.access.actors import Actor, Role

    def make(role="operator", name=None):
        name = name or f"{role}-user"
        users.save_user(Actor.local(), name, Role(role))
        made = sign_in.create_sign_in_link(Actor.local(), name)
        # Another test's server may have been the last to note its address.
        return f"{address}/sign-in/{made.partition('/sign-in/')[2]}"

    return make


@pytest.fixture
def api(address, token):
    headers = {"Authorization": f"Bearer {token('operator')}"}
    with httpx.Client(base_url=f"{address}/api/v1/", headers=headers, timeout=30) as client:
        yield client


@pytest.fixture
def stranger(chromium, address):
    problems = []
    with chromium.new_context(base_url=address) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda entry: entry.type == "error" and problems.append(entry.text))
        yield page
    assert problems == []


@pytest.fixture
def page(stranger, link):
    stranger.goto(link())
    expect(stranger.locator("#connection")).to_have_text("Live")
    return stranger
