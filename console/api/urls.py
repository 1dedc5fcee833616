"""The URL patterns of the REST API, built from the declared routes."""

from collections import defaultdict
from importlib import import_module

from django.urls import path

from console.api.routes import ROUTES, Route, view_for

# Each module declares its routes when it is imported. Where two modules share a tag, this order
# is the order of their endpoints in the documentation.
_MODULES = (
    "tasks",
    "archive",
    "repair",
    "diagnosis",
    "dependencies",
    "fallback_rules",
    "drills",
    "workflows",
    "slos",
    "alerts",
    "monitoring",
    "access",
    "openapi",
)

for _module in _MODULES:
    import_module(f"console.api.{_module}")

_by_path: dict[str, list[Route]] = defaultdict(list)
for _route in ROUTES:
    _by_path[_route.path].append(_route)

urlpatterns = [
    path(address, view_for(routes), name=routes[0].name or None)
    for address, routes in _by_path.items()
]
