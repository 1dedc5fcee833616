"""`Degradation`, the record of a fallback's answer, and the `Tunable` annotation."""

from dataclasses import dataclass

# The cause of a degradation that an operator forced, where nothing failed.
FORCED = "forced"


# The record of one step that a fallback answered. It has no docstring, which would appear in the
# JSON Schema of users' types and so change the input of model calls in unfinished tasks.
@dataclass(frozen=True)
class Degradation:
    path: str
    agent: str
    layer: str
    # `rule` names the fallback. `detail` names its table row, fidelity level or model.
    rule: str
    detail: str
    # The cause of the failure, or `forced`.
    cause: str
    # A message for the end user.
    notice: str = ""
    # The id of the task that is fetching a fresh value.
    refresh_task: str | None = None


class Tunable:
    """An annotation that lets operators set a parameter's value. The parameter needs a default.

    words: Annotated[int, Tunable, Field(ge=20, le=400)] = 120
    """
