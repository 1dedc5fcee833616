"""One of everything that a page can show, made by a real worker."""

import re
from dataclasses import dataclass
from datetime import timedelta

from resilience.access import tokens
from resilience.access.actors import Actor
from resilience.alerts.destinations import add_destination
from resilience.db import blobs
from resilience.db.database import now
from resilience.db.models import Alert, ApiToken, AuditEntry, BulkJob, Drill, Erasure
from resilience.diagnosis import failure_groups
from resilience.fallback_rules import experiments, rule_editing
from resilience.monitoring.incidents import list_incidents
from resilience.repair import inbox
from resilience.repair.editing import edit_checkpoint
from resilience.workflows import schedules
from tests.apps.flows import billing, exam, payout, welcome
from tests.support import OPERATOR, add_pattern, eventually, reaches

HOSTILE = '=<img src=x onerror="window.owned=1">'
_NAMES = {
    "workflows": "welcome",
    "agents": "greet",
    "patterns": "own.test",
    "schedules": "yearly",
    "dependencies": "exchange",
    "users": "walker",
    "destinations": "hook",
}
_QUERIES = {"path": "grade", "step": "grade", "q": "exam", "name": "claim.pdf"}


@dataclass
class Scene:
    ids: dict[str, str]
    held: str

    def fill(self, route, query=None):
        """The address of a route, with something real for each of its parameters."""
        given = {"name": _NAMES.get(route.partition("/")[0]), **self.ids}
        path = re.sub(r"<(?:\w+:)?(\w+)>", lambda found: given[found[1]], route)
        wanted = (
            [name for name, field in query.model_fields.items() if field.is_required()]
            if query
            else []
        )
        if route in ("tasks/<task_id>/edit/", "tasks/<task_id>/rewind/") and not wanted:
            wanted = ["step"]
        if route == "search/":
            wanted = ["q"]
        return path + "".join(f"?{name}={_QUERIES[name]}" for name in wanted)


def set_the_scene(diary, receiver):
    failed = exam.options(subject=HOSTILE).start(diary.folder, HOSTILE)
    asking, held = payout.start(diary.folder, 500), billing.start(HOSTILE)
    welcome.start("Bo").result(45)
    for task, status in ((failed, "failed"), (asking, "waiting"), (held, "held")):
        reaches(task, status)
    add_pattern(keywords="nothing says this", cause="quota")
    rule_editing.set_parameters(OPERATOR, "greet", {"marks": 2})
    change = AuditEntry.objects.latest("id").pk
    schedules.save_schedule(
        OPERATOR, "yearly", workflow="welcome", cron="0 0 1 1 *", input={"name": HOSTILE}
    )
    tokens.create_token(Actor.local(), "viewer", "to revoke")
    job = BulkJob.objects.create(
        action="resume", filters="{}", pace=1, author="dana", reason=HOSTILE, state="running",
        total=9, next_at=now() + timedelta(days=1), created_at=now(),
    )  # fmt: skip
    drill = Drill.objects.create(
        kind="agent", target="greet", fault="quota", share=1, started_at=now(), ends_at=now()
    )
    alert = Alert.objects.create(
        title=HOSTILE, link="/", severity="page", about="[]", opened_at=now()
    )
    add_destination(Actor.local(), "hook", receiver.url)
    group = eventually(lambda: failure_groups.list_groups(OPERATOR).results)[0]
    ids = {
        "task_id": failed.id,
        "item_id": inbox.list_inbox(OPERATOR).results[0].id,
        "proposal_id": edit_checkpoint(
            OPERATOR, held.id, "draft_invoice", {"discount": 5}, HOSTILE
        ).proposal,
        "job_id": job.pk,
        "incident_id": eventually(lambda: list_incidents(OPERATOR).results)[0].id,
        "group_id": group.id,
        "failure_id": group.latest_failure,
        "experiment_id": experiments.start_experiment(
            OPERATOR, "greet", HOSTILE, {"parameters": {"marks": 3}}
        ),
        "change_id": change,
        "alert_id": alert.pk,
        "erasure_id": Erasure.objects.create(
            kind="task", reason=HOSTILE, created_at=now(), ended_at=now()
        ).pk,
        "sha256": blobs.put(b"%PDF", int(failed.id)),
        "objective": "recovery",
        "drill_id": drill.pk,
        "token_id": ApiToken.objects.latest("id").pk,
        "schedule_name": "yearly",
        "rule_name": "nod",
        "rule": "phrases",
    }
    return Scene({name: str(value) for name, value in ids.items()}, held.id)
