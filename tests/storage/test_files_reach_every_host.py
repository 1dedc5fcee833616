"""In production with no RESILIENCE_ARCHIVE, nothing goes to one host's own disk."""

import os
import shutil
import sys
from datetime import timedelta

import pytest

from resilience import File, NotFound, agent, ask, workflow
from resilience.archive import lifecycle, storage_settings
from resilience.archive.erasure import requests
from resilience.db import object_store
from resilience.db.config import config
from resilience.db.database import now
from resilience.db.models import Blob, BlobPart, BlobUse, Task
from resilience.db.object_store import Folder
from resilience.errors import ArchiveUnavailable, Missing
from resilience.monitoring import task_files
from tests.storage.lending import Lender, archive, is_archived, ran, stored_files
from tests.support import ADMIN, OPERATOR, answer, run, shown, task_of

pytestmark = pytest.mark.only_on("postgres")


@pytest.fixture
def no_archive(monkeypatch):
    """Call it to unset the archive. What was stored before is then on this host's own disk."""
    return lambda: monkeypatch.setitem(vars(config()), "archive", None)


def task_with_file(content, **options):
    @agent
    def scan() -> File:
        return File.from_bytes(content, "scan.pdf")

    task = ran(workflow(name="keep")(lambda: scan().name), **options)
    return task, File(**shown(task).steps[0].output)


def test_a_file_that_one_host_stores_opens_on_another(no_archive, tmp_path):
    no_archive()
    content = os.urandom(9 * 2**20)
    _, file = task_with_file(content)
    shutil.copy(config().home / "keyring.json", tmp_path)
    script = f"""
from hashlib import sha256
from resilience import File
print(sha256(File(**{file.model_dump()}).read()).hexdigest())"""
    other_host = {"RESILIENCE_ARCHIVE": None, "RESILIENCE_HOME": tmp_path}
    assert run(sys.executable, "-c", script, env=other_host).strip() == file.sha256
    assert (file.read() == content, stored_files()) == (True, {})


def test_such_a_file_opens_once_an_archive_is_set_and_goes_with_its_task(
    no_archive, monkeypatch, tmp_path
):
    no_archive()
    task, file = task_with_file(b"%PDF Ann", subject="ann")
    assert task_files.store_file(OPERATOR, b"", "empty").read() == b""
    monkeypatch.undo()
    monkeypatch.setattr(object_store, "place", lambda: Folder(tmp_path))
    assert storage_settings.show_storage(ADMIN).problems == []
    assert task_files.read_file(OPERATOR, task.id, file.sha256) == b"%PDF Ann"
    BlobPart.objects.update(content=b"%PDF Bob")
    with pytest.raises(Missing, match="does not match its hash"):
        file.read()
    requests.erase(ADMIN, subject="ann")
    assert BlobPart.objects.count() == 0


def test_a_file_on_one_hosts_disk_opens_there_and_then_everywhere(
    no_archive, monkeypatch, tmp_path
):
    _, file = task_with_file(b"%PDF old", subject="ann")
    no_archive()
    with monkeypatch.context() as other_host:
        other_host.setattr(object_store, "place", lambda: Folder(tmp_path))
        with pytest.raises(ArchiveUnavailable, match="Set RESILIENCE_ARCHIVE"):
            file.read()
    assert file.read() == b"%PDF old"
    with monkeypatch.context() as other_host:
        other_host.setattr(object_store, "place", lambda: Folder(tmp_path))
        assert file.read() == b"%PDF old"
        assert requests.erase(ADMIN, subject="ann").signature == ""
    requests.finish_erasures()
    assert (stored_files(), Blob.objects.count(), BlobPart.objects.count()) == ({}, 0, 0)


def test_a_run_archives_nothing_and_says_why_but_still_deletes(no_archive):
    lender = Lender()
    old = lender.task()
    archive()
    no_archive()
    assert shown(old).output == "yes"
    new = lender.task()
    storage_settings.set_lifecycle(ADMIN, keep_tasks=1, confirm_tasks=1)
    done = lifecycle.run_lifecycle(ADMIN, warm_after=0)
    assert "RESILIENCE_ARCHIVE is not set" in done.problem
    assert (done.tasks_deleted, Task.objects.count()) == (1, 1)
    assert (is_archived(new), stored_files()) == (False, {})


def test_an_upload_lasts_a_day_unless_a_task_was_given_it_even_in_an_answer(no_archive):
    no_archive()
    unused, given = (
        task_files.store_file(OPERATOR, text, "a.pdf") for text in (b"unused", b"given")
    )
    task = task_of(lambda: ask("Which scan?", File).size).run_in_background()
    answer(task, "answer", given.model_dump())
    assert task.handle.result(45) == 5
    BlobUse.objects.update(created_at=now() - timedelta(days=2))
    lifecycle.remove_unused_files()
    assert given.read() == b"given"
    with pytest.raises(NotFound):
        unused.read()
