import re

from tests.support import ROOT


def test_every_folder_of_tests_is_in_a_run():
    lines = re.findall(r"^(?:ON_BOTH|RUNS) :=(.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    folders = {path.parent.name for path in ROOT.glob("tests/**/test_*.py")} - {"real_model"}
    assert folders <= set(re.findall(r"\w+", " ".join(lines)))
