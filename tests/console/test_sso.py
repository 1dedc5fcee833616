import base64
import hashlib
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey

from resilience.operations import users
from resilience.operations.actors import Actor
from resilience.testing.loopback import Loopback
from resilience.testing.servers import free_port
from tests.support import Spawner, cli

pytestmark = pytest.mark.only_on("sqlite")


class Provider(Loopback):
    """An OpenID Connect provider that signs in whoever `claims` names."""

    def __init__(self):
        super().__init__()
        self.key = self.signs_with = RSAKey.generate_key(2048, {"kid": "one"})
        self.claims, self.asked = {}, {}

    def handle(self, call):
        address = urlsplit(call.path)
        if address.path == "/.well-known/openid-configuration":
            places = {
                "authorization_endpoint": "/authorize",
                "token_endpoint": "/token",
                "jwks_uri": "/keys",
            }
            call.answer(
                200, {"issuer": self.url, **{k: self.url + path for k, path in places.items()}}
            )
        elif address.path == "/keys":
            call.answer(200, {"keys": [self.key.as_dict(private=False)]})
        elif address.path == "/authorize":
            self.asked = dict(parse_qsl(address.query))
            back = urlencode({"code": "a-code", "state": self.asked["state"]})
            call.answer(302, {}, {"Location": f"{self.asked['redirect_uri']}?{back}"})
        else:
            proof = base64.urlsafe_b64encode(
                hashlib.sha256(call.body["code_verifier"].encode()).digest()
            )
            assert proof.decode().rstrip("=") == self.asked["code_challenge"]
            usual = {
                "iss": self.url,
                "aud": "console",
                "nonce": self.asked["nonce"],
                "iat": int(time.time()),
            }
            claims = {**usual, "exp": int(time.time()) + 60, **self.claims}
            id_token = jwt.encode({"alg": "RS256", "kid": "one"}, claims, self.signs_with)
            call.answer(200, {"access_token": "x", "token_type": "Bearer", "id_token": id_token})


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    port = free_port()
    with Provider() as provider, Spawner(tmp_path_factory.mktemp("sso")) as spawn:
        settings = {
            "ISSUER": provider.url,
            "CLIENT_ID": "console",
            "CLIENT_SECRET": "hush",
            "ADMINS": "root",
            "OPERATORS": "sre, on-call",
        }
        env = {f"RESILIENCE_OIDC_{name}": value for name, value in settings.items()}
        server = spawn.serve(
            "web", "--port", port, env={**env, "RESILIENCE_CONSOLE_URL": f"http://127.0.0.1:{port}"}
        )
        yield provider, server.address
        assert "Traceback" not in server.output


def sign_in(served, going_to="/workers/", **claims):
    provider, address = served
    provider.claims = {"sub": "1", "preferred_username": "noor", "groups": ["on-call"], **claims}
    with httpx.Client(base_url=address, follow_redirects=True) as browser:
        return browser.get("/sign-in/sso/", params={"next": going_to})


def role_of(name):
    return {one.name: one.role for one in users.list_users(Actor.local())}.get(name)


def test_the_providers_groups_give_the_role_at_each_sign_in(served):
    assert "single sign-on" in httpx.get(f"{served[1]}/sign-in/").text
    response = sign_in(served)
    assert (response.status_code, response.url.path, role_of("noor")) == (
        200,
        "/workers/",
        "operator",
    )
    assert (
        sign_in(
            served, "//elsewhere.invalid/", groups=["root"], preferred_username="renamed"
        ).url.path
        == "/"
    )
    assert role_of("noor") == "admin"
    assert (sign_in(served, groups=["sales"]).status_code, role_of("noor")) == (403, None)
    users.disable_user(Actor.local(), "noor")
    assert "disabled" in sign_in(served).text


def test_a_name_at_the_provider_does_not_take_over_a_user_here(served):
    users.save_user(Actor.local(), "chief", "admin")
    assert (
        'title="Role: operator">chief-' in sign_in(served, sub="2", preferred_username="chief").text
    )
    assert role_of("chief") == "admin"


@pytest.mark.parametrize(
    "wrong",
    [{"aud": "another"}, {"iss": "https://other.invalid"}, {"exp": 1}, {"nonce": "old"}, {}],
)
def test_a_token_that_is_not_right_is_refused(served, monkeypatch, wrong):
    if not wrong:
        monkeypatch.setattr(served[0], "signs_with", RSAKey.generate_key(2048, {"kid": "one"}))
    assert sign_in(served, sub="3", preferred_username="mallory", **wrong).status_code == 403
    assert role_of("mallory") is None


def test_an_answer_that_nobody_asked_for_is_refused(served):
    assert httpx.get(f"{served[1]}/sign-in/sso/back/?code=a-code&state=x").status_code == 403


def test_half_a_configuration_stops_the_server():
    output = cli("web", "--port", 0, env={"RESILIENCE_OIDC_ISSUER": "http://127.0.0.1:1"}, ok=False)
    assert "RESILIENCE_OIDC_CLIENT_ID" in output
