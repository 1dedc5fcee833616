import pytest
from document_analysis import analyse_documents

from resilience import TaskFailed
from tests.support import Local, step_paths

TEXT = "Otters hold hands.\nThey sleep in kelp.\n\nHerons fish alone.\n"


def test_it_answers_from_the_samples():
    task = Local(analyse_documents, "How long do refunds take?")
    report = task.run()
    assert report.sources[0] == "returns.txt"
    assert "Refunds take five working days" in report.answer
    assert {"plan", "retrieve/search_folder", "summarise[returns.txt]", "write"} < set(
        step_paths(task)
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", TEXT.encode()),
        ("a.TXT", TEXT.encode("utf-8-sig")),
        ("a.md", f"\n\n{TEXT}\n \n".replace("\n", "\r\n").encode()),
    ],
)
def test_a_file_gives_one_answer_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    report = analyse_documents.run("Where do OTTERS sleep?", str(tmp_path))
    assert report.answer == f"Otters hold hands. They sleep in kelp. [{name}]"


def test_what_cannot_be_read_is_named(tmp_path):
    with pytest.raises(TaskFailed, match=r"has no \.txt or \.md file"):
        analyse_documents.run("otters", str(tmp_path))
    (tmp_path / "good.txt").write_text(TEXT)
    (tmp_path / "old.txt").write_bytes("café".encode("latin-1"))
    report = analyse_documents.run("penguins", str(tmp_path))
    assert report.answer == "The documents say nothing about that."
    assert report.unreadable == {"old.txt": "it is not UTF-8 text"}
