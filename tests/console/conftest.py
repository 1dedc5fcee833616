import httpx
import pytest


@pytest.fixture(scope="package")
def address(request, tmp_path_factory):
    """One process when embedded; in production, a web server and a worker apart."""
    from tests.support import APP, Spawner

    with Spawner(tmp_path_factory.mktemp("console")) as spawn:
        if request.config.getoption("store") == "sqlite":
            server = spawn.serve("up", "--app", APP, "--port", 0)
        else:
            spawn.worker()
            server = spawn.serve("web", "--port", 0)
        yield server.address
        assert "Traceback" not in server.output


@pytest.fixture
def token():
    from resilience.operations import access
    from resilience.operations.actors import Actor, Role

    return lambda role: access.create_token(Actor.local(), Role(role), "tests")


@pytest.fixture
def link(address):
    from resilience.operations import access
    from resilience.operations.actors import Actor, Role

    def make(role="operator"):
        access.save_user(Actor.local(), f"{role}-user", Role(role))
        return access.create_sign_in_link(Actor.local(), f"{role}-user")

    return make


@pytest.fixture
def api(address, token):
    headers = {"Authorization": f"Bearer {token('operator')}"}
    with httpx.Client(base_url=f"{address}/api/v1/", headers=headers, timeout=30) as client:
        yield client
