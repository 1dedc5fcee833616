"""The archive and schema locks hold for as long as their work takes."""

import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from resilience.db import locks
from resilience.db.config import config
from tests.processes.test_outages import PgBouncer
from tests.support import eventually

pytestmark = pytest.mark.only_on("postgres")

TIMEOUTS = ("idle_in_transaction_session_timeout", "idle_session_timeout")
WAITS = ("statement_timeout", "lock_timeout")


def is_ended(idle):
    """Whether the server has closed the connection. A statement would end its idleness."""
    try:
        idle.pgconn.consume_input()
    except psycopg.OperationalError:
        return True
    return False


@pytest.mark.parametrize("route", ["direct", "pgbouncer"])
def test_no_timeout_lets_a_second_holder_in(postgres, monkeypatch, route):
    url = postgres.new_database()
    with ExitStack() as stack:
        if route == "direct":
            with psycopg.connect(url) as admin:
                for name in (*TIMEOUTS, *WAITS):
                    admin.execute(f"ALTER DATABASE {admin.info.dbname} SET {name} = '500ms'")
        else:
            pooler = PgBouncer(postgres)
            with (pooler.folder / "pooler.ini").open("a") as settings:
                settings.write("idle_transaction_timeout = 1\n")
            url = url.replace(f":{postgres.port}/", f":{stack.enter_context(pooler).port}/")
        changed = dataclasses.replace(config(), database_url=url)
        monkeypatch.setattr(locks, "config", lambda: changed)
        monkeypatch.setattr(locks, "behind_pooler", lambda: route == "pgbouncer")

        def enter():
            with locks.exclusive("archive"):
                return time.monotonic()

        with ThreadPoolExecutor() as pool:
            with locks.exclusive("archive"):
                second = pool.submit(enter)
                # Twice in turn, a transaction that began later is ended for being idle.
                for _ in range(2):
                    idle = psycopg.connect(url)
                    idle.execute("SELECT 1")
                    eventually(lambda idle=idle: is_ended(idle))
                    idle.close()
                left_at = time.monotonic()
            assert second.result() > left_at
