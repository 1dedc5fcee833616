"""The app that the storm's workers load: the example workflows, and their models and API key."""

import functools
import os
import sys
from importlib import import_module
from typing import Any

import httpx

from benchmarks.storm import tasks
from console import folders
from resilience import Workflow, dependency, llm
from resilience.authoring.definitions import registry

_VAULT = f"{os.environ['SHOP_URL']}/vault"
sys.path.append(str(folders.AGENTS))
for _module in tasks.WORKFLOWS.values():
    import_module(_module)
provider = dependency("provider")
for _name in ("planner", "small", "medium", "large"):
    llm.configure(_name, model=_name, base_url=os.environ["STORM_MODEL_URL"], dependency="provider")

_http = functools.cache(httpx.Client)


@provider.credentials
def key() -> str:
    return str(_http().get(_VAULT).json())


@provider.repair
def renew() -> None:
    _http().post(_VAULT, json={})


def shipped(name: str) -> Workflow[..., Any]:
    """Return the example workflow with this name."""
    found = registry.find("workflow", name)
    assert isinstance(found, Workflow)
    return found
