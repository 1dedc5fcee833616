import base64
import hashlib
import time
from datetime import timedelta
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
import pytest
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.test import Client
from joserfc import jwt
from joserfc.jwk import RSAKey

from resilience.access import tokens, users
from resilience.access.actors import Actor, Role
from resilience.access.sign_in import create_sign_in_link
from resilience.db.database import now
from resilience.db.models.access import SignOut
from resilience.errors import Conflict, InvalidValue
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


def session_of(served, name, **claims):
    answer = sign_in(served, sub=name, preferred_username=name, **claims)
    cookies = answer.request.headers["cookie"]
    return dict(one.split("=") for one in cookies.split("; "))["resilience_session"]


def is_signed_in(served, session):
    headers = {"Cookie": f"resilience_session={session}"}
    return httpx.get(f"{served[1]}/workers/", headers=headers).status_code == 200


def last_signed_in(name, **ago):
    User.objects.filter(username=name).update(last_login=now() - timedelta(**ago))


def test_a_session_lasts_twelve_hours_however_much_it_is_used(served):
    session = session_of(served, "omar")
    ends = Session.objects.get(pk=session).expire_date
    assert timedelta(hours=11.9) < ends - now() <= timedelta(hours=12)
    stored = Session.get_session_store_class()(session)
    stored["changed"] = True
    stored.save()
    assert Session.objects.get(pk=session).expire_date == ends


def test_a_two_week_session_of_an_earlier_release_ends_too_and_is_not_renewed(served):
    session_of(served, "pia")
    # As 0.3.0 stored it: Django's own session, with no other mark.
    SignOut.objects.filter(username="pia").delete()
    (browser := Client()).force_login(User.objects.get(username="pia"))
    old = browser.session.session_key
    last_signed_in("pia", hours=11)
    assert is_signed_in(served, old)
    last_signed_in("pia", hours=13)
    assert not is_signed_in(served, old)
    assert is_signed_in(served, session_of(served, "pia"))
    assert not is_signed_in(served, old)


def test_a_token_follows_the_providers_last_word_on_its_owner(served):
    session_of(served, "quinn", groups=["root"])
    token = tokens.create_token(Actor("quinn", Role.ADMIN), "admin", "script")

    def role():
        return getattr(tokens.actor_for_token(token), "role", None)

    assert role() == "admin"
    last_signed_in("quinn", hours=13)
    assert role() == "operator"
    last_signed_in("quinn", days=31)
    assert role() is None
    session = session_of(served, "quinn", groups=["sre"])
    assert role() == "operator"
    assert sign_in(served, sub="quinn", groups=["sales"]).status_code == 403
    session_of(served, "quinn", groups=["root"])
    assert (role(), is_signed_in(served, session)) == (None, False)


def test_no_password_or_link_goes_round_the_provider(served):
    session_of(served, "rui", groups=["root"])
    rui = Actor("rui", Role.ADMIN)
    with pytest.raises(InvalidValue, match="uses single sign-on"):
        users.save_user(rui, "rui", None, "correct horse battery")
    with pytest.raises(Conflict, match="uses single sign-on"):
        create_sign_in_link(rui, "rui")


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
