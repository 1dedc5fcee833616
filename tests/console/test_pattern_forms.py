"""The pattern editor and the import keep what was typed, and what a colleague saved."""

import re

import httpx
import pytest

from resilience.diagnosis import pattern_editing
from tests.support import COLLEAGUE, OPERATOR, add_pattern

pytestmark = pytest.mark.only_on("sqlite")

EDIT = {"form": "PatternForm", "name": "own.test", "based_on": 1, "cause": "bug", "enabled": "on"}
EDITOR = "/patterns/own.test/"


@pytest.fixture
def send(address, link):
    add_pattern(keywords="first", cause="bug")
    with httpx.Client(base_url=address, timeout=30, follow_redirects=True) as browser:
        browser.get(link())
        token = {"csrfmiddlewaretoken": browser.cookies["resilience_csrf"]}
        yield lambda path, values: browser.post(path, data=values | token).text


def keywords():
    return pattern_editing.show_pattern(OPERATOR, "own.test").definition["keywords"]


def version_in(page):
    return re.search(r'name="based_on" value="(\d+)"', page)[1]


def test_each_error_is_at_its_field_and_a_move_saves_the_edit(send):
    edit = EDIT | {"keywords": "second", "reason": "Seen today", "do": "move"}
    page = send(EDITOR, edit | {"statuses": "42", "rank": "top"})
    assert re.search(r'statuses_error"[^>]*>\s*Write each HTTP status as three digits', page)
    assert re.search(r'rank_error"[^>]*>\s*Write a number', page)
    assert 'value="Seen today"' in page
    assert "is now tried last" in send(EDITOR, edit)
    assert (keywords(), pattern_editing.pattern_names(OPERATOR)[-1]) == (["second"], "own.test")


def test_a_pattern_that_a_colleague_deleted_can_be_saved_again(send):
    pattern_editing.remove_pattern(COLLEAGUE, "own.test")
    edit = EDIT | {"keywords": "much typing", "do": "save"}
    page = send(EDITOR, edit)
    assert "sam deleted" in page
    assert "much typing</textarea>" in page
    send(EDITOR, edit | {"based_on": version_in(page)})
    assert keywords() == ["much typing"]


def test_an_import_asks_before_it_undoes_a_colleague_s_edit(send):
    older = pattern_editing.export_patterns(OPERATOR, changes_only=True)
    pattern_editing.save_pattern(COLLEAGUE, {"name": "own.test", "keywords": "b", "cause": "bug"})
    values = {"form": "ImportPatternsForm", "based_on": 0, "text": older, "reason": "Restore"}
    tried = send("/import-patterns/", values | {"do": "try"})
    assert "The import would undo them" in tried
    assert 'value="Restore"' in tried
    refused = send("/import-patterns/", values | {"do": "save"})
    assert ("sam changed" in refused, keywords()) == (True, ["b"])
    send("/import-patterns/", values | {"do": "save", "based_on": version_in(refused)})
    assert keywords() == ["first"]
