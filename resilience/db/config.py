"""The installation's configuration, read from the `RESILIENCE_*` environment variables."""

import functools
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from resilience.errors import SetupError

# A silent network fault should surface within a lease, not after the kernel's quarter hour.
_POSTGRES_DEFAULTS = {
    "application_name": "resilience",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
}


def _seconds(text: str) -> float:
    if not 0 < (seconds := float(text)) < math.inf:
        raise ValueError
    return seconds


def _flag(text: str) -> bool:
    return ("false", "no", "0", "true", "yes", "1").index(text.lower()) >= 3


def _verification(text: str) -> str:
    """Parse `ssl_cert_reqs`.

    Celery's manual writes `CERT_REQUIRED`, but redis-py needs `required`.
    """
    mode = text.lower().removeprefix("cert_")
    if mode not in ("required", "optional", "none"):
        raise ValueError
    return mode


_REDIS_OPTIONS: dict[str, Callable[[str], Any]] = {
    "socket_timeout": _seconds,
    "socket_connect_timeout": _seconds,
    "socket_keepalive": _flag,
    "retry_on_timeout": _flag,
    "health_check_interval": int,
    "max_connections": int,
    "client_name": str,
}
_REDIS_TLS_OPTIONS: dict[str, Callable[[str], Any]] = {
    "ssl_cert_reqs": _verification,
    "ssl_check_hostname": _flag,
    "ssl_min_version": int,
    **dict.fromkeys(("ssl_ca_certs", "ssl_ca_path", "ssl_ca_data", "ssl_ciphers"), str),
    **dict.fromkeys(("ssl_certfile", "ssl_keyfile", "ssl_password"), str),
}
# Celery checks no certificate unless it is told to.
_TLS_DEFAULTS = {"ssl_cert_reqs": "required", "ssl_check_hostname": True}


@dataclass(frozen=True)
class RedisAddress:
    """A parsed `RESILIENCE_REDIS_URL`, so that Celery and redis-py use it in the same way."""

    # The scheme, credentials, host, port and database.
    server: str = field(repr=False)
    # Timeouts and the like, which replace a client's own.
    options: dict[str, Any]
    # The TLS options. There are none for `redis://`.
    tls: dict[str, Any] = field(repr=False)

    def url(self, *, blocks: bool = False) -> str:
        """Return the URL for redis-py.

        A client that `blocks` on reads gets no socket timeout from it, and so keeps its own longer
        one.
        """
        options = {**self.options, **self.tls}
        if blocks:
            options.pop("socket_timeout", None)
        return f"{self.server}?{urlencode(options)}" if options else self.server


def parse_redis_url(url: str) -> RedisAddress:
    """Parse a Redis URL. Raise a `SetupError`, which never shows the password, if it is wrong."""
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
    values = {name: _redis_option(name, text, is_tls) for name, text in given.items()}
    tls = (
        _TLS_DEFAULTS | {name: values[name] for name in values if name in _REDIS_TLS_OPTIONS}
        if is_tls
        else {}
    )
    if tls.get("ssl_cert_reqs") == "none":
        tls["ssl_check_hostname"] = False
    options = {name: values[name] for name in values if name in _REDIS_OPTIONS}
    return RedisAddress(f"{parts.scheme}://{parts.netloc}/{database}", options, tls)


def _redis_option(name: str, text: str, is_tls: bool) -> Any:
    if name in _REDIS_TLS_OPTIONS and not is_tls:
        raise SetupError(f"RESILIENCE_REDIS_URL has `{name}`, so it must start with rediss://.")
    if (read := (_REDIS_OPTIONS | _REDIS_TLS_OPTIONS).get(name)) is None:
        # Anything else may be the rest of a password that has a `?` in it.
        shown = f" `{name}`" if re.fullmatch(r"[a-z_]+", name) else ""
        raise SetupError(
            f"RESILIENCE_REDIS_URL has an unknown option{shown}. "
            f"It takes: db, {', '.join(_REDIS_OPTIONS | _REDIS_TLS_OPTIONS)}."
        )
    try:
        return read(text)
    except ValueError:
        raise SetupError(f"`{name}` in RESILIENCE_REDIS_URL has no valid value.") from None


@dataclass(frozen=True)
class Config:
    """Where the installation's database, Redis, console, archive and home folder are."""

    home: Path
    database_url: str | None = field(repr=False)
    redis: RedisAddress | None
    console_url: str | None
    allows_drills: bool
    # A folder or an s3:// address, if RESILIENCE_ARCHIVE is set.
    archive: str | None

    @property
    def embedded(self) -> bool:
        """Whether the store is SQLite in the home folder, and not PostgreSQL."""
        return self.database_url is None

    @property
    def redis_url(self) -> str | None:
        """The Redis URL for the channel layer, whose reads outlast a usual socket timeout."""
        return self.redis.url(blocks=True) if self.redis else None

    @property
    def shares_archive(self) -> bool:
        """Whether every host can read the archive.

        If not, nothing is archived automatically, since it would go to one host's own disk.
        """
        return self.embedded or self.archive is not None

    @property
    def sqlite_path(self) -> Path:
        return self.home / "resilience.sqlite3"

    @functools.cached_property
    def postgres(self) -> dict[str, Any]:
        """The keyword arguments for `psycopg.connect`."""
        from psycopg import ProgrammingError
        from psycopg.conninfo import conninfo_to_dict

        try:
            given = conninfo_to_dict(self.database_url or "")
        except ProgrammingError:
            # The parser's own message may quote the password.
            raise SetupError("RESILIENCE_DATABASE_URL is not a valid PostgreSQL URL.") from None
        if not given.get("dbname"):
            raise SetupError("RESILIENCE_DATABASE_URL must end with a database name.")
        return {**_POSTGRES_DEFAULTS, **given}

    @property
    def namespace(self) -> str:
        """The prefix of this installation's names in Redis, which other installations may share."""
        return "resilience" if self.embedded else f"resilience.{self.postgres['dbname']}"

    def describe(self) -> str:
        """Return the database's kind and address for a message, with no credentials."""
        if self.embedded:
            return f"SQLite at {self.sqlite_path}"
        place = f"{self.postgres.get('host', 'localhost')}:{self.postgres.get('port', 5432)}"
        return f"PostgreSQL at {place}/{self.postgres['dbname']}"

    def make_home(self) -> Path:
        """Create the home folder if it is missing, and return its path."""
        try:
            if not self.home.is_dir():
                self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self.home / ".gitignore").write_text("*\n")
        except OSError as error:
            raise SetupError(f"RESILIENCE_HOME cannot be created: {error}") from None
        return self.home


def _url(name: str, *schemes: str) -> str | None:
    url = os.environ.get(name, "").strip()
    if url and url.partition("://")[0] not in schemes:
        raise SetupError(f"{name} must start with {' or '.join(f'{s}://' for s in schemes)}.")
    return url or None


def _archive() -> str | None:
    given = os.environ.get("RESILIENCE_ARCHIVE", "").strip()
    if "://" not in given:
        return str(Path(given).expanduser().resolve()) if given else None
    if not re.fullmatch(r"s3://[\w.-]+(/[^?#]*)?", given, re.IGNORECASE):
        raise SetupError("RESILIENCE_ARCHIVE must be a folder, or s3://BUCKET/PREFIX.")
    if not find_spec("boto3"):
        raise SetupError("An archive on S3 needs the `s3` extra: pip install '.[s3]'")
    return f"s3{given[2:]}".rstrip("/")


@functools.cache
def config() -> Config:
    """Return the configuration. The environment is read only once."""
    home = os.environ.get("RESILIENCE_HOME", "").strip() or ".resilience"
    database_url = _url("RESILIENCE_DATABASE_URL", "postgresql", "postgres")
    redis_url = _url("RESILIENCE_REDIS_URL", "redis", "rediss")
    console_url = _url("RESILIENCE_CONSOLE_URL", "https", "http")
    if redis_url and not database_url:
        raise SetupError(
            "RESILIENCE_REDIS_URL is set but RESILIENCE_DATABASE_URL is not. "
            "Set both for production, or neither for the embedded store."
        )
    if console_url and urlsplit(console_url).path.strip("/"):
        raise SetupError("RESILIENCE_CONSOLE_URL must be a scheme and a host, with no path.")
    drills = os.environ.get("RESILIENCE_DRILLS", "").strip().lower()
    return Config(
        Path(home).expanduser().resolve(),
        database_url,
        parse_redis_url(redis_url) if redis_url else None,
        console_url and console_url.rstrip("/"),
        allows_drills=not database_url or drills in ("1", "true", "yes", "on"),
        archive=_archive(),
    )
