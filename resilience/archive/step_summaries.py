"""The summary of an archived task's steps, which lets lists and filters work without its files.

The summary is stored as JSON in the task's column `outline`.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

from django.db.models import Q

from resilience import step_paths
from resilience.db import queries
from resilience.statuses import CheckpointState


class CheckpointHeader(NamedTuple):
    """The columns of a checkpoint that a step summary is made from."""

    path: str
    revision: int
    kind: str
    name: str
    version: str
    state: str
    author: str


class StepSummary(NamedTuple):
    """An archived task's counts of checkpoints and steps, and who produced its outputs."""

    rows: int
    steps: int
    # The name and version of each agent or tool whose latest output has not been edited.
    producers: list[tuple[str, str]]

    @classmethod
    def read(cls, text: str) -> "StepSummary":
        """Parse a summary from its stored JSON."""
        return cls(*json.loads(text))


def summarize(headers: Iterable[CheckpointHeader]) -> str:
    """Return the step summary of one task's checkpoints, as JSON."""
    ordered = sorted(headers)
    latest = {one.path: one for one in ordered}
    producers = {
        (one.name, one.version)
        for one in latest.values()
        if one.kind in ("agent", "tool") and one.state == CheckpointState.DONE and not one.author
    }
    steps = {path for path, one in latest.items() if one.kind != step_paths.ORDER}
    return json.dumps(StepSummary(len(ordered), len(steps - {step_paths.INPUT}), sorted(producers)))


def has_output_of(agent: str, version: str = "") -> Q:
    """Return a filter for the archived tasks that have an unedited output of this agent or tool."""
    entry = json.dumps([agent, version]) if version else f"[{json.dumps(agent)}, "
    return Q(queries.contains("outline", entry), bundle_id__isnull=False)
