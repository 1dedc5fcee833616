"""What a task's row keeps of its archived checkpoints, so that lists and filters need no file."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from django.db.models import Q

from resilience import step_paths
from resilience.db import queries
from resilience.statuses import CheckpointState


class Heading(NamedTuple):
    path: str
    revision: int
    kind: str
    name: str
    version: str
    state: str
    author: str


class Outline(NamedTuple):
    rows: int
    steps: int
    # The name and version of each agent or tool whose output stands unedited.
    makers: list[tuple[str, str]]

    @classmethod
    def read(cls, text: str) -> "Outline":
        return cls(*json.loads(text))


def outline_of(headings: Iterable[Heading]) -> str:
    ordered = sorted(headings)
    latest = {one.path: one for one in ordered}
    makers = {
        (one.name, one.version)
        for one in latest.values()
        if one.kind in ("agent", "tool") and one.state == CheckpointState.DONE and not one.author
    }
    return json.dumps(
        Outline(len(ordered), len(latest.keys() - {step_paths.INPUT}), sorted(makers))
    )


def has_output_of(agent: str, version: str = "") -> Q:
    entry = json.dumps([agent, version]) if version else f"[{json.dumps(agent)}, "
    return Q(queries.contains("outline", entry), bundle_id__isnull=False)
