import re
from collections import Counter

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.only_on("sqlite")


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 50
    places = (ROOT, ROOT / "resilience")
    assert [name for name in named if not any((one / name).exists() for one in places)] == []


def test_no_folder_has_more_than_20_modules():
    files = [*(ROOT / "resilience").rglob("[a-z]*.py"), *(ROOT / "console").rglob("[a-z]*.py")]
    [(folder, count)] = Counter(path.parent for path in files).most_common(1)
    assert count <= 20, folder
