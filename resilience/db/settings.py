"""The Django settings that every process needs. The console's settings extend them."""

from typing import Any

from resilience.child_processes import postgres_connection
from resilience.db.config import config
from resilience.db.database import SQLITE_PRAGMAS, SQLITE_WAIT_SECONDS

# A short reconnect timeout stops the pool's own backoff from outlasting an outage.
_POOL = {"min_size": 1, "max_size": 8, "timeout": 5, "reconnect_timeout": 1}


def _database() -> dict[str, Any]:
    if config().embedded:
        return {
            "ENGINE": "resilience.db.sqlite",
            "NAME": config().sqlite_path,
            "OPTIONS": {
                # A deferred transaction fails at once when it meets another writer.
                "transaction_mode": "IMMEDIATE",
                "timeout": SQLITE_WAIT_SECONDS,
                "init_command": SQLITE_PRAGMAS,
            },
        }
    options = dict(config().postgres)
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": options.pop("dbname"),
        "OPTIONS": {**options, "pool": {**_POOL, "connection_class": postgres_connection()}},
        "DISABLE_SERVER_SIDE_CURSORS": True,
    }


def _channel_layer() -> dict[str, Any]:
    if config().redis_url is None:
        return {"BACKEND": "channels.layers.InMemoryChannelLayer"}
    # The socket timeout has to outlast the layer's own 5 s blocking read.
    host = {"address": config().redis_url, "socket_timeout": 15, "socket_connect_timeout": 2}
    return {
        "BACKEND": "resilience.db.channel_layer.ChannelLayer",
        "CONFIG": {
            "hosts": [{**host, "max_connections": 1_000}],
            "prefix": f"{config().namespace}.live",
            "capacity": 1_000,
            "expiry": 10,
        },
    }


INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "resilience.db",
]
DATABASES = {"default": _database()}
CHANNEL_LAYERS = {"default": _channel_layer()}
USE_TZ = True
USE_I18N = False
TIME_ZONE = "UTC"
LOGGING_CONFIG = None

_VALIDATORS = "django.contrib.auth.password_validation"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"{_VALIDATORS}.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": f"{_VALIDATORS}.CommonPasswordValidator"},
]
