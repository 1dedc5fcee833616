from resilience.workflows.schedules import show_schedule
from resilience.workflows.workflow_actions import show_workflow
from tests.console.form_examples import Example
from tests.support import OPERATOR

WORKFLOW = "workflows/<name>/"
SCHEDULE = "workflows/<name>/schedules/<schedule_name>/"
INPUT = {"workflow": "welcome", "document": '{"name": "Bo"}', "do": "save"}
TIMES = {"cron": "0 0 2 1 *", "zone": "UTC"}


def pause(_):
    return {"name": "welcome", "based_on": show_workflow(OPERATOR, "welcome").pause_version}


def yearly(_):
    return {"name": "yearly", "based_on": show_schedule(OPERATOR, "yearly").version}


EXAMPLES = {
    "StartForm": Example(WORKFLOW, lambda _: INPUT),
    "PauseWorkflowForm": Example(WORKFLOW, pause),
    "ReleaseWorkflowForm": Example(WORKFLOW, pause),
    "NewScheduleForm": Example(f"{WORKFLOW}schedules/", lambda _: INPUT | TIMES | {"name": "new"}),
    "ScheduleForm": Example(SCHEDULE, lambda scene: INPUT | TIMES | yearly(scene)),
    "SwitchScheduleForm": Example(WORKFLOW, lambda scene: yearly(scene) | {"do": "off"}),
    "RemoveScheduleForm": Example(WORKFLOW, yearly, order=1),
}
