import hashlib
from datetime import timedelta

import pytest
from django.db.models import F
from hypothesis import given, settings
from hypothesis import strategies as st

from resilience import TaskFailed, TaskHeld, agent, parallel, workflow
from resilience.archive.verification import verify_checkpoints
from resilience.db.connections import off_thread
from resilience.db.models import Checkpoint, Task
from resilience.engine import checkpoints
from resilience.errors import Conflict, StoreUnavailable
from resilience.repair.editing import edit_checkpoint
from resilience.repair.task_actions import resume_task
from tests.support import ADMIN, OPERATOR, Local, answer, cli, shown


@pytest.fixture
def stopped():
    """A task that failed after two good steps, and the list of the calls made since."""
    calls, broken = [], [True]

    @agent
    def word(n: int) -> str:
        calls.append(n)
        return f"word {n}"

    @workflow
    def flow() -> list[str]:
        words = [word(1), word(2)]
        assert not broken
        return words

    task, other = Local(flow), Local(flow)
    for one in (task, other):
        with pytest.raises(TaskFailed):
            one.run()
    calls.clear()
    broken.clear()
    task.other = other
    return task, calls, Checkpoint.objects.filter(task_id=task.id, path="word#2")


@pytest.mark.parametrize(
    "damage",
    [
        {"output": '"forged"'},
        {"output": "{not json"},
        {"output": '"forged"', "output_hash": hashlib.sha256(b'"forged"').hexdigest()},
        {"input_hash": "0" * 64},
        {"state": "failed"},
        {"degraded": "yes"},
        {"version": "9"},
        {"schema_version": 9},
        {"trace_id": "0" * 32},
        {"created_at": F("created_at") + timedelta(seconds=1)},
        {"details": "{}"},
    ],
    ids=",".join,
)
def test_a_damaged_checkpoint_is_refused_recorded_and_redone(stopped, damage):
    task, calls, checkpoint = stopped
    checkpoint.update(**damage)
    assert {fault.path for fault in verify_checkpoints(OPERATOR).faults} == {"word#2"}
    assert task.resume() == ["word 1", "word 2"]
    assert calls == [2]
    failure = shown(task).failures[-1]
    assert (failure.path, failure.cause) == ("word#2", "corrupt_state")


def test_a_checkpoint_moved_from_another_task_or_path_is_refused(stopped):
    task, calls, checkpoint = stopped
    Checkpoint.objects.filter(task_id=task.id, path="word").delete()
    checkpoint.update(path="word")
    Checkpoint.objects.filter(task_id=task.other.id, path="word#2").update(task_id=task.id)
    with pytest.raises(TaskHeld, match="cannot be trusted"):
        task.resume()
    answer(task, "accept", by=ADMIN)
    assert task.run() == ["word 1", "word 2"]
    assert calls == [1, 2]
    assert [failure.cause for failure in shown(task).failures[-2:]] == ["corrupt_state"] * 2


def test_a_checkpoint_signed_with_an_unknown_key_holds_the_task(stopped):
    task, calls, checkpoint = stopped
    checkpoint.update(key_id="feedface")
    with pytest.raises(TaskHeld, match="key that this keyring lacks"):
        task.resume()
    assert calls == []
    resume_task(OPERATOR, task.id, rerun=["word#2"])
    assert task.run() == ["word 1", "word 2"]


def test_a_damaged_edit_holds_the_task_and_cannot_be_signed_again_in_part(stopped):
    task, _, checkpoint = stopped
    edit_checkpoint(OPERATOR, task.id, "word#2", {".": "mine"}, "better")
    checkpoint.filter(revision=2).update(output='{"forged": 1}')
    with pytest.raises(TaskHeld, match="It was an edit"):
        task.run()
    with pytest.raises(Conflict, match="cannot be trusted"):
        edit_checkpoint(OPERATOR, task.id, "word#2", {"other": 2}, "again")


def test_verify_reports_damage_and_missing_revisions(stopped):
    task, _, checkpoint = stopped
    assert cli("verify") == "4 checkpoints and 0 effects checked, 0 faults.\n"
    edit_checkpoint(OPERATOR, task.id, "word#2", {".": "mine"}, "better")
    checkpoint.filter(revision=1).delete()
    Checkpoint.objects.filter(task_id=task.id, path="word").update(output='""')
    report = cli("verify", ok=False)
    assert f"Task {task.id}, `word`, revision 1: its content does not match its hash" in report
    assert "an earlier revision is missing" in report
    assert "0 faults" in cli("verify", task.other.id)


programs = st.recursive(
    st.just("leaf"),
    lambda inner: st.tuples(
        st.sampled_from(["chain", "parallel", "map", "agent"]),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=8,
)
failures = st.dictionaries(
    st.integers(0, 15), st.sampled_from(["takeover", "outage", "lost answer"])
)


@settings(max_examples=30)
@given(programs, failures)
def test_whatever_befalls_a_write_the_result_stands_and_no_saved_step_repeats(program, plan):
    saved, repeated, writes = set(), [], iter(range(10_000))

    @agent
    def leaf(place: str) -> str:
        if place in saved:
            repeated.append(place)
        return place

    @agent
    def nested(part: tuple[object, str]) -> str:
        return evaluate(*part)

    def evaluate(node, place):
        if node == "leaf":
            return leaf(place)
        kind, inner = node
        parts = [(one, f"{place}.{n}") for n, one in enumerate(inner)]
        if kind == "parallel":
            return f"({','.join(parallel(*(lambda part=part: evaluate(*part) for part in parts)))})"
        if kind == "map":
            return f"({','.join(nested.map(parts))})"
        return (
            f"({','.join(nested(part) if kind == 'agent' else evaluate(*part) for part in parts)})"
        )

    expected, journal = evaluate(program, "0"), checkpoints.journal()

    class Unreliable:
        def append(self, record, epoch):
            mishap = plan.get(next(writes))
            if mishap == "outage":
                raise StoreUnavailable
            if mishap == "takeover":
                owned = Task.objects.filter(id=record.task_id, epoch=epoch)
                off_thread(lambda: owned.update(epoch=epoch + 1, status="queued", worker_id=None))
            status = journal.append(record, epoch)
            assert not (status and mishap == "takeover")
            if status and record.name == "leaf":
                saved.add(record.output.strip('"'))
            if mishap == "lost answer":
                raise StoreUnavailable
            return status

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "journal", Unreliable)
        assert workflow(name="flow")(lambda: evaluate(program, "0")).run() == expected
    assert repeated == []
    assert verify_checkpoints(OPERATOR).faults == []
