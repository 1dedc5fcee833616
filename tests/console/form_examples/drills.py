from datetime import timedelta

from resilience.access.actors import Role
from resilience.db.database import now
from resilience.db.models import Drill
from tests.console.form_examples import Example


def stop(_):
    times = {"started_at": now(), "ends_at": now() + timedelta(hours=1)}
    running = Drill.objects.create(kind="agent", target="unused", fault="quota", share=1, **times)
    return {"drill": running.pk}


START = {"subject": "agent:greet", "fault": "quota", "share": "0.1", "minutes": "0.1"}
EXAMPLES = {
    "StartDrillForm": Example("agents/<name>/", lambda _: START, Role.ADMIN, order=9),
    "StopDrillForm": Example("workers/", stop),
}
