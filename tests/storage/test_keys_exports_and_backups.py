"""Rotating the key, exporting for an auditor, and backing up."""

import json
import re
import shutil

import pytest

from resilience import agent, ask, tool, workflow
from resilience.access.actors import Actor
from resilience.archive import signing_keys
from resilience.archive.export_format import check_export
from resilience.archive.task_export import export_task
from resilience.archive.verification import verify_checkpoints
from resilience.db.config import config
from resilience.db.keyring import keyring, keyring_path
from resilience.db.models import Checkpoint
from resilience.errors import Conflict, Forbidden, InvalidValue
from resilience.repair.editing import edit_checkpoint
from tests.apps.flows import welcome
from tests.storage.lending import Lender, archive, rows_of
from tests.support import ADMIN, OPERATOR, VIEWER, Local, answer, cli, embedded_in, eventually


def public_key():
    return next(one.public_key for one in signing_keys.list_keys(VIEWER) if one.state == "signing")


def test_after_a_rotation_new_records_have_the_new_key_and_old_ones_still_verify():
    lender = Lender()
    task, old = lender.task(fails=True), keyring().key_id
    archive()
    with pytest.raises(Forbidden, match="on a host"):
        signing_keys.rotate_key(ADMIN)
    new = signing_keys.rotate_key(Actor.local()).id
    lender.calls.clear()
    assert (task.resume(), lender.calls) == ("yes", ["decide"])
    assert [one.key_id for one in rows_of(task)] == [old, old, new, new] != [old] * 4
    assert verify_checkpoints(OPERATOR).faults == []


@pytest.mark.only_on("postgres")
def test_a_new_key_signs_only_once_every_workers_host_has_it(spawn, tmp_path, monkeypatch):
    monkeypatch.setattr(signing_keys, "_PATIENCE_SECONDS", 1)
    shutil.copy(keyring_path(), tmp_path)
    spawn.worker(env={"RESILIENCE_HOME": tmp_path})
    old = keyring().key_id
    with pytest.raises(Conflict, match="Copy that file"):
        signing_keys.rotate_key(Actor.local())
    assert [one.state for one in signing_keys.list_keys(VIEWER)][-2:] == ["signing", "next"]
    assert keyring().key_id == old
    shutil.copy(keyring_path(), tmp_path)
    monkeypatch.setattr(signing_keys, "_PATIENCE_SECONDS", 30)
    new = signing_keys.rotate_key(Actor.local()).id
    eventually(
        lambda: welcome.start("Bo").result(45) and Checkpoint.objects.latest("id").key_id == new
    )
    assert verify_checkpoints(OPERATOR).faults == []


@pytest.fixture
def audited():
    @agent
    def assess() -> dict:
        return {"cents": 500, "notes": "é" * 300_000}

    @tool
    def pay(cents: int) -> str:
        return "paid"

    @workflow
    def claim() -> str:
        cents = assess()["cents"]
        ask("Pay it?")
        return pay(cents)

    task = Local(claim).run_in_background()
    answer(task, "answer", True)
    task.handle.result(45)
    edit_checkpoint(OPERATOR, task.id, "assess", {"cents": 501}, "Rounding", then="record")
    return task


@pytest.mark.only_on("sqlite")
def test_an_auditor_checks_an_export_with_one_public_key_and_nothing_else(audited, tmp_path):
    signing_keys.rotate_key(Actor.local())
    archive()
    cli("export-task", audited.id, "-o", tmp_path / "task.json")
    command = ("verify", "--export", tmp_path / "task.json", "--public-key", public_key())
    nowhere = embedded_in(tmp_path / "nowhere")
    assert re.fullmatch(
        rf"Task {audited.id}: [45] records checked, 0 faults.\n", cli(*command, env=nowhere)
    )
    assert not (tmp_path / "nowhere").exists()
    (tmp_path / "task.json").write_text((tmp_path / "task.json").read_text().replace("500", "900"))
    assert "has been changed" in cli(*command, env=nowhere, ok=False)


def test_any_change_to_an_export_is_found_and_the_way_it_is_saved_does_not_matter(audited):
    file, key = export_task(OPERATOR, audited.id), public_key()
    for saved in (
        file,
        b"\xef\xbb\xbf" + file.replace(b"\n", b"\r\n"),
        file.decode().encode("utf-16"),
    ):
        assert check_export(saved, f" {key.upper()}\n").faults == []
    for part in ("checkpoints", "effects", "answers", "changes"):
        content = json.loads(file)
        content[part].pop()
        assert check_export(json.dumps(content).encode(), key).faults
    assert "the public key given" in check_export(file, "ab" * 32).faults[0]
    for bad in (b"", b"[]", b"{}", b"[" * 100_000, file.replace(b"{", b'{"task": 1,', 1)):
        with pytest.raises(InvalidValue):
            check_export(bad, key)
    Checkpoint.objects.filter(path="assess", revision=2).update(author="someone else")
    assert "revision 2" in check_export(export_task(OPERATOR, audited.id), key).faults[0]
    with pytest.raises(Forbidden):
        export_task(VIEWER, audited.id)


def test_a_backup_restores_every_tier_and_holds_what_may_have_gone_on(tmp_path, request):
    lender, folder = Lender(), tmp_path / "backup"
    lender.task("é" * 300_000)
    archive()
    lender.task()
    Local(lender.flow, "Cy", 1)
    cli("backup", folder)
    assert not list(folder.rglob("keyring*"))
    env = embedded_in(tmp_path / "home")
    if not config().embedded:
        env["RESILIENCE_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
    assert "put the keyring" in cli("restore", folder, env=env, ok=False)
    (tmp_path / "home").mkdir()
    shutil.copy(keyring_path(), tmp_path / "home")
    if not config().embedded:
        assert "Set RESILIENCE_ARCHIVE" in cli("restore", folder, env=env, ok=False)
        env["RESILIENCE_ARCHIVE"] = tmp_path / "archive"
    assert "1 unfinished tasks are held" in cli("restore", folder, env=env)
    assert "4 checkpoints and 0 effects checked, 0 faults" in cli("verify", env=env)
    listed = json.loads(cli("list", "--json", env=env))["results"]
    assert [(one["status"], one["tier"]) for one in listed] == [
        ("held", "database"),
        ("succeeded", "database"),
        ("succeeded", "warm"),
    ]
    assert "is in use" in cli("restore", folder, env=env, ok=False)
