import re

from tests.support import ROOT


def test_every_test_is_in_a_run():
    """SQLite's run has every folder. PostgreSQL's leaves out a few, and none of them needs it."""
    [left_out] = re.findall(r"^ONE_STORE :=(.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    files = [path for name in left_out.split() for path in ROOT.glob(f"tests/{name}/**/*.py")]
    assert files
    assert [path for path in files if re.search(r"only_on\(.postgres", path.read_text())] == []
