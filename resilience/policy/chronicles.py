"""What happened in a task and when, without its values."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple


class Run(NamedTuple):
    """The task itself."""

    id: int
    workflow: str
    status: str
    is_degraded: bool
    unreached: str
    trace_id: str
    traceparent: str
    created_at: datetime
    due_at: datetime
    ended_at: datetime | None


class Output(NamedTuple):
    """A revision of a checkpoint, or an effect that happened."""

    path: str
    kind: str
    name: str
    state: str
    is_degraded: bool
    is_by_a_person: bool
    started_at: datetime
    created_at: datetime


class Mishap(NamedTuple):
    """A failure."""

    path: str
    name: str
    agent: str
    tool: str
    model: str
    error_type: str
    cause: str
    attempt: int
    wants_retry: bool
    started_at: datetime
    created_at: datetime


class Use(NamedTuple):
    """A call to a model."""

    path: str
    name: str
    provider: str
    model: str
    input_tokens: int
    output_tokens: int
    started_at: datetime
    created_at: datetime


class Rating(NamedTuple):
    """Of a degraded result, which may have been redone since."""

    ended_at: datetime
    accepted: bool


@dataclass
class Chronicle:
    run: Run
    # Each oldest first.
    outputs: list[Output] = field(default_factory=list)
    mishaps: list[Mishap] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    # When a person set it going again after it had failed.
    restarts: list[datetime] = field(default_factory=list)
    rating: Rating | None = None
