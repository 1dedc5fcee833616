"""Django's transactions and connection for the store, whose database is not always the default."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

from resilience.policy.liveness import LEASE_SECONDS

# Of its database and its channel layer, in a worker that has loaded another project.
GUEST = "resilience"
# Longer than a read from S3 with its retries.
_ARCHIVE_SECONDS = 300


def alias() -> str:
    return GUEST if GUEST in settings.DATABASES else DEFAULT_DB_ALIAS


@contextmanager
def atomic(*, uses_archive: bool = False) -> Iterator[None]:
    """PostgreSQL ends one that falls silent, so that a frozen process does not keep its locks."""
    is_outermost = not connection.in_atomic_block
    with transaction.atomic(using=alias()):
        if connection.vendor == "postgresql" and (is_outermost or uses_archive):
            seconds = _ARCHIVE_SECONDS if uses_archive else LEASE_SECONDS
            # For each transaction, since PgBouncer keeps no setting of a session.
            with connection.cursor() as cursor:
                cursor.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{seconds:g}s'")
        yield


def on_commit(work: Callable[[], object], *, robust: bool = False) -> None:
    transaction.on_commit(work, using=alias(), robust=robust)


class _Ours:
    def __getitem__(self, _: str) -> BaseDatabaseWrapper:
        return connections[alias()]


connection = cast(BaseDatabaseWrapper, ConnectionProxy(cast(Any, _Ours()), GUEST))
