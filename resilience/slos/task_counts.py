"""What one task adds to the counts behind the objectives. It follows from its chronicle alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime

from resilience import step_paths
from resilience.slos import task_history
from resilience.slos.objectives import bucket_of
from resilience.slos.task_history import STEPS, TaskHistory
from resilience.statuses import ENDED, CheckpointState, Status

EVERYTHING = "all"
# By a minute's start and the scopes, joined by spaces: counts by name.
Counts = dict[tuple[int, str], Counter[str]]


class Measure:
    """`teams` has the owners of scopes such as `agent:assess`. A failure that is younger than
    `grace` seconds is not yet held against its step."""

    def __init__(
        self, chronicle: TaskHistory, teams: Mapping[str, str], now: datetime, grace: float
    ) -> None:
        self.counts: Counts = defaultdict(Counter)
        # Time alone will change it.
        self.is_pending = False
        self._chronicle = chronicle
        self._teams = teams
        self._of_workflow = self._scopes(())
        self._count_task()
        self._count_steps()
        if chronicle.mishaps or chronicle.restarts:
            self._count_recoveries(now, grace)
            self._count_restarts()

    def _at(self, moment: datetime, scopes: str) -> Counter[str]:
        return self.counts[int(moment.timestamp()) // 60 * 60, scopes]

    def _scopes(self, agents: Iterable[str]) -> str:
        """An event counts once in each, however many of a team's agents it concerns."""
        own = {f"workflow:{self._chronicle.run.workflow}", *(f"agent:{name}" for name in agents)}
        owners = {f"team:{self._teams[scope]}" for scope in own if scope in self._teams}
        return " ".join(sorted({EVERYTHING, *own, *owners}))

    def _count_task(self) -> None:
        run, rating = self._chronicle.run, self._chronicle.rating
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
        standing = {one.path: one for one in self._chronicle.outputs if one.created_at <= ended_at}
        agents = {one.name for one in standing.values() if one.is_degraded and one.kind in STEPS}
        self._at(ended_at, self._scopes(agents))[verdict] += 1

    def _count_steps(self) -> None:
        # What is older than the task was copied from the one that it is a fork of.
        born = self._chronicle.run.created_at
        for one in self._chronicle.outputs:
            if (
                one.kind in STEPS
                and not one.is_by_a_person
                and one.created_at >= born
                and not step_paths.is_rung(one.path)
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
        for use in self._chronicle.uses:
            counts = self._at(use.created_at, self._of_workflow)
            counts.update(input_tokens=use.input_tokens, output_tokens=use.output_tokens)

    def _count_recoveries(self, now: datetime, grace: float) -> None:
        for mishap in self._chronicle.mishaps:
            self._at(mishap.created_at, self._of_workflow)[f"cause:{mishap.cause}"] += 1
        for episode in task_history.episodes(self._chronicle):
            if episode.ended_at:
                outcome = (
                    f"recovery:{bucket_of((episode.ended_at - episode.began_at).total_seconds())}"
                )
            elif (
                self._chronicle.run.status in ENDED
                or (now - episode.began_at).total_seconds() > grace
            ):
                outcome = "unrecovered"
            else:
                self.is_pending = True
                continue
            self._at(episode.began_at, self._scopes(episode.agents)).update(
                {outcome: 1, "retries": episode.retries}
            )

    def _count_restarts(self) -> None:
        for restart in task_history.restarts(self._chronicle):
            kept = {one.path for one in restart.reused}
            seconds = sum(
                (one.created_at - one.started_at).total_seconds() for one in restart.reused
            )
            tokens = sum(
                use.input_tokens + use.output_tokens
                for use in self._chronicle.uses
                if use.created_at <= restart.at
                and not kept.isdisjoint((use.path, *step_paths.ancestors(use.path)))
            )
            self._at(restart.at, self._scopes(restart.agents)).update(
                {
                    "hits" if kept else "misses": 1,
                    "saved_ms": round(seconds * 1_000),
                    "saved_tokens": tokens,
                }
            )
