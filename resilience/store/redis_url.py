"""Read `RESILIENCE_REDIS_URL` once, so that Celery and redis-py take it the same way."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from resilience.policy.errors import SetupError


def _seconds(text: str) -> float:
    if not 0 < (seconds := float(text)) < math.inf:
        raise ValueError
    return seconds


def _flag(text: str) -> bool:
    return ("false", "no", "0", "true", "yes", "1").index(text.lower()) >= 3


def _verification(text: str) -> str:
    """Celery's manual writes `CERT_REQUIRED`, and redis-py takes only `required`."""
    mode = text.lower().removeprefix("cert_")
    if mode not in ("required", "optional", "none"):
        raise ValueError
    return mode


_CONNECTION: dict[str, Callable[[str], Any]] = {
    "socket_timeout": _seconds,
    "socket_connect_timeout": _seconds,
    "socket_keepalive": _flag,
    "retry_on_timeout": _flag,
    "health_check_interval": int,
    "max_connections": int,
    "client_name": str,
}
_TLS: dict[str, Callable[[str], Any]] = {
    "ssl_cert_reqs": _verification,
    "ssl_check_hostname": _flag,
    "ssl_min_version": int,
    **dict.fromkeys(("ssl_ca_certs", "ssl_ca_path", "ssl_ca_data", "ssl_ciphers"), str),
    **dict.fromkeys(("ssl_certfile", "ssl_keyfile", "ssl_password"), str),
}
# Celery checks nothing unless it is told to.
_CHECKED = {"ssl_cert_reqs": "required", "ssl_check_hostname": True}


@dataclass(frozen=True)
class RedisAddress:
    # The scheme, credentials, host, port and database.
    server: str = field(repr=False)
    # Timeouts and the like, which replace a client's own.
    options: dict[str, Any]
    # It is empty for `redis://`.
    tls: dict[str, Any] = field(repr=False)

    def url(self, *, blocks: bool = False) -> str:
        """For redis-py. A client that `blocks` on a read keeps its own, longer socket timeout."""
        options = {**self.options, **self.tls}
        if blocks:
            options.pop("socket_timeout", None)
        return f"{self.server}?{urlencode(options)}" if options else self.server


def parse_redis_url(url: str) -> RedisAddress:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        # The parser's own message may quote the password.
        raise SetupError("RESILIENCE_REDIS_URL is not a valid URL.") from None
    given, is_tls = dict(parse_qsl(parts.query)), parts.scheme == "rediss"
    database = given.pop("db", parts.path.strip("/")) or "0"
    if not database.isdecimal():
        raise SetupError("The database in RESILIENCE_REDIS_URL must be a number, such as /0.")
    values = {name: _value(name, text, is_tls) for name, text in given.items()}
    tls = _CHECKED | {name: values[name] for name in values if name in _TLS} if is_tls else {}
    if tls.get("ssl_cert_reqs") == "none":
        tls["ssl_check_hostname"] = False
    options = {name: values[name] for name in values if name in _CONNECTION}
    return RedisAddress(f"{parts.scheme}://{parts.netloc}/{database}", options, tls)


def _value(name: str, text: str, is_tls: bool) -> Any:
    if name in _TLS and not is_tls:
        raise SetupError(f"RESILIENCE_REDIS_URL has `{name}`, so it must start with rediss://.")
    if (read := (_CONNECTION | _TLS).get(name)) is None:
        # Anything else may be the rest of a password that has a `?` in it.
        shown = f" `{name}`" if re.fullmatch(r"[a-z_]+", name) else ""
        raise SetupError(
            f"RESILIENCE_REDIS_URL has an unknown option{shown}. "
            f"It takes: db, {', '.join(_CONNECTION | _TLS)}."
        )
    try:
        return read(text)
    except ValueError:
        raise SetupError(f"`{name}` in RESILIENCE_REDIS_URL has no valid value.") from None
