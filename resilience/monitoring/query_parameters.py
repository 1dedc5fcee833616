"""The query parameters of the lists of tasks, checkpoints and failures.

Pages, the REST API and the command line share them. An empty field filters nothing.
"""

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
    ended_since: str = Field(
        default="",
        description="Ended within this long, such as 2h, or since a time like 2027-01-04T12:00Z.",
    )
    resumable: str = Field(
        default="", description="true for tasks that are failed, or held with nothing in the inbox."
    )
    parent: str = Field(default="", description="Children of the task with this id.")
    runs_of: str = Field(default="", description="All runs of the task with this id.")
    group: str = Field(default="", description="Tasks that had a failure in this group.")
    dependency: str = Field(default="", description="Tasks that had a failure of this dependency.")
    impact: str = Field(
        default="",
        description="Tasks that had a failure with this impact: blocking, degraded or unnoticed.",
    )
    stopped: str = Field(
        default="",
        description="true for tasks that a failure has left failed or held. The filters group and "
        "dependency then apply to that failure only, as they do with step and cause.",
    )
    step: str = Field(default="", description="Tasks stopped by a failure of this step, by name.")
    cause: str = Field(default="", description="Tasks stopped by a failure with this cause.")
    waits_for: str = Field(
        default="", description="Tasks that wait for this dependency's breaker or limits."
    )
    agent: str = Field(
        default="", description="Tasks with a current, unedited output of this agent."
    )
    version: str = Field(default="", description="Only this version of the agent.")
    point: str = Field(
        default="", description="Tasks counted in one point of an objective's chart."
    )
    incident: str = Field(default="", description="Tasks that this incident blocks now.")
    affected_by: str = Field(default="", description="Tasks that this incident has ever blocked.")
    job: str = Field(default="", description="Tasks in this bulk job.")
    experiment: str = Field(default="", description="Tasks that this experiment measures.")
    arm: str = Field(default="", description="Only this arm of it: control or candidate.")


class CheckpointFilter(Filter):
    where: str = Field(
        default="", description="Conditions on the output, such as credit_score < 600."
    )
    agent: str = ""
    version: str = Field(default="", description="Only this version of the agent.")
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
    dependency: str = ""
    pattern: str = Field(default="", description="The pattern that diagnosed the failure.")
    state: str = Field(
        default="", description="The state of the group: open, unmatched, muted, resolved or all."
    )
    window: str = Field(default="", description="1h, 24h, 7d, 30d or 90d.")
    search: str = Field(
        default="", description="Text in an error or a name, a cause, or an HTTP status."
    )
