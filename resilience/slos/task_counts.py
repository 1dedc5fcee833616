"""Work out what one task adds to the objectives' counts, from its history alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime

from resilience import step_paths
from resilience.slos import task_history
from resilience.slos.drill_counts import DrillImpact
from resilience.slos.objectives import bucket_of
from resilience.slos.task_history import STEPS, TaskHistory
from resilience.statuses import ENDED, CheckpointState, Status

EVERYTHING = "all"
# Counts by name. The key is a minute's start and the names of the scopes, joined by spaces.
Counts = dict[tuple[int, str], Counter[str]]


class TaskCounts:
    """The counts that one task adds to the rollups, worked out from its history.

    `teams` maps scopes such as `agent:assess` to their owners. A failure that is less than `grace`
    seconds old is not yet counted as unrecovered. A result that a drill caused counts as `drill`,
    which no objective reads. `drill_ends` has the time at which each drill ends.
    """

    def __init__(
        self,
        history: TaskHistory,
        teams: Mapping[str, str],
        now: datetime,
        grace: float,
        drill_ends: Mapping[int, datetime],
    ) -> None:
        self.counts: Counts = defaultdict(Counter)
        # Whether the counts will change as time passes, even if the task does not.
        self.is_pending = False
        self._history = history
        self._teams = teams
        self._of_workflow = self._scopes(())
        self._drills = DrillImpact(history)
        for moment, scopes, counts in self._drills.counts(drill_ends):
            self._at(moment, scopes).update(counts)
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
            self._count_ending(run.ended_at)
        if rating and not self._drills.explains_success("", rating.ended_at):
            self._count_result(rating.ended_at, "accepted" if rating.accepted else "rejected")

    def _count_ending(self, ended_at: datetime) -> None:
        run, rating = self._history.run, self._history.rating
        counts = self._at(ended_at, self._of_workflow)
        if run.status != Status.SUCCEEDED:
            counts["drill" if self._drills.that_failed_task() else run.status] += 1
            return
        is_real = self._count_success(counts, "", run.due_at, ended_at, is_degraded=run.is_degraded)
        if is_real and run.is_degraded and not (rating and rating.ended_at == ended_at):
            self._count_result(ended_at, "unrated")

    def _count_success(
        self, counts: Counter[str], path: str, start: datetime, end: datetime, *, is_degraded: bool
    ) -> bool:
        """Count a task or a step that succeeded, and return False if it counts as a drill's."""
        if self._drills.explains_success(path, end):
            counts["drill"] += 1
            return False
        counts["degraded" if is_degraded else "succeeded"] += 1
        if not self._drills.has_affected(path, end):
            counts[f"latency:{bucket_of((end - start).total_seconds())}"] += 1
        return True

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
                    times = (one.started_at, one.created_at)
                    self._count_success(counts, one.path, *times, is_degraded=one.is_degraded)
                    self._at(one.created_at, self._of_workflow)["steps"] += 1
                elif one.state == CheckpointState.FAILED:
                    drill_id = self._drills.that_failed_step(one.path, one.created_at)
                    counts = self._at(one.created_at, f"agent:{one.name}")
                    counts["drill" if drill_id else "failed"] += 1
        for usage in self._history.model_calls:
            counts = self._at(usage.created_at, self._of_workflow)
            counts.update(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)

    def _count_recoveries(self, now: datetime, grace: float) -> None:
        for failure in (one for one in self._history.failures if not one.drill_id):
            self._at(failure.created_at, self._of_workflow)[f"cause:{failure.cause}"] += 1
        for recovery in task_history.find_recoveries(self._history):
            if recovery.drill_id:
                continue
            if recovery.failures[0].drill_id:
                real = (one for one in recovery.failures if not one.drill_id)
                recovery.began_at = next(real).created_at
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
            if restart.is_from_drill:
                continue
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
