"""Work out what one task adds to the objectives' counts, from its history alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime

from resilience import step_paths
from resilience.slos import task_history
from resilience.slos.objectives import bucket_of
from resilience.slos.task_history import STEPS, TaskHistory
from resilience.statuses import ENDED, CheckpointState, Status

EVERYTHING = "all"
# Counts by name. The key is a minute's start and the names of the scopes, joined by spaces.
Counts = dict[tuple[int, str], Counter[str]]


class TaskCounts:
    """The counts that one task adds to the rollups, worked out from its history.

    `teams` maps scopes such as `agent:assess` to their owners. A failure that is less than `grace`
    seconds old is not yet counted as unrecovered.
    """

    def __init__(
        self, history: TaskHistory, teams: Mapping[str, str], now: datetime, grace: float
    ) -> None:
        self.counts: Counts = defaultdict(Counter)
        # Whether the counts will change as time passes, even if the task does not.
        self.is_pending = False
        self._history = history
        self._teams = teams
        self._of_workflow = self._scopes(())
        self._count_task()
        self._count_steps()
        if history.failures or history.restarts:
            self._count_recoveries(now, grace)
            self._count_restarts()

    def _at(self, moment: datetime, scopes: str) -> Counter[str]:
        return self.counts[int(moment.timestamp()) // 60 * 60, scopes]

    def _scopes(self, agents: Iterable[str]) -> str:
        """Return the scopes that an event of these agents counts in, joined by spaces.

        The event counts once for a team, however many of the team's agents it involves.
        """
        own = {f"workflow:{self._history.run.workflow}", *(f"agent:{name}" for name in agents)}
        owners = {f"team:{self._teams[scope]}" for scope in own if scope in self._teams}
        return " ".join(sorted({EVERYTHING, *own, *owners}))

    def _count_task(self) -> None:
        run, rating = self._history.run, self._history.rating
        if run.ended_at and run.status in ENDED:
            counts = self._at(run.ended_at, self._of_workflow)
            is_degraded = run.status == Status.SUCCEEDED and run.is_degraded
            counts["degraded" if is_degraded else run.status] += 1
            if run.status == Status.SUCCEEDED:
                counts[f"latency:{bucket_of((run.ended_at - run.due_at).total_seconds())}"] += 1
            if is_degraded and not (rating and rating.ended_at == run.ended_at):
                self._count_result(run.ended_at, "unrated")
        if rating:
            self._count_result(rating.ended_at, "accepted" if rating.accepted else "rejected")

    def _count_result(self, ended_at: datetime, verdict: str) -> None:
        latest = {one.path: one for one in self._history.outputs if one.created_at <= ended_at}
        agents = {one.name for one in latest.values() if one.is_degraded and one.kind in STEPS}
        self._at(ended_at, self._scopes(agents))[verdict] += 1

    def _count_steps(self) -> None:
        # An output that is older than the task was copied from the task that it was forked from.
        created_at = self._history.run.created_at
        for one in self._history.outputs:
            if (
                one.kind in STEPS
                and not one.is_by_a_person
                and one.created_at >= created_at
                and not step_paths.is_ladder_rerun(one.path)
            ):
                if one.state == CheckpointState.DONE:
                    counts = self._at(one.created_at, f"agent:{one.name}")
                    counts["degraded" if one.is_degraded else "succeeded"] += 1
                    counts[
                        f"latency:{bucket_of((one.created_at - one.started_at).total_seconds())}"
                    ] += 1
                    self._at(one.created_at, self._of_workflow)["steps"] += 1
                elif one.state == CheckpointState.FAILED:
                    self._at(one.created_at, f"agent:{one.name}")["failed"] += 1
        for usage in self._history.model_calls:
            counts = self._at(usage.created_at, self._of_workflow)
            counts.update(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)

    def _count_recoveries(self, now: datetime, grace: float) -> None:
        for failure in self._history.failures:
            self._at(failure.created_at, self._of_workflow)[f"cause:{failure.cause}"] += 1
        for recovery in task_history.find_recoveries(self._history):
            if recovery.ended_at:
                outcome = (
                    f"recovery:{bucket_of((recovery.ended_at - recovery.began_at).total_seconds())}"
                )
            elif (
                self._history.run.status in ENDED
                or (now - recovery.began_at).total_seconds() > grace
            ):
                outcome = "unrecovered"
            else:
                self.is_pending = True
                continue
            self._at(recovery.began_at, self._scopes(recovery.agents)).update(
                {outcome: 1, "retries": recovery.retries}
            )

    def _count_restarts(self) -> None:
        for restart in task_history.restarts(self._history):
            kept = {one.path for one in restart.reused}
            seconds = sum(
                (one.created_at - one.started_at).total_seconds() for one in restart.reused
            )
            tokens = sum(
                usage.input_tokens + usage.output_tokens
                for usage in self._history.model_calls
                if usage.created_at <= restart.at
                and not kept.isdisjoint((usage.path, *step_paths.ancestors(usage.path)))
            )
            self._at(restart.at, self._scopes(restart.agents)).update(
                {
                    "hits" if kept else "misses": 1,
                    "saved_ms": round(seconds * 1_000),
                    "saved_tokens": tokens,
                }
            )
