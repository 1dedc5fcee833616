"""The task and the history of a dry replay, which is the one place where writes and calls stop.

The engine asks its task before it writes, calls or waits. A dry task drops the writes that a replay
can do without, skips the waits, and ends the pass where a call would be made.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from resilience import step_paths
from resilience.authoring.workflows import Workflow
from resilience.db.records.events import NewEvent
from resilience.db.records.task_signatures import Signed
from resilience.db.statements import Claim
from resilience.diagnosis.causes import Action
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.signals import Suspend
from resilience.engine.state.claimed_task import ClaimedTask
from resilience.engine.state.history import History

T = TypeVar("T")

# A loop that polls would otherwise never end.
_MOST_WAITS = 100


class StopKind(StrEnum):
    """Why a dry replay went no further in one branch."""

    # The step has not run yet.
    NEW_WORK = "new work"
    # The step has run or asked, and would do that again.
    RERUN = "rerun"
    # Code raised an error.
    ERROR = "error"
    # Users' code tried to reach outside the process, or did not return.
    REFUSED = "refused"


class Stop(NamedTuple):
    """One place at which a dry replay went no further."""

    kind: StopKind
    path: str
    detail: str = ""
    # The first field of the step's input that has changed, if any.
    field: str = ""
    error_type: str = ""


class DryTask(ClaimedTask):
    """A task that is replayed without a claim.

    `unreached` returns the paths of the stored work that the pass has not come to yet.
    """

    is_dry = True

    def __init__(
        self, claim: Claim, workflow: Workflow[..., Any], unreached: Callable[[], list[str]]
    ) -> None:
        super().__init__(claim, workflow, lambda _: None)
        # The chain is not checked: that of a running task changes while it is read.
        self.signed = Signed("")
        self.stops: list[Stop] = []
        self._unreached = unreached
        self._waits: set[str] = set()
        self.history = _DryHistory(self)

    def stop(self, stop: Stop) -> NoReturn:
        """End this branch of the pass. Like a wait, it lets the other branches go on."""
        self.stops.append(stop)
        raise Suspend(None, stop.detail, stop.path)

    def write(self, write: Callable[[], T], *, dry: Any, even_if_fenced: bool = False) -> T:
        return cast(T, dry)

    def emit(self, event: NewEvent) -> None:
        pass

    def before_call(self, path: str, *, calls_steps: bool = False) -> None:
        if not (calls_steps and any(step_paths.is_inside(one, path) for one in self._unreached())):
            self.stop(Stop(StopKind.NEW_WORK, path))

    def before_rerun(self, path: str, why: str, field: str = "") -> None:
        self.stop(Stop(StopKind.RERUN, path, why, field))

    def skips_wait(self, path: str) -> bool:
        # A second wait at one path is for an outcome, which time alone does not bring.
        if path in self._waits or len(self._waits) >= _MOST_WAITS or not self._unreached():
            raise Suspend(None, "", path)
        self._waits.add(path)
        return True


class _DryHistory(History):
    """A history that stores no failure, and stops the replay before any retry or fallback."""

    _task: DryTask

    def record_failure(self, diagnosed: DiagnosedFailure, action: Action, **details: Any) -> None:
        path, error_type = details.get("path", ""), diagnosed.error_type
        if details.get("attempt"):
            self._task.stop(Stop(StopKind.ERROR, path, diagnosed.message, "", error_type))
        if action is Action.REPAIR:
            self._task.before_rerun(path, diagnosed.message)
        if action in (Action.FAIL, Action.REPLAY_UPSTREAM):
            self._task.stops.append(Stop(StopKind.ERROR, path, diagnosed.message, "", error_type))
