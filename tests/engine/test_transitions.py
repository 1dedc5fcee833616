import ast
import importlib
import re

import pytest
from django.apps import apps

from resilience import TaskFailed, sleep
from resilience.db.models import Task
from tests.effects.target import make_tool
from tests.support import ROOT, task_of


def sets_a_status(source):
    updates = (
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "update"
        # That is the dictionary of a row which does not exist yet.
        if getattr(node.func.value, "id", "") != "fields"
    )
    by_the_orm = any(word.arg == "status" for call in updates for word in call.keywords)
    return by_the_orm or re.search(r"UPDATE resilience_task\s+SET[^\"]*\bstatus = ", source)


def test_one_module_changes_a_tasks_status():
    files = [*(ROOT / "resilience").rglob("*.py"), *(ROOT / "console").rglob("*.py")]
    assert [path.name for path in files if sets_a_status(path.read_text())] == ["transitions.py"]


def test_a_second_rollback_keeps_the_reason_whatever_it_says(shop):
    def flow():
        mail("letter")
        raise ValueError("The report says. Effects undone: none")

    mail = make_tool(shop, name="mail")
    task = task_of(flow)
    with pytest.raises(TaskFailed):
        task.run()
    for reason in ("first", "second"):
        task.handle.roll_back(reason)
        with pytest.raises(TaskFailed) as failed:
            task.run()
    assert re.fullmatch(
        r"ValueError: The report says\. Effects undone: none\. Rolled back by .*: first\. "
        r"Rolled back by .*: second\. Effects undone: 0; still in effect: 1\.",
        failed.value.reason,
    )


@pytest.mark.parametrize("way_out", ["resume", "cancel"])
def test_a_task_counts_as_paused_until_someone_moves_it(way_out):
    task = task_of(lambda: sleep(60))
    paused = Task.objects.filter(id=task.id, is_paused=True)
    task.handle.pause()
    assert paused.exists()
    getattr(task.handle, way_out)()
    assert not paused.exists()


def test_the_upgrade_reads_both_facts_from_the_reasons_that_0_3_wrote():
    stored = [
        ("held", "Paused by dana: checking."),
        ("held", "`pay` may have been sent."),
        ("failed", "Boom. Rolled back by dana. Effects undone: 2; still standing: 1."),
        ("failed", "Boom."),
    ]
    for status, reason in stored:
        Task.objects.filter(id=task_of(lambda: 1).id).update(status=status, reason=reason)
    importlib.import_module("resilience.db.migrations.0016_task_state").fill_columns(apps, None)
    assert list(Task.objects.order_by("id").values_list("is_paused", "closing_reason")) == [
        (True, ""),
        (False, ""),
        (False, "Boom. Rolled back by dana."),
        (False, ""),
    ]
