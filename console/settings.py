"""The console's Django settings. There is no debug mode, and nothing here needs editing."""

import os
from functools import cache

from django.utils.functional import lazy

from console import folders
from resilience import limits
from resilience.db import settings
from resilience.db.config import config
from resilience.db.keyring import read_keyring
from resilience.errors import SetupError

DATABASES = settings.DATABASES
CHANNEL_LAYERS = settings.CHANNEL_LAYERS
USE_TZ = settings.USE_TZ
USE_I18N = settings.USE_I18N
TIME_ZONE = settings.TIME_ZONE
LOGGING_CONFIG = settings.LOGGING_CONFIG
INSTALLED_APPS = [
    *settings.INSTALLED_APPS,
    "django.contrib.humanize",
    "servestatic",
    "django.contrib.staticfiles",
    "django_htmx",
    "console",
]

DEBUG = False
# The key is lazy, so that a host without the shared keyring gets an error and not a new keyring.
SECRET_KEY = lazy(cache(lambda: read_keyring().session_secret), str)()
# No link is ever built from the Host header.
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "console.urls"
ASGI_APPLICATION = "console.asgi.application"
# The form of a decision table has three fields for each row.
DATA_UPLOAD_MAX_NUMBER_FIELDS = 4 * limits.TABLE_ROWS
DATA_UPLOAD_MAX_MEMORY_SIZE = limits.REQUEST_BYTES

MIDDLEWARE = [
    "console.middleware.PlainLoopback",
    "django.middleware.security.SecurityMiddleware",
    "servestatic.middleware.ServeStaticMiddleware",
    "console.middleware.ContentPolicy",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "console.middleware.RequireActor",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [folders.TEMPLATES],
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.messages.context_processors.messages",
            ],
            "builtins": [
                "console.templatetags.display",
                "console.templatetags.operator_forms",
                "django.contrib.humanize.templatetags.humanize",
                "django.templatetags.static",
            ],
        },
    }
]

STATIC_URL = "/static/"
STATICFILES_DIRS = [folders.STATIC]
SERVESTATIC_USE_FINDERS = True

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PARSER_CLASSES": ["console.api.json_format.JsonParser"],
    "DEFAULT_RENDERER_CLASSES": ["console.api.json_format.JsonRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "console.api.json_format.AlwaysJson",
    "EXCEPTION_HANDLER": "console.api.json_format.handle_exception",
    "UNAUTHENTICATED_USER": None,
}

AUTH_PASSWORD_VALIDATORS = settings.AUTH_PASSWORD_VALIDATORS
LOGIN_URL = "sign-in"
LOGIN_REDIRECT_URL = "overview"
LOGOUT_REDIRECT_URL = "sign-in"
# Cookies ignore ports, so Django's default names would clash with other apps on localhost.
SESSION_COOKIE_NAME = "resilience_session"
CSRF_FAILURE_VIEW = "console.responses.csrf_failure"
CSRF_COOKIE_NAME = "resilience_csrf"
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"

# These are opt-in: both affect the domain's other sites, and browsers remember them for months.
_hsts = set(
    os.environ.get("RESILIENCE_HSTS", "").lower().replace(",", " ").replace(";", " ").split()
)
if _hsts - {"includesubdomains", "preload"}:
    raise SetupError("RESILIENCE_HSTS may list only includeSubDomains and preload.")
SECURE_HSTS_INCLUDE_SUBDOMAINS = "includesubdomains" in _hsts
SECURE_HSTS_PRELOAD = "preload" in _hsts
SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

_address = config().console_url
CSRF_TRUSTED_ORIGINS = [_address] if _address else []
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
if _address.startswith("https://") if _address else not config().embedded:
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_SSL_HOST = _address and _address.removeprefix("https://")
    SECURE_REDIRECT_EXEMPT = [r"^healthz$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
