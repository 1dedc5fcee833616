"""Private PostgreSQL and Redis servers on free loopback ports, for root or any other user."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import psycopg

from resilience.errors import SetupError

_START_SECONDS = 60


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def find_program(name: str) -> str:
    """Return a program's path. Debian keeps PostgreSQL's in a folder for each version."""
    versions = Path("/usr/lib/postgresql").glob(f"*/bin/{name}")
    newest = max(versions, key=lambda path: float(path.parts[-3]), default=None)
    found = newest or shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin")
    if found is None:
        raise SetupError(f"`{name}` is not installed.")
    return str(found)


class Server:
    """A process with a folder and a port of its own. Use it as a context manager."""

    stop_signal = signal.SIGTERM
    process: "subprocess.Popen[bytes]"

    def __init__(self) -> None:
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="resilience-server-"))
        # PostgreSQL and PgBouncer refuse to run as root.
        self._identity: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}
        if self._identity:
            shutil.chown(self.folder, "nobody")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        raise NotImplementedError

    def stop(self, how: signal.Signals | None = None) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(how or self.stop_signal)
        self.process.wait(_START_SECONDS)

    def _spawn(self, *command: object) -> "subprocess.Popen[bytes]":
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                **self._identity,
            )

    def _serve(self, answers: Callable[[], object], *command: object) -> None:
        self.process = self._spawn(*command)
        give_up_at = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < give_up_at:
            try:
                answers()
                return
            except (OSError, psycopg.OperationalError):
                time.sleep(0.05)
        self.process.kill()
        raise self._failure(command[0])

    def _accepts(self) -> None:
        socket.create_connection(("127.0.0.1", self.port), timeout=1).close()

    def _failure(self, program: object) -> SetupError:
        return SetupError(f"{program} did not start:\n{(self.folder / 'log').read_text()}")


class PostgresServer(Server):
    """A private PostgreSQL server with the default durability: every commit is flushed."""

    stop_signal = signal.SIGINT

    def __init__(self) -> None:
        super().__init__()
        self.password = secrets.token_hex(16)
        secret = self.folder / "password"
        secret.write_text(self.password)
        secret.chmod(0o644)
        options = ("-U", "resilience", "-A", "scram-sha-256", "--pwfile", secret, "--no-sync")
        locale = ("-E", "UTF8", "--no-locale")
        if self._spawn(find_program("initdb"), "-D", "data", *options, *locale).wait():
            raise self._failure("initdb")

    def start(self) -> None:
        place = ("-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "")
        self._serve(
            lambda: psycopg.connect(self.url("postgres")).close(),
            *(find_program("postgres"), *place, "-c", "max_connections=300"),
        )

    def url(self, database: str) -> str:
        return f"postgresql://resilience:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self) -> str:
        """Create an empty database, and return its URL."""
        name = f"db_{secrets.token_hex(6)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class RedisServer(Server):
    def __init__(self) -> None:
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def start(self) -> None:
        place = ("--bind", "127.0.0.1", "--port", self.port)
        self._serve(self._accepts, find_program("redis-server"), *place, "--save", "")
