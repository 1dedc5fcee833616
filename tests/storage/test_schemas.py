"""A deploy changes an agent's output: migrate; otherwise run it again; otherwise hold."""

import re

import pytest
from pydantic import BaseModel

from resilience import Conflict, UsageError, agent, tool, workflow
from resilience.archive.verification import verify_checkpoints
from resilience.monitoring.preflight import _open_tasks
from resilience.repair.editing import edit_checkpoint, restore_revision
from resilience.slos.measuring import read_task_histories
from tests.storage.lending import ran, rows_of
from tests.support import OPERATOR, shown, stopped


class Dollars(BaseModel):
    amount: int


class Cents(BaseModel):
    amount: int
    currency: str = "USD"


class Price(BaseModel):
    cents: int


class Deploys:
    def __init__(self, *, pays=False):
        self.calls, self.pays = [], pays
        self.deploy(Dollars(amount=5), ends=False)
        self.task = ran(self.flow)

    def deploy(self, output, *, ends=True, **options):
        def quote():
            self.calls.append("quote")
            return output

        quote.__annotations__["return"] = type(output)
        self.quote = step = agent(quote, **options)

        @tool
        def notify() -> None:
            self.calls.append("notify")

        @workflow(name="buy")
        def flow() -> dict:
            quoted = step()
            if self.pays:
                notify()
            assert ends
            return quoted.model_dump()

        self.flow = flow
        self.calls.clear()
        if hasattr(self, "task"):
            self.task.flow = flow.options(key=shown(self.task).key)
        return step

    def checked(self):
        return [(one.ok, one.detail) for one in _open_tasks()]

    def resume_until_it_stops(self):
        self.task.handle.resume()
        return stopped(self.task)


def test_an_older_output_is_migrated_once_through_each_version_and_signed():
    app = Deploys(pays=True)
    quote, migrated = app.deploy(Price(cents=1), schema_version=3), []
    quote.migration(1)(lambda old: migrated.append(old) or Cents(amount=old["amount"] * 100))
    quote.migration(2)(lambda old: {"cents": old["amount"]})
    assert app.checked() == [(True, "this code replays all 1 open tasks unchanged")]
    migrated.clear()
    assert (app.task.resume(), app.calls) == ({"cents": 500}, [])
    edit_checkpoint(OPERATOR, app.task.id, "quote", {"cents": 501}, "Tax")
    assert (app.task.run(), migrated) == ({"cents": 501}, [{"amount": 5}])
    restore_revision(OPERATOR, app.task.id, "quote", 1, "No tax")
    assert app.task.run() == {"cents": 500}
    assert [one.schema_version for one in rows_of(app.task)] == [1, 3, 3, 3]
    assert verify_checkpoints(OPERATOR).faults == []
    assert [one.outcome for one in shown(app.task).steps[0].attempts] == [
        "succeeded",
        "edited",
        "edited",
    ]
    [chronicle] = read_task_histories([int(app.task.id)])
    assert sum(one.name == "quote" and not one.is_by_a_person for one in chronicle.outputs) == 1


# The second still fits the type, but its author has said that it means something else.
CHANGES = [(Price(cents=7), {}), (Cents(amount=7), {"schema_version": 2})]


@pytest.mark.parametrize(("output", "options"), CHANGES)
def test_with_no_migration_it_runs_again_if_nothing_depends_on_it(output, options):
    app = Deploys()
    app.deploy(output, **options)
    [(is_ok, said)] = app.checked()
    assert is_ok
    assert said.startswith(f"task {app.task.id} would run again at `quote`")
    assert (app.task.resume(), app.calls) == (output.model_dump(), ["quote"])
    assert shown(app.task).failures[-1].error_type == "OutdatedCheckpoint"


@pytest.mark.parametrize(("output", "options"), CHANGES)
@pytest.mark.parametrize("dependant", ["`notify` may have acted on it", "dana edited it"])
def test_it_is_held_if_an_effect_or_an_edit_does(output, options, dependant):
    app = Deploys(pays="notify" in dependant)
    if "dana" in dependant:
        edit_checkpoint(OPERATOR, app.task.id, "quote", {"amount": 6}, "Tax", then="hold")
    app.deploy(output, **options)
    [(is_ok, said)] = app.checked()
    assert (is_ok, dependant in said) == (False, True)
    assert dependant in app.resume_until_it_stops()
    assert (app.task.status(), app.calls) == ("held", [])


def test_a_migration_that_fails_is_none_and_older_code_never_overwrites_newer():
    app = Deploys()
    app.deploy(Price(cents=7), schema_version=2, ends=False).migration(1)(lambda old: old["nope"])
    app.resume_until_it_stops()
    assert "raised KeyError" in shown(app.task).failures[-2].message
    app.deploy(Dollars(amount=5))
    assert "this code is the older" in app.resume_until_it_stops()


def test_one_field_of_an_older_output_is_edited_only_after_it_is_migrated():
    app = Deploys()
    quote = app.deploy(Cents(amount=7), schema_version=2)
    ran(workflow(name="publishes")(lambda: None))
    with pytest.raises(Conflict, match="Replace its whole output"):
        edit_checkpoint(OPERATOR, app.task.id, "quote", {"currency": "EUR"}, "Wrong")
    quote.migration(1)(lambda old: {"amount": old["amount"] * 100})
    edit_checkpoint(OPERATOR, app.task.id, "quote", {"currency": "EUR"}, "Wrong")
    assert app.task.run() == {"amount": 500, "currency": "EUR"}


def test_check_names_an_input_and_an_effects_result_that_no_longer_fit():
    def deploy(given, result):
        def send():
            return "sent"

        def flow(n):
            step()
            raise ValueError

        send.__annotations__["return"], flow.__annotations__["n"] = result, given
        step = tool(send)
        return workflow(flow)

    def found():
        return [re.search("would (.*?`.*?`)", one.detail)[1] for one in _open_tasks()]

    ran(deploy(str, str), "one")
    deploy(int, str)
    assert found() == ["fail at `@input`"]
    deploy(str, int)
    assert found() == ["be held at `send`"]


def test_a_migration_must_be_from_an_earlier_version_and_of_no_side_effect():
    with pytest.raises(UsageError, match="Raise its schema_version"):
        agent(name="one")(lambda: 1).migration(1)(str)
    with pytest.raises(UsageError, match="side effect"):
        tool(name="one", schema_version=2)(lambda: 1).migration(1)
