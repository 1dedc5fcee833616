import urllib.error

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resilience import Backoff, step_paths
from resilience.diagnosis.diagnose import diagnose_exception
from resilience.liveness import GRACE_SECONDS, FailureDetector
from resilience.redaction import excerpt

pytestmark = pytest.mark.only_on("sqlite")


def http_error(status, text="no"):
    request = httpx.Request("GET", "http://127.0.0.1/")
    return httpx.HTTPStatusError(text, request=request, response=httpx.Response(status))


def caused_by(cause):
    error = RuntimeError("wrapped")
    error.__cause__ = cause
    return error


@given(st.integers(1, 5_000), st.floats(0, 1))
def test_backoff_doubles_with_jitter_up_to_its_cap(attempt, chance):
    ceiling = min(60, 2 ** (attempt - 1))
    assert ceiling / 2 <= Backoff().after(attempt, chance).total_seconds() <= ceiling


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (http_error(429), "rate_limit"),
        (http_error(429, "insufficient_quota"), "quota"),
        (http_error(503), "overloaded"),
        (http_error(400), "bad_request"),
        (http_error(401), "auth"),
        (httpx.ReadTimeout("slow"), "timeout"),
        (httpx.ConnectError("refused"), "connection"),
        (urllib.error.URLError(ConnectionRefusedError()), "connection"),
        (caused_by(TimeoutError()), "timeout"),
        (ExceptionGroup("both", [ConnectionResetError()]), "connection"),
        (KeyError("x"), "bug"),
        (RuntimeError("boom"), "unknown"),
    ],
)
def test_causes_are_named(error, cause):
    assert diagnose_exception(error).cause == cause


def test_an_exception_that_cannot_be_printed_is_still_described():
    class Awkward(Exception):
        def __str__(self):
            raise RuntimeError

    assert diagnose_exception(Awkward()).error_type == "Awkward"


@pytest.mark.parametrize(
    "template",
    [
        "Authorization: Bearer {}",
        "postgresql://app:{}@db/x",
        "GET /v1?key={}&a=1",
        '{{"api_key": "{}"}}',
        "Incorrect key: sk-{}",
    ],
)
def test_credentials_are_redacted_wherever_the_text_is_cut(template):
    secret = "Zq9Zq9Zq9Zq9Zq9Zq9Zq9"
    for padding in range(0, 120, 7):
        text = f"{'x' * padding} {template.format(secret)} {'y' * 9_000}"
        assert "Zq9" not in excerpt(text, 200)


@given(st.text(min_size=1).filter(lambda key: key.strip() and "\x00" not in key))
def test_a_key_never_changes_where_a_step_sits(key):
    assert step_paths.ancestors(step_paths.join("outer", step_paths.keyed("inner", key[:200]))) == [
        "outer"
    ]


def test_a_worker_is_gone_after_two_absences_in_a_row():
    witness = FailureDetector()
    assert witness.gone({"a", "b"}, (), 0) == set()
    assert witness.gone({"a"}, {"c"}, 0.5) == {"a", "c"}


def test_nobody_is_declared_gone_just_after_an_outage():
    witness = FailureDetector()
    witness.start_grace_period(0)
    assert [witness.gone({"a"}, {"b"}, moment) for moment in (1, 2)] == [set(), set()]
    assert witness.gone({"a"}, {"b"}, GRACE_SECONDS) == {"b"}


def test_a_witness_that_was_frozen_itself_does_not_trust_ended_leases():
    witness = FailureDetector()
    witness.gone((), (), 0)
    assert witness.gone((), {"a"}, 60) == set()
