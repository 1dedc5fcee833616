"""Name the cause of a failure from the facts about it."""

from dataclasses import dataclass
from enum import StrEnum


class Cause(StrEnum):
    RATE_LIMIT = "rate_limit"
    OVERLOADED = "overloaded"
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    QUOTA = "quota"
    AUTH = "auth"
    BAD_OUTPUT = "bad_output"
    BAD_REQUEST = "bad_request"
    CONFLICT = "conflict"
    LOOP_LIMIT = "loop_limit"
    BUG = "bug"
    BAD_INPUT = "bad_input"
    CORRUPT_STATE = "corrupt_state"
    UNKNOWN = "unknown"


TRANSIENT = frozenset({Cause.RATE_LIMIT, Cause.OVERLOADED, Cause.TIMEOUT, Cause.CONNECTION})


@dataclass(frozen=True, slots=True)
class Symptoms:
    # The names of the exception's class, its bases, and those of its causes.
    classes: frozenset[str]
    status: int | None
    message: str


_BY_STATUS = {
    401: Cause.AUTH,
    402: Cause.QUOTA,
    403: Cause.AUTH,
    408: Cause.TIMEOUT,
    409: Cause.CONFLICT,
    429: Cause.RATE_LIMIT,
    500: Cause.OVERLOADED,
    502: Cause.OVERLOADED,
    503: Cause.OVERLOADED,
    504: Cause.TIMEOUT,
    529: Cause.OVERLOADED,
}
# Matched by name, so that no HTTP client or model SDK has to be imported.
_BY_CLASS = (
    ({"SSLCertVerificationError"}, Cause.AUTH),
    ({"TimeoutError", "TimeoutException", "Timeout", "APITimeoutError"}, Cause.TIMEOUT),
    (
        {
            "ConnectionError",
            "NetworkError",
            "RemoteProtocolError",
            "APIConnectionError",
            "ClientConnectionError",
            "IncompleteRead",
            "gaierror",
        },
        Cause.CONNECTION,
    ),
    ({"InvalidValue"}, Cause.BAD_INPUT),
    (
        {"TypeError", "AttributeError", "NameError", "LookupError", "ArithmeticError"}
        | {"AssertionError", "ImportError", "RecursionError", "UsageError"},
        Cause.BUG,
    ),
)
_EMPTY_ACCOUNT = ("insufficient_quota", "credit_balance_exhausted", "spend_limit")


def diagnose(symptoms: Symptoms) -> Cause:
    status = symptoms.status
    if status == 429 and any(code in symptoms.message for code in _EMPTY_ACCOUNT):
        return Cause.QUOTA
    if status is not None and status >= 400:
        return _BY_STATUS.get(status, Cause.BAD_REQUEST if status < 500 else Cause.UNKNOWN)
    return next((cause for names, cause in _BY_CLASS if names & symptoms.classes), Cause.UNKNOWN)
