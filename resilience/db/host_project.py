"""Runs the store inside another Django project, for agents that use that project's ORM."""

import functools
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import connections

from resilience.db.connections import GUEST
from resilience.errors import SetupError

_NEEDED = ("django.contrib.contenttypes", "django.contrib.auth")


class Router:
    """A database router that sends our models to the store's database, and ignores all others."""

    def db_for_read(self, model: Any, **_: Any) -> str | None:
        return GUEST if model._meta.app_label == "resilience" else None

    db_for_write = db_for_read


def with_the_store(module: str) -> dict[str, Any]:
    """Return the settings in a project's settings module, with the store's own added."""
    ours = import_module("resilience.db.settings")
    sys.path.insert(0, str(Path.cwd()))
    try:
        given = {k: v for k, v in vars(import_module(module)).items() if k.isupper()}
    except Exception as error:
        raise SetupError(f"The Django settings `{module}` failed to load: {error!r}") from None
    if not given.get("USE_TZ", True):
        raise SetupError(f"`{module}` has USE_TZ = False, and the store needs aware times.")
    if GUEST in given.get("DATABASES", {}):
        raise SetupError(f"`{module}` has a database named `{GUEST}`. The store needs that name.")
    apps = list(given.get("INSTALLED_APPS", ()))
    missing = [one for one in _NEEDED if not any(app.startswith(one) for app in apps)]
    return given | {
        "INSTALLED_APPS": [*apps, *missing, "resilience.db"],
        "DATABASES": {
            "default": {},
            **given.get("DATABASES", {}),
            GUEST: ours.DATABASES["default"],
        },
        "DATABASE_ROUTERS": [Router(), *given.get("DATABASE_ROUTERS", ())],
        "CHANNEL_LAYERS": {
            **given.get("CHANNEL_LAYERS", {}),
            GUEST: ours.CHANNEL_LAYERS["default"],
        },
        "LOGGING_CONFIG": None,
        # It would keep the text of every query.
        "DEBUG": False,
    }


def is_guest() -> bool:
    """Whether this process runs with another Django project's settings."""
    return GUEST in settings.DATABASES


# For the code that runs at every step.
has_a_host = functools.cache(is_guest)


def has_open_connection() -> bool:
    """Whether this thread has a connection to one of the other project's databases."""
    opened = connections.all(initialized_only=True)
    return any(one.alias != GUEST and one.connection is not None for one in opened)


def close_unused_connections() -> None:
    """Close this thread's connections to the other project, unless its code may depend on one.

    It may be in a transaction, or be reading rows through a cursor.
    """
    for one in connections.all(initialized_only=True):
        # Only on PostgreSQL does Django count the cursors that stay open.
        has_no_cursor = vars(one).get("_named_cursor_idx") == 0
        if one.alias != GUEST and one.connection and has_no_cursor and one.get_autocommit():
            one.close()


def close_project_connections(*, only_broken: bool = False) -> None:
    """Close this thread's connections to the other project's databases.

    Django does the same after a request. Each thread that runs steps would otherwise keep a
    connection.
    """
    for connection in connections.all(initialized_only=True):
        if connection.alias == GUEST:
            continue
        if not only_broken or (connection.errors_occurred and not connection.is_usable()):
            connection.close()
