"""The filters that pages, the API and the command line share. An empty field filters nothing."""

from pydantic import BaseModel, ConfigDict, Field


class Filter(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class TaskFilter(Filter):
    status: str = Field(
        default="", description="queued, running, waiting, held, succeeded, failed or cancelled."
    )
    workflow: str = ""
    subject: str = ""
    key: str = ""
    search: str = Field(default="", description="A task's id, trace id, subject or key.")
    degraded: str = Field(default="", description="true or false.")
    since: str = Field(default="", description="Created within this long, such as 30m, 2h or 7d.")
    parent: str = Field(default="", description="The children of this task.")
    group: str = Field(default="", description="Those that met a failure of this group.")
    dependency: str = Field(default="", description="Those that met a failure of this dependency.")
    impact: str = Field(default="", description="Of that failure: blocking, degraded or unnoticed.")
    agent: str = Field(default="", description="Those in which an output of this agent stands.")
    version: str = Field(default="", description="Of that agent.")
    point: str = Field(default="", description="Those behind a point of an objective's chart.")
    job: str = Field(default="", description="Those of this bulk job.")


class CheckpointFilter(Filter):
    where: str = Field(default="", description="Tests of its output, such as credit_score < 600.")
    agent: str = ""
    version: str = Field(default="", description="Of that agent.")
    task: str = ""
    trace_id: str = ""
    input_hash: str = ""


class FailureFilter(Filter):
    agent: str = ""
    cause: str = ""
    category: str = Field(default="", description="network, model, tool, data or logic.")
    impact: str = Field(default="", description="blocking, degraded or unnoticed.")
    tool: str = ""
    model: str = ""
    window: str = Field(default="", description="1h, 24h, 7d, 30d or 90d.")
    search: str = Field(default="", description="In the group's step, error or pattern.")
