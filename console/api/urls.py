from collections import defaultdict
from importlib import import_module

from django.urls import path

from console.api.routes import ROUTES, Route, view_for

# In the order of the documentation. Each declares its routes as it is imported.
SECTIONS = ["tasks", "checkpoints", "inbox", "bulk", "failures", "agents", "patterns"]
SECTIONS += ["workflows", "slos", "alerts", "storage", "watching", "access", "openapi"]

for _section in SECTIONS:
    import_module(f"console.api.{_section}")

_by_path: dict[str, list[Route]] = defaultdict(list)
for _route in ROUTES:
    _by_path[_route.path].append(_route)

urlpatterns = [
    path(address, view_for(routes), name=routes[0].name or None)
    for address, routes in _by_path.items()
]
