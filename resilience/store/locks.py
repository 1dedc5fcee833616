"""Locks over the whole installation, which a crash lets go of."""

import fcntl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from resilience.store.config import config
from resilience.store.database import behind_pooler, unavailable

_NUMBERS = {"schema": 0x7265_7369_6C69_656E, "archive": 0x7265_7369_6C69_656F}
# Managed servers often set these, and each would end the wait for the lock, or the lock itself.
# Older servers lack the last. They are lifted for one transaction, as PgBouncer requires.
_NO_TIMEOUTS = """
    SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN (
        'idle_in_transaction_session_timeout', 'statement_timeout', 'lock_timeout',
        'transaction_timeout'
    )
"""
_PING_SECONDS = 0.2


@contextmanager
def exclusive(name: str) -> Iterator[None]:
    if config().embedded:
        with (config().make_home() / f"{name}.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        return
    import psycopg

    # This connects directly, so a wrong URL is reported with its cause, not as a pool timeout.
    is_pooled = behind_pooler()
    try:
        with psycopg.connect(**config().postgres) as holder:
            holder.execute(_NO_TIMEOUTS)
            holder.execute("SELECT pg_advisory_xact_lock(%s)", [_NUMBERS[name]])
            with _kept_busy(holder) if is_pooled else nullcontext():
                yield
            # If the connection was lost meanwhile, so was the lock, and the caller must know.
            holder.commit()
    except psycopg.OperationalError as error:
        raise unavailable(error) from None


@contextmanager
def _kept_busy(holder: Any) -> Iterator[None]:
    """PgBouncer has its own `idle_transaction_timeout`, which no statement can lift."""
    import psycopg

    done = threading.Event()

    def ping() -> None:
        with suppress(psycopg.Error):
            while not done.wait(_PING_SECONDS):
                holder.execute("SELECT 1", prepare=False)

    pinger = threading.Thread(target=ping, name="lock keeper", daemon=True)
    pinger.start()
    try:
        yield
    finally:
        done.set()
        pinger.join()
