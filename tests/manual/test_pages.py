"""The manual's examples run, its commands exist, and its links lead somewhere."""

import json
import re
import shlex
import shutil
import sys

import click
import pytest

from console.cli import main
from resilience.diagnosis.patterns import parse_patterns
from resilience.integrations.llm.settings import all_models
from tests.manual.pages import PAGES, blocks
from tests.support import ROOT, run

pytestmark = pytest.mark.only_on("sqlite")


def test_the_python_examples_run(tmp_path):
    """Those of the README, the tutorial and the two apps need servers, and have their own tests."""
    found = [one for page in PAGES if "reference" in page for one in blocks(page)]
    found += [blocks("docs/integrations.md", heading)[0] for heading in ("MCP", "Remote agents")]
    assert len(found) + 4 == sum(len(blocks(page)) for page in PAGES)
    (tmp_path / "examples.json").write_text(json.dumps(found))
    shutil.copy(ROOT / "tests" / "apps" / "manual_examples.py", tmp_path / "test_examples.py")
    shutil.copy(ROOT / "templates" / "starter" / "agents" / "support.py", tmp_path)
    assert f"{len(found)} passed" in run(sys.executable, "-m", "pytest", "-q", cwd=tmp_path)


def test_the_commands_and_their_options_exist():
    texts = [(ROOT / page).read_text() for page in PAGES]
    lines = [
        line
        for text in texts
        for line in re.findall(r"(?:^|`|\| )resilience ([a-z][^`\n]*)", text, re.M)
    ]
    assert len(lines) > 50
    for line in lines:
        command, words = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group) and words:
            command = command.commands[words.pop(0)]
        known = {name for one in command.params for name in (*one.opts, *one.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known, line


def test_the_settings_and_the_pattern_can_be_read(tmp_path, monkeypatch):
    (tmp_path / "models.toml").write_text(blocks("docs/reference/models.md", language="toml")[0])
    monkeypatch.setenv("RESILIENCE_MODELS", str(tmp_path / "models.toml"))
    assert {"large", "local"} <= all_models().keys()
    [text] = blocks("docs/reference/failures.md", language="yaml")
    assert [one.name for one in parse_patterns(text.encode())] == ["own.ledger-closed"]


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ]
