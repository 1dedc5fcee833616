"""Real tasks that follow a seeded script, and are then spread over weeks."""

import contextlib
import random
from collections import Counter
from datetime import timedelta

from resilience import NoAnswer, TaskFailed, agent, current, llm, workflow
from resilience.db.database import now
from resilience.db.models import Checkpoint, Failure, Feedback, ModelCall, Restart, Task
from resilience.monitoring.feedback import give_feedback
from tests.support import AT_ONCE, OPERATOR, Local, Refusal, publish

# With how often each comes. `late` and `early` fail the task in its second or its first step.
PLOTS = {"clean": 6, "flaky": 5, "degraded": 5, "late": 3, "early": 1, "abandoned": 1}
_TIMES = {
    Task: ("created_at", "due_at", "started_at", "ended_at"),
    Checkpoint: ("started_at", "created_at"),
    Failure: ("started_at", "created_at"),
    ModelCall: ("started_at", "created_at"),
    Restart: ("created_at",),
    Feedback: ("degraded_at",),
}


class History:
    def __init__(self):
        self.mended, tries = set(), Counter()

        def meet(plot, *bad):
            if plot in bad and current().task_id not in self.mended:
                raise Refusal(402, "the quota is used up")

        @agent(team="research")
        def gather(plot: str) -> str:
            meet(plot, "early")
            return llm.ask("What is known?")

        @agent(team="claims", backoff=AT_ONCE)
        def judge(plot: str) -> str:
            meet(plot, "late", "abandoned", "degraded")
            tries[current().task_id] += 1
            if plot == "flaky" and tries[current().task_id] <= 2:
                raise Refusal(503)
            return "judged"

        @judge.fallback("path")
        def guess(plot: str) -> str:
            if plot != "degraded":
                raise NoAnswer
            return "guessed"

        @workflow(team="claims")
        def errand(plot: str) -> str:
            gather(plot)
            return judge(plot)

        self.errand = errand
        for one in (gather, judge, errand):
            publish(one)

    def play(self, plot, rating=None):
        task = Local(self.errand, plot)
        with contextlib.suppress(TaskFailed):
            task.run()
        if plot in ("late", "early"):
            self.mended.add(task.id)
            task.resume()
        if rating is not None:
            give_feedback(OPERATOR, task.id, rating)
        return task

    def play_many(self, count, days):
        chance = random.Random(7)
        for plot in chance.choices(list(PLOTS), list(PLOTS.values()), k=count):
            task = self.play(plot, chance.choice([True, True, True, False, None]))
            move(task, chance.uniform(0.1, days), 10 ** chance.uniform(0, 2.5))


def move(task, days_ago, seconds=1):
    """As if it had begun then, and had taken that long."""
    born, ended = Task.objects.values_list("created_at", "ended_at").get(id=task.id)
    began, stretch = now() - timedelta(days=days_ago), timedelta(seconds=seconds) / (ended - born)
    for model, names in _TIMES.items():
        rows = list(model.objects.filter(**{"id" if model is Task else "task_id": task.id}))
        for row in rows:
            times = {name: getattr(row, name) for name in names}
            vars(row).update({n: at and began + (at - born) * stretch for n, at in times.items()})
        model.objects.bulk_update(rows, names)
