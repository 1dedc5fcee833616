"""The settings, all read from the environment."""

import functools
import os
import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from resilience.policy.errors import SetupError
from resilience.store.redis_url import RedisAddress, parse_redis_url

# A silent network fault should surface within a lease, not after the kernel's quarter hour.
_CONNECTION_DEFAULTS = {
    "application_name": "resilience",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
}


@dataclass(frozen=True)
class Config:
    home: Path
    database_url: str | None = field(repr=False)
    redis: RedisAddress | None
    console_url: str | None
    allows_drills: bool
    # A folder or an s3:// address, if one was named.
    archive: str | None

    @property
    def embedded(self) -> bool:
        return self.database_url is None

    @property
    def redis_url(self) -> str | None:
        """For the channel layer, whose reads block for longer than a usual socket timeout."""
        return self.redis.url(blocks=True) if self.redis else None

    @property
    def shares_archive(self) -> bool:
        """Nothing goes unasked to one host's own disk, where the others could not read it."""
        return self.embedded or self.archive is not None

    @property
    def sqlite_path(self) -> Path:
        return self.home / "resilience.sqlite3"

    @functools.cached_property
    def postgres(self) -> dict[str, Any]:
        """Keyword arguments for `psycopg.connect`."""
        from psycopg import ProgrammingError
        from psycopg.conninfo import conninfo_to_dict

        try:
            given = conninfo_to_dict(self.database_url or "")
        except ProgrammingError:
            # The parser's own message may quote the password.
            raise SetupError("RESILIENCE_DATABASE_URL is not a valid PostgreSQL URL.") from None
        if not given.get("dbname"):
            raise SetupError("RESILIENCE_DATABASE_URL must end with a database name.")
        return {**_CONNECTION_DEFAULTS, **given}

    @property
    def namespace(self) -> str:
        """Keeps apart the installations that share one Redis."""
        return "resilience" if self.embedded else f"resilience.{self.postgres['dbname']}"

    def describe(self) -> str:
        if self.embedded:
            return f"SQLite at {self.sqlite_path}"
        place = f"{self.postgres.get('host', 'localhost')}:{self.postgres.get('port', 5432)}"
        return f"PostgreSQL at {place}/{self.postgres['dbname']}"

    def make_home(self) -> Path:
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
