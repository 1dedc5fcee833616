"""The demo's simulated services, and its steady stream of example tasks."""

import itertools
import json
import logging
import os
import secrets
import time
from typing import Any

from console import folders
from resilience import llm
from resilience.access.actors import Actor, Role
from resilience.db.connections import orm
from resilience.errors import ResilienceError
from resilience.testing import models
from resilience.testing.shop import Shop
from resilience.workflows.workflow_actions import start_task

logger = logging.getLogger(__name__)

_PACE_SECONDS = 3.0


def simulate_services() -> None:
    """Start the simulated shop and model server, and point the agents at them.

    Call this before the worker starts, so that a task left from an earlier demo calls nothing real.
    """
    os.environ["SHOP_URL"] = Shop().start().url
    server = models.ModelServer().start()
    for rule in json.loads((folders.AGENTS / "simulated_model.json").read_bytes()):
        replies = map(_reply, rule["replies"])
        server.when(rule["when"], *replies)
    for name in ("planner", "small", "medium", "large"):
        llm.configure(name, provider="simulated", model=name, base_url=server.base_url)


def _reply(listed: Any) -> Any:
    """Convert a reply in `simulated_model.json` to one that the model server can send."""
    if isinstance(listed, dict) and "cut_off" in listed:
        return models.completion(listed["cut_off"], "length")
    return (
        models.fault(listed["fault"]) if isinstance(listed, dict) and "fault" in listed else listed
    )


def feed_examples() -> None:
    """Start the example tasks one after another, forever."""
    examples = json.loads((folders.AGENTS / "examples.json").read_bytes())
    for count, listed in enumerate(itertools.cycle(examples), 1):
        # An order is refunded once, so each round needs new ones.
        example = json.loads(json.dumps(listed).replace("{n}", secrets.token_hex(3)))
        try:
            with orm():
                start_task(
                    Actor("demo", Role.OPERATOR),
                    example["workflow"],
                    example["input"],
                    subject=example["subject"],
                )
        except ResilienceError as error:
            logger.warning("An example did not start: %s", error)
        # The first round comes at once, so that the first page is not empty.
        if count >= len(examples):
            time.sleep(_PACE_SECONDS)
