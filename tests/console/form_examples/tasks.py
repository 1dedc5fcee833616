import json
import os
from datetime import timedelta

from resilience.db.database import now
from resilience.db.models import BulkJob
from resilience.repair.bulk_actions import dry_run
from resilience.repair.previews import preview
from resilience.repair.task_actions import cancel_task, pause_task
from tests.apps.flows import napper
from tests.console.form_examples import Example
from tests.support import OPERATOR, reaches


def napping(then=None, action=None, **values):
    """Values for a form about a task of its own, with the version of the action's plan."""

    def make(_):
        task = napper.start(3_600)
        reaches(task, "waiting")
        if then:
            then(OPERATOR, task.id)
        plan = {"plan": preview(OPERATOR, task.id, *action).version} if action else {}
        return {"task": task.id, **plan, **values}

    return make


def new_job(_):
    reaches(napper.options(subject="bulk").start(3_600), "waiting")
    plan = dry_run(OPERATOR, "pause", {"subject": "bulk"})
    return {"reason": "x", "pace": 0.001, "plan": plan.version}


def running_job(_):
    job = BulkJob.objects.create(
        action="resume", filters="{}", pace=1, author="dana", reason="x", state="running",
        total=9, next_at=now() + timedelta(days=1), created_at=now(),
    )  # fmt: skip
    return {"job": job.pk}


TASK, FROM_START = "tasks/<task_id>/", "tasks/<task_id>/rewind/?step=@input"
EXAMPLES = {
    "PauseForm": Example(TASK, napping()),
    "ResumeForm": Example(TASK, napping(pause_task, ["resume"])),
    "FeedbackForm": Example(TASK, napping(cancel_task, do="accepted", score=4)),
    "PlanForm": Example(f"{TASK}plan/?action=cancel", napping(None, ["cancel"], do="cancel")),
    "RewindForm": Example(FROM_START, napping(None, ["rewind", ["@input"]])),
    "ForkForm": Example(FROM_START, napping(None, ["fork", ["@input"]])),
    "EditForm": Example(
        "tasks/<task_id>/edit/",
        lambda scene: {
            "task": scene.ids["task_id"],
            "document": json.dumps({"points": 41, "note": os.urandom(4).hex()}),
            "do": "hold",
            "reason": "x",
        },
        order=1,
    ),
    "StartJobForm": Example("bulk/new/?action=pause&subject=bulk", new_job),
    "StopJobForm": Example("bulk/<job_id>/", running_job),
}
