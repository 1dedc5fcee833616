"""The conflict marks of a draft stay with their fields."""

import pytest
from django.http import QueryDict

from console.pages.schema_forms import Draft
from resilience.errors import InvalidValue
from resilience.json_merge import MergeConflict

SCHEMA = {"type": "array", "items": {"type": "integer"}}


def conflicted():
    draft = Draft(SCHEMA, [])
    draft.take_merged([1, 2, 3], [MergeConflict((1,), 2, 20)])
    return draft


def posted(**fields):
    form = QueryDict(mutable=True)
    form.update(fields)
    return Draft(SCHEMA).posted(form)


def marked(draft):
    return {
        one.name: [note.theirs for note in one.conflicts]
        for one in draft.form().walk()
        if one.conflicts
    }


@pytest.mark.parametrize(
    ("removed", "marks"), [(0, {"[0]": ["20"]}), (1, {}), (2, {"[1]": ["20"]})]
)
def test_a_mark_follows_its_item_when_an_item_is_removed(removed, marks):
    draft = conflicted()
    key = draft.form().children[removed].key
    after = posted(document=draft.document, conflicts=draft.conflicts_text, do=f"remove {key}")
    assert marked(after) == marks


def test_a_mark_outlasts_a_second_merge_and_never_passes_to_another_item():
    draft = conflicted()
    draft.take_merged([1, 2, 30], [])
    assert marked(draft) == {"[1]": ["20"]}
    draft.take_merged([0, 1, 2, 30], [])
    assert marked(draft) == {".": ["20"]}


@pytest.mark.parametrize("text", ["", "{}", "[[[-1], null, null]]", "[[1, 2, 3]]"])
def test_damaged_marks_are_refused(text):
    with pytest.raises(InvalidValue, match="damaged"):
        posted(document="[1]", conflicts=text)
