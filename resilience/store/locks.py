"""Locks over the whole installation, which a crash lets go of."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager

from resilience.store.config import config
from resilience.store.database import behind_pooler, unavailable

_NUMBERS = {"schema": 0x7265_7369_6C69_656E, "archive": 0x7265_7369_6C69_656F}


@contextmanager
def exclusive(name: str) -> Iterator[None]:
    if config().embedded:
        with (config().make_home() / f"{name}.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        return
    import psycopg

    # This connects directly, so a wrong URL is reported with its cause, not as a pool timeout.
    behind_pooler()
    try:
        with psycopg.connect(**config().postgres) as holder:
            holder.execute("SELECT pg_advisory_xact_lock(%s)", [_NUMBERS[name]])
            yield
    except psycopg.OperationalError as error:
        raise unavailable(error) from None
