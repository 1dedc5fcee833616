import csv
import io
import json
from datetime import date
from enum import Enum
from html.parser import HTMLParser
from typing import Any, Literal

from django.http import QueryDict
from django.template.loader import render_to_string
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, TypeAdapter

from console.pages.schema_forms import Draft
from resilience.json_diff import differences
from resilience.json_merge import merge
from resilience.monitoring.csv_export import as_csv


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Node(BaseModel):
    text: str
    count: int
    ratio: float
    colour: Colour | None
    level: Literal[1, 2, "max"]
    flag: bool
    day: date
    pair: tuple[int, str]
    either: int | str
    extras: dict[str, Any]
    children: list["Node"] = []


SCHEMA = TypeAdapter(Node).json_schema()
scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)
nodes = st.deferred(
    lambda: st.fixed_dictionaries(
        {},
        optional={name: values for name in Node.model_fields if name != "children"}
        | {"children": st.lists(nodes, max_size=2)},
    )
)


class Browser(HTMLParser):
    """Reads a form back as a browser would send it."""

    def __init__(self, draft):
        super().__init__()
        self.sent, self._open = QueryDict(mutable=True), None
        html = render_to_string("editor/draft.html", {"draft": draft, "root": draft.form()})
        self.feed(html.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd"))

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "input":
            self.sent[given["name"]] = (given.get("value") or "").replace("\n", "")
        elif tag in ("textarea", "select"):
            self._open = tag, given["name"]
            self.sent[given["name"]] = ""
        elif tag == "option" and "selected" in given:
            self.sent[self._open[1]] = given["value"]

    def handle_data(self, data):
        if self._open and self._open[0] == "textarea":
            self.sent[self._open[1]] = data.removeprefix("\n").replace("\n", "\r\n")

    def handle_endtag(self, tag):
        if tag in ("textarea", "select"):
            self._open = None


def send(draft, do="", **typed):
    sent, fields = Browser(draft).sent, {one.name: one for one in draft.form().walk()}
    for name, text in typed.items():
        sent[f"field-{fields[name].key}"] = text
    command, _, name = do.partition(" ")
    sent["do"] = f"{command} {fields[name].key if name in fields else name}"
    return Draft(SCHEMA).posted(sent)


@given(nodes)
def test_a_value_that_nobody_touches_comes_back_as_it_was(value):
    text = json.dumps(value)
    draft = send(send(send(Draft(SCHEMA, value), "view raw"), "view form"))
    assert (json.dumps(draft.value), draft.is_readable) == (text, True)


def test_each_type_gets_its_own_control():
    widgets = {one.name: one.widget for one in Draft(SCHEMA).form().walk()}
    assert widgets == {
        **{".": "group", "text": "line", "count": "number", "ratio": "number", "day": "line"},
        **{
            "colour": "choice",
            "level": "choice",
            "flag": "choice",
            "either": "json",
            "extras": "json",
        },
        **{"pair": "group", "pair[0]": "number", "pair[1]": "line", "children": "unset"},
    }


def test_what_cannot_be_read_stays_as_typed_while_the_list_around_it_changes():
    draft = send(send(send(Draft(SCHEMA), "set children"), "add children"), "add children")
    draft = send(draft, "remove children[0]", **{"children[1].count": "12x", "count": " +7 "})
    fields = {one.name: one for one in draft.form().walk()}
    assert (fields["children[0].count"].text, fields["children[0].count"].errors) == (
        "12x",
        ["That is not a number."],
    )
    assert (draft.value["count"], len(draft.value["children"])) == (7, 1)
    assert not send(draft, "view raw").is_raw


@given(*[st.dictionaries(st.sampled_from("abcd"), values)] * 3)
def test_a_merge_keeps_all_of_mine_and_whatever_of_theirs_i_left_alone(base, mine, theirs):
    merged = merge(base, mine, theirs).value
    touched = {one.place[0] for one in differences(base, mine)}
    for key in {*base, *mine, *theirs} - touched:
        assert merged.get(key, "absent") == theirs.get(key, "absent")
    for key in touched & mine.keys():
        assert isinstance(mine[key], dict | list) or merged[key] == mine[key]
    assert not any(differences(merge(base, mine, base).value, mine))


@given(st.text(' \t\r\n=+-@;,"a1'))
def test_no_cell_of_an_export_is_a_formula(text):
    [[cell, number]] = csv.reader(io.StringIO(as_csv([[text, -5]]), newline=""))
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert (cell.removeprefix("'"), number) == (text, "-5")
