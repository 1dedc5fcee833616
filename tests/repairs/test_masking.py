"""A marker in a sensitive field reaches a viewer through no operation."""

from typing import Annotated

import pytest
from pydantic import BaseModel
from pydantic_core import to_json

from resilience import SecondApprover, Sensitive, agent, ask, emit, llm, tool, workflow
from resilience.access import audit
from resilience.archive import checkpoint_search, fine_tuning_export
from resilience.db.models import Definition, Task
from resilience.dependencies import operator_controls
from resilience.diagnosis import failure_groups, failure_list, pattern_dry_runs
from resilience.diagnosis.pattern_editing import save_pattern
from resilience.errors import Forbidden
from resilience.monitoring import (
    csv_export,
    global_search,
    overview,
    task_detail,
    task_events,
    task_graph,
    task_list,
)
from resilience.repair import bulk_jobs, inbox, rewind, second_approver
from resilience.repair.editing import edit_checkpoint
from resilience.repair.fork import fork_task
from tests.support import (
    OPERATOR,
    VIEWER,
    Local,
    answer,
    eventually,
    fresh_dependency,
    items_of,
    publish,
    reaches,
    stopped,
    task_of,
)

SSN, EDITED, CARD, SALARY = "078-05-1120", "219-09-9999", "Zoë's card 4111-1111", 98_765


class Person(BaseModel):
    name: str
    ssn: Annotated[str, Sensitive]
    is_ill: Annotated[bool, Sensitive]


@pytest.fixture(autouse=True)
def _forget_the_marks():
    yield
    Definition.objects.filter(name__in=("identify", "card_of", "onboard", "flow")).delete()


def all_that_is_shown(actor):
    listed = task_list.list_tasks(actor)
    found = [
        listed,
        overview.show_overview(actor),
        audit.list_audit(actor),
        inbox.list_inbox(actor),
    ]
    found += [operator_controls.list_dependencies(actor), checkpoint_search.list_checkpoints(actor)]
    found += [failure_list.list_failures(actor), failure_groups.list_groups(actor)]
    found += [failure_groups.show_group(actor, one.id) for one in found[-1].results]
    found += [
        pattern_dry_runs.draft_pattern(actor, one.id)
        for one in failure_list.list_failures(actor).results
    ]
    found += ["".join(csv_export.export_csv(actor, what)) for what in csv_export.SOURCES]
    for task in listed.results:
        whole = task_detail.show_task(OPERATOR, task.id)
        found += [task_detail.show_task(actor, task.id), task_graph.show_graph(actor, task.id)]
        found += [
            global_search.find(actor, task.id),
            rewind.preview_rewind(actor, task.id, "@input"),
        ]
        found += [
            task_detail.show_step(actor, task.id, one.path) for one in whole.steps if one.attempts
        ]
    return to_json(found).decode()


def test_a_sensitive_value_is_masked_wherever_it_has_reached(model):
    model.when("Find", f'{{"name": "Ann", "ssn": "{SSN}", "is_ill": true}}')
    model.when("Greet", "Dear 078 05 1120")

    @agent
    def identify() -> Person:
        return llm.ask("Find her", output=Person)

    @agent
    def card_of(name: str) -> Annotated[str, Sensitive]:
        return CARD

    @agent
    def greet(text: str) -> None:
        llm.ask(f"Greet {text}")

    @tool(key=lambda number: number)
    def register(number: str, pay: int) -> str:
        return f"registered {number}"

    @tool(read_only=True, dependency=fresh_dependency(), attempts=1)
    def check(number: str, card: str) -> None:
        raise ConnectionError(f"no answer for {number} with {card!r}")

    @workflow
    def screen(number: str, card: str) -> None:
        check(number, card)

    @workflow
    def onboard(salary: Annotated[int, Sensitive]) -> None:
        person = identify()
        greet.options(key=person.ssn)(person.ssn)
        register(person.ssn, salary)
        ask(f"Is {person.ssn} right?", facts=person)
        screen(person.ssn, card_of(person.name))

    task = Local(onboard, SALARY, subject=SSN).run_in_background()
    eventually(lambda: items_of(task))
    seen = {actor: all_that_is_shown(actor) for actor in (OPERATOR, VIEWER)}
    answer(task, "answer", True)
    reaches(task, "failed")
    edit_checkpoint(
        OPERATOR, task.id, "identify", {"ssn": EDITED}, f"It is {EDITED}", then="record"
    )
    seen = {actor: text + all_that_is_shown(actor) for actor, text in seen.items()}

    for secret in (SSN, EDITED, "4111-1111", f":{SALARY}", "078 05 1120", '"is_ill":true'):
        assert secret in seen[OPERATOR]
        assert secret not in seen[VIEWER]
    assert '"name":"Ann"' in seen[VIEWER]
    assert failure_groups.list_groups(OPERATOR, search="078-05").results
    assert not failure_groups.list_groups(VIEWER, search="078-05").results
    with pytest.raises(Forbidden):
        save_pattern(
            VIEWER, {"name": "own.probe", "regex": "078-0[0-5]", "cause": "bug"}, dry_run=True
        )
    assert not audit.list_audit(VIEWER, search="219-09").results
    assert task_detail.show_step(VIEWER, task.id, "identify").revisions[0].output_hash == ""


def test_a_value_that_was_never_stored_is_not_shown_in_its_error():
    @agent
    def identify() -> Person:
        raise LookupError(f"two people have {SSN}")

    stopped(task_of(lambda: identify()))
    assert SSN in all_that_is_shown(OPERATOR)
    assert SSN not in all_that_is_shown(VIEWER)


def test_a_value_stays_masked_in_a_parent_a_sibling_and_a_fork():
    @agent
    def identify() -> Person:
        return Person(name="Ann", ssn=SSN, is_ill=False)

    @workflow
    def look_up() -> str:
        return identify().ssn

    @workflow
    def file_away(number: str) -> str:
        return f"filed {number}"

    parent = task_of(lambda: file_away(look_up()))
    parent.run()
    sibling = Task.objects.get(parent_id=parent.id, workflow="file_away").pk
    for task in (parent.id, sibling, fork_task(OPERATOR, sibling, "@input", hold=True)):
        assert SSN in to_json(task_detail.show_task(OPERATOR, task)).decode()
        assert SSN not in to_json(task_detail.show_task(VIEWER, task)).decode()


@pytest.mark.only_on("sqlite")
def test_the_plan_of_a_proposal_is_masked():
    @agent
    def identify() -> Annotated[str, Sensitive]:
        return SSN

    @agent
    def price() -> Annotated[int, SecondApprover]:
        return 5

    @tool
    def bill(cents: int, number: str) -> None:
        pass

    task = task_of(lambda: bill(price(), identify()))
    task.run()
    proposal = edit_checkpoint(OPERATOR, task.id, "price", {".": 6}, "x").proposal
    for read in (
        second_approver.list_proposals,
        lambda by: second_approver.show_proposal(by, proposal),
    ):
        assert SSN in to_json(read(OPERATOR)).decode()
        assert SSN not in to_json(read(VIEWER)).decode()


def test_a_search_confirms_no_sensitive_subject_or_key():
    @workflow
    def onboard(ssn: Annotated[str, Sensitive]) -> None:
        raise LookupError

    publish(onboard)
    hidden = onboard.options(subject=SSN, key=f"hire-{SSN}").start(SSN)
    plain = onboard.options(subject="team-7").start(EDITED)
    for filters in ({"subject": SSN}, {"search": SSN}, {"key": f"hire-{SSN}"}):
        assert [one.id for one in task_list.list_tasks(OPERATOR, **filters).results] == [hidden.id]
        assert task_list.list_tasks(VIEWER, **filters).results == []
    for filters in ({"subject": "team-7"}, {"search": plain.id}):
        assert [one.id for one in task_list.list_tasks(VIEWER, **filters).results] == [plain.id]

    job = bulk_jobs.start_job(OPERATOR, "cancel", {"subject": SSN}, "a mistake", pace=0.001)
    seen = [bulk_jobs.show_job(VIEWER, job), audit.list_audit(VIEWER, action="bulk cancel")]
    assert SSN not in to_json([*seen, bulk_jobs.list_jobs(VIEWER)]).decode()


def test_examples_for_fine_tuning_are_masked_too():
    @agent
    def identify() -> Person:
        return Person(name="Ann", ssn=SSN, is_ill=False)

    task_of(lambda: identify().name).run()
    [example] = fine_tuning_export.export_examples(VIEWER, "identify", unrated=True).results
    assert example.output == {"name": "Ann", "ssn": "[masked]", "is_ill": "[masked]"}


def test_a_viewer_reads_no_event_and_no_sensitive_result():
    @agent
    def identify() -> Person:
        for piece in SSN.split("-"):
            emit(piece)
        return Person(name="Ann", ssn=SSN, is_ill=False)

    task = task_of(lambda: identify().ssn)
    task.run()
    for actor, pieces, output in (
        (OPERATOR, SSN.split("-"), SSN),
        (VIEWER, ["[masked]"] * 3, "[masked]"),
    ):
        assert [one.data for one in task_events.list_events(actor, task.id).results] == pieces
        assert task_events.await_result(actor, task.id).output == output
