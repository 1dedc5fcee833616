"""Large values and files live in the archive, once each."""

from datetime import timedelta

import pytest
from django.db import connection

from resilience import File, InvalidValue, NotFound, agent, workflow
from resilience.archive.checkpoint_search import list_checkpoints
from resilience.archive.erasure import requests
from resilience.archive.lifecycle import run_lifecycle
from resilience.archive.verification import verify_checkpoints
from resilience.db import object_store
from resilience.db.database import now
from resilience.db.models import BlobUse
from resilience.db.object_store import Folder
from resilience.errors import ArchiveUnavailable
from resilience.monitoring import task_files
from resilience.monitoring.task_list import list_tasks
from resilience.repair.editing import edit_checkpoint
from resilience.repair.fork import fork_task
from tests.storage.lending import archive, ran, stored_files
from tests.support import ADMIN, OPERATOR, Local, eventually, make_due, shown

LARGE = "é" * 300_000


class Reader:
    def __init__(self):
        self.calls, self.ends = [], True

        @agent
        def extract(text: str) -> str:
            self.calls.append("extract")
            return text.upper()

        @workflow
        def read(text: str) -> str:
            found = extract(text)
            assert self.ends
            return found

        self.flow = read


def longest_stored():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT length(input), length(output) FROM resilience_task "
            "UNION SELECT length(input), length(output) FROM resilience_checkpoint"
        )
        return max(length or 0 for row in cursor.fetchall() for length in row)


def refuse(*_):
    raise ArchiveUnavailable("The archive is down.")


def test_a_large_value_is_stored_once_outside_the_database_and_no_list_loads_it(
    anywhere, monkeypatch
):
    reader = Reader()
    first, second = ran(reader.flow, LARGE), ran(reader.flow, LARGE)
    assert first.handle.result() == shown(second).output == LARGE.upper()
    assert (longest_stored(), len(stored_files(anywhere))) == (65, 2)
    with monkeypatch.context() as down:
        down.setattr(type(object_store.place()), "get", refuse)
        assert len(list_tasks(OPERATOR).results) == len(list_checkpoints(OPERATOR).results) == 2
    archive()
    fork = fork_task(OPERATOR, first.id, "extract", hold=True)
    assert longest_stored() == 65
    edit_checkpoint(OPERATOR, second.id, "@input", {"text": f"{LARGE}a"}, "One more")
    assert (second.run(), verify_checkpoints(OPERATOR).faults) == (f"{LARGE}a".upper(), [])
    requests.erase(ADMIN, task=second.id)
    assert (shown(fork).input, shown(first).steps[0].size) == ({"text": LARGE}, 600_002)
    requests.erase(ADMIN, task=first.id)
    assert stored_files(anywhere) == {}


def test_a_value_that_is_changed_in_the_archive_is_refused_like_any_damage():
    reader = Reader()
    reader.ends = False
    task = ran(reader.flow, LARGE)
    [key] = (key for key, content in stored_files().items() if "É".encode() in content)
    object_store.place().put(key, b'"forged"')
    assert [one.path for one in verify_checkpoints(OPERATOR).faults] == ["extract"]
    reader.ends = True
    assert (task.resume(), reader.calls) == (LARGE.upper(), ["extract"] * 2)
    assert verify_checkpoints(OPERATOR).faults == []


def test_while_the_archive_is_down_a_new_value_stays_inline_and_an_old_one_is_waited_for(
    monkeypatch,
):
    reader = Reader()
    early = Local(reader.flow, LARGE)
    with monkeypatch.context() as down:
        for name in ("put", "get"):
            down.setattr(Folder, name, refuse)
        assert reader.flow.run(f"{LARGE}b") == f"{LARGE}b".upper()
        early.run_in_background()
        eventually(lambda: list_tasks(OPERATOR, status="waiting").results)
    assert shown(early).reason == "The archive is down."
    make_due(early)
    assert early.handle.result(30) == LARGE.upper()


def test_a_file_goes_in_and_out_by_its_hash_and_stays_while_a_task_holds_it(tmp_path):
    (tmp_path / "claim.pdf").write_bytes(b"%PDF-1.7 \x00\xff")
    given, unused = File.from_path(tmp_path / "claim.pdf"), File.from_bytes(b"draft", "draft.txt")

    @agent
    def stamp(document: File) -> File:
        return File.from_bytes(document.read() + b" paid", document.name)

    @workflow
    def settle(document: File) -> File:
        return stamp(document)

    task = ran(settle, given)
    stamped = task.handle.result()
    assert (stamped.media_type, stamped.size) == ("application/pdf", 16)
    assert task_files.files_in(shown(task).input, [shown(task).output]) == [stamped, given]
    with pytest.raises(NotFound):
        task_files.read_file(OPERATOR, task.id, unused.sha256)
    BlobUse.objects.update(created_at=now() - timedelta(days=2))
    run_lifecycle(ADMIN)
    assert task_files.read_file(OPERATOR, task.id, given.sha256) == b"%PDF-1.7 \x00\xff"
    assert len(stored_files()) == 2
    with pytest.raises(InvalidValue, match="not stored"):
        settle.start(unused)
    assert workflow(name="quotes")(lambda text: text).run(unused.model_dump_json()).startswith("{")
