"""Someone who can write to the database, but has no keyring, changes a task. It must be noticed."""

import random
from types import SimpleNamespace

import pytest
from django.db.models import Value
from django.db.models.functions import Replace

from resilience import Conflict, TaskHeld, agent, ask, parallel, tool, workflow
from resilience.archive.export_format import check_export
from resilience.archive.task_export import export_task
from resilience.archive.verification import verify_checkpoints
from resilience.db.keyring import keyring
from resilience.db.models import Checkpoint, Effect, Question, Task
from resilience.errors import Forbidden
from resilience.monitoring.effect_list import entries
from resilience.monitoring.task_events import await_result
from resilience.repair.editing import edit_checkpoint
from resilience.repair.fork import fork_task
from tests.storage.lending import archive, is_archived
from tests.support import (
    ADMIN,
    OPERATOR,
    Local,
    answer,
    eventually,
    items_of,
    run_here,
    shown,
    stopped,
)


def rows(model, task):
    return model.objects.filter(**{"id" if model is Task else "task_id": task.id})


def faults():
    return " ".join(fault.problem for fault in verify_checkpoints(OPERATOR).faults)


@pytest.fixture
def sale():
    """A task with every kind of record, which has failed just before its last payment."""
    made = SimpleNamespace(log=[], is_broken=True)

    @agent
    def note(text: str) -> str:
        made.log.append(text)
        return text

    @tool
    def pay(cents: int) -> int:
        made.log.append(cents)
        return cents

    @workflow
    def tip() -> int:
        return pay(1)

    @workflow
    def sell(cents: int) -> int:
        parallel(lambda: note("a"), lambda: note("b"), lambda: pay(2))
        child = tip.start()
        ask("Go on?")
        child.result()
        pay(3)
        assert not made.is_broken
        return pay(cents)

    made.flow, made.task = sell, Local(sell, 100, subject="ann")
    answer(made.task.run_in_background(), "answer", True)
    stopped(made.task)
    made.log.clear()
    made.is_broken = False
    assert faults() == ""
    return made


def is_noticed(sale):
    found = faults()
    with pytest.raises(TaskHeld, match="cannot be trusted"):
        sale.task.resume()
    assert sale.log == []
    return bool(found and faults())


@pytest.mark.parametrize(
    "changes",
    [
        {"input": '{"cents":999}'},
        {"input": '{"cents":999}', "signature": ""},
        {"signature": '["a", 1]'},
        {"subject": "bob"},
    ],
    ids=",".join,
)
def test_a_changed_task_is_held_and_fails_verify(sale, changes):
    rows(Task, sale.task).update(**changes)
    assert not shown(sale.task).verified
    assert is_noticed(sale)


def test_the_input_is_signed_before_any_worker_has_seen_it():
    paid = []
    task = Local(workflow(name="flow")(lambda cents: paid.append(cents)), 100)
    rows(Task, task).update(input='{"cents":999}')
    assert "its input does not match" in faults()
    assert ("cannot be trusted" in stopped(task), paid) == (True, [])


def test_the_row_of_another_task_is_not_taken_for_this_ones(sale):
    other = sale.flow.start(999)
    theirs = rows(Task, other).values("identity", "input", "subject", "signature").get()
    rows(Task, other).delete()
    rows(Task, sale.task).update(**theirs)
    assert faults()
    sale.task.handle.resume()
    with run_here() as run, pytest.raises(TaskHeld, match="cannot be trusted"):
        run(sale.flow, int(sale.task.id)).result(30)
    assert sale.log == []


def test_removing_any_one_record_is_noticed_and_putting_it_back_mends_that(sale):
    children = Task.objects.filter(parent_id=sale.task.id)
    stored = [*(rows(model, sale.task) for model in (Checkpoint, Effect, Question)), children]
    records = [record for some in stored for record in some.all()]
    assert len(records) == 10
    for record in records:
        # Not through the ORM, which would take a child's own records with it.
        type(record).objects.filter(id=record.pk)._raw_delete("default")
        assert is_noticed(sale), record
        record.save(force_insert=True)
    assert (faults(), sale.task.resume(), sale.log) == ("", 100, [100])
    assert items_of(sale.task) == []


def test_removing_any_set_of_records_is_noticed(sale):
    chance = random.Random(7)
    records = [*rows(Checkpoint, sale.task), *rows(Effect, sale.task)]
    for count in range(2, len(records) + 1):
        for record in (gone := chance.sample(records, count)):
            type(record).objects.filter(id=record.pk).delete()
        assert is_noticed(sale)
        for record in gone:
            record.save(force_insert=True)


@pytest.mark.parametrize("hides_it_by", ["nothing", "a first pass", "follows"])
def test_a_removed_effect_cannot_be_hidden(sale, hides_it_by):
    gone = rows(Effect, sale.task).get(path="parallel[2]/pay")
    gone_as = next(entries(rows(Effect, sale.task).filter(id=gone.pk))).link.reference
    for model in (Checkpoint, Effect) if hides_it_by == "follows" else ():
        rows(model, sale.task).update(follows=Replace("follows", Value(gone_as), Value("")))
    gone.delete()
    sale.task.handle.resume()
    if hides_it_by == "a first pass":
        rows(Task, sale.task).update(epoch=0)
    assert (bool(stopped(sale.task)), sale.log) == (True, [])
    assert faults()


def test_a_ledger_entry_that_is_put_back_to_an_older_state_is_noticed():
    states, sent = [], []

    @tool(attempts=1)
    def pay() -> None:
        if not states:
            raise ConnectionRefusedError
        sent.append("paid")

    task = Local(workflow(name="flow")(lambda: [pay(), 1 / 0]))
    stopped(task)
    states.append(rows(Effect, task).values().get())
    task.handle.resume()
    stopped(task)
    rows(Effect, task).update(**states[0])
    assert "missing or out of date" in faults()
    with pytest.raises(TaskHeld, match="missing or out of date"):
        task.resume()
    assert sent == ["paid"]


@pytest.mark.parametrize("how", ["removed", "disowned", "covered"])
def test_an_edit_that_no_pass_has_seen_cannot_be_dropped(sale, how):
    edit_checkpoint(OPERATOR, sale.task.id, "parallel[0]/note", {".": "z"}, "typo", then="hold")
    edit = rows(Checkpoint, sale.task).filter(revision=2)
    if how == "covered":
        Checkpoint.objects.create(**edit.values().get() | {"id": None, "revision": 3, "author": ""})
    else:
        edit.delete() if how == "removed" else edit.update(author="")
    assert is_noticed(sale)


def test_an_input_that_is_put_back_to_before_its_edit_is_noticed(sale):
    before = rows(Task, sale.task).values("input", "signature").get()
    edit_checkpoint(OPERATOR, sale.task.id, "@input", {"cents": 5}, "less", then="hold")
    assert faults() == ""
    rows(Task, sale.task).update(**before)
    assert is_noticed(sale)


@pytest.mark.parametrize(
    ("model", "blank"),
    [(Checkpoint, {"follows": ""}), (Effect, {"follows": "", "revision": 0})],
    ids=["checkpoint", "effect"],
)
def test_a_new_record_does_not_pass_for_one_of_release_0_3(sale, model, blank):
    rows(model, sale.task).update(**blank)
    assert "does not match its" in faults()
    sale.task.handle.resume()
    assert (bool(stopped(sale.task)), sale.log) == (True, [])


def test_only_an_admin_can_accept_the_change_and_only_the_one_that_was_shown(sale):
    rows(Task, sale.task).update(input='{"cents":999}')
    assert is_noticed(sale)
    with pytest.raises(Forbidden):
        answer(sale.task, "accept")
    rows(Question, sale.task).filter(state="open").update(role="operator")
    answer(sale.task, "accept")
    assert "cannot be trusted" in stopped(sale.task)
    answer(sale.task, "accept", by=ADMIN)
    rows(Task, sale.task).update(input='{"cents":888}')
    assert "cannot be trusted" in stopped(sale.task)
    answer(sale.task, "accept", by=ADMIN)
    assert (sale.task.run(), sale.log, faults()) == (888, [888], "")


def test_a_gap_that_was_accepted_stays_so_and_hides_no_other(sale):
    rows(Checkpoint, sale.task).filter(path="parallel[0]/note").delete()
    assert is_noticed(sale)
    answer(sale.task, "accept", by=ADMIN)
    assert (sale.task.run(), sale.log, faults()) == (100, ["a", 100], "")
    rows(Effect, sale.task).filter(path="pay").delete()
    assert "ledger entry" in faults()


def test_neither_a_fork_nor_an_edit_nor_an_export_makes_a_changed_input_good(sale):
    rows(Task, sale.task).update(input='{"cents":999}')
    with pytest.raises(Conflict, match="cannot be trusted"):
        fork_task(OPERATOR, sale.task.id, "@input")
    with pytest.raises(Conflict, match="cannot be trusted"):
        edit_checkpoint(OPERATOR, sale.task.id, "@input", {"cents": 999}, "same")
    key = keyring().public[keyring().key_id].hex()
    assert check_export(export_task(OPERATOR, sale.task.id), key).faults == [
        "The task: its input does not match its signature."
    ]
    edit_checkpoint(OPERATOR, sale.task.id, "parallel[0]/note", {".": "z"}, "typo", then="hold")
    assert is_noticed(sale)


def test_a_changed_output_reaches_no_caller(sale):
    assert sale.task.resume() == 100
    rows(Task, sale.task).update(output="999")
    for read in (sale.task.handle.result, lambda: await_result(OPERATOR, sale.task.id)):
        with pytest.raises(Conflict, match=r"output of task \d+ does not match its signature"):
            read()
    assert "its output does not match" in faults()


def test_a_parent_does_not_take_a_changed_output_from_its_child():
    child = workflow(name="child")(lambda: 100)

    @workflow
    def parent() -> int:
        started = child.start()
        ask("Now?")
        return started.result()

    task = Local(parent).run_in_background()
    done = Task.objects.filter(parent_id=task.id, status="succeeded")
    eventually(lambda: done.update(output="999"))
    answer(task, "answer", True)
    assert "cannot use its child's result" in stopped(task)


def test_a_changed_answer_fails_verify(sale):
    rows(Question, sale.task).update(answered_by="somebody")
    assert faults() == "its answer does not match its signature"


def test_the_chain_of_an_archived_task_is_checked_where_it_is(sale):
    sale.task.resume()
    archive()
    assert (is_archived(sale.task), faults()) == (True, "")
    rows(Effect, sale.task).filter(path="pay").delete()
    assert ("ledger entry" in faults(), is_archived(sale.task)) == (True, True)
