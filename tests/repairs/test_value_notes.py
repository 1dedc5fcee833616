"""What a stored value's notes hold reaches the code, and nobody who reads or edits the value."""

import uuid
from datetime import datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, PrivateAttr
from pydantic_core import to_json

from resilience import InvalidValue, Locked, Sensitive, agent, ask, tool
from resilience.archive.checkpoint_search import list_checkpoints
from resilience.db.models import Definition
from resilience.monitoring import task_detail, task_events
from resilience.repair import inbox
from resilience.repair.editing import edit_checkpoint
from resilience.worker import catalog
from tests.engine.deploying import Deployed
from tests.support import OPERATOR, VIEWER, answer
from tests.unit.value_examples import Decision, Referred, Risk, described

NINE = datetime(2027, 3, 27, 9, tzinfo=ZoneInfo("Europe/Berlin"))
SSN = "078-05-1120"


class Visit(BaseModel):
    at: Annotated[datetime, Locked]
    decision: Decision
    tax_number: Annotated[str, Sensitive]
    marks: Any = ()
    email: str | None = None
    phone: str | None = None
    _copy: str = PrivateAttr("")


def visit(**changes):
    fields = {"decision": Referred(to="ann"), "marks": (Risk.HIGH, 7)} | changes
    made = Visit(at=NINE, tax_number=SSN, **fields)
    made._copy = SSN[::-1]
    return made


@pytest.fixture
def booked():
    """A task that has planned a visit and waits, and the visits that its tool was given."""
    sent, name = [], f"plan-{uuid.uuid4().hex[:8]}"

    @agent(name=name)
    def plan() -> Visit:
        return visit()

    @tool(approval=True)
    def book(visit: Visit) -> Visit:
        sent.append(described(visit))
        return visit

    def flow() -> Visit:
        planned = plan()
        ask("Go?")
        return book(planned)

    catalog.save([catalog.describe(plan)])
    yield Deployed(flow), name, sent
    Definition.objects.filter(name=name).delete()


def finish(task):
    for choice in (("answer", True), ("approve",)):
        task.run()
        answer(task, *choice)
    assert task.run().status == "succeeded"


def test_an_edit_of_one_field_keeps_the_classes_zones_and_unset_fields_of_the_others(booked):
    task, step, sent = booked
    with pytest.raises(InvalidValue, match="'typo'"):
        edit_checkpoint(OPERATOR, task.id, step, {"decision.typo": 1}, "Why")
    with pytest.raises(InvalidValue, match="`at` is locked"):
        edit_checkpoint(OPERATOR, task.id, step, {"at": "2027-03-28T09:00:00+02:00"}, "Why")
    edit_checkpoint(OPERATOR, task.id, step, {"phone": "0100", "decision.to": "bob"}, "Why")
    finish(task)
    wanted = described(visit(phone="0100", decision=Referred(to="bob")))
    assert sent == [wanted] == [described(task.handle.result())]


def test_people_and_clients_see_plain_json_and_no_private_attribute(booked):
    task, step, _ = booked
    answer(task, "answer", True)
    task.run()
    seen = [inbox.list_inbox(OPERATOR)]
    answer(task, "approve")
    task.run()
    for actor in (OPERATOR, VIEWER):
        seen += [task_detail.show_task(actor, task.id), task_events.await_result(actor, task.id, 0)]
        seen += [task_detail.show_step(actor, task.id, path) for path in (step, "book")]
        seen.append(list_checkpoints(actor))
    text = to_json(seen, fallback=repr).decode()
    assert "2027-03-27T09:00:00+01:00" in text
    assert [hidden for hidden in ("$python", "$value", SSN[::-1]) if hidden in text] == []
    assert task_events.await_result(OPERATOR, task.id, 0).output == visit().model_dump(
        mode="json", serialize_as_any=True
    )


def test_a_search_finds_fields_that_have_notes_and_cannot_reach_into_a_note(booked):
    task = booked[0]

    def finds(where):
        return task.id in [one.task for one in list_checkpoints(OPERATOR, where=where).results]

    assert finds('at = "2027-03-27T09:00:00+01:00" and decision.to = ann')
    assert finds("marks[0] = high and marks[1] > 6")
    assert not finds("marks[1] > 7")
    assert not finds('"$python".attributes._copy ~ 1')
