"""Django's transactions and connection for the store, whose database is not always the default."""

from collections.abc import Callable
from typing import Any, cast

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

# Of its database and its channel layer, in a worker that has loaded another project.
GUEST = "resilience"


def alias() -> str:
    return GUEST if GUEST in settings.DATABASES else DEFAULT_DB_ALIAS


def atomic(**options: Any) -> transaction.Atomic:
    return transaction.atomic(using=alias(), **options)


def on_commit(work: Callable[[], object], *, robust: bool = False) -> None:
    transaction.on_commit(work, using=alias(), robust=robust)


class _Ours:
    def __getitem__(self, _: str) -> BaseDatabaseWrapper:
        return connections[alias()]


connection = cast(BaseDatabaseWrapper, ConnectionProxy(cast(Any, _Ours()), GUEST))
